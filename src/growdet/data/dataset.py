"""A data set in memory, whatever format it came from. It holds paths and boxes, never pixels."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from growdet.data.images import Levels
from growdet.structures import Boxes, Target


@dataclass(frozen=True, slots=True)
class Sample:
    """One image. Its size and boxes are in pixels of the upright image."""

    path: Path
    width: int
    height: int
    target: Target | None = None  # None: unlabelled, which is not the same as "no objects"
    image_id: int | str | None = None  # as a COCO file gave it
    deep: bool = False  # it has more than 8 bits a channel

    @property
    def boxes(self) -> Boxes:
        return self.target.boxes if self.target else Boxes.of()


def by_class(samples: Iterable[Sample]) -> defaultdict[int, list[Sample]]:
    """The images that show each label."""
    showing = defaultdict(list)
    for sample in samples:
        for label in set(sample.boxes.objects.labels.tolist()):
            showing[label].append(sample)
    return showing


@dataclass(frozen=True, slots=True)
class Problem:
    """Something that was repaired or skipped."""

    kind: str
    file: str
    message: str
    remedy: str = ""
    line: int | None = None
    fatal: bool = False  # it cannot be repaired without a guess, so only `check` reads past it

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else self.file
        return f"{place}: {self.message}" + (f"; {self.remedy}" if self.remedy else "")


@dataclass(frozen=True)
class Dataset:
    """One split."""

    classes: list[str]
    samples: list[Sample]
    problems: list[Problem] = field(default_factory=list)
    category_ids: dict[str, int] = field(default_factory=dict)  # by class name, as a COCO file gave them
    levels: Levels | None = None  # of its images with more than 8 bits, if it has any
    format: str = ""  # such as "yolo", "coco", "csv" or "crops"
    split: str = ""  # the split that was chosen
    image_folder: Path | None = None  # where its images were found
    crops: bool = False  # a folder per class: each image is one object, with one box that covers it

    @property
    def labelled(self) -> list[Sample]:
        return [sample for sample in self.samples if sample.target is not None]

    def box_counts(self) -> dict[str, int]:
        labels = Boxes.join([sample.boxes for sample in self.samples]).objects.labels
        return dict(zip(self.classes, np.bincount(labels, minlength=len(self.classes)).tolist(), strict=True))

    def with_known(self, names: Sequence[str]) -> Dataset:
        """Say that its images are fully labelled for these classes alone, whichever others are added later."""
        known = frozenset(map(self.classes.index, names))
        samples = [replace(s, target=replace(s.target, known=known)) if s.target else s for s in self.samples]
        return replace(self, samples=samples)

    def with_classes(self, classes: Sequence[str]) -> Dataset:
        """Number the boxes by `classes`, matched by name. Boxes of other classes are dropped."""
        index = {name: position for position, name in enumerate(classes)}
        table = np.array([index.get(name, -1) for name in self.classes], np.int64)

        def renumber(target: Target) -> Target:
            known = target.known and frozenset(int(table[c]) for c in target.known if table[c] >= 0)
            return replace(target, boxes=target.boxes.relabelled(table), known=known)

        samples = [replace(s, target=renumber(s.target)) if s.target else s for s in self.samples]
        return replace(self, classes=list(classes), samples=samples)
