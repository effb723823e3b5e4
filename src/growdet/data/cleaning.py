"""From labels as written to boxes that can be trusted. Every format passes through here."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from math import isfinite
from pathlib import Path
from typing import Any

import numpy as np

from growdet.data.dataset import Dataset, Problem, Sample
from growdet.data.formats.locating import exists
from growdet.data.formats.source import Entry, Row, outline_of, outlined
from growdet.data.images import Header, inspect_image
from growdet.errors import DataError
from growdet.structures import Boxes, Outline, Target

_ROUNDING = 0.05  # pixels; an overhang this small comes from rounded numbers, and is clipped in silence
_THINNEST = 0.01  # pixels
Edges = tuple[Any, Any, Any, Any]  # x1, y1, x2 and y2, as numbers or arrays


def clean(
    entries: Iterable[Entry],
    declared: Sequence[str],
    problems: list[Problem],
    stored_frame: bool,
    outlines: bool = False,
) -> Dataset:
    """The images that open, with their boxes, and perhaps their outlines, in the upright frame."""
    numbers = {name: number for number, name in enumerate(declared)}
    samples = []
    for entry in _noting_repeats(entries, problems):
        try:
            header = inspect_image(entry.image)
        except DataError as error:
            problems.append(unreadable(entry.image, error))
            continue
        target = None
        if entry.rows is None:
            lack = "has no labels in" if exists(entry.file) else "has no label file"
            problems.append(Problem("no_label_file", str(entry.image), f"{lack} {entry.file}"))
        else:
            rows = _upright(entry, entry.rows, header, stored_frame, problems)
            target = Target(_boxes(rows, header, entry.file, numbers, problems, outlines))
        samples.append(Sample(entry.image, header.width, header.height, target, entry.image_id, header.deep))
    dataset = Dataset(list(numbers), samples, problems)
    ordered = [*declared, *sorted(dataset.classes[len(declared) :], key=_natural)]
    return dataset if ordered == dataset.classes else dataset.with_classes(ordered)


def unreadable(image: Path, error: DataError) -> Problem:
    reason = str(error).removeprefix(f"cannot read {image}: ").removeprefix(f"{image} ")
    return Problem("bad_image", str(image), f"skipped: {reason}", "replace or remove the file")


def _natural(name: str) -> tuple[int, str]:
    return len(name) if name.isdigit() else 0, name


def _noting_repeats(entries: Iterable[Entry], problems: list[Problem]) -> Iterable[Entry]:
    """An image that is listed twice stays two samples, as its makers scored it, but is reported."""
    seen = set()
    for entry in entries:
        if (key := str(entry.image)) in seen:
            problems.append(
                Problem("listed_twice", entry.file, f"lists {key} again", "merge the two entries")
            )
        seen.add(key)
        yield entry


def _upright(
    entry: Entry, rows: list[Row], header: Header, stored_frame: bool, problems: list[Problem]
) -> list[Row]:
    """The rows in pixels of the upright image."""
    upright = header.width, header.height
    stored = upright[::-1] if header.orientation >= 5 else upright
    declared = entry.size if entry.size and all(0 < side < 1e9 for side in entry.size) else None
    turned = stored_frame
    if declared and stored != upright:
        turned = (declared[0] > declared[1]) == (stored[0] > stored[1])
    width, height = frame = stored if turned else upright
    if declared and declared != frame:
        said = f"declares {declared[0]:g}×{declared[1]:g} but {entry.image.name} is {width}×{height}"
        # The same shape means that the image was resized after it was labelled; another, a wrong size.
        resized = abs(declared[0] * height - declared[1] * width) <= max(*declared, *frame)
        fits = all(row[3] <= declared[0] + 1 and row[4] <= declared[1] + 1 for row in rows)
        declared = declared if resized and fits else None
        outcome = "its boxes were scaled to fit" if declared else "its boxes were taken as they are"
        problems.append(
            Problem("wrong_size", entry.file, f"{said}; {outcome}", "check them, and mend the size")
        )
    across, down = (1, 1) if entry.relative else declared or frame
    if (across, down) != frame:
        sx, sy = width / across, height / down
        rows = [_mapped(row, lambda x1, y1, x2, y2: (x1 * sx, y1 * sy, x2 * sx, y2 * sy)) for row in rows]
    if turned and header.orientation > 1 and rows:
        rows = [_mapped(row, partial(_turn, header)) for row in rows]
        message = f"labels of {entry.image.name} were turned upright, as its EXIF tag turns the image"
        problems.append(Problem("turned", entry.file, message))
    return rows


def _mapped(row: Row, move: Callable[[Any, Any, Any, Any], Edges]) -> Row:
    """`move` takes a box's edges. An outline's points go through it as boxes with no size."""
    name, x1, y1, x2, y2, kind, line = row
    moved: Row = name, *move(x1, y1, x2, y2), kind, line
    if not (outline := outline_of(row)):
        return moved
    parts = tuple(np.column_stack(move(x, y, x, y)[:2]) for x, y in (part.T for part in outline.parts))
    return outlined(moved, replace(outline, parts=parts))


def _turn(header: Header, x1: Any, y1: Any, x2: Any, y2: Any) -> Edges:
    if header.orientation >= 5:
        x1, y1, x2, y2 = y1, x1, y2, x2
    if header.orientation in (2, 3, 6, 7):
        x1, x2 = header.width - x2, header.width - x1
    if header.orientation in (3, 4, 7, 8):
        y1, y2 = header.height - y2, header.height - y1
    return x1, y1, x2, y2


def _boxes(
    rows: list[Row],
    header: Header,
    file: str,
    numbers: dict[str, int],
    problems: list[Problem],
    outlines: bool,
) -> Boxes:
    """Clip, and drop what is empty or repeated. A name that `numbers` lacks is added to it."""
    width, height = header.width, header.height
    kept: dict[tuple[float, float, float, float, int, int], Outline | None] = {}

    def note(kind: str, message: str, remedy: str) -> None:
        where = f"{name} box ({row[1]:.5g}, {row[2]:.5g}, {row[3]:.5g}, {row[4]:.5g})"
        problems.append(Problem(kind, file, f"{where} {message}", remedy, line))

    for row in rows:
        name, x1, y1, x2, y2, kind, line = row
        if not (0 <= x1 < x2 - _THINNEST and x2 <= width and 0 <= y1 < y2 - _THINNEST and y2 <= height):
            if not isfinite(x1 + y1 + x2 + y2):
                note("dropped_box", "is not a number; dropped", "draw it again")
                continue
            (x1, x2), (y1, y2) = sorted((x1, x2)), sorted((y1, y2))
            overhang = max(-x1, -y1, x2 - width, y2 - height)
            x1, y1, x2, y2 = max(x1, 0), max(y1, 0), min(x2, width), min(y2, height)
            if min(x2 - x1, y2 - y1) <= _THINNEST:
                note("dropped_box", "has no area inside the image; dropped", "draw it again or remove it")
                continue
            if row[1] > row[3] or row[2] > row[4]:
                note("swapped_corners", "had its corners swapped", "put the smaller values first")
            if overhang > _ROUNDING:
                note("clipped_box", f"was clipped to the {width}×{height} image", "move it inside")
        box = x1, y1, x2, y2, numbers.setdefault(name, len(numbers)), kind
        if box in kept:
            note("duplicate_box", "is repeated; kept once", "remove the repeat")
        outline = outline_of(row) if outlines else None
        # Drawing a polygon takes memory for each pixel of its edges. NaN fails this test too.
        if outline and not np.abs(outline.bounds).max() <= 2 * max(width, height):
            note(
                "dropped_outline",
                "has an outline far outside the image; only the box was kept",
                "draw it again",
            )
            outline = None
        kept[box] = kept.get(box) or outline
    table = np.array(list(kept), np.float32).reshape(-1, 6)
    return Boxes(
        table[:, :4].copy(),
        table[:, 4].astype(np.int64),
        np.ones(len(table), np.float32),
        table[:, 5].astype(np.int8),
        tuple(kept.values()) if outlines else None,
    )
