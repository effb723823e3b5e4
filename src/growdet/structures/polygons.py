"""Geometry of polygons, which are (K, 2) arrays of x and y whose last point joins their first."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from growdet.structures.geometry import Floats


class RotatedBox(NamedTuple):
    x: float  # of the centre
    y: float
    long_side: float
    short_side: float
    degrees: float  # from the x axis to the long side, clockwise on a screen, from 0 up to 180

    @property
    def corners(self) -> Floats:
        """(4, 2), clockwise on a screen."""
        cos, sin = np.cos(np.radians(self.degrees)), np.sin(np.radians(self.degrees))
        return (
            box_corners(np.array([-0.5, -0.5, 0.5, 0.5]) * (self[2:4] * 2)) @ [[cos, sin], [-sin, cos]]
            + self[:2]
        )


def box_corners(box: Sequence[float] | Floats) -> Floats:
    x1, y1, x2, y2 = box
    return np.array([(x1, y1), (x2, y1), (x2, y2), (x1, y2)], np.float64)


def signed_area(polygon: Floats) -> float:
    """Positive if it runs clockwise on a screen."""
    x, y = (polygon - polygon[0]).T
    return float(x[:-1] @ y[1:] - x[1:] @ y[:-1]) / 2


def trace(mask: NDArray[np.bool_]) -> list[Floats]:
    """The rings along the edges of a mask's pixels. Those around holes have a negative area."""
    padded = np.pad(mask, 1)
    # Each edge has the mask on its right. It is listed under the corner that it starts from.
    steps: dict[tuple[int, int], list[tuple[int, int]]] = defaultdict(list)
    for outside, (right, down), step in (
        (padded[:-2, 1:-1], (0, 0), (1, 0)),
        (padded[1:-1, 2:], (1, 0), (0, 1)),
        (padded[2:, 1:-1], (1, 1), (-1, 0)),
        (padded[1:-1, :-2], (0, 1), (0, -1)),
    ):
        for y, x in np.argwhere(mask & ~outside).tolist():
            steps[x + right, y + down].append(step)
    rings: list[Floats] = []
    for start in sorted(steps):  # so a ring starts at one of its corners
        while steps[start]:
            ring: list[tuple[int, int]] = []
            at, heading = start, (0, 0)
            while not ring or at != start:
                # Where two pixels meet at a corner alone, a left turn keeps them in one ring.
                left = heading[1], -heading[0]
                step = left if left in steps[at] else steps[at][0]
                steps[at].remove(step)
                if step != heading:
                    ring.append(at)
                at, heading = (at[0] + step[0], at[1] + step[1]), step
            rings.append(np.array(ring, np.float64))
    return rings


def simplify(polygon: Floats, tolerance: float) -> Floats:
    """Douglas and Peucker's method: no point that is left out is further than `tolerance` from the result."""
    closed = np.vstack([polygon, polygon[:1]])
    far = int(np.linalg.norm(polygon - polygon[0], axis=1).argmax())
    kept, spans = [0, far], [(0, far), (far, len(polygon))]
    while spans:
        first, last = spans.pop()
        if last - first > 1:
            chord, offsets = closed[last] - closed[first], closed[first + 1 : last] - closed[first]
            along = (offsets @ chord / max(chord @ chord, 1e-12)).clip(0, 1)
            distances = np.hypot(*(offsets - along[:, None] * chord).T)
            if distances.max() > tolerance:
                kept.append(middle := first + 1 + int(distances.argmax()))
                spans += [(first, middle), (middle, last)]
    return polygon[sorted(kept)] if len(kept) > 2 else polygon


def join(polygons: Sequence[Floats]) -> Floats:
    """One polygon that reaches each of the others by a short bridge with no width."""

    def nearest(points: Floats, point: Floats) -> int:
        return int(((points - point) ** 2).sum(1).argmin())

    whole = polygons[0]
    for part in polygons[1:]:
        end = nearest(part, whole[nearest(whole, part[0])])
        start = nearest(whole, part[end])
        whole = np.vstack([whole[: start + 1], part[end:], part[: end + 1], whole[start:]])
    return whole


def _convex_hull(points: Floats) -> Floats:
    """Andrew's monotone chain."""
    ordered, hull = np.unique(points, axis=0).tolist(), []
    for sweep in ordered, ordered[::-1]:
        chain: list[tuple[float, float]] = []
        for x, y in sweep:
            while len(chain) > 1:
                (ax, ay), (bx, by) = chain[-2:]
                if (bx - ax) * (y - ay) > (by - ay) * (x - ax):
                    break
                chain.pop()
            chain.append((x, y))
        hull += chain[:-1]
    return np.array(hull or ordered)


def smallest_rectangle(points: Floats) -> RotatedBox:
    """By area. One of its sides lies along an edge of the convex hull, so each edge is tried."""
    hull = _convex_hull(points)
    dx, dy = (np.roll(hull, -1, 0) - hull).T
    angles = np.arctan2(dy, dx)
    cos, sin = np.cos(angles), np.sin(angles)
    axes = np.array([[cos, sin], [-sin, cos]]).transpose(2, 0, 1)  # (edges, 2 axes, 2)
    projected = axes @ hull.T
    low, high = projected.min(2), projected.max(2)
    best = (high - low).prod(1).argmin()
    (along, across), (x, y) = (high - low)[best].tolist(), ((low + high)[best] / 2 @ axes[best]).tolist()
    degrees = float(np.degrees(angles[best])) + (90 if across > along else 0)
    return RotatedBox(x, y, max(along, across), min(along, across), round(degrees % 180, 2) % 180)
