"""A result that can still reach its picture."""

import io
from collections.abc import Callable
from dataclasses import dataclass, field
from fractions import Fraction
from math import ceil, floor
from typing import Any

import numpy as np
from PIL import Image

from growdet.data import rle
from growdet.data.drawing import draw_boxes, draw_points
from growdet.errors import import_extra
from growdet.files import PathLike
from growdet.inference.counting import Counts
from growdet.structures import Result

NOTEBOOK_SIDE = 1280  # pixels


@dataclass(frozen=True, eq=False, kw_only=True)
class Prediction(Result):
    picture: Callable[[], Image.Image] = field(repr=False)  # upright RGB; a file is read again
    rate: Fraction | None = None  # of the video that it is a frame of, after the stride
    pixel_shape: Fraction = Fraction(1)  # width over height, of that video's pixels
    counts: Counts | None = None

    def draw(self) -> Image.Image:
        """A copy of the picture with the boxes on it."""
        drawn = draw_boxes(
            self.picture(), self.boxes, self.classes, tracks=self.tracks, points=self.task == "landmarks"
        )
        if self.landmarks is not None:
            drawn = draw_points(drawn, self.boxes, self.points, self.landmarks.classes)
        if self.counts:
            self.counts.draw(drawn)
        return drawn

    def crops(self) -> list[Image.Image]:
        """The part of the picture in each box, out to whole pixels."""
        if not len(self):
            return []
        picture, crops = self.picture(), []
        for x1, y1, x2, y2 in self.boxes.xyxy.tolist():
            left, top = floor(x1), floor(y1)
            crops.append(picture.crop((left, top, max(ceil(x2), left + 1), max(ceil(y2), top + 1))))
        return crops

    def save(self, out: PathLike, format: str | None = None, overwrite: bool = False) -> None:
        """Write it as `predict --out` does. With no `format`, the suffix of `out` chooses it."""
        from growdet.inference.results import Predictions  # which imports this module

        Predictions.of(self).save(out, format, overwrite)

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | ({"counts": self.counts.to_dict()} if self.counts else {})

    def to_supervision(self) -> Any:
        """As `supervision.Detections`, with the classes' names in `data["class_name"]`.

        Outlines give its `mask`, and the corners of their rotated boxes in `data["xyxyxyxy"]`.
        """
        data = {"class_name": np.array([self.classes[label] for label in self.boxes.labels], str)}
        masks = None
        if self.boxes.outlines is not None:
            shapes = self.boxes.shapes()
            masks = np.array([rle.pixels(each, self.width, self.height) for each in shapes], bool)
            masks = masks.reshape(-1, self.height, self.width)
            data["xyxyxyxy"] = np.reshape([each.rotated_box.corners for each in shapes], (-1, 4, 2))
        return import_extra("supervision", "supervision", "to_supervision").Detections(
            xyxy=self.boxes.xyxy.copy(),
            confidence=self.boxes.scores.copy(),
            class_id=self.boxes.labels.copy(),
            tracker_id=None if self.tracks is None else np.array(self.tracks, int),
            mask=masks,
            data=data,
        )

    def _repr_jpeg_(self) -> bytes:
        """What a notebook shows."""
        drawn, file = self.draw(), io.BytesIO()
        drawn.thumbnail((NOTEBOOK_SIDE, NOTEBOOK_SIDE))
        drawn.save(file, "JPEG", quality=90)
        return file.getvalue()
