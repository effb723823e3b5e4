"""Time `check` on generated YOLO sets of 5,000 and 50,000 images, with ten boxes each.

    python -m benchmarks.check_speed FOLDER [--peer-python PATH]

The sets are made in FOLDER and reused. PATH is a Python with the ultralytics package, whose scan of the same
sets is timed too. Each run is a process of its own, so times include start-up. Needs Linux or macOS.
"""

import argparse
import io
import sys
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.common import Ledger, Row, header, measure

SEED = 0
BOXES = 10
CLASSES = 20

# Each prints the boxes that it found, and the seconds that it took after its imports.
GROWDET = """
import sys, time
from growdet import check
start = time.perf_counter()
print(check(sys.argv[1] + "/data.yaml").to_dict()["boxes"], time.perf_counter() - start)
"""
PEER = f"""
import sys, time
from ultralytics.data import YOLODataset
start = time.perf_counter()
data = {{"names": {{n: f"class{{n}}" for n in range({CLASSES})}}, "channels": 3}}
folders = [sys.argv[1] + "/images/" + split for split in ("train", "val")]
sets = [YOLODataset(folder, data=data, augment=False) for folder in folders]
print(sum(len(label["cls"]) for each in sets for label in each.labels), time.perf_counter() - start)
"""


def generate(folder: Path, count: int) -> None:
    if (folder / "data.yaml").exists():
        return
    random = np.random.default_rng(SEED)
    for kind in ("images/train", "images/val", "labels/train", "labels/val"):
        (folder / kind).mkdir(parents=True, exist_ok=True)
    for number in range(count):
        name = f"{'train' if number % 10 else 'val'}/{number:06d}"
        Image.fromarray(random.integers(0, 256, (32, 32, 3), np.uint8)).save(jpeg := io.BytesIO(), "JPEG")
        (folder / f"images/{name}.jpg").write_bytes(jpeg.getvalue())
        boxes = random.uniform([0.2, 0.2, 0.1, 0.1], [0.8, 0.8, 0.4, 0.4], (BOXES, 4)).tolist()
        labels = random.integers(CLASSES, size=BOXES).tolist()
        rows = (
            f"{c} {x:.6f} {y:.6f} {w:.6f} {h:.6f}\n" for c, (x, y, w, h) in zip(labels, boxes, strict=True)
        )
        (folder / f"labels/{name}.txt").write_text("".join(rows))
    names = ", ".join(f"class{number}" for number in range(CLASSES))
    (folder / "data.yaml").write_text(f"train: images/train\nval: images/val\nnames: [{names}]\n")


def scan(python: str, code: str, folder: Path, count: int) -> Row:
    for cache in folder.glob("labels/*.cache"):  # the peer's record of an earlier scan
        cache.unlink()
    for path in folder.glob("*/*/*"):  # so that neither side waits for the disk
        path.read_bytes()
    environment = {"YOLO_OFFLINE": "1", "YOLO_VERBOSE": "0", "YOLO_CONFIG_DIR": str(folder)}
    cost = measure([python, "-c", code, folder], folder / "scan.log", environment)
    boxes, seconds = (folder / "scan.log").read_text().split()[-2:]
    if int(boxes) != count * BOXES:
        sys.exit(f"{python} did not find all {count * BOXES} boxes")
    return cost | {"seconds after imports": float(seconds)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--peer-python")
    parser.add_argument("--images", type=int, default=50_000, help="the larger set; the other is a tenth")
    options = parser.parse_args()
    header(SEED)
    ledger = Ledger(options.folder)
    for count in (options.images // 10, options.images):
        folder = ledger.place(f"set of {count}")
        generate(folder, count)
        ledger.row(f"growdet, {count} images", partial(scan, sys.executable, GROWDET, folder, count))
        if options.peer_python:
            ledger.row(
                f"ultralytics, {count} images", partial(scan, options.peer_python, PEER, folder, count)
            )


if __name__ == "__main__":
    main()
