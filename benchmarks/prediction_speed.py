"""Time prediction from file to boxes, beside the ultralytics package, and score what speed costs in AP.

    python -m benchmarks.prediction_speed DATA_FOLDER --yolo MODEL --grow MODEL --peer-python PYTHON

The two models are a yolov9-t and a grow-s, trained on DATA_FOLDER/bccd. Each is scored at its own input size, and
the yolov9-t is timed at 640 px. The peer is given its weights, so both sides run one network and find the same
boxes. Their newest nano model, with random weights, is timed beside a yolov9-mobile that has only been pretrained.
Each timed row is a process of its own. Needs Linux or macOS.
"""

import argparse
import json
import os
import re
import statistics
import sys
from dataclasses import replace
from fractions import Fraction
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from PIL import Image

import growdet
from benchmarks.common import Ledger, Row, header, measure, percent
from growdet.data.reading import read_dataset
from growdet.data.video import write_video
from growdet.files import atomic
from growdet.inference.libraries import SILENCE
from growdet.models.catalog import MOBILE
from growdet.models.starting import starting_model

SEED, SINGLES, PHOTOS, FRAMES, COLD_RUNS = 0, 40, 24, 150, 3
SHAPES = {"4x3": (480, 640), "16x9": (384, 640)}

# Each side defines `boxes(source)`, the number found in each of its images.
OURS = """
import growdet
model = growdet.load(job["model"], **job["options"])
def boxes(source):
    return [len(result) for result in growdet.predict(model, source, conf=0.25)]
"""
THEIRS = """
import torch, ultralytics
model = ultralytics.YOLO(job["model"], task="detect")
options = job["options"]
if threads := options.pop("threads", None):
    model.add_callback("on_predict_start", lambda _: torch.set_num_threads(threads))
def boxes(source):
    return [len(result) for result in model.predict(source, conf=0.25, stream=True, verbose=False, **options)]
"""
TIMED = """
import json, statistics, sys, time
job = json.loads(sys.argv[1])
{side}
for source in job["warm"]:
    boxes(source)
times, found = [], []
for source in job["timed"]:
    began = time.perf_counter()
    found += (counts := boxes(source))
    times.append(1000 * (time.perf_counter() - began) / len(counts))
print(json.dumps({{"ms an image": statistics.median(times), "boxes an image": statistics.mean(found)}}))
"""
THEIR_COPY = """
import pathlib, sys, torch, ultralytics
from ultralytics.nn.tasks import DetectionModel
folder = pathlib.Path(sys.argv[1])
tensors, names = torch.load(folder / "tensors.pt")
model = ultralytics.YOLO("yolov9t.yaml")
model.model = DetectionModel("yolov9t.yaml", nc=len(names), verbose=False)
model.model.names = dict(enumerate(names))
for key, own in model.model.state_dict().items():  # their box towers hold our four groups as one layer
    if key in tensors and tensors[key].shape != own.shape:
        tensors[key] = torch.block_diag(*tensors[key].flatten(1).chunk(4)).reshape(own.shape)
assert not model.model.load_state_dict(tensors, strict=False).unexpected_keys
"""
THEIR_NANO = """
import pathlib, sys, ultralytics
folder, model = pathlib.Path(sys.argv[1]), ultralytics.YOLO("yolo26n.yaml")
"""
THEIR_EXPORTS = f"""
for name, size in dict({SHAPES}, default=640).items():
    model.save(path := folder / (name + ".pt"))
    ultralytics.YOLO(path).export(format="openvino", imgsz=size)
"""
THEIR_COLD = "import sys, ultralytics; ultralytics.YOLO(sys.argv[1]).predict(sys.argv[2], verbose=False)"


def their_name(key: str) -> str:
    """They number the layers as one published layout does, and name the parts as the other does."""
    from growdet.models.published import LIBRE, MODULES, MTL, _their_key

    module = MODULES[next(name for name in MODULES if key.startswith(f"{name}."))]
    name = _their_key(key, LIBRE)
    name = name.replace("head", "22") if key.startswith("head") else name.replace(module[LIBRE], module[MTL])
    return "model." + name.replace(".cv.", ".cv1.")


class Bench:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments, self.ledger, self.bccd = arguments, Ledger(arguments.out), arguments.data / "bccd"
        self.images = [str(sample.path) for sample in read_dataset(self.bccd, split="test").samples]
        self.threads = os.cpu_count()
        # As after an ordinary install, both sides get to keep their bytecode.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ.update(SILENCE, YOLO_OFFLINE="1", GROWDET_CACHE=str(self.ledger.place("cache")))

    def row(self, name: str, compute, *arguments) -> None:
        if re.search(self.arguments.only, name) and (self.arguments.peer_python or "theirs" not in name):
            self.ledger.row(name, partial(compute, self.ledger.place(name) / "log", *arguments))

    def grainy(self, index: int, size: tuple[int, int], grain: float) -> Image.Image:
        """Enlarged, with a sensor's noise, without which it would be unusually quick to decode."""
        pixels = np.asarray(Image.open(self.images[index]).resize(size), np.float32)
        noise = np.random.default_rng([SEED, index]).standard_normal((size[1], size[0], 1), np.float32)
        return Image.fromarray((pixels + grain * noise).clip(0, 255).astype(np.uint8))

    def made(self, name: str, make) -> str:
        if not (path := self.ledger.place("inputs") / name).exists():
            with atomic(path) as scratch:
                make(scratch)
        return str(path)

    def photos(self, folder: Path) -> None:
        folder.mkdir()
        for index in range(PHOTOS):
            self.grainy(index, (4000, 3000), 5).save(folder / f"{index:02d}.jpg", quality=92)

    def video(self, path: Path) -> None:
        slides = (self.grainy(index, (2040, 1530), 4) for index in range(FRAMES // 30))
        frames = (
            slide.crop((4 * n, 3 * n, 4 * n + 1920, 3 * n + 1080)) for slide in slides for n in range(30)
        )
        write_video(((frame, n / 30) for n, frame in enumerate(frames)), path, Fraction(30))

    def their_copy(self, folder: Path) -> None:
        import torch

        folder.mkdir()
        detector = growdet.load(self.arguments.yolo).detector
        tensors = {their_name(key): tensor for key, tensor in detector.state_dict().items()}
        torch.save((tensors, detector.card.classes), folder / "tensors.pt")
        self.their_files(THEIR_COPY, folder)

    def their_files(self, script: str, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        command = [self.arguments.peer_python, "-c", script + THEIR_EXPORTS, folder]
        measure(command, folder.with_name("peer.log"))

    @cached_property
    def theirs(self) -> Path:
        return Path(self.made("peer", self.their_copy))

    def model(self, name: str) -> str:
        kind, _, variant = name.partition(" ")
        if kind == "theirs":
            return str(self.theirs / variant)
        if kind == "theirs-nano":
            return str(Path(self.made("nano", partial(self.their_files, THEIR_NANO)), variant))
        if kind == MOBILE:
            return self.made(MOBILE, growdet.Model(starting_model(MOBILE, None, ["object"]).eval()).save)
        source = {"yolov9-t": self.arguments.yolo, "grow-s": self.arguments.grow, "base": "base"}[kind]
        if "640" in variant:
            source = self.made("yolov9-t-640", self.at_640)
        if "INT8" not in variant:
            return str(source)
        export = partial(growdet.export, source, format="openvino", int8=self.bccd, split="trainval")
        return self.made(name.replace(" ", "-"), lambda out: export(out=out))

    def at_640(self, path: Path) -> None:
        detector = growdet.load(self.arguments.yolo).detector
        detector.card = detector.card.but(input=replace(detector.card.input, size=640))
        growdet.Model(detector).save(path)

    def sources(self, kind: str) -> dict[str, list[str]]:
        if kind == "one image":
            return {"warm": self.images[-5:], "timed": self.images[:SINGLES]}
        source = self.made("photos", self.photos) if kind == "photos" else self.made("video.mp4", self.video)
        return {"warm": [source], "timed": [source]}

    def prepare(self, log: Path) -> Row:
        self.model("yolov9-t 640 INT8")
        if self.arguments.peer_python:
            self.model("theirs default.pt")
        photos, video = (Path(self.sources(kind)["timed"][0]) for kind in ("photos", "video"))
        sizes = [path.stat().st_size / 1e6 for path in photos.iterdir()]
        return {
            "MB a photo": statistics.mean(sizes),
            "video Mbit/s": video.stat().st_size * 8e-6 * 30 / FRAMES,
        }

    def timed(self, log: Path, kind: str, model: str, options: dict) -> Row:
        job = json.dumps({"model": self.model(model), "options": options} | self.sources(kind))
        python, side = (self.arguments.peer_python, THEIRS) if "theirs" in model else (sys.executable, OURS)
        measure([python, "-c", TIMED.format(side=side), job], log)
        return json.loads(log.read_text().splitlines()[-1])

    def scored(self, log: Path, model: str, options: dict) -> Row:
        return percent(growdet.evaluate(self.model(model), self.bccd, split="test", **options))

    def cold(self, log: Path, model: str | None, empty_cache: bool = False) -> Row:
        """Whole commands. With no model, `--help`."""
        command = [sys.executable, "-m", "growdet"]
        command += ["predict", self.model(model), self.images[0]] if model else ["--help"]
        if model and "theirs" in model:
            command = [self.arguments.peer_python, "-c", THEIR_COLD, *command[-2:]]
        caches = [
            {"GROWDET_CACHE": str(log.with_name(str(n)))} if empty_cache else {} for n in range(COLD_RUNS + 1)
        ]
        times = [measure(command, log, cache)["seconds"] for cache in caches][1:]
        return {"median s": statistics.median(times), "least s": min(times), "most s": max(times)}

    def run(self) -> None:
        plain, exact, same = (
            {"engine": "torch", "precision": "float32"},
            {"precision": "float32"},
            {"threads": self.threads},
        )
        self.row("inputs made", self.prepare)
        variants = {
            "PyTorch float32": ("", plain),
            "float32": ("", exact),
            "default": ("", {}),
            "INT8": (" INT8", {}),
        }
        for model, size in ("yolov9-t", " 640"), ("grow-s", ""):
            for name, (form, options) in variants.items():
                self.row(f"AP, {model}, {name}", self.scored, model + form, options)
                self.row(f"one image, {model}, {name}", self.timed, "one image", model + size + form, options)
        self.row("one image, theirs, default", self.timed, "one image", "theirs default.pt", {})
        self.row("one image, theirs, every core", self.timed, "one image", "theirs default.pt", same)
        for kind, shape in ("photos", "4x3"), ("video", "16x9"):
            self.row(f"{kind}, yolov9-t, default", self.timed, kind, "yolov9-t 640", {})
            self.row(f"{kind}, theirs, OpenVINO", self.timed, kind, "theirs default_openvino_model", {})
            fitted = f"theirs {shape}_openvino_model", {"imgsz": SHAPES[shape]}
            self.row(f"{kind}, theirs, OpenVINO exported at {shape}", self.timed, kind, *fitted)
        for kind, shape in ("one image", "4x3"), ("photos", "4x3"), ("video", "16x9"):
            self.row(f"{kind}, {MOBILE}", self.timed, kind, MOBILE, {})
            self.row(f"{kind}, theirs, nano", self.timed, kind, "theirs-nano default.pt", {})
            fitted = f"theirs-nano {shape}_openvino_model", {"imgsz": SHAPES[shape]}
            self.row(f"{kind}, theirs, nano, OpenVINO exported at {shape}", self.timed, kind, *fitted)
        self.row("cold, help", self.cold, None)
        self.row("cold, theirs", self.cold, "theirs default.pt")
        for model in ("yolov9-t 640", "base"):
            self.row(f"cold, {model}", self.cold, model)
            self.row(f"cold, {model}, empty cache", self.cold, model, True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--yolo", type=Path, required=True)
    parser.add_argument("--grow", type=Path, required=True)
    parser.add_argument("--peer-python", help="absolute path of a Python that has ultralytics and openvino")
    parser.add_argument("--only", default="", help="a regular expression for the names of the rows to run")
    parser.add_argument("--out", type=Path, default=Path("runs/prediction-speed"))
    arguments = parser.parse_args()
    header(SEED)
    Bench(arguments).run()


if __name__ == "__main__":
    main()
