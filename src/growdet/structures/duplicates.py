"""One box for each object. A network compares only boxes of one class, so it may give an object two names."""

import numpy as np

from growdet.structures.boxes import Boxes, Task
from growdet.structures.geometry import box_iou

SAME_OBJECT = 0.5  # IoU above which two boxes of one class are taken for one object
SAME_BOX = 0.7  # the same, for two classes
SCORING = 0.05  # a threshold this low asks for every guess, as AP does


def one_each(boxes: Boxes, iou: float | None = None) -> Boxes:
    """`boxes` come best first, and the best of each object stays. `iou` takes the place of both limits."""
    keep = np.ones(len(boxes), bool)
    for index in range(len(boxes) - 1):
        if keep[index]:
            later = slice(index + 1, None)
            alike = boxes.labels[later] == boxes.labels[index]
            limit = np.where(alike, SAME_OBJECT, SAME_BOX) if iou is None else iou
            keep[later] &= box_iou(boxes.xyxy[[index]], boxes.xyxy[later])[0] <= limit
    return boxes[keep]


def distinct(found: Boxes, least: float, task: Task) -> Boxes:
    """Of every guess, those that score at least `least` and that `predict` does not drop as duplicates."""
    found = found[found.scores >= least]
    return one_each(found) if task == "boxes" else found
