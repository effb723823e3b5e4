"""Joining what was found in an image's tiles."""

from collections.abc import Sequence

import numpy as np

from growdet.data.views import Size, Window
from growdet.structures import Boxes, box_cover


def join_tiles(found: Sequence[Boxes], windows: Sequence[Window], size: Size) -> Boxes:
    """Each window's boxes are in pixels of the whole image. Returns them best first, each object once."""
    parts = [boxes.clipped(window) for boxes, window in zip(found, windows, strict=True)]
    boxes = Boxes.join(parts)
    keep = boxes.sizes.min(1, initial=np.inf) > 0
    if len(windows) > 1:
        tile = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
        edges = np.array(windows)[tile]
        cut = ((np.abs(boxes.xyxy - edges) < 3) & (edges != (0, 0, *size))).any(1)
        # A whole box wins over the piece of it that a neighbouring tile saw, unless it is far less sure.
        for index in np.argsort(-boxes.scores * np.where(cut, 0.3, 1), kind="stable"):
            if keep[index]:
                rivals = np.flatnonzero(keep & (tile != tile[index]) & (boxes.labels == boxes.labels[index]))
                keep[rivals] = box_cover(boxes.xyxy[rivals], boxes.xyxy[index, None])[:, 0] < 0.6
    boxes = boxes[keep]
    return boxes[np.argsort(-boxes.scores, kind="stable")]
