"""A view is images seen through affine maps. Resizing, letterboxing, tiles and mosaics are all views."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from PIL import Image

from growdet.data.dataset import Sample
from growdet.data.images import read_image
from growdet.data.levels import PER_IMAGE, Levels, Scaling
from growdet.structures import Affine, Boxes, Kind, Pixels, Target, box_area

FILL = (114, 114, 114)
LEAST_VISIBLE = 0.1  # of a box's area; with less in view it is neither object nor background
MOST_SIZE = 2048  # of an input
USUAL_ASPECT = 4 / 3  # long side over short
PANORAMA = 2.5  # times the aspect of the training images, beyond which an image is cut into tiles

Size = tuple[int, int]  # width, height
Window = tuple[int, int, int, int]  # x1, y1, x2, y2


def warp(image: Image.Image, size: Size, affine: Affine, window: Window, canvas: Image.Image) -> None:
    """Paint the `window` of `canvas`. `affine` is for the image at `size`; it may have been decoded smaller."""
    affine = Affine(size[0] / image.width, size[1] / image.height).then(affine)
    x1, y1, x2, y2 = window
    source = affine.inverse().map_boxes(np.array(window, float))[0].clip(0, image.size * 2)
    part = image.resize((x2 - x1, y2 - y1), Image.Resampling.BILINEAR, box=tuple(source))
    if affine.scale_x < 0:
        part = part.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    if affine.scale_y < 0:
        part = part.transpose(Image.Transpose.FLIP_TOP_BOTTOM)
    canvas.paste(part, (x1, y1))


def covered(size: Size, affine: Affine, within: Window) -> Window:
    """The whole pixels of `within` that an image of `size` covers after `affine`."""
    x1, y1, x2, y2 = affine.map_boxes(np.array([0.0, 0.0, *size]))[0].clip(within[:2] * 2, within[2:] * 2)
    return math.ceil(x1 - 1e-3), math.ceil(y1 - 1e-3), math.floor(x2 + 1e-3), math.floor(y2 + 1e-3)


@dataclass(frozen=True)
class Piece:
    """One image's part of a view."""

    sample: Sample
    affine: Affine  # from the image to the view
    window: Window  # the view's pixels that it fills

    def mirrored(self) -> Piece:
        """Within its window."""
        return replace(self, affine=self.affine.then(Affine(-1, 1, self.window[0] + self.window[2])))

    def place(self, boxes: Boxes) -> tuple[Boxes, np.ndarray]:
        """The image's `boxes` in the view, and the share of each that is in sight."""
        moved = boxes.moved(self.affine)
        cut = moved.clipped(self.window)
        return cut, box_area(cut.xyxy) / box_area(moved.xyxy).clip(1e-9)


Loader = Callable[[Piece], Image.Image]


def _scaled(size: Size, affine: Affine) -> Size:
    return math.ceil(size[0] * abs(affine.scale_x)), math.ceil(size[1] * abs(affine.scale_y))


def loader(levels: Levels | None = None) -> Loader:
    """Reads a piece's image from disk, no larger than the piece needs."""

    def load(piece: Piece) -> Image.Image:
        needed = _scaled((piece.sample.width, piece.sample.height), piece.affine)
        return read_image(piece.sample.path, at_least=needed, levels=levels)

    return load


@dataclass(frozen=True)
class View:
    size: Size
    pieces: tuple[Piece, ...]

    @classmethod
    def of(cls, size: Size, *placed: tuple[Sample, Affine, Window | None]) -> View:
        """Each sample goes through its affine and is cut to its window, which None leaves at the whole view."""
        pieces = [
            Piece(sample, affine, covered((sample.width, sample.height), affine, window or (0, 0, *size)))
            for sample, affine, window in placed
        ]
        return cls(size, tuple(p for p in pieces if p.window[2] > p.window[0] and p.window[3] > p.window[1]))

    def mirrored(self) -> View:
        return replace(self, pieces=tuple(piece.mirrored() for piece in self.pieces))

    def render(self, load: Loader) -> Pixels:
        canvas = Image.new("RGB", self.size, FILL)
        for piece in self.pieces:
            warp(load(piece), (piece.sample.width, piece.sample.height), piece.affine, piece.window, canvas)
        return np.array(canvas)

    def target(self, lookup: Callable[[Sample], Target | None] = lambda sample: sample.target) -> Target:
        """The labels of the pieces' images, or whatever else `lookup` says of them, moved into the view."""
        parts = []
        known: frozenset[int] | None = None
        for piece in self.pieces:
            target = lookup(piece.sample) or Target(Boxes.of(), known=frozenset())
            boxes, visible = piece.place(target.boxes)
            sliver = (visible < LEAST_VISIBLE) | (boxes.sizes.min(1) < 2)
            kinds = np.where(sliver, np.int8(Kind.DIFFICULT), boxes.kinds)
            parts.append(replace(boxes, kinds=kinds)[visible > 0])
            if target.known is not None:
                known = target.known if known is None else known & target.known
        return Target(Boxes.join(parts), known)


@dataclass(frozen=True)
class InputRule:
    """How a model wants its images. It is stored with the model.

    "stretch" resizes to about `size` x `size` pixels of area, at the power of 4:3 nearest the image's shape.
    "letterbox" scales the long side to `size`, and pads evenly with FILL. "square" resizes to `size` x `size`.
    """

    size: int
    fit: Literal["stretch", "letterbox", "square"]
    multiple: int  # of both sides
    white_level: int | float | None = None  # of images with more than 8 bits
    tile: int | None = None  # images are cut into squares of this many of their own pixels
    black_level: int | float = 0
    scaling: Scaling = "bit_depth"
    aspect: float | None = USUAL_ASPECT  # of the longer training images; if unknown, none is a panorama
    small_classes: tuple[str, ...] = ()  # these are also searched for in a second pass
    small_size: int | None = None  # the `size` of that pass

    def __post_init__(self) -> None:
        if self.scaling == "fixed" and not -math.inf < self.black_level < (self.white_level or 0) < math.inf:
            raise ValueError("the black level must be below the white level")
        if self.aspect is not None and not 1 <= self.aspect < math.inf:
            raise ValueError("the aspect must be 1 or more")
        if self.small_classes and not self.size < (self.small_size or 0) <= MOST_SIZE:
            raise ValueError("the size for small classes must be above the first")

    def with_small(self, classes: Iterable[str], size: int | None) -> InputRule:
        names = tuple(classes)
        return replace(self, small_classes=names, small_size=size if names else None)

    def at(self, size: int) -> InputRule:
        """With one pass, at this size, for every class."""
        return replace(self.with_small((), None), size=size)

    @property
    def second_pass(self) -> InputRule | None:
        """For the small classes. Tiles enlarge the image already."""
        return self.at(self.small_size) if self.small_size and not self.tile else None

    @property
    def levels(self) -> Levels:
        return Levels(self.white_level or 0, self.black_level, self.scaling)

    def with_levels(self, levels: Levels | None) -> InputRule:
        """For training on data with these levels. With none, a model keeps its range or goes by each image's."""
        levels = levels or (PER_IMAGE if self.levels == Levels() else self.levels)
        return replace(
            self, white_level=levels.white or None, black_level=levels.black, scaling=levels.scaling
        )

    def with_aspect(self, samples: Iterable[Sample]) -> InputRule:
        """For training on these images, so that others of their shape are not taken for panoramas."""
        aspects = [max(each.width, each.height) / min(each.width, each.height) for each in samples]
        usual = np.quantile(aspects or [1], 0.9, method="lower")
        return replace(self, aspect=max(round(float(usual), 3), self.aspect or USUAL_ASPECT))

    def frame(self, width: int, height: int) -> tuple[Size, Affine]:
        """The network's input size for an image, and the map into it."""
        if self.fit == "square":
            return (self.size, self.size), Affine(self.size / width, self.size / height)
        if self.fit == "stretch":
            # Few shapes, so that images can share a batch.
            stretch = (4 / 3) ** (min(max(round(math.log(width / height, 4 / 3)), -8), 8) / 2)
            across, down = (
                max(2, round(self.size * factor / self.multiple)) * self.multiple
                for factor in (stretch, 1 / stretch)
            )
            return (across, down), Affine(across / width, down / height)
        inner = [max(1, round(side * self.size / max(width, height))) for side in (width, height)]
        across, down = (math.ceil(side / self.multiple) * self.multiple for side in inner)
        shift = (across - inner[0]) // 2, (down - inner[1]) // 2
        return (across, down), Affine(inner[0] / width, inner[1] / height, *shift)

    def _place(self, window: Window) -> tuple[Size, Affine, Window]:
        """The input size for a window of an image, the map from the image, and the part that the window fills."""
        x1, y1, x2, y2 = window
        frame, affine = self.frame(x2 - x1, y2 - y1)
        filled = covered((x2 - x1, y2 - y1), affine, (0, 0, *frame))
        return frame, Affine(shift_x=-x1, shift_y=-y1).then(affine), filled

    def needed(self, width: int, height: int) -> Size:
        """The least size at which an image may be decoded."""
        return _scaled((width, height), self._place(self.windows(width, height)[0])[1])

    def prepare(self, image: Image.Image, size: Size, window: Window) -> tuple[Pixels, Affine]:
        """One of the `windows` of an image as the network takes it. `size` is the image's full size."""
        frame, affine, filled = self._place(window)
        canvas = Image.new("RGB", frame, FILL)
        warp(image, size, affine, filled, canvas)
        return np.array(canvas), affine

    def views(self, sample: Sample) -> list[View]:
        """The sample just as prediction sees it: whole, or tile by tile."""
        placed = map(self._place, self.windows(sample.width, sample.height))
        return [View.of(frame, (sample, affine, filled)) for frame, affine, filled in placed]

    def windows(self, width: int, height: int) -> list[Window]:
        """The parts of an image that the network is shown. The first has the scale that objects are taught at."""
        whole = 0, 0, width, height
        if self.tile:
            return _grid(width, height, self.tile, 1 / 6)
        if self.fit == "square" or not self.aspect:
            return [whole]
        short, aspect = min(width, height), self.aspect
        side = max(round(short * aspect), self.size)  # a thin strip is not enlarged
        if max(width, height) <= max(PANORAMA * short * aspect, 1.5 * side):
            return [whole]
        # Objects may be as large as the short side, or as long as the image: so a wide overlap, and the whole too.
        return [*_grid(width, height, side, 1 / 3), whole]


def _grid(width: int, height: int, side: int, overlap: float) -> list[Window]:
    """Squares that cover an image, and share at least `overlap` of their side."""

    def spans(length: int) -> list[tuple[int, int]]:
        if length <= side * 1.1:
            return [(0, length)]
        count = math.ceil((length - side) / (side * (1 - overlap))) + 1
        return [(int(start), int(start) + side) for start in np.linspace(0, length - side, count)]

    return [(x1, y1, x2, y2) for y1, y2 in spans(height) for x1, x2 in spans(width)]
