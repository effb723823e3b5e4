"""Whether an export finds what its source finds."""

from collections.abc import Sequence

import numpy as np

from growdet.errors import ModelError
from growdet.inference.engines import Engine
from growdet.structures import Boxes, Pixels, box_iou

COMPARED = 20  # of each image's best detections, however unsure
MOST_PIXELS, MOST_SCORE = 0.5, 0.001
LEAST_EQUAL = 0.9  # share; at the very edge of NMS, the last bit of a number decides
TIE = 2e-6  # between equal scores, each engine may choose its own box
LEAST_AGREEMENT = 0.8


def _equal(source: Boxes, export: Boxes) -> np.ndarray:
    """For each of the source's best detections, whether the export has it."""
    close = np.abs(source.scores[:, None] - export.scores)
    same = (np.abs(source.xyxy[:, None] - export.xyxy).max(2) <= MOST_PIXELS) & (close <= MOST_SCORE)
    same &= source.labels[:, None] == export.labels
    tied = ((np.abs(source.scores[:, None] - source.scores) <= TIE).sum(1) > 1) & (close <= TIE).any(1)
    return (same.any(1) | tied)[:COMPARED]


def check_float(source: Engine, export: Engine, images: Sequence[Pixels]) -> str:
    """Raises if the export differs, and otherwise says how closely it agrees."""
    equal = [_equal(*(engine(pixels, 0.0, 2 * COMPARED) for engine in (source, export))) for pixels in images]
    total, matched = sum(map(len, equal)), sum(int(each.sum()) for each in equal)
    seen = f"{matched} of {total} detections are within {MOST_PIXELS} px and {MOST_SCORE} of the source's"
    if any(each.sum() < LEAST_EQUAL * len(each) for each in equal):
        raise ModelError(f"the export was not kept: only {seen}")
    return seen


def _found_again(first: Boxes, second: Boxes, threshold: float) -> np.ndarray:
    sure = first[first.scores > threshold]
    return ((box_iou(sure.xyxy, second.xyxy) > 0.5) & (sure.labels[:, None] == second.labels)).any(1)


def check_int8(source: Engine, export: Engine, images: Sequence[Pixels]) -> str:
    """What either engine finds at the threshold, the other must find at half of it."""
    threshold, agreed = source.card.threshold, []
    for pixels in images:
        one, other = (engine(pixels, threshold / 2, 300) for engine in (source, export))
        agreed += [*_found_again(one, other, threshold), *_found_again(other, one, threshold)]
    if not agreed:
        return f"neither it nor the source finds anything in {len(images)} images, so its accuracy is unknown"
    seen = f"it and the source agree on {np.mean(agreed):.1%} of what they find in {len(images)} images"
    if np.mean(agreed) < LEAST_AGREEMENT:
        raise ModelError(f"the export was not kept: {seen}; give --int8 more images, or leave it out")
    return seen
