"""Likely mistakes in the labels: where a model that has not seen a photo disagrees with them, and is sure."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from growdet.data.dataset import Sample
from growdet.evaluation.estimate import Unseen
from growdet.evaluation.matching import MIN_IOU
from growdet.structures import Boxes, Floats, box_cover, box_iou

# The share of labels that are expected to have each fault, before the model is asked.
FAULT_RATES = {"missing": 0.05, "wrong_class": 0.05, "loose": 0.01}
LEAST_CHANCE = 0.01
SAME_OBJECT_IOU, GOOD_IOU = 0.3, 0.6

type Fault = Literal["missing", "wrong_class", "loose"]
type Box = tuple[float, float, float, float]


@dataclass(frozen=True)
class Suspect:
    image: Path
    box: Box  # the label's, or the model's where a label is missing
    kind: Fault
    name: str  # the class that the model sees there
    labelled: str | None  # the class that the label has
    score: float  # from 0 to 1; likelier faults score higher
    better_box: Box | None = None  # the model's, for a loose label

    def __str__(self) -> str:
        return {
            "missing": f"'{self.name}' may be missing",
            "wrong_class": f"'{self.labelled}' may be '{self.name}'",
            "loose": f"the box of '{self.name}' may be loose",
        }[self.kind]

    def to_dict(self) -> dict[str, Any]:
        box = [round(value, 2) for value in self.box]
        facts = {"image": str(self.image), "box": box, "kind": self.kind, "class": self.name}
        better = {"better_box": [round(value, 2) for value in self.better_box]} if self.better_box else {}
        return facts | {"labelled": self.labelled, "score": round(self.score, 4)} | better


def suspects(unseen: Unseen, classes: Sequence[str]) -> list[Suspect]:
    """Likeliest first. `unseen` must have calibrated scores."""
    every: list[Suspect] = []
    for index, (sample, found) in enumerate(zip(unseen.samples, unseen.found, strict=True)):
        objects = sample.boxes.objects
        posteriors = (
            unseen.posteriors[index] if unseen.posteriors else _posteriors_from(found, objects, len(classes))
        )
        every += _missing(sample, found, classes)
        for row, suspect in enumerate(_label_faults(sample, found, posteriors, classes)):
            if objects.labels[row] not in unseen.untested:
                every.append(suspect)
    return sorted((each for each in every if each.score >= LEAST_CHANCE), key=lambda each: -each.score)


def _chance(kind: Fault, belief: float, alternatives: int = 1) -> float:
    """By Bayes' rule, from the model's belief in something other than what the labels say."""
    belief = min(belief, 1 - 1e-6)
    odds = FAULT_RATES[kind] / alternatives * belief / (1 - belief)
    return float(odds / (1 + odds))


def _posteriors_from(found: Boxes, objects: Boxes, classes: int) -> Floats:
    """(objects, C) class probabilities from the detections on each object. With none, its label gets all."""
    scores = 0.1 * np.eye(classes)[objects.labels]
    rows, columns = np.nonzero(box_iou(objects.xyxy, found.xyxy) >= MIN_IOU)
    np.maximum.at(scores, (rows, found.labels[columns]), found.scores[columns])
    return scores / scores.sum(1, keepdims=True)


def _missing(sample: Sample, found: Boxes, classes: Sequence[str]) -> Iterator[Suspect]:
    """One for each detected object, under its best name, that is no labelled one nor a part of one."""
    taken, found = sample.boxes, found[found.scores > LEAST_CHANCE]
    for row in np.argsort(-found.scores, kind="stable"):
        one = found[[row]]
        inside = box_cover(one.xyxy, taken.xyxy) * (taken.labels == one.labels[0])
        if box_iou(one.xyxy, taken.xyxy).max(initial=0) < SAME_OBJECT_IOU and inside.max(initial=0) < 0.8:
            taken, chance = Boxes.join([taken, one]), _chance("missing", one.scores[0])
            yield Suspect(sample.path, _box(one.xyxy[0]), "missing", classes[one.labels.item()], None, chance)


def _label_faults(
    sample: Sample, found: Boxes, posteriors: Floats, classes: Sequence[str]
) -> Iterator[Suspect]:
    """For each labelled object, its likelier fault."""
    objects = sample.boxes.objects
    overlaps = box_iou(objects.xyxy, found.xyxy)
    nearest = overlaps * (overlaps == overlaps.max(0, initial=0)) * (objects.labels[:, None] == found.labels)
    for xyxy, label, beliefs, overlap in zip(
        objects.xyxy, objects.labels.tolist(), posteriors, nearest, strict=True
    ):
        box, own = _box(xyxy), classes[label]
        others = np.where(np.arange(len(beliefs)) == label, 0, beliefs)
        chance = _chance("wrong_class", others.sum(), max(1, len(beliefs) - 1))
        suspect = Suspect(sample.path, box, "wrong_class", classes[int(others.argmax())], own, chance)
        if (near := found.scores * (overlap >= SAME_OBJECT_IOU)).any() and overlap[near.argmax()] < GOOD_IOU:
            loose = _chance("loose", near.max())
            if loose > chance:
                suspect = Suspect(sample.path, box, "loose", own, own, loose, _box(found.xyxy[near.argmax()]))
        yield suspect


def _box(xyxy: Floats) -> Box:
    return tuple(xyxy.tolist())
