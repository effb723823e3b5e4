"""Boxes, outlines, targets and results: the NumPy types that every layer passes around."""

from growdet.structures.boxes import LANDMARK_SHARE, Boxes, Kind, Target, Task
from growdet.structures.geometry import Affine, Floats, Pixels, box_area, box_cover, box_iou
from growdet.structures.outlines import Outline
from growdet.structures.polygons import RotatedBox
from growdet.structures.results import Detection, Result

__all__ = [
    "LANDMARK_SHARE",
    "Affine",
    "Boxes",
    "Detection",
    "Floats",
    "Kind",
    "Outline",
    "Pixels",
    "Result",
    "RotatedBox",
    "Target",
    "Task",
    "box_area",
    "box_cover",
    "box_iou",
]
