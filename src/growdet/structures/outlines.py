"""The shape of one object."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from growdet.structures import polygons
from growdet.structures.geometry import Affine, Floats
from growdet.structures.polygons import RotatedBox

# A data set's polygon or pixel mask; a model's outline; or the object's box, for want of an outline.
Origin = Literal["polygon", "mask", "model", "box"]


@dataclass(frozen=True, slots=True, eq=False)
class Outline:
    parts: tuple[Floats, ...]  # a (K, 2) polygon in pixels for each piece of the object
    origin: Origin = "polygon"

    @classmethod
    def of_box(cls, box: Sequence[float] | Floats) -> Outline:
        return cls((polygons.box_corners(box),), "box")

    @property
    def polygon(self) -> Floats:
        """All the pieces as one polygon, whose area is the sum of theirs."""
        if len(self.parts) == 1:
            return self.parts[0]
        return polygons.join([part if polygons.signed_area(part) >= 0 else part[::-1] for part in self.parts])

    @property
    def area(self) -> float:
        return sum(abs(polygons.signed_area(part)) for part in self.parts)

    @property
    def rotated_box(self) -> RotatedBox:
        return polygons.smallest_rectangle(np.vstack(self.parts))

    @property
    def bounds(self) -> Floats:
        """The upright box around it."""
        points = np.vstack(self.parts)
        return np.concatenate([points.min(0), points.max(0)])

    @property
    def is_box(self) -> bool:
        """Whether it says no more than an upright box does. Many tools write a box as a polygon."""
        x1, y1, x2, y2 = self.bounds
        return bool(self.area >= 0.999 * (x2 - x1) * (y2 - y1))

    def moved(self, affine: Affine) -> Outline:
        return replace(self, parts=tuple(map(affine.map_points, self.parts)))
