"""The photos that `base` learns from. `sources.csv` lists the public sets, with their makers and licences."""

import csv
import pickle
from pathlib import Path

import numpy as np

from growdet.data.dataset import Sample
from growdet.data.reading import read_dataset
from growdet.files import write_atomic
from growdet.structures import Boxes, Target

SOURCES = Path(__file__).with_name("sources.csv")
EVERYDAY = "coco80", "COCO train2017"
COCO_SIDE, COCO_PHOTOS = 256, 30_000


def _coco(images: Path, labels: Path) -> list[Sample]:
    samples = []
    for file in sorted(labels.glob("*.txt"))[:COCO_PHOTOS]:
        rows = np.array(file.read_text().split(), float).reshape(-1, 5)
        centres, sizes = rows[:, 1:3] * COCO_SIDE, rows[:, 3:] * COCO_SIDE
        boxes = Boxes.of(np.hstack([centres - sizes / 2, centres + sizes / 2]), rows[:, 0])
        samples.append(Sample(images / f"{file.stem}.jpg", COCO_SIDE, COCO_SIDE, Target(boxes)))
    return samples


def _distinct(samples: list[Sample]) -> list[Sample]:
    """One of each photo's augmented copies, which Roboflow names `photo.rf.hash`. Only photos with a box."""
    return list(
        {each.path.name.split(".rf.")[0]: each for each in samples if len(each.boxes.objects)}.values()
    )


def read_corpus(data: Path, clones: Path, index: Path) -> dict[str, list[Sample]]:
    """The photos of each set. `clones` holds each repository at `owner/name`. They are listed once, into `index`."""
    if not index.exists():
        with SOURCES.open() as file:
            paths = {row["subject"]: clones / row["repository"] / row["path"] for row in csv.DictReader(file)}
        sets = {
            "COCO train2017": _coco(paths.pop("COCO train2017"), paths.pop("COCO 2017 labels")),
            "coco80": read_dataset(data / "coco80", split="train").labelled,
        }
        sets |= {subject: read_dataset(path).labelled for subject, path in paths.items()}
        write_atomic(index, pickle.dumps({name: _distinct(samples) for name, samples in sets.items()}))
    return pickle.loads(index.read_bytes())
