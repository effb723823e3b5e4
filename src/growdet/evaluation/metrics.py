"""The scores of a test: average precision, and counts of hits and mistakes at a threshold."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from growdet.data.dataset import Dataset
from growdet.evaluation.coco import box_precision, detection_cap
from growdet.evaluation.confusion import Confusion, confusion_matrix
from growdet.evaluation.matching import (
    Match,
    classes_beneath,
    comparable,
    match_image,
    share_of_correct_points,
)
from growdet.models.card import MAX_DETECTIONS
from growdet.structures import Boxes, Floats, Task
from growdet.structures.duplicates import SCORING, Nested, distinct

if TYPE_CHECKING:
    from growdet.evaluation.advice import Advice

_NOWHERE = np.array([-2e6, -2e6, -1e6, -1e6], np.float32)  # a box that matches no object


@dataclass(frozen=True)
class Counts:
    """At one confidence threshold and IoU 0.5. A share of nothing is 0."""

    hits: int
    misses: int
    false_alarms: int

    @property
    def objects(self) -> int:
        return self.hits + self.misses

    @property
    def precision(self) -> float:
        return self.hits / max(self.hits + self.false_alarms, 1)

    @property
    def recall(self) -> float:
        return self.hits / max(self.objects, 1)


@dataclass(frozen=True, eq=False)
class Metrics:
    """Scores run from 0 to 1. A class with no true object has no AP; with no objects at all, `ap` is 0."""

    ap: float
    ap50: float
    ap75: float
    per_class: dict[str, float]
    per_class_ap50: dict[str, float]
    max_detections: int  # AP counts this many detections per class and image
    images: int
    threshold: float
    counts: Counts
    per_class_counts: dict[str, Counts]  # of the classes with an object or a false alarm
    curves: dict[str, Floats] = field(repr=False)  # precision at recall 0, 0.01 ... 1, at IoU 0.5
    classes: list[str] = field(repr=False)  # the names of the labels in `matches`
    matches: Sequence[Match] = field(repr=False)  # of each image, at the threshold
    own: dict[str, float]  # a classifier's "accuracy", or the "pck" of landmarks
    unnamed: dict[str, int]  # of each class that the data does not name, its detections on labelled objects
    advice: Advice | None = None  # if enough unseen photos were tested

    @property
    def confusion(self) -> Confusion:
        return confusion_matrix(self.matches, self.classes)

    @property
    def unnamed_note(self) -> str:
        """Says which classes that the data does not name took labelled objects. Empty if none did."""
        counts = sorted(((name, n) for name, n in self.unnamed.items() if n), key=lambda each: -each[1])
        listed = ", ".join(f"{name} ({count})" for name, count in counts)
        return (
            listed
            and f"Classes that the data does not name were found on its objects, and count as mistakes: {listed}."
        )

    @property
    def precision(self) -> float:
        return self.counts.precision

    @property
    def recall(self) -> float:
        return self.counts.recall

    @property
    def per_class_precision(self) -> dict[str, float]:
        return {name: counts.precision for name, counts in self.per_class_counts.items()}

    @property
    def per_class_recall(self) -> dict[str, float]:
        return {name: self.per_class_counts[name].recall for name in self.per_class}

    @property
    def misses_per_image(self) -> float:
        return self.counts.misses / max(self.images, 1)

    @property
    def false_alarms_per_image(self) -> float:
        return self.counts.false_alarms / max(self.images, 1)

    def to_dict(self) -> dict[str, Any]:
        """What `eval --json` prints."""
        confusion = self.confusion
        return self.own | {
            "ap": self.ap,
            "ap50": self.ap50,
            "ap75": self.ap75,
            "per_class": self.per_class,
            "per_class_ap50": self.per_class_ap50,
            "max_detections": self.max_detections,
            "images": self.images,
            "objects": self.counts.objects,
            "threshold": self.threshold,
            "precision": self.precision,
            "recall": self.recall,
            "per_class_precision": self.per_class_precision,
            "per_class_recall": self.per_class_recall,
            "misses_per_image": self.misses_per_image,
            "false_alarms_per_image": self.false_alarms_per_image,
            "confusion": {"classes": confusion.names, "matrix": confusion.counts.tolist()},
            "unnamed": self.unnamed,
        }


def evaluate(
    truths: Sequence[Boxes],
    found: Sequence[Boxes],
    classes: Sequence[str],
    threshold: float,
    task: Task = "boxes",
    unnamed: Collection[int] = (),
    nested: Nested | None = None,
) -> Metrics:
    """Score one `Boxes` per image. AP ranks every detection; the counts take those from `threshold` up.

    Given a model's `nested` classes, the counts leave out the duplicates that `predict` drops.
    The labels do not cover the `unnamed` classes, so a detection of one is wrong if it lies on a labelled object,
    and otherwise neither right nor wrong.
    """
    own, ranked = {}, found
    if unnamed:
        pairs = [
            _with_unnamed(truth, boxes, unnamed, task) for truth, boxes in zip(truths, found, strict=True)
        ]
        found, ranked = [counted for counted, _ in pairs], [charged for _, charged in pairs]
    if task == "classification":
        right = [len(f) and len(t) and f.labels[0] == t.labels[0] for t, f in zip(truths, found, strict=True)]
        own["accuracy"] = float(np.mean(right)) if right else 0.0
    if task == "landmarks":
        own["pck"] = share_of_correct_points(truths, found)
    if nested is not None and threshold > SCORING:
        found = [distinct(boxes, threshold, task, nested) for boxes in found]
    matches = _match(truths, comparable(truths, found, task), threshold)
    hits, misses, false_alarms = (
        np.bincount(boxes.labels, minlength=len(classes)).tolist() for boxes in _joined(matches)
    )
    counts = {
        name: Counts(*row) for name, *row in zip(classes, hits, misses, false_alarms, strict=True) if any(row)
    }
    present = [label for label in range(len(classes)) if hits[label] + misses[label]]
    names = [classes[label] for label in present]
    cap = detection_cap(truths)
    precision = box_precision(truths, comparable(truths, ranked, task), present, cap)
    by_iou = precision.mean(1)  # (10, classes)
    overall = by_iou.sum(1) / max(len(present), 1)
    return Metrics(
        ap=float(overall.mean()),
        ap50=float(overall[0]),
        ap75=float(overall[5]),
        per_class=dict(zip(names, by_iou.mean(0).tolist(), strict=True)),
        per_class_ap50=dict(zip(names, by_iou[0].tolist(), strict=True)),
        max_detections=cap,
        images=len(truths),
        threshold=float(threshold),
        counts=Counts(sum(hits), sum(misses), sum(false_alarms)),
        per_class_counts=counts,
        curves=dict(zip(names, precision[0].T, strict=True)),
        classes=list(classes),
        matches=matches,
        own=own,
        unnamed={classes[label]: false_alarms[label] for label in unnamed},
    )


def _with_unnamed(truth: Boxes, found: Boxes, unnamed: Collection[int], task: Task) -> tuple[Boxes, Boxes]:
    """The detections that are counted, and the same as AP ranks them.

    A class with no objects has no AP, so its mistake is ranked as a false alarm of the object's own class.
    """
    foreign, beneath = np.isin(found.labels, list(unnamed)), classes_beneath(truth, found, task)
    charged = replace(
        found,
        xyxy=np.where(foreign[:, None], _NOWHERE, found.xyxy),
        labels=np.where(foreign, beneath, found.labels),
    )
    kept = charged.labels >= 0
    return found[kept], charged[kept]


def counts_by_confidence(truths: Sequence[Boxes], found: Sequence[Boxes], levels: Floats) -> list[Counts]:
    """The surest detections are matched first, so one matching serves every level."""
    hits, misses, false_alarms = _joined(_match(truths, found, float(levels.min())))
    right, wrong = (_reaching(boxes, levels).tolist() for boxes in (hits, false_alarms))
    return [Counts(good, len(hits) + len(misses) - good, bad) for good, bad in zip(right, wrong, strict=True)]


def _reaching(boxes: Boxes, levels: Floats) -> NDArray[np.int64]:
    """How many score at least each level."""
    return len(boxes) - np.searchsorted(np.sort(boxes.scores), levels)


def best_f1(truths: Sequence[Boxes], found: Sequence[Boxes], task: Task = "boxes") -> float:
    """The highest F1 score that any threshold gives."""
    hits, misses, false_alarms = _joined(_match(truths, comparable(truths, found, task), 0))
    right, wrong = _reaching(hits, hits.scores), _reaching(false_alarms, hits.scores)
    return float(np.max(2 * right / (right + wrong + len(hits) + len(misses)), initial=0))


def _match(truths: Sequence[Boxes], found: Sequence[Boxes], threshold: float) -> list[Match]:
    return [match_image(truth, boxes, threshold) for truth, boxes in zip(truths, found, strict=True)]


def _joined(matches: Sequence[Match]) -> tuple[Boxes, Boxes, Boxes]:
    """The hits, misses and false alarms of all images."""
    return (
        Boxes.join([match.hits for match in matches]),
        Boxes.join([match.misses for match in matches]),
        Boxes.join([match.false_alarms for match in matches]),
    )


def detection_limit(dataset: Dataset) -> int:
    """Room for every object of the most crowded image, and for mistakes."""
    return max(MAX_DETECTIONS, 3 * max(len(sample.boxes) for sample in dataset.samples))
