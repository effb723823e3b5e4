"""Joining what was found in an image's tiles.

Two tiles are compared where both see the image. Boxes that agree there are one object, however much of it
either tile has cut off. Boxes of one tile are never compared: the network has done that.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from growdet.data.views import Size, Window
from growdet.structures import Boxes, Floats, box_area, box_cover, box_iou

SEAM = 0.015  # share of a tile's side, within which a box touches its edge
SAME_OBJECT = 0.5  # IoU, in the part of the image that both tiles see
SAME_BOX = 0.7  # IoU, for boxes of different classes
INSIDE = 0.8  # share of a part's box that lies in its object's
# The least score of an object, as a share of that of a part that it replaces.
OVER_CUT_PART, OVER_UNCUT_PART = 0.5, 0.8
CONFIDENT = 0.75  # score from which a cut box stands, though a tile that saw around it found nothing
NEAR = 0.1  # IoU
RESOLVED = 1 / 16  # share of the whole image's side from which an object is plain to see in it

Mask = NDArray[np.bool_]
Indices = NDArray[np.intp]


@dataclass(frozen=True)
class _Tile:
    window: Floats  # (4,)
    margin: float  # pixels
    rows: Indices  # its boxes, among those of all tiles

    def holds(self, xyxy: Floats, size: Size) -> Mask:
        """Which boxes lie clear of its seams. The border of the image is no seam."""
        clear = (xyxy - self.window) * (1, 1, -1, -1) >= self.margin
        return (clear | (self.window == (0, 0, *size))).all(1)

    def is_coarser(self, other: _Tile) -> bool:
        """Whether it shows the image at a lower resolution, as the whole image does beside a tile."""
        return bool(box_area(self.window) > 1.3 * box_area(other.window))


@dataclass(frozen=True)
class _Pair:
    """The boxes of two tiles that reach into the part of the image that both see."""

    tiles: tuple[_Tile, _Tile]
    first: Indices  # (N,)
    second: Indices  # (M,)
    agreement: Floats  # (N, M) IoU within that part

    def swapped(self) -> _Pair:
        return _Pair((self.tiles[1], self.tiles[0]), self.second, self.first, self.agreement.T)


def join_tiles(found: Sequence[Boxes], windows: Sequence[Window], size: Size) -> Boxes:
    """Each window's boxes are in pixels of the whole image. Returns them best first, each object once."""
    parts = [boxes.clipped(window) for boxes, window in zip(found, windows, strict=True)]
    parts = [boxes[box_area(boxes.xyxy) > 0] for boxes in parts]
    boxes = Boxes.join(parts)
    if len(windows) > 1:
        tiles, cut = [], np.zeros(len(boxes), bool)
        for window, part, end in zip(
            np.array(windows), parts, np.cumsum([len(p) for p in parts]), strict=True
        ):
            tile = _Tile(
                window, max(3.0, SEAM * min(window[2:] - window[:2])), np.arange(end - len(part), end)
            )
            cut[tile.rows] = ~tile.holds(part.xyxy, size)
            tiles.append(tile)
        pairs = list(_pairs(boxes, tiles))
        both_ways = [*pairs, *(pair.swapped() for pair in pairs)]
        keep = ~_overruled(boxes, cut, both_ways, size)
        keep &= ~_mere_details(boxes, keep, both_ways)
        boxes, keep = _without_parts(boxes, cut, keep, both_ways)
        boxes = _each_once(boxes, cut, keep, pairs)
    return boxes.best_first()


def _pairs(boxes: Boxes, tiles: Sequence[_Tile]) -> Iterator[_Pair]:
    windows = np.array([tile.window for tile in tiles], np.float32)
    for one, other in np.argwhere(np.triu(box_iou(windows, windows), 1)):
        low = np.tile(np.maximum(windows[one, :2], windows[other, :2]), 2)
        high = np.tile(np.minimum(windows[one, 2:], windows[other, 2:]), 2)
        first, second = (
            rows[box_area(boxes.xyxy[rows].clip(low, high)) > 0]
            for rows in (tiles[one].rows, tiles[other].rows)
        )
        agreement = box_iou(boxes.xyxy[first].clip(low, high), boxes.xyxy[second].clip(low, high))
        yield _Pair((tiles[one], tiles[other]), first, second, agreement)


def _overruled(boxes: Boxes, cut: Mask, pairs: Sequence[_Pair], size: Size) -> Mask:
    """Boxes that are overruled by a tile with a better view of their place."""
    overruled = np.zeros(len(boxes), bool)
    for pair in pairs:
        own, other = pair.tiles
        if other.is_coarser(own):
            continue
        rows = pair.first[other.holds(boxes.xyxy[pair.first], size)]
        doubted, rivals = boxes[rows], boxes[pair.second]
        if own.is_coarser(other):  # from afar, neighbours blur into one box
            overlap = box_iou(doubted.xyxy, rivals.xyxy)
            surer = (overlap > NEAR) & (rivals.scores > doubted.scores[:, None])
            alike = (doubted.labels[:, None] == rivals.labels) | (overlap > SAME_OBJECT)
            overruled[rows] |= (surer.sum(1) > 1) | (surer & alike).any(1)
        else:
            overruled[rows] |= cut[rows] & (doubted.scores < CONFIDENT)
    return overruled


def _mere_details(boxes: Boxes, kept: Mask, pairs: Sequence[_Pair]) -> Mask:
    """Boxes within an object of the whole image, which would have shown them too and did not.

    A confident one stays, unless it spans the object from side to side, as a key's ring does.
    """
    details = np.zeros(len(boxes), bool)
    for pair in (pair for pair in pairs if pair.tiles[1].is_coarser(pair.tiles[0])):
        near, far = boxes[pair.first], boxes[pair.second]
        scores, cover = near.scores[:, None], box_cover(near.xyxy, far.xyxy)
        credible = far.scores >= OVER_CUT_PART * scores
        doubtful = (cover > INSIDE) & (scores < np.minimum(far.scores, CONFIDENT))
        spans = (cover > SAME_BOX) & (near.sizes[:, None] > INSIDE * far.sizes).any(2) & credible
        within = kept[pair.second] & (doubtful | spans & (box_iou(near.xyxy, far.xyxy) < SAME_OBJECT))
        shown = (near.labels[:, None] == far.labels) & (pair.agreement > SAME_OBJECT) & credible
        plain = box_area(near.xyxy) > RESOLVED**2 * box_area(pair.tiles[1].window)
        details[pair.first] |= plain & within.any(1) & ~shown.any(1)
    return details


def _without_parts(boxes: Boxes, cut: Mask, kept: Mask, pairs: Sequence[_Pair]) -> tuple[Boxes, Mask]:
    """Which boxes are not a part, under any name, of an object that another tile saw more of.

    An object takes the score of a surer part of its own class, so that no threshold loses both.
    """
    keep, scores = kept.copy(), boxes.scores.copy()
    for pair in pairs:
        own, other = pair.tiles
        beyond = (boxes.xyxy[pair.second] - own.window) * (-1, -1, 1, 1) > 0
        columns = np.flatnonzero(beyond.any(1) & kept[pair.second])
        parts, objects = boxes[pair.first], boxes[pair.second[columns]]
        is_cut, agree = cut[pair.first, None], pair.agreement[:, columns] > SAME_OBJECT
        # A tile of the same scale would have found a small object that lies on a large one. The whole image may not.
        same_scale = not other.is_coarser(own)
        is_part = (
            (box_cover(parts.xyxy, objects.xyxy) > INSIDE)
            & (box_area(objects.xyxy) > box_area(parts.xyxy)[:, None])
            & (is_cut | agree | same_scale)
            & (objects.scores >= parts.scores[:, None] * np.where(is_cut, OVER_CUT_PART, OVER_UNCUT_PART))
        )
        keep[pair.first[is_part.any(1)]] = False
        part, whole = np.nonzero(is_part & agree & (parts.labels[:, None] == objects.labels))
        np.maximum.at(scores, pair.second[columns[whole]], parts.scores[part])
    return replace(boxes, scores=scores), keep


def _each_once(boxes: Boxes, cut: Mask, keep: Mask, pairs: Sequence[_Pair]) -> Boxes:
    """The surest box of each object stays. If no tile holds the object whole, its pieces are put together."""
    twins = defaultdict(list)
    for pair in pairs:
        alike = boxes.labels[pair.first, None] == boxes.labels[pair.second]
        uncut = ~cut[pair.first, None] & ~cut[pair.second]
        rows, columns = np.nonzero(
            np.where(alike, pair.agreement > SAME_OBJECT, uncut & (pair.agreement > SAME_BOX))
        )
        for one, other in zip(pair.first[rows].tolist(), pair.second[columns].tolist(), strict=True):
            twins[one].append(other)
            twins[other].append(one)
    xyxy, undecided = boxes.xyxy.copy(), keep.copy()
    for best in sorted(twins, key=lambda index: (-boxes.scores[index], cut[index], index)):
        if not undecided[best]:
            continue
        undecided[best], pieces = False, [best]
        for piece in pieces:
            for twin in twins[piece]:
                if undecided[twin]:
                    undecided[twin] = keep[twin] = False
                    if cut[piece] and boxes.scores[twin] >= OVER_CUT_PART * boxes.scores[best]:
                        pieces.append(twin)
        xyxy[best] = *xyxy[pieces, :2].min(0), *xyxy[pieces, 2:].max(0)
    return replace(boxes, xyxy=xyxy)[keep]
