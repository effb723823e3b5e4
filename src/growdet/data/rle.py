"""Between outlines and COCO's run-length masks."""

from typing import Any

import hotcoco
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from growdet.structures import Outline, polygons

Rle = dict[str, Any]  # its size as [height, width], and its counts


def encode(outline: Outline, width: int, height: int) -> Rle:
    """The pixels that pycocotools takes the outline to cover."""
    rle = hotcoco.mask.merge(
        [hotcoco.mask.fr_poly(part.ravel().tolist(), height, width) for part in outline.parts]
    )
    return {"size": [height, width], "counts": rle["counts"].decode()}


def pixels(outline: Outline, width: int, height: int) -> NDArray[np.bool_]:
    """(height, width)"""
    return hotcoco.mask.decode(encode(outline, width, height)) > 0


def decode(rle: Rle) -> Outline | None:
    """An outline that covers exactly the mask's pixels. A bridge with no width leads to each hole."""
    height, width = map(int, rle["size"])
    if not 0 < height * width <= 2 * (Image.MAX_IMAGE_PIXELS or np.inf):  # the limit on images
        raise ValueError(f"a mask cannot be {width}×{height}")
    x, y, across, down = map(int, hotcoco.mask.to_bbox(rle))
    rings = polygons.trace(hotcoco.mask.decode(rle)[y : y + down, x : x + across] > 0)
    return Outline((polygons.join(rings) + np.array([x, y]),), "mask") if rings else None
