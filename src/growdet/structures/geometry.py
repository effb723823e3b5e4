"""Geometry of boxes, which are always (x1, y1, x2, y2) in pixels."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]
Pixels = NDArray[np.uint8]  # (height, width, 3), RGB


def box_area(boxes: Floats) -> Floats:
    sides = np.maximum(boxes[..., 2:] - boxes[..., :2], 0)
    return sides[..., 0] * sides[..., 1]


def _intersection(first: Floats, second: Floats) -> Floats:
    """One axis at a time: NumPy is several times slower on arrays whose last dimension is 2."""
    across, down = (
        np.minimum(first[:, None, axis + 2], second[:, axis + 2])
        - np.maximum(first[:, None, axis], second[:, axis])
        for axis in (0, 1)
    )
    return np.maximum(across, 0) * np.maximum(down, 0)


def box_iou(first: Floats, second: Floats) -> Floats:
    """(N, 4), (M, 4) -> (N, M) intersection over union."""
    shared = _intersection(first, second)
    return shared / (box_area(first)[:, None] + box_area(second) - shared).clip(1e-9)


def box_cover(first: Floats, second: Floats) -> Floats:
    """(N, 4), (M, 4) -> (N, M) share of each first box that lies in each second box."""
    return _intersection(first, second) / box_area(first)[:, None].clip(1e-9)


@dataclass(frozen=True)
class Affine:
    """x' = scale_x * x + shift_x, and likewise for y. A negative scale mirrors."""

    scale_x: float = 1.0
    scale_y: float = 1.0
    shift_x: float = 0.0
    shift_y: float = 0.0

    def then(self, other: Affine) -> Affine:
        return Affine(
            self.scale_x * other.scale_x,
            self.scale_y * other.scale_y,
            self.shift_x * other.scale_x + other.shift_x,
            self.shift_y * other.scale_y + other.shift_y,
        )

    def inverse(self) -> Affine:
        return Affine(
            1 / self.scale_x, 1 / self.scale_y, -self.shift_x / self.scale_x, -self.shift_y / self.scale_y
        )

    def map_points(self, points: Floats) -> Floats:
        return points * (self.scale_x, self.scale_y) + (self.shift_x, self.shift_y)

    def map_boxes(self, boxes: Floats) -> Floats:
        corners = self.map_points(boxes.reshape(-1, 2, 2))
        return np.concatenate([corners.min(1), corners.max(1)], axis=1)
