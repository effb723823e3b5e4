"""From a picture and its boxes to their outlines: which views SAM sees, and how its logits become polygons."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import batched

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from growdet.data.dataset import Dataset, Sample
from growdet.data.images import levels_of, read_image
from growdet.errors import DataError, ModelError, import_extra
from growdet.inference.first_use import FIRST_USE
from growdet.models.card import Card
from growdet.progress import SILENT, Progress, Watcher
from growdet.structures import Affine, Boxes, Floats, Kind, Outline, Pixels, box_iou, polygons

# Sides of the network's input, in pixels. At a multiple of 224, its attention windows need no padding.
WHOLE_VIEW, CLOSE_VIEW = 672, 160
SMALL = 0.1  # share of the picture's long side, under which an object gets a close view of its own
CONTEXT = 1.5  # a close view's side, over its object's long side
BATCH = 8
GRID = 128  # cells along each side of a box, on which its mask is traced
TOLERANCE = 0.8  # cells by which a polygon may differ from the traced mask
SPECK = 0.05  # share of the largest piece, under which another is dropped
LEAST_IOU = 0.5  # IoU of a box with the box around its mask, under which the mask is of something else


class Outliner:
    """An object's outline depends on its picture and its own box alone. Make one with `load_outliner`."""

    def __init__(self, device: str | None, precision: str | None) -> None:
        for module in "transformers", "torch":
            import_extra(module, "masks", "--masks")
        from growdet.inference.masks.sam import Sam
        from growdet.models.device import Device

        self.sam = Sam(Device.choose(device, precision))

    def __call__(self, picture: Image.Image, boxes: Boxes, chosen: NDArray[np.bool_] | bool = True) -> Boxes:
        """`boxes`, with a new outline for each that is `chosen`. It lies inside its box."""
        outlines = list(boxes.each_outline())
        corners = boxes.clipped((0, 0, *picture.size)).xyxy.astype(float)
        for index in np.flatnonzero(np.full(len(boxes), chosen)).tolist():
            outlines[index] = Outline.of_box(corners[index].round(2))
        usable = chosen & ((corners[:, 2:] - corners[:, :2]).min(1) >= 1)
        for index, logits, window in self._logits(picture, corners, usable):
            outlines[index] = _outline(logits, window, corners[index]) or outlines[index]
        return boxes.with_outlines(outlines)

    def _logits(
        self, picture: Image.Image, boxes: Floats, usable: NDArray[np.bool_]
    ) -> Iterator[tuple[int, Floats, Floats]]:
        """A box's index, its logits, and the window of the picture that they cover."""
        sizes, whole = boxes[:, 2:] - boxes[:, :2], np.array([0.0, 0.0, *picture.size])
        small = sizes.max(1) < SMALL * max(picture.size)
        if large := np.flatnonzero(usable & ~small).tolist():
            features = self.sam.encode([_view(picture, whole, WHOLE_VIEW)])
            for index in large:
                yield index, self.sam.decode(features, _shares(boxes[index], whole))[0], whole
        for batch in batched(np.flatnonzero(usable & small).tolist(), BATCH, strict=False):
            windows = [_close_window(boxes[index], picture.size) for index in batch]
            features = self.sam.encode([_view(picture, window, CLOSE_VIEW) for window in windows])
            prompts = np.array([_shares(boxes[i], window) for i, window in zip(batch, windows, strict=True)])
            yield from zip(batch, self.sam.decode(features, prompts), windows, strict=True)


_loaded = cache(Outliner)


def load_outliner(device: str | None = None, precision: str | None = None) -> Outliner:
    """One is kept for each device, so a loop over frames loads the weights once."""
    with FIRST_USE:
        return _loaded(device, precision)


def outliner_for(card: Card, device: str | None, precision: str | None) -> Outliner:
    if card.task != "boxes":
        raise ModelError(f"--masks outlines boxes, and this is a model for {card.task}: leave it out")
    return load_outliner(device, precision)


def outline_dataset(dataset: Dataset, outliner: Outliner, watcher: Watcher = SILENT) -> Dataset:
    """Outline each object that has only a box. Outlines that are there stay, and a crowd keeps its box."""
    levels = dataset.levels or levels_of(sample.path for sample in dataset.samples if sample.deep)

    def completed(position: int, sample: Sample) -> Sample:
        watcher.advance(Progress("outlining", position / len(dataset.samples)))
        if not sample.target:
            return sample
        boxes = sample.boxes.with_outlines(sample.boxes.shapes())
        wanted = np.array([each.is_box for each in boxes.shapes()], bool) & (boxes.kinds != Kind.CROWD)
        try:
            if wanted.any():
                boxes = outliner(read_image(sample.path, levels=levels), boxes, wanted)
        except DataError as error:
            watcher.warn(f"its boxes stand in for its outlines: {error}")
        return replace(sample, target=replace(sample.target, boxes=boxes))

    return replace(dataset, samples=[completed(*each) for each in enumerate(dataset.samples)])


def _close_window(box: Floats, size: tuple[int, int]) -> Floats:
    """A square around the box, moved or cut to lie in the picture."""
    sides = np.minimum(CONTEXT * (box[2:] - box[:2]).max(), size)
    corner = ((box[:2] + box[2:] - sides) / 2).clip(0, size - sides)
    return np.concatenate([corner, np.minimum(corner + sides, size)])


def _view(picture: Image.Image, window: Floats, side: int) -> Pixels:
    x1, y1, x2, y2 = window.tolist()
    return np.array(picture.resize((side, side), Image.Resampling.BICUBIC, (x1, y1, x2, y2), reducing_gap=3))


def _shares(box: Floats, window: Floats) -> Floats:
    return ((box.reshape(2, 2) - window[:2]) / (window[2:] - window[:2])).ravel().clip(0, 1)


def _outline(logits: Floats, window: Floats, box: Floats) -> Outline | None:
    """The outer edges of the mask's part in the box. None if that is empty, or far from filling the box."""
    x1, y1, x2, y2 = (_shares(box, window) * len(logits)).tolist()
    in_box = Image.fromarray(logits).resize((GRID, GRID), Image.Resampling.BILINEAR, (x1, y1, x2, y2))
    rings = polygons.trace(np.asarray(in_box) > 0)
    if not rings:
        return None
    areas = list(map(polygons.signed_area, rings))
    pieces = _outermost([ring for ring, area in zip(rings, areas, strict=True) if area > SPECK * max(areas)])
    traced = Outline(tuple(polygons.simplify(piece, TOLERANCE) for piece in pieces), "model")
    if box_iou(traced.bounds[None], np.array([[0.0, 0.0, GRID, GRID]])).item() < LEAST_IOU:
        return None
    left, top, right, bottom = box.tolist()
    placed = traced.moved(Affine((right - left) / GRID, (bottom - top) / GRID, left, top))
    return replace(placed, parts=tuple(part.round(2) for part in placed.parts))  # as they are written


def _outermost(rings: list[Floats]) -> list[Floats]:
    """Holes are filled, so a piece that lies in another's hole is already covered."""

    def encloses(ring: Floats, x: float, y: float) -> bool:
        (xs, ys), next_ys = ring.T, np.roll(ring[:, 1], -1)
        return bool((((ys < y) != (next_ys < y)) & (xs > x)).sum() % 2)

    # A traced ring starts at the top left corner of one of its pixels.
    return [a for a in rings if not any(b is not a and encloses(b, *(a[0] + 0.5)) for b in rings)]
