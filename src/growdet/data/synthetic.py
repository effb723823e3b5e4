"""Generated pictures of workshop parts on a bench, with exact boxes, for the demo and for tests."""

import io
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import yaml
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFilter, ImageOps

from growdet.errors import DataError
from growdet.files import PathLike, write_atomic
from growdet.structures import Boxes, Floats, box_iou

# A part is a stack of flat faces: an (N, 2) outline within the unit circle and a height, where 0 cuts a hole.
Faces = list[tuple[Floats, int]]

_OVERSAMPLE = 3
_EMPTY_EVERY = 8  # one image in so many has no objects
_METALS = [(196, 202, 210), (176, 190, 205), (222, 182, 96), (206, 140, 100), (150, 156, 166)]
_WOODS = [(150, 104, 62), (112, 76, 50), (190, 150, 104)]
_MATS = [(36, 98, 82), (40, 78, 122), (56, 60, 68)]
_SHEETS = [(226, 222, 210), (84, 94, 106), (128, 58, 50)]


def _polar(radii: Floats, x: float = 0) -> Floats:
    angles = np.linspace(0, 2 * np.pi, len(radii), endpoint=False)
    return np.column_stack([x + radii * np.cos(angles), radii * np.sin(angles)])


def _disc(radius: float, x: float = 0, sides: int = 48) -> Floats:
    return _polar(np.full(sides, radius), x)


def _bar(left: float, right: float, half_width: float, slant: float = 0) -> Floats:
    top = [(left + slant, -half_width), (right + slant, -half_width)]
    return np.array([*top, (right, half_width), (left, half_width)])


def _nut(rng: Generator) -> Faces:
    bore = rng.uniform(0.38, 0.46)
    return [(_disc(1, sides=6), 170), (_disc(0.82), 250), (_disc(bore + 0.12), 150), (_disc(bore), 0)]


def _bolt(rng: Generator) -> Faces:
    half, start = rng.uniform(0.13, 0.18), rng.uniform(-0.55, -0.15)
    shank = [
        (_bar(-0.7, 0.94, half * share), height) for share, height in [(1, 120), (0.7, 170), (0.35, 195)]
    ]
    thread = [(_bar(x, x + 0.05, half + 0.03, 0.04), 235) for x in np.arange(start, 0.86, 0.12)]
    return [*shank, *thread, (_bar(-0.92, -0.62, 2 * half), 180), (_bar(-0.92, -0.62, half), 255)]


def _washer(rng: Generator) -> Faces:
    return [(_disc(1), 200), (_disc(rng.uniform(0.38, 0.58)), 0)]


def _gear(rng: Generator) -> Faces:
    holes = [(_disc(0.1) + centre, 0) for centre in _disc(0.48, sides=int(rng.integers(4, 7)))]
    teeth = _polar(np.tile([0.8, 0.8, 0.99, 0.99], rng.integers(10, 17)))
    return [(teeth, 230), (_disc(0.66), 140), *holes, (_disc(0.3), 255), (_disc(0.14), 0)]


def _key(rng: Generator) -> Faces:
    cuts = np.column_stack([np.linspace(0.85, 0, 8), 0.06 + np.tile([0.11, 0], 4) + rng.uniform(0, 0.05, 8)])
    blade = np.vstack([[(-0.4, -0.13), (0.88, -0.13), (0.98, 0)], cuts, [(-0.4, 0.18)]])
    bow = [(_disc(0.4, -0.58), 235), (_disc(0.3, -0.58), 195), (_disc(0.11, -0.74), 0)]
    return [(blade, 210), (_bar(-0.1, 0.86, 0.025) - (0, 0.04), 130), *bow]


def _spanner(rng: Generator) -> Faces:
    half = rng.uniform(0.08, 0.11)
    jaw = [(_disc(0.27, 0.71), 240), (_disc(0.12, 0.76), 0), (_bar(0.76, 1, 0.12), 0)]
    ring = [(_disc(0.22, -0.76), 240), (_disc(0.14, -0.76, sides=6), 0)]
    return [(_bar(-0.7, 0.7, half), 210), (_bar(-0.42, 0.36, half / 2.5), 150), *jaw, *ring]


# Each kind's shape, and its usual span as a share of the image's shorter side.
_PARTS: dict[str, tuple[Callable[[Generator], Faces], float]] = {
    "nut": (_nut, 0.18),
    "bolt": (_bolt, 0.33),
    "washer": (_washer, 0.17),
    "gear": (_gear, 0.28),
    "key": (_key, 0.32),
    "spanner": (_spanner, 0.44),
}
KINDS = tuple(_PARTS)


def draw_dataset(
    folder: PathLike,
    *,
    classes: Sequence[str],
    train: int,
    val: int,
    seed: int,
    size: tuple[int, int] = (448, 336),
) -> Path:
    """Write a YOLO data set with so many training and validation images, and return its data.yaml."""
    folder = Path(folder)
    if any((folder / name).exists() for name in ("data.yaml", "train", "val")):
        raise DataError(f"{folder} already holds a data set: choose another folder")
    splits = {split: count for split, count in {"train": train, "val": val}.items() if count}
    for split, count in splits.items():
        for index in range(count):
            rng = np.random.default_rng([seed, split == "val", index])
            image, boxes = draw_scene(rng, classes if (index + 1) % _EMPTY_EVERY else [], size)
            jpeg, stem = io.BytesIO(), f"{split}_{index:04}"
            image.save(jpeg, "JPEG", quality=92)
            write_atomic(folder / split / "images" / f"{stem}.jpg", jpeg.getvalue(), durable=False)
            write_atomic(folder / split / "labels" / f"{stem}.txt", _yolo_rows(boxes, size), durable=False)
    description = {split: f"{split}/images" for split in splits} | {"names": list(classes)}
    write_atomic(folder / "data.yaml", yaml.safe_dump(description, sort_keys=False))
    return folder / "data.yaml"


def draw_scene(
    rng: Generator, classes: Sequence[str], size: tuple[int, int] = (448, 336)
) -> tuple[Image.Image, Boxes]:
    """A few parts that do not touch, labelled by their place in `classes`. No classes gives a bare bench."""
    if unknown := [name for name in classes if name not in _PARTS]:
        raise DataError(f"cannot draw '{unknown[0]}': choose from {', '.join(KINDS)}")
    scene = _bench(rng, size)
    light = rng.uniform(0, 2 * np.pi)
    away = np.array([np.cos(light), np.sin(light)], np.float32)  # the way that shadows fall
    boxes = Boxes.of()
    for label in np.resize(rng.permutation(len(classes)), rng.integers(3, 8) if classes else 0).tolist():
        shape, share = _PARTS[classes[label]]
        part = _render(rng, shape(rng), max(8, int(share * min(size) * rng.uniform(0.7, 1.25))), away)
        corners = rng.integers(0, np.subtract(size, part.size) + 1, (30, 2))
        places = np.hstack([corners, corners + part.size])
        free = places[~box_iou(places.astype(float), boxes.xyxy).any(1)]
        if len(free):
            _lay(scene, part, free[0, :2].tolist(), away)
            boxes = Boxes.join([boxes, Boxes.of(free[0], label)])
    return scene, boxes


def _yolo_rows(boxes: Boxes, size: tuple[int, int]) -> str:
    rows = np.hstack([(boxes.xyxy[:, :2] + boxes.sizes / 2) / size, boxes.sizes / size])
    return "".join(
        f"{label} {x:.6f} {y:.6f} {w:.6f} {h:.6f}\n"
        for label, (x, y, w, h) in zip(boxes.labels, rows, strict=True)
    )


def _render(rng: Generator, faces: Faces, span: int, away: Floats) -> Image.Image:
    """The part in RGBA at a random angle, lit from its heights and cut to its outline."""
    angle = rng.uniform(0, 2 * np.pi)
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    relief = Image.new("L", ((span + 4) * _OVERSAMPLE,) * 2)
    pen = ImageDraw.Draw(relief)
    for outline, height in faces:
        pen.polygon(((outline @ turn * span + span + 4) * _OVERSAMPLE / 2).ravel().tolist(), height)
    alpha = relief.point([0] + [255] * 255).reduce(_OVERSAMPLE)
    heights = np.asarray(relief.reduce(_OVERSAMPLE).filter(ImageFilter.GaussianBlur(0.7)), np.float32) / 255
    slope_y, slope_x = np.gradient(heights)
    facing = np.tanh(4 * (slope_x * away[0] + slope_y * away[1]))
    axis = np.linspace(-1, 1, span + 4, dtype=np.float32)
    sheen = np.sin(3.5 * (axis * away[0] + axis[:, None] * away[1]) + rng.uniform(0, 2 * np.pi))
    shade = 0.4 + 0.58 * heights + 0.5 * facing + 0.13 * sheen + rng.normal(0, 0.018, heights.shape)
    part = Image.fromarray((shade[..., None] * rng.choice(_METALS)).clip(0, 255).astype(np.uint8))
    part.putalpha(alpha)
    return part.crop(alpha.getbbox())


def _lay(scene: Image.Image, part: Image.Image, corner: list[int], away: Floats) -> None:
    reach = max(1, min(scene.size) // 110)
    shadow = ImageOps.expand(part.getchannel("A"), 3 * reach).filter(ImageFilter.GaussianBlur(reach))
    x, y = (np.add(corner, reach * away).round().astype(int) - 3 * reach).tolist()
    scene.paste("black", (x, y), shadow.point(lambda value: value * 0.7))
    scene.paste(part, (corner[0], corner[1]), part)


def _bench(rng: Generator, size: tuple[int, int]) -> Image.Image:
    """Planks, a cutting mat or a painted sheet, unevenly lit and marked by use."""

    def noise(columns: int, rows: int) -> Floats:
        coarse = Image.fromarray(rng.standard_normal((rows, columns), np.float32))
        return np.asarray(coarse.resize(size, Image.Resampling.BICUBIC))

    width, height = size
    surface = (_WOODS, _MATS, _SHEETS)[rng.integers(3)]
    grain = 0.05 * noise(5, height // 3 + 1) if surface is _WOODS else 0.012 * noise(width // 2, height // 2)
    shade = Image.fromarray((128 * (1 + 0.07 * noise(3, 3) + grain)).astype(np.uint8))
    colour = rng.choice(surface) * rng.uniform(0.98, 1.02, 3) * rng.uniform(0.85, 1.05)
    bench = shade.convert("RGB").point(np.outer(colour, np.arange(256) / 128).clip(0, 255).ravel().tolist())
    pen = ImageDraw.Draw(bench, "RGBA")
    pitch = max(4, int(min(size) * rng.uniform(0.08, 0.14)))
    if surface is _WOODS:
        for y in range(rng.integers(3 * pitch), height, 4 * pitch):
            pen.line([0, y, width, y], (30, 16, 6, 130), 2)
    elif surface is _MATS:
        for at in range(rng.integers(pitch), max(size), pitch):
            pen.line([0, at, width, at], (255, 255, 255, 36))
            pen.line([at, 0, at, height], (255, 255, 255, 36))
    _mark(rng, bench)
    return bench


def _mark(rng: Generator, bench: Image.Image) -> None:
    """Scratches, stains and the rings that mugs leave: things that a detector must pass over."""
    marks = Image.new("L", (2 * bench.width, 2 * bench.height))
    pen = ImageDraw.Draw(marks)
    for _ in range(rng.integers(2, 7)):
        centre, radius = rng.uniform(0, marks.size), min(marks.size) * rng.uniform(0.04, 0.16)
        style = rng.random()
        if style < 0.55:
            pen.line((centre + rng.normal(0, radius, (2, 2))).ravel().tolist(), 80, 2)
        elif style < 0.8:
            pen.circle(centre.tolist(), radius, outline=45, width=5)
        else:
            waves = np.sin(np.outer(np.linspace(0, 2 * np.pi, 48), [2, 3, 5]) + rng.uniform(0, 6, 3)).sum(1)
            pen.polygon((centre + _polar(radius * (0.4 + 0.04 * waves))).ravel().tolist(), 50)
    bench.paste((24, 16, 10), mask=marks.reduce(2))
