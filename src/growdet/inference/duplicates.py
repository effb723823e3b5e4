"""One box for each object. A network compares only boxes of one class, so it may give an object two names."""

import copy
from typing import TYPE_CHECKING

import numpy as np

from growdet.structures import Boxes, box_iou

if TYPE_CHECKING:
    from growdet.models.detector import Detector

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


def with_nms_iou(detector: Detector, iou: float) -> Detector:
    """A copy for prediction. The option is in its card so that no graph traced for another is taken for it."""
    detector = copy.deepcopy(detector)
    detector.head.nms_iou = float(iou)
    detector.card = detector.card.with_options(nms_iou=round(1e6 * iou))
    return detector
