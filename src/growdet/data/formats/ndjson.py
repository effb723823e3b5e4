"""Ultralytics' NDJSON: a line for the data set, then one for each image, with YOLO's rows as lists.

Each image has an address too, which is never opened.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from growdet.data.dataset import Problem
from growdet.data.formats.class_lists import settings_names
from growdet.data.formats.listing import Listing, Record
from growdet.data.formats.parsing import FileFault, expecting, noting, peek, read_json_lines
from growdet.data.formats.source import (
    LARGEST_SHARE,
    Entry,
    Row,
    around,
    bounds,
    numbered_class,
    outlined,
    polygon_outline,
)
from growdet.structures import Kind

_BOXES, _OUTLINES = ("boxes", "bboxes", "pose"), ("segments", "obb")
_DOWNLOAD = "growdet downloads nothing, so fetch the images and pass --images DIR"


class Ndjson(Listing):
    format = "ndjson"
    suffixes = (".ndjson", ".jsonl")

    @staticmethod
    def recognises(file: Path) -> bool:
        return b'"class_names"' in peek(file)

    def nameless(self, split: str) -> bool:
        return not self._names

    def entries(self, split: str, problems: list[Problem]) -> Iterator[Entry]:
        noted: list[Problem] = []
        yield from super().entries(split, noted)
        problems += (replace(p, remedy=_DOWNLOAD) if "--images" in p.remedy else p for p in noted)

    def records(self, file: Path, problems: list[Problem]) -> Iterator[Record]:
        names: list[str] = []
        for line, record in read_json_lines(file, problems):
            with noting(problems), expecting("a data set's record or an image's", file, line):
                if "class_names" in record:
                    if record.get("task") == "classify":
                        raise FileFault(file, "has classes but no boxes", "export a folder per class", line)
                    names = settings_names(record["class_names"], file)
                    self._names |= dict.fromkeys(names)
                    continue
                size = float(record.get("width") or 0), float(record.get("height") or 0)
                rows = _rows(record.get("annotations") or {}, names, line)
                yield Record(str(record["file"]), rows, size, True, str(record.get("split") or "") or None)


def _rows(annotations: dict[str, Any], names: Sequence[str], line: int) -> list[Row]:
    """A record that gives its objects in two ways is read in one."""
    key = next((key for key in (*_BOXES, *_OUTLINES) if annotations.get(key)), None)
    if key is None and any(annotations.values()):
        raise KeyError("boxes")
    rows: list[Row] = []
    for label, *numbers in annotations[key] if key else []:
        values = list(map(float, numbers))
        if key in _BOXES:
            x, y, width, height = values[:4]
            box = around(x, y, width, height)
        elif len(values) >= 6 and len(values) % 2 == 0:
            box = bounds(list(zip(values[::2], values[1::2], strict=True)))
        else:
            raise ValueError(f"a row of {key} is not a class and its corners")
        if max(box[2] - box[0], box[3] - box[1]) > LARGEST_SHARE:
            raise ValueError("the values look like pixels")
        row: Row = numbered_class(label, names), *box, Kind.OBJECT, line
        rows.append(row if key in _BOXES else outlined(row, polygon_outline(values)))
    return rows
