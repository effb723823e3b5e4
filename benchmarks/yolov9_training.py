"""Train yolov9-t from scratch on bccd, beside the `ultralytics` package in an environment of its own.

    python benchmarks/yolov9_training.py DATA_FOLDER speed accuracy pgi --peer-python PYTHON

Each training is a whole command in a new process. Finished rows are kept in --out, so it can be resumed.
"""

import argparse
import json
import os
import platform
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import yaml

import growdet
from growdet.data.reading import read_dataset
from growdet.data.writing import write_dataset
from growdet.evaluation.metrics import evaluate
from growdet.files import write_atomic
from growdet.models.device import Device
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
import json, os, sys, torch, ultralytics
model = ultralytics.YOLO("yolov9t.yaml")
model.add_callback("on_train_start", lambda _: torch.set_num_threads(int(os.environ["OMP_NUM_THREADS"])))
model.train(device="cpu", pretrained=False, val=False, plots=False, exist_ok=True, **json.loads(sys.argv[1]))
"""
PEER_PREDICTS = """
import json, pathlib, sys, ultralytics
job = json.loads(sys.argv[1])
model = ultralytics.YOLO(job["model"])
results = [model.predict(path, imgsz=job["imgsz"], conf=0.001, verbose=False)[0] for path in job["images"]]
pathlib.Path(job["out"]).write_text(json.dumps([result.boxes.data.tolist() for result in results]))
"""
PEER_SETTINGS = {"defaults": {}, "best settings": {"channels_last": True, "amp": "bf16", "cache": "ram"}}


class Bench:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args, self.out, self.bccd = args, args.out.resolve(), args.data / "bccd"
        self.data = self.out / "data" / "data.yaml"
        train = read_dataset(self.bccd, split=args.train_split)
        self.images = len(train.samples)
        # Both validate once at the end. They get a few training images for that, never the scored split.
        splits = {"train": train, "val": replace(train, samples=train.samples[:4])}
        write_dataset(splits, "yolo", self.data.parent, overwrite=True)
        write_atomic(
            self.data,
            yaml.safe_dump(yaml.safe_load(self.data.read_bytes()) | {"path": str(self.data.parent)}),
        )

    def command(self, python: str, script: str, options: dict) -> dict[str, float]:
        settings = {
            "OMP_NUM_THREADS": str(self.args.threads),
            "YOLO_OFFLINE": "1",
            "YOLO_CONFIG_DIR": str(self.out),
        }
        began, log = time.monotonic(), self.out / "last.log"
        with log.open("w") as file:
            line = [python, "-c", script, json.dumps(options)]
            process = subprocess.Popen(
                line, env=os.environ | settings, stdout=file, stderr=file, cwd=self.out
            )
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"a command failed: see {log}")
        return {
            "seconds": time.monotonic() - began,
            "CPU seconds": usage.ru_utime + usage.ru_stime,
            "peak MB": usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10),
        }

    def row(self, name: str, peer: bool, scored: bool, **options: object) -> None:
        args = self.args
        options |= {"imgsz": args.imgsz, "batch": args.batch, "seed": args.seed}
        facts = [name, *(f"{k}={v}" for k, v in options.items()), f"threads={args.threads}", args.train_split]
        folder = self.out / "_".join(facts).replace(" ", "-").replace(",", "")
        result = folder / (f"scored-on-{args.scored_split}.json" if scored else "timed.json")
        if not result.exists():
            options["data"] = str(self.data)
            if peer:
                row = self.command(
                    args.peer_python, PEER, options | {"project": str(self.out), "name": folder.name}
                )
            else:
                row = self.command(sys.executable, OURS, options | {"out": str(folder)})
            if "epochs" in options:
                row["images/s"] = options["epochs"] * self.images / row["seconds"]
            if scored:
                metrics = self.score(folder, peer)
                row |= {"AP": 100 * metrics.ap, "AP50": 100 * metrics.ap50}
            write_atomic(result, json.dumps(row))
        values = ", ".join(f"{value:.1f} {key}" for key, value in json.loads(result.read_bytes()).items())
        print(f"{name}: {values}", flush=True)

    def score(self, folder: Path, peer: bool):
        if not peer:
            return growdet.evaluate(folder, self.bccd, split=self.args.scored_split)
        truth = read_dataset(self.bccd, purpose="eval", split=self.args.scored_split)
        images, out = [str(sample.path.resolve()) for sample in truth.samples], folder / "found.json"
        job = {
            "model": str(folder / "weights/last.pt"),
            "imgsz": self.args.imgsz,
            "images": images,
            "out": str(out),
        }
        self.command(self.args.peer_python, PEER_PREDICTS, job)
        found = [
            Boxes.of([row[:4] for row in rows], [row[5] for row in rows], [row[4] for row in rows])
            for rows in json.loads(out.read_bytes())
        ]
        return evaluate([sample.boxes for sample in truth.samples], found, truth.classes, 0.25)

    def against_the_peer(self, scored: bool, ours: dict, theirs: dict) -> None:
        self.row("growdet", False, scored, pgi=False, **ours)
        for name, settings in PEER_SETTINGS.items() if self.args.peer_python else ():
            self.row(f"ultralytics, {name}", True, scored, **settings, **theirs)

    def speed(self) -> None:
        self.against_the_peer(False, {"epochs": self.args.speed_epochs}, {"epochs": self.args.speed_epochs})

    def accuracy(self) -> None:
        self.row("growdet, half the time", False, True, pgi=False, minutes=self.args.minutes / 2)
        self.against_the_peer(True, {"minutes": self.args.minutes}, {"time": self.args.minutes / 60})

    def pgi(self) -> None:
        self.row("neither", False, True, pgi=False, epochs=self.args.pgi_epochs)
        self.row(
            "deep supervision", False, True, pgi=True, deep_supervision=True, epochs=self.args.pgi_epochs
        )
        self.row("PGI", False, True, pgi=True, epochs=self.args.pgi_epochs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder that holds bccd")
    parser.add_argument("tables", nargs="+", choices=["speed", "accuracy", "pgi"])
    parser.add_argument("--peer-python", help="absolute path of a Python that has ultralytics")
    parser.add_argument("--out", type=Path, default=Path("runs/yolov9-training"))
    parser.add_argument("--minutes", type=float, default=15)
    parser.add_argument("--speed-epochs", type=int, default=10)
    parser.add_argument("--pgi-epochs", type=int, default=30)
    parser.add_argument("--imgsz", type=int, default=320)
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--train-split", default="trainval")
    parser.add_argument("--scored-split", default="test")
    args, began = parser.parse_args(), time.monotonic()
    cpuinfo = Path("/proc/cpuinfo").read_text().splitlines() if sys.platform == "linux" else []
    cpu = next((line.partition(": ")[2] for line in cpuinfo if "model name" in line), platform.machine())
    print(f"{cpu}, {Device.choose('cpu').precision}, {args.threads} threads, seed {args.seed}")
    bench = Bench(args)
    for table in args.tables:
        print(f"\n{table}")
        getattr(bench, table)()
    print(f"\n{time.monotonic() - began:.0f} s in all")


if __name__ == "__main__":
    main()
