"""One box for each object. A network compares only boxes of one class, so it may give an object two names."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from growdet.structures.boxes import Boxes, Task
from growdet.structures.geometry import box_iou

SAME_OBJECT = 0.5  # IoU above which two boxes of one class are taken for one object
SAME_BOX = 0.7  # the same, for two classes
SCORING = 0.05  # at a threshold this low, duplicates are kept, since AP is computed from all detections
BLOCK = 256  # boxes that are compared with all later ones at once
NESTED_SHARE = 0.25  # of the rarer class's boxes; fewer are taken for slips in the labels

type Nested = frozenset[tuple[int, int]]  # pairs of labels that may share a box, in both orders


def one_each(boxes: Boxes, iou: float | None = None, nested: Nested = frozenset()) -> Boxes:
    """`boxes` come best first, and the best of each object stays. `iou` takes the place of both limits."""
    keep = np.ones(len(boxes), bool)
    for start in range(0, len(boxes), BLOCK):
        block, later = boxes[start : start + BLOCK], boxes[start:]
        limit = np.where(block.labels[:, None] == later.labels, SAME_OBJECT, SAME_BOX)
        for one, other in nested:
            limit[np.ix_(block.labels == one, later.labels == other)] = np.inf
        beats = np.triu(box_iou(block.xyxy, later.xyxy) > (limit if iou is None else iou), 1)
        for row in np.flatnonzero(beats.any(1)):
            if keep[start + row]:
                keep[start:] &= ~beats[row]
    return boxes[keep]


def distinct(found: Boxes, least: float, task: Task, nested: Nested) -> Boxes:
    """Of every guess, those that score at least `least` and that `predict` does not drop as duplicates."""
    found = found[found.scores >= least]
    return one_each(found, nested=nested) if task == "boxes" else found


def nested_classes(labelled: Iterable[Boxes]) -> Nested:
    """The classes whose labels usually lie on nearly the same box, as those of a part and its tight case do."""
    shared, counts = Counter[tuple[int, int]](), Counter[int]()
    for boxes in labelled:
        counts.update(boxes.labels.tolist())
        alike = (box_iou(boxes.xyxy, boxes.xyxy) > SAME_BOX) & (boxes.labels[:, None] != boxes.labels)
        shared.update(zip(*(boxes.labels[rows].tolist() for rows in alike.nonzero()), strict=True))
    return frozenset(
        pair
        for pair, times in shared.items()
        if times >= max(2, NESTED_SHARE * min(map(counts.__getitem__, pair)))
    )
