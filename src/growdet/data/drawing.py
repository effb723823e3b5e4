"""Boxes and their labels drawn on a picture."""

import colorsys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

from growdet.structures import Boxes, Outline, box_iou
from growdet.structures.points import Point

_PALETTE = ("#38bdf8", "#fb923c", "#4ade80", "#f472b6", "#facc15", "#a78bfa", "#2dd4bf", "#f87171")
_INK = "#0b1220"  # readable on every class colour
_LONGEST_NAME = 40  # characters
_font = cache(ImageFont.load_default)


def class_colour(label: int) -> str:
    """A light colour that depends only on the class's index, so adding classes changes none."""
    if label < len(_PALETTE):
        return _PALETTE[label]
    hue = label * 0.618034 % 1  # the golden ratio keeps neighbours far apart
    return "#" + bytes(round(255 * v) for v in colorsys.hls_to_rgb(hue, 0.66 + label % 3 * 0.05, 0.8)).hex()


def draw_boxes(
    image: Image.Image,
    boxes: Boxes,
    classes: Sequence[str],
    *,
    scores: bool = True,
    tracks: Sequence[int] | None = None,
    points: bool = False,
) -> Image.Image:
    """A copy of `image` with the boxes, or else their outlines, on it. With `points`, each is a dot."""
    canvas = image.convert("RGB")
    pen = ImageDraw.Draw(canvas, "RGBA")
    line, _ = _pen_sizes(canvas)
    colours = [class_colour(label) for label in boxes.labels.tolist()]
    if points:
        boxes = replace(boxes, xyxy=np.hstack([boxes.centres - 2 * line - 1, boxes.centres + 2 * line + 1]))
    corners = boxes.clipped((0, 0, canvas.width - 1, canvas.height - 1)).xyxy.round().astype(int).tolist()
    order = np.argsort(boxes.scores, kind="stable")  # the highest score is drawn last, on top
    order = order[(boxes.sizes[order] >= 0).all(1)]
    for i in order:
        if points:
            pen.ellipse(corners[i], colours[i], _INK)
        elif boxes.outlines and (outline := boxes.outlines[i]):
            _draw_outline(pen, outline, colours[i], line)
        else:
            pen.rounded_rectangle(
                corners[i], 2 * line, (*ImageColor.getrgb(colours[i]), 22), colours[i], line
            )

    taken = np.empty((0, 4))
    for i in order:
        name = " ".join(classes[boxes.labels[i]].split())[:_LONGEST_NAME]
        name += f" #{tracks[i]}" if tracks else ""
        text = f"{name} {boxes.scores[i]:.2f}" if scores else name
        if text:
            taken = np.vstack([taken, _draw_tag(canvas, text, corners[i], colours[i], taken)])
    return canvas


def draw_points(
    image: Image.Image, boxes: Boxes, points: Sequence[Mapping[str, Point | None]], names: Sequence[str]
) -> Image.Image:
    """A copy of `image` with each box's points on it, joined to its middle by lines of its colour."""
    canvas, corners, labels = image.convert("RGB"), [], []
    pen, (line, _) = ImageDraw.Draw(canvas), _pen_sizes(canvas)
    for centre, label, own in zip(boxes.centres.tolist(), boxes.labels.tolist(), points, strict=True):
        for name, point in own.items():
            if point:
                pen.line([*centre, point.x, point.y], class_colour(label), line)
                corners.append(point[:2] * 2)
                labels.append(names.index(name))
    return draw_boxes(canvas, Boxes.of(corners, labels), names, scores=False, points=True)


def _draw_outline(pen: ImageDraw.ImageDraw, outline: Outline, colour: str, line: int) -> None:
    """With its rotated box in a fainter line."""
    rgb = ImageColor.getrgb(colour)
    for part in outline.parts:
        points = (part - 0.5).round().tolist()  # Pillow's coordinates are those of pixels' centres
        pen.polygon(points, (*rgb, 70))
        pen.line([*points, *points[:2]], colour, line, "curve")
    pen.polygon((outline.rotated_box.corners - 0.5).round().tolist(), outline=(*rgb, 170))


def draw_region(canvas: Image.Image, points: np.ndarray, text: str) -> None:
    """Draw a line or a polygon of (N, 2) points on `canvas`, with `text` at the first."""
    corners = points.clip(-(2**15), 2**15).round().astype(int).tolist()
    ImageDraw.Draw(canvas).line([*corners, corners[0]], "white", _pen_sizes(canvas)[0] + 1, "curve")
    _draw_tag(canvas, text, corners[0] * 2, "white", np.empty((0, 4)))


def draw_note(canvas: Image.Image, text: str) -> None:
    """Write in the lower left corner of `canvas`."""
    _draw_tag(canvas, text, [0, canvas.height] * 2, "white", np.empty((0, 4)))


def _pen_sizes(canvas: Image.Image) -> tuple[int, int]:
    """The width of a line and the size of the font."""
    scale = (canvas.width * canvas.height) ** 0.5
    return max(1, round(scale / 240)), max(10, round(scale / 40))


def _draw_tag(canvas: Image.Image, text: str, box: list[int], colour: str, taken: np.ndarray) -> list[int]:
    """Returns the place that it took."""
    pen, (line, font_size) = ImageDraw.Draw(canvas), _pen_sizes(canvas)
    size = round(_font(font_size).getlength(text) + 0.7 * font_size), round(1.4 * font_size)
    x1, y1, x2, y2 = tag = _place_tag(box, size, canvas.size, taken)
    pen.rounded_rectangle(tag, 1.5 * line, colour)
    pen.text(((x1 + x2) / 2, (y1 + y2) / 2), text, _INK, _font(font_size), anchor="mm")
    return tag


def _place_tag(
    box: list[int], size: tuple[int, int], limits: tuple[int, int], taken: np.ndarray
) -> list[int]:
    """Above the box, or else below or inside it: wherever it hides the least of the other tags."""
    left, top, _, bottom = box
    corners = np.array([(left, top - size[1]), (left, bottom), (left, top)])
    corners = np.minimum(corners, np.subtract(limits, size) - 1).clip(0)
    places = np.hstack([corners, corners + size])
    return places[box_iou(places.astype(float), taken).sum(1).argmin()].tolist()
