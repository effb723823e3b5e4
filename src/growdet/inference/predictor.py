"""From an image to its result: read, prepare, run the engine, map back."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from growdet.data.images import IN_MEMORY, Encoded, Levels, image_size, read_image, to_rgb
from growdet.data.video import Frame
from growdet.data.views import MOST_SIZE, InputRule, Size, Window
from growdet.errors import DataError, GrowdetError
from growdet.inference.engines import Engine
from growdet.inference.prediction import Prediction
from growdet.inference.tiling import join_tiles
from growdet.models.card import Card
from growdet.structures import Affine, Boxes, Pixels
from growdet.structures.duplicates import one_each

ImageLike = Path | Encoded | Frame | Image.Image | np.ndarray
LEAST_TILE = 32  # pixels
INPUT_SIZES = range(32, MOST_SIZE + 1)


@dataclass(frozen=True)
class Prepared:
    """An image as the network takes it: one input per tile."""

    source: dict[str, Any]  # the fields of its Prediction that say where it came from
    size: Size
    windows: list[Window]
    inputs: list[tuple[Pixels, Affine]]  # each with the map from the whole image into it
    second_pass: Prepared | None = None  # for the small classes


@dataclass(frozen=True)
class TilesAndWhole(InputRule):
    """Tiles for a model that was not trained on them. Its large objects fit in none, so it sees the whole too."""

    def windows(self, width: int, height: int) -> list[Window]:
        tiles = super().windows(width, height)
        return [*tiles, (0, 0, width, height)] if len(tiles) > 1 else tiles


def resized(rule: InputRule, size: int | None) -> InputRule:
    """The rule for --imgsz."""
    if size is None:
        return rule
    if size not in INPUT_SIZES:
        raise GrowdetError(f"--imgsz is {size}, and must be from {INPUT_SIZES[0]} to {INPUT_SIZES[-1]}")
    if rule.fit == "square":  # the other fits round the sides themselves
        size = math.ceil(size / rule.multiple) * rule.multiple
    return rule.at(size)


def tiled(rule: InputRule, tile: bool, side: int | None) -> InputRule:
    """The rule for --tile and --tile-size. By default a tile's pixels reach the network at their own size."""
    if side is not None and side < LEAST_TILE:
        raise GrowdetError(f"--tile-size is {side}, and must be {LEAST_TILE} or more")
    if rule.tile or not (tile or side):
        return replace(rule, tile=side or rule.tile)
    return TilesAndWhole(**vars(replace(rule, tile=side or rule.size)))


def source_fields(image: Path | Encoded | Frame | Image.Image, levels: Levels | None) -> dict[str, Any]:
    if isinstance(image, Path | Encoded):
        return {"image": str(image), "picture": partial(read_image, image, levels=levels)}
    if isinstance(image, Image.Image):
        return {"image": IN_MEMORY, "picture": image.copy}
    picture: Callable[[], Image.Image] = partial(image.resized, image.size)
    return {
        "image": image.video,
        "picture": picture,
        "frame": image.number,
        "seconds": image.seconds,
        "rate": image.rate,
        "pixel_shape": image.pixel_shape,
    }


def prepare(image: ImageLike, rule: InputRule) -> Prepared:
    if isinstance(image, Path | Encoded):
        size = shown = image_size(image)
        picture = read_image(image, at_least=rule.needed(*size), levels=rule.levels)
    elif isinstance(image, Frame):
        size, shown = image.size, image.shown_size
        picture = image.resized(min(rule.needed(*shown), shown))
    else:
        image = picture = to_rgb(image, rule.levels)
        size = shown = picture.size
    # The network sees square pixels, and results are in those of the file.
    squaring = Affine(shown[0] / size[0], shown[1] / size[1])
    windows = rule.windows(*shown)
    inputs = [rule.prepare(picture, shown, window) for window in windows]
    stored = squaring.inverse().map_boxes(np.array(windows, float)).round().astype(int)
    return Prepared(
        source_fields(image, rule.levels),
        size,
        [(x1, y1, x2, y2) for x1, y1, x2, y2 in stored.tolist()],
        [(pixels, squaring.then(affine)) for pixels, affine in inputs],
        prepare(image, rule.second_pass) if rule.second_pass else None,
    )


def _one_pass(engine: Engine, image: Prepared, conf: float, limit: int) -> tuple[Boxes, bool]:
    """The boxes, best first, and whether a tile had more than `limit`."""
    found = [engine(pixels, conf, limit + 1).moved(affine.inverse()) for pixels, affine in image.inputs]
    return join_tiles(found, image.windows, image.size), any(len(each) > limit for each in found)


def _with_small_classes(first: Boxes, second: Boxes, card: Card) -> Boxes:
    """Both passes search for the small classes, since one class may hold large objects too. Best first."""
    small = np.flatnonzero(np.isin(card.classes, card.input.small_classes))
    both = Boxes.join([first, second]).best_first()
    own = [one_each(both[both.labels == label]) for label in small]
    return Boxes.join([first[~np.isin(first.labels, small)], *own]).best_first()


def run(engine: Engine, image: Prepared, conf: float, limit: int) -> Prediction:
    boxes, capped = _one_pass(engine, image, conf, limit)
    if image.second_pass:
        enlarged, also_capped = _one_pass(engine, image.second_pass, conf, limit)
        boxes, capped = _with_small_classes(boxes, enlarged, engine.card), capped or also_capped
    width, height = image.size
    return Prediction(
        width=width,
        height=height,
        boxes=boxes[:limit],
        classes=engine.card.classes,
        capped=capped or len(boxes) > limit,
        task=engine.card.task,
        **image.source,
    )


def attempt(
    engine: Engine, rule: InputRule, conf: float, limit: int, image: ImageLike
) -> Prediction | DataError:
    """An unreadable image's fault is returned, so that the work on the images after it goes on."""
    try:
        return run(engine, prepare(image, rule), conf, limit)
    except DataError as error:
        return error
