"""Which detections are right: the one matching behind precision, recall, the threshold and the report."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from growdet.structures import Boxes, Kind, box_cover, box_iou

MIN_IOU = 0.5


@dataclass(frozen=True, eq=False)
class Match:
    """One image, sorted out. A detection of a crowd region or a difficult object is in no field."""

    hits: Boxes  # detections
    false_alarms: Boxes  # detections
    misses: Boxes  # true objects


def pair_up(found: Boxes, objects: Boxes, *, same_class: bool) -> NDArray[np.int64]:
    """The index of each detection's object, or -1. As in COCO, the surest takes the closest free one."""
    overlap = box_iou(found.xyxy, objects.xyxy)
    if same_class:
        overlap *= found.labels[:, None] == objects.labels
    partners = np.full(len(found), -1, np.int64)
    near = np.flatnonzero((overlap >= MIN_IOU).any(1))
    for index in near[np.argsort(-found.scores[near], kind="stable")]:
        closest = overlap[index].argmax()
        if overlap[index, closest] >= MIN_IOU:
            partners[index] = closest
            overlap[:, closest] = 0
    return partners


def match_image(truth: Boxes, found: Boxes, threshold: float) -> Match:
    """Judge the detections that score at least `threshold`."""
    found = found[found.scores >= threshold]
    objects, optional = truth.objects, truth[truth.kinds != Kind.OBJECT]
    partners = pair_up(found, objects, same_class=True)
    spare = found[partners < 0]
    overlap = np.where(
        optional.kinds == Kind.CROWD, box_cover(spare.xyxy, optional.xyxy), box_iou(spare.xyxy, optional.xyxy)
    )
    excused = ((overlap >= MIN_IOU) & (spare.labels[:, None] == optional.labels)).any(1)
    missed = np.ones(len(objects), bool)
    missed[partners[partners >= 0]] = False
    return Match(hits=found[partners >= 0], false_alarms=spare[~excused], misses=objects[missed])
