"""Train yolov9-t from scratch on bccd, beside the `ultralytics` package in an environment of its own.

    python -m benchmarks.yolov9_training DATA_FOLDER --peer-python PYTHON

Each training is a whole command in a new process. Finished rows are kept in --out, so it can be resumed.
"""

import argparse
import json
import sys
from dataclasses import replace
from pathlib import Path

import torch
import yaml

import growdet
from benchmarks.common import Ledger, Row, benchmark_parser, header, measure, percent
from growdet.data.reading import read_dataset
from growdet.data.writing import write_dataset
from growdet.evaluation.metrics import evaluate
from growdet.files import write_atomic
from growdet.structures import Boxes

OURS = """
import json, sys, growdet
options = json.loads(sys.argv[1])
if options.pop("deep_supervision", False):
    from torch import nn
    from growdet.models.heads.yolo import YoloHead
    from growdet.models.pgi import Pgi
    from growdet.training import augmented

    class NoBranch(nn.Module):
        def forward(self, images, features):
            return features

    augmented.build_pgi = lambda m: Pgi(NoBranch(), YoloHead(m.backbone.channels, len(m.card.classes)))
growdet.train(model="yolov9-t", start="scratch", overwrite=True, device="cpu", **options)
"""
PEER = """
import json, os, sys, torch
threads = int(os.environ["THREADS"])
import ultralytics
model = ultralytics.YOLO("yolov9t.yaml")
model.add_callback("on_train_start", lambda _: torch.set_num_threads(threads))
model.train(device="cpu", pretrained=False, val=False, plots=False, exist_ok=True, **json.loads(sys.argv[1]))
"""
PEER_PREDICTS = """
import json, pathlib, sys, ultralytics
job = json.loads(sys.argv[1])
model = ultralytics.YOLO(job["model"])
results = [model.predict(path, imgsz=job["imgsz"], conf=0.001, verbose=False)[0] for path in job["images"]]
pathlib.Path(job["out"]).write_text(json.dumps([result.boxes.data.tolist() for result in results]))
"""
# It refuses bfloat16 on a CPU.
PEER_SETTINGS = {"defaults": {}, "best settings": {"channels_last": True, "cache": "ram"}}


MINUTES, SPEED_EPOCHS, PGI_EPOCHS = 15, 10, 30
SHARED = {"imgsz": 320, "batch": 16}


class Bench:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments, self.ledger, self.bccd = arguments, Ledger(arguments.out), arguments.data / "bccd"
        self.data = self.ledger.place("data") / "data.yaml"
        train = read_dataset(self.bccd, split="trainval")
        # Both validate once at the end. They get a few training images for that, never the scored split.
        parts = {"train": train.samples[4:], "val": train.samples[:4]}
        self.images = len(parts["train"])
        if not self.data.exists():
            splits = {name: replace(train, samples=samples) for name, samples in parts.items()}
            write_dataset(splits, "yolo", self.data.parent)
            described = yaml.safe_load(self.data.read_bytes()) | {"path": str(self.data.parent)}
            write_atomic(self.data, yaml.safe_dump(described))

    def command(self, python: str, script: str, options: dict, log: Path) -> Row:
        threads = str(torch.get_num_threads())
        environment = {"THREADS": threads, "OMP_NUM_THREADS": threads, "YOLO_OFFLINE": "1"}
        environment["YOLO_CONFIG_DIR"] = str(self.ledger.folder)
        return measure([python, "-c", script, json.dumps(options)], log, environment)

    def row(self, name: str, peer: bool, scored: bool, **options: object) -> None:
        folder = self.ledger.place(name)
        options |= SHARED | {"seed": self.arguments.seed, "data": str(self.data)}

        def compute() -> Row:
            if peer:
                place = {"project": str(folder), "name": "run"}
                row = self.command(self.arguments.peer_python, PEER, options | place, folder / "train.log")
            else:
                row = self.command(
                    sys.executable, OURS, options | {"out": str(folder / "run")}, folder / "train.log"
                )
            if "epochs" in options:
                row["images/s"] = options["epochs"] * self.images / row["seconds"]
            if scored:
                row |= percent(
                    self.peer_metrics(folder) if peer else growdet.evaluate(folder / "run", self.bccd)
                )
            return row

        if self.arguments.peer_python or not peer:
            self.ledger.row(name, compute)

    def peer_metrics(self, folder: Path):
        truth, out = read_dataset(self.bccd, purpose="eval"), folder / "found.json"
        images = [str(sample.path.resolve()) for sample in truth.samples]
        job = {"model": str(folder / "run/weights/last.pt"), "images": images, "out": str(out)} | SHARED
        self.command(self.arguments.peer_python, PEER_PREDICTS, job, folder / "predict.log")
        found = [
            Boxes.of([row[:4] for row in rows], [row[5] for row in rows], [row[4] for row in rows])
            for rows in json.loads(out.read_bytes())
        ]
        return evaluate([sample.boxes for sample in truth.samples], found, truth.classes, 0.25)

    def speed(self) -> None:
        epochs = round(SPEED_EPOCHS * self.arguments.time)
        self.row(f"growdet, {epochs} epochs", False, False, pgi=False, epochs=epochs)
        for name, settings in PEER_SETTINGS.items():
            self.row(f"ultralytics, {name}, {epochs} epochs", True, False, epochs=epochs, **settings)

    def accuracy(self) -> None:
        minutes = MINUTES * self.arguments.time
        self.row(f"ultralytics, {minutes:g} minutes", True, True, time=minutes / 60)
        self.row(f"growdet, {minutes:g} minutes", False, True, pgi=False, minutes=minutes)

    def half(self) -> None:
        minutes = MINUTES * self.arguments.time / 2
        self.row(f"growdet, {minutes:g} minutes", False, True, pgi=False, minutes=minutes)

    def pgi(self) -> None:
        epochs = round(PGI_EPOCHS * self.arguments.time)
        arms = {"neither": {"pgi": False}, "deep supervision": {"deep_supervision": True}, "PGI": {}}
        for name, options in arms.items():
            self.row(f"{name}, {epochs} epochs", False, True, epochs=epochs, **options)


def main() -> None:
    parser = benchmark_parser(__doc__, "yolov9-training", ["speed", "accuracy", "half", "pgi"])
    parser.add_argument("--peer-python", help="absolute path of a Python that has ultralytics")
    arguments = parser.parse_args()
    header(arguments.seed)
    bench = Bench(arguments)
    for table in arguments.rows:
        getattr(bench, table)()


if __name__ == "__main__":
    main()
