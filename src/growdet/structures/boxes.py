"""The one box type, and the one target type built on it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from growdet.structures.geometry import Affine, Floats
from growdet.structures.outlines import Outline

# Every task uses boxes. In classification one covers the image, and a landmark is the centre of a small one.
Task = Literal["boxes", "classification", "landmarks"]
LANDMARK_SHARE = 1 / 16  # the sides of a labelled landmark's box, as a share of its object's


class Kind(IntEnum):
    """What a box claims. CROWD and DIFFICULT are neither a target nor background."""

    OBJECT = 0
    CROWD = 1  # a region of many objects
    DIFFICULT = 2  # one object that need not be found
    UNCERTAIN = 3  # a pseudo-label that teaches only its score, not its place


@dataclass(frozen=True, slots=True, eq=False)
class Boxes:
    """The boxes of one image: labels, pseudo-labels and detections alike. Make one with `Boxes.of`."""

    xyxy: Floats  # (N, 4) pixels
    labels: NDArray[np.int64]  # (N,) indices into a list of class names
    scores: Floats  # (N,) from 0 to 1; 1 for a true label
    kinds: NDArray[np.int8]  # (N,) of Kind
    outlines: tuple[Outline | None, ...] | None = None  # one for each box, if outlines were asked for

    def __post_init__(self) -> None:
        count = len(self.xyxy)
        shapes = [self.xyxy.shape, self.labels.shape, self.scores.shape, self.kinds.shape]
        if shapes != [(count, 4), (count,), (count,), (count,)]:
            raise ValueError(f"expected shapes (N, 4), (N,), (N,), (N,), got {shapes}")
        if self.outlines is not None and len(self.outlines) != count:
            raise ValueError(f"expected {count} outlines, got {len(self.outlines)}")

    @classmethod
    def of(
        cls,
        xyxy: ArrayLike = (),
        labels: ArrayLike = 0,
        scores: ArrayLike = 1,
        kinds: ArrayLike = Kind.OBJECT,
    ) -> Boxes:
        """Convert and copy the fields; a single value serves every box."""
        corners = np.array(xyxy, np.float32).reshape(-1, 4)
        count = len(corners)
        return cls(
            corners,
            np.full(count, labels, np.int64),
            np.full(count, scores, np.float32),
            np.full(count, kinds, np.int8),
        )

    @classmethod
    def join(cls, parts: Sequence[Boxes]) -> Boxes:
        if not parts:
            return cls.of()
        xyxy, labels, scores, kinds = map(np.concatenate, zip(*(p._fields() for p in parts), strict=True))
        joined = cls(xyxy, labels, scores, kinds)
        if all(part.outlines is None for part in parts):
            return joined
        return joined.with_outlines(outline for part in parts for outline in part.each_outline())

    def _fields(self) -> tuple[NDArray[Any], ...]:
        return self.xyxy, self.labels, self.scores, self.kinds

    def __len__(self) -> int:
        return len(self.xyxy)

    def __getitem__(self, index: slice | list[int] | NDArray[Any]) -> Boxes:
        outlines = self.outlines and tuple(self.outlines[at] for at in np.arange(len(self))[index])
        return Boxes(self.xyxy[index], self.labels[index], self.scores[index], self.kinds[index], outlines)

    def best_first(self) -> Boxes:
        """Equal scores keep their order."""
        return self[np.argsort(-self.scores, kind="stable")]

    def with_outlines(self, outlines: Iterable[Outline | None]) -> Boxes:
        return replace(self, outlines=tuple(outlines))

    def each_outline(self) -> tuple[Outline | None, ...]:
        return self.outlines or (None,) * len(self)

    def shapes(self) -> list[Outline]:
        """Each object's outline, or else its box as one."""
        return [own or Outline.of_box(box) for own, box in zip(self.each_outline(), self.xyxy, strict=True)]

    @property
    def objects(self) -> Boxes:
        """The boxes that must be found."""
        return self[self.kinds == Kind.OBJECT]

    @property
    def sizes(self) -> Floats:
        """(N, 2) widths and heights."""
        return self.xyxy[:, 2:] - self.xyxy[:, :2]

    @property
    def centres(self) -> Floats:
        return (self.xyxy[:, :2] + self.xyxy[:, 2:]) / 2

    def moved(self, affine: Affine) -> Boxes:
        outlines = self.outlines and tuple(each and each.moved(affine) for each in self.outlines)
        return replace(self, xyxy=affine.map_boxes(self.xyxy).astype(np.float32), outlines=outlines)

    def clipped(self, window: tuple[float, float, float, float]) -> Boxes:
        """Cut the boxes, but not their outlines, to `window`. A box outside it is kept, with no area."""
        return replace(self, xyxy=self.xyxy.clip(window[:2] * 2, window[2:] * 2).astype(np.float32))

    def relabelled(self, table: ArrayLike) -> Boxes:
        """Label i becomes table[i]; -1 drops the box."""
        labels = np.asarray(table, np.int64)[self.labels]
        return replace(self, labels=labels)[labels >= 0]


@dataclass(frozen=True, slots=True)
class Target:
    """What is known of one image."""

    boxes: Boxes
    # The classes that are fully labelled here, or None for all. Objects of the others may have no box.
    known: frozenset[int] | None = None
