"""Which detections are right: the one matching behind precision, recall, the threshold and the report.

supervision's matching is not used: importing it takes seconds, and the core install does not have it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from growdet.structures import LANDMARK_SHARE, Boxes, Kind, Task, box_area, box_cover, box_iou

MIN_IOU = 0.5
POINT_TOLERANCE = 0.1  # of an object's size: COCO's kappa for keypoint similarity, and the radius for PCK


@dataclass(frozen=True, eq=False)
class Match:
    """The hits and mistakes of one image. A detection of a crowd region or a difficult object is in no field."""

    hits: Boxes  # detections
    false_alarms: Boxes  # detections
    misses: Boxes  # true objects

    def confusions(self) -> Pairs:
        """The false alarms that lie on missed objects. Each pair is one mistake: a wrong name."""
        return pair_off(self.false_alarms, self.misses, same_class=False)


class Pairs(NamedTuple):
    """Each of `found` goes with the same row of `objects`. The others have no partner."""

    found: Boxes
    objects: Boxes
    other_found: Boxes
    other_objects: Boxes


def pair_up(found: Boxes, objects: Boxes, *, same_class: bool, least: float = MIN_IOU) -> NDArray[np.int64]:
    """The index of each detection's object, or -1. As in COCO, the surest takes the closest free one."""
    overlap = box_iou(found.xyxy, objects.xyxy)
    if same_class:
        overlap *= found.labels[:, None] == objects.labels
    partners = np.full(len(found), -1, np.int64)
    near = np.flatnonzero((overlap >= least).any(1))
    for index in near[np.argsort(-found.scores[near], kind="stable")]:
        closest = overlap[index].argmax()
        if overlap[index, closest] >= least:
            partners[index] = closest
            overlap[:, closest] = 0
    return partners


def pair_off(found: Boxes, objects: Boxes, *, same_class: bool, least: float = MIN_IOU) -> Pairs:
    partners = pair_up(found, objects, same_class=same_class, least=least)
    paired, free = partners >= 0, np.ones(len(objects), bool)
    free[partners[paired]] = False
    return Pairs(found[paired], objects[partners[paired]], found[~paired], objects[free])


def classes_beneath(truth: Boxes, found: Boxes, task: Task) -> NDArray[np.int64]:
    """The class of the object that each detection would match if names did not matter, or -1."""
    objects = truth.objects
    if not (len(objects) and len(found)):
        return np.full(len(found), -1)
    (nameless,) = comparable([Boxes.of(objects.xyxy)], [Boxes.of(found.xyxy)], task)
    overlap = box_iou(nameless.xyxy, objects.xyxy)
    return np.where(overlap.max(1) >= MIN_IOU, objects.labels[overlap.argmax(1)], -1)


def match_image(truth: Boxes, found: Boxes, threshold: float) -> Match:
    """Match the detections that score at least `threshold`."""
    found = found[found.scores >= threshold]
    objects, optional = truth.objects, truth[truth.kinds != Kind.OBJECT]
    hits, _, spare, misses = pair_off(found, objects, same_class=True)
    overlap = np.where(
        optional.kinds == Kind.CROWD, box_cover(spare.xyxy, optional.xyxy), box_iou(spare.xyxy, optional.xyxy)
    )
    excused = ((overlap >= MIN_IOU) & (spare.labels[:, None] == optional.labels)).any(1)
    return Match(hits, spare[~excused], misses)


def comparable(truths: Sequence[Boxes], found: Sequence[Boxes], task: Task) -> Sequence[Boxes]:
    """`found` as boxes whose IoU is the task's measure of a match, so that one scorer serves all tasks."""
    return list(map(_by_similarity, truths, found)) if task == "landmarks" else found


def _distances(points: Boxes, others: Boxes) -> np.ndarray:
    """(N, M) between centres; infinite between classes."""
    apart = np.linalg.norm(points.centres[:, None] - others.centres, axis=2)
    return np.where(points.labels[:, None] == others.labels, apart, np.inf)


def _by_similarity(truth: Boxes, found: Boxes) -> Boxes:
    """A point near a true one becomes a part of that one's box, as large a part as their keypoint similarity."""
    objects = truth.objects
    if not len(objects):
        return found
    areas = box_area(objects.xyxy) / LANDMARK_SHARE**2
    similarity = np.exp(-(_distances(found, objects) ** 2) / (2 * areas * POINT_TOLERANCE**2))
    nearest, shares = objects.xyxy[similarity.argmax(1)], similarity.max(1)
    nearest[:, 2] = nearest[:, 0] + shares * (nearest[:, 2] - nearest[:, 0])
    # One that is too far to match shrinks to a speck where it is, which an ignored region may still excuse.
    specks = np.hstack([found.centres - 0.05, found.centres + 0.05])
    return replace(found, xyxy=np.where(shares[:, None] >= MIN_IOU, nearest, specks).astype(np.float32))


def share_of_correct_points(truths: Sequence[Boxes], found: Sequence[Boxes]) -> float:
    """PCK. An image gives as many guesses of each landmark as it has objects with it: the surest ones."""
    correct = []
    for truth, points in zip(truths, found, strict=True):
        for label in np.unique(truth.objects.labels):
            own = truth[truth.labels == label]
            guesses, objects = points[points.labels == label][: len(own)], own.objects
            radii = POINT_TOLERANCE * objects.sizes.max(1) / LANDMARK_SHARE
            correct += (_distances(objects, guesses).min(1, initial=np.inf) <= radii).tolist()
    return float(np.mean(correct)) if correct else 0.0
