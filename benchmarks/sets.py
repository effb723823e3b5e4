"""The data sets of the benchmarks: what trains, and what scores."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

import growdet
from benchmarks.common import Row, percent
from growdet.data.dataset import Dataset
from growdet.data.reading import read_dataset
from growdet.data.writing import write_dataset


@dataclass(frozen=True)
class Task:
    training: str
    split: str | None
    whole: str  # DATA that holds all the training images, and the scored ones
    whole_split: str
    scored_split: str
    scratch: bool = False  # `base` has seen this set

    def read(self, data: Path) -> Dataset:
        return read_dataset(data / self.training, split=self.split)

    def others(self, data: Path) -> Dataset:
        """The training images that this task leaves out."""
        whole = read_dataset(data / self.whole, split=self.whole_split)
        own = {sample.path.name for sample in self.read(data).samples}
        return replace(whole, samples=[sample for sample in whole.samples if sample.path.name not in own])

    def score(self, model: Path, data: Path, **options) -> Row:
        return percent(growdet.evaluate(model, data / self.whole, split=self.scored_split, **options))

    @property
    def start(self) -> list[str]:
        return ["--from", "scratch"] if self.scratch else []


TASKS = {
    "aquarium-few": Task("aquarium/few.yaml", None, "aquarium/data.yaml", "train", "val"),
    "bccd-few": Task("bccd", "few", "bccd", "trainval", "test"),
    "road_signs-few": Task("road_signs/few.yaml", None, "road_signs/data.yaml", "train", "val"),
    "aquarium": Task("aquarium/data.yaml", None, "aquarium/data.yaml", "train", "val"),
    "bccd": Task("bccd", "trainval", "bccd", "trainval", "test"),
    "road_signs": Task("road_signs/data.yaml", None, "road_signs/data.yaml", "train", "val"),
    "voc07-10": Task("voc07", "labelled10", "voc07", "trainval", "test", scratch=True),
}


def alone(dataset: Dataset, folder: Path) -> Path:
    """`dataset` as DATA with no other split, so that a run cannot see the images that score it."""
    if not folder.exists():
        write_dataset({"train": dataset}, "coco", folder)
    return folder / "annotations.json"


def some(dataset: Dataset, count: int, seed: int = 0) -> Dataset:
    chosen = sorted(np.random.default_rng(seed).permutation(len(dataset.samples))[:count])
    return replace(dataset, samples=[dataset.samples[index] for index in chosen])


def showing(dataset: Dataset, classes: list[str]) -> Dataset:
    """The images that show these classes, with their labels alone."""
    dataset = dataset.with_classes(classes)
    return replace(dataset, samples=[sample for sample in dataset.samples if len(sample.boxes.objects)])
