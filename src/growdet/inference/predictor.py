"""From an image to its result: read, prepare, run the engine, map back."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from growdet.data.images import image_size, read_image, to_rgb
from growdet.data.views import InputRule, Size, Window
from growdet.inference.engines import Engine
from growdet.inference.tiling import join_tiles
from growdet.structures import Affine, Pixels, Result

ImageLike = Path | Image.Image | np.ndarray


@dataclass(frozen=True)
class Prepared:
    """An image as the network takes it: one input per tile."""

    name: str
    size: Size
    windows: list[Window]
    inputs: list[tuple[Pixels, Affine]]  # each with the map from the whole image into it
    pixels: Pixels | None


def prepare(image: ImageLike, rule: InputRule) -> Prepared:
    if isinstance(image, Path):
        size = image_size(image)
        picture = read_image(image, at_least=rule.needed(*size), white_level=rule.white_level)
        name, pixels = str(image), None
    else:
        picture = to_rgb(image, rule.white_level)
        name, size, pixels = "image in memory", picture.size, np.asarray(picture)
    windows = rule.windows(*size)
    return Prepared(name, size, windows, [rule.prepare(picture, size, window) for window in windows], pixels)


def run(engine: Engine, image: Prepared, conf: float, limit: int) -> Result:
    found = [engine(pixels, conf, limit + 1).moved(affine.inverse()) for pixels, affine in image.inputs]
    boxes = join_tiles(found, image.windows, image.size)
    capped = any(len(each) > limit for each in (boxes, *found))
    return Result(image.name, *image.size, boxes[:limit], engine.card.classes, capped, image.pixels)
