"""Which object each landmark belongs to."""

from typing import NamedTuple

import numpy as np

from growdet.structures.boxes import Boxes
from growdet.structures.geometry import Floats, box_area

SLACK = 0.05  # share of a box's longer side: the deviation by which a point may lie outside it
MOST_SLACKS = 3


class Point(NamedTuple):
    x: float
    y: float
    score: float

    def rounded(self) -> list[float]:
        """As files of results hold it."""
        return [round(self.x, 2), round(self.y, 2), round(self.score, 5)]


def _ownership(objects: Boxes, points: Floats) -> Floats:
    """(N, M) the chance that each of (M, 2) points is each object's, if it is equally likely anywhere in a box."""
    outside = np.maximum(objects.xyxy[:, None, :2] - points, points - objects.xyxy[:, None, 2:]).clip(0)
    slacks = np.linalg.norm(outside, axis=2) / (SLACK * objects.sizes.max(1, keepdims=True)).clip(1e-6)
    density = objects.scores / box_area(objects.xyxy).clip(1)
    likelihood = density[:, None] * np.exp(-(slacks**2) / 2) * (slacks <= MOST_SLACKS)
    return likelihood / likelihood.sum(0).clip(1e-30)


def group_points(objects: Boxes, points: Boxes) -> list[dict[int, Point]]:
    """Each object's points by label. A point is the centre of its box, and goes to one object at most.

    Points that only one object can have go first, which settles those where boxes overlap. Scores count as odds,
    since many are near 1.
    """
    weights = _ownership(objects, points.centres) * points.scores / (1 - points.scores).clip(1e-6)
    free = dict(enumerate(map(Point, *points.centres.T.tolist(), points.scores.tolist())))
    grouped: list[dict[int, Point]] = [{} for _ in range(len(objects))]
    labels = points.labels.tolist()
    for owner, index in sorted(np.argwhere(weights).tolist(), key=lambda pair: -weights[*pair]):
        if index in free and labels[index] not in grouped[owner]:
            grouped[owner][labels[index]] = free.pop(index)
    return grouped
