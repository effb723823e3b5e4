"""A CSV file with a row for each box, read by its header: TensorFlow, Roboflow, makesense, VoTT, Open Images."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from growdet.data.dataset import Problem
from growdet.data.formats.listing import Listing, Record
from growdet.data.formats.locating import children
from growdet.data.formats.parsing import MAX_LABEL_BYTES, FileFault, expecting, noting, peek, read_text
from growdet.data.formats.source import LARGEST_SHARE, Row, class_name, flagged_kind, split_role

# Headings are compared in lower case, as letters and digits alone. The first that a file has is used.
_IMAGE = ("filename", "imagename", "imagepath", "filepath", "image", "file", "path", "imageid")
_CLASS = (
    "classname",
    "categoryname",
    "class",
    "labelname",
    "label",
    "category",
    "name",
    "classid",
    "categoryid",
)
_CORNERS = ("xmin", "ymin", "xmax", "ymax"), ("x1", "y1", "x2", "y2"), ("left", "top", "right", "bottom")
_CORNER_AND_SIDES = (("bboxx", "bboxy", "bboxwidth", "bboxheight"),)
_SIZES = ("imagewidth", "imageheight"), ("width", "height")
_FLAGS = {"isgroupof": "iscrowd", "iscrowd": "iscrowd", "difficult": "difficult"}
_EXAMPLE = "filename,class,xmin,ymin,xmax,ymax"
_MAX_TITLE_LINES = 20
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")

Cells = dict[str, str]


class _Header(NamedTuple):
    line: int
    delimiter: str
    headings: list[str]
    image: str
    label: str
    box: tuple[str, ...]
    size: tuple[str, ...]


class BoxCsv(Listing):
    format = "csv"
    suffixes = (".csv", ".tsv")
    omits_empty = True

    @staticmethod
    def recognises(file: Path) -> bool:
        """A file with scores holds a model's results. Open Images alone gives its labels a confidence."""
        header = _find_header(peek(file).decode("utf-8-sig", "replace"))
        is_open_images = header and "labelname" in header.headings
        scores = {"score", "conf"} if is_open_images else {"score", "conf", "confidence"}
        return header is not None and scores.isdisjoint(header.headings)

    def records(self, file: Path, problems: list[Problem]) -> Iterator[Record]:
        text = read_text(file, MAX_LABEL_BYTES)
        if (header := _find_header(text)) is None:
            message = "has no header that names an image, a class and a box's corners"
            raise FileFault(file, message, f"if it holds boxes, head its columns as in {_EXAMPLE}")
        table = list(_table(text, header, file, problems))
        _settle_decimal_mark(table, header, file)
        names = _display_names(file) if "imageid" in header.headings else {}
        records: dict[tuple[str, str | None], Record] = {}
        for line, cells in table:
            with noting(problems), expecting("an image, a class and a box", file, line):
                if not (image := cells[header.image]):
                    raise KeyError(header.image)
                size = [float(cells[side] or 0) for side in header.size] or [0, 0]
                split = next((cells[key] for key in ("split", "set") if split_role(cells.get(key, ""))), None)
                record = records.setdefault(
                    (image, split), Record(image, [], (size[0], size[1]), split=split)
                )
                if record.rows is not None and any(cells[key] for key in (header.label, *header.box)):
                    record.rows.append(_row(cells, header, names, line))
        # If no value reaches 2, the values are shares of the sides, and not pixels.
        relative = not any(max(row[1:5]) >= LARGEST_SHARE for r in records.values() for row in r.rows or ())
        for record in records.values():
            record.relative = relative
            yield record


def _lines(text: str) -> io.StringIO:
    return io.StringIO(text, newline="")


def _headings(cells: Sequence[str]) -> list[str]:
    return [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]


def _find_header(text: str) -> _Header | None:
    for line, row in enumerate(islice(_lines(text[: 2**16]), _MAX_TITLE_LINES), 1):
        for delimiter in ",;\t|":
            headings = _headings(row.split(delimiter))
            image, label = (next((key for key in keys if key in headings), "") for keys in (_IMAGE, _CLASS))
            box, size = (
                next((keys for keys in choices if set(keys) <= set(headings)), ())
                for choices in (_CORNERS + _CORNER_AND_SIDES, _SIZES)
            )
            if image and label and box:
                return _Header(line, delimiter, headings, image, label, box, size)
    return None


def _rows(text: str, delimiter: str, file: Path, skipped: int = 0) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not blank, each with its line."""
    lines = islice(_lines(text), skipped, None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield skipped + reader.line_num, cells
    except csv.Error as error:
        raise FileFault(
            file, f"not valid CSV ({error})", "close its quotes", skipped + reader.line_num
        ) from error


def _table(text: str, header: _Header, file: Path, problems: list[Problem]) -> Iterator[tuple[int, Cells]]:
    count = len(header.headings)
    if twice := [key for key in (header.image, header.label, *header.box) if header.headings.count(key) > 1]:
        raise FileFault(file, f"has two columns called {twice[0]}", "remove one", header.line)
    for line, cells in _rows(text, header.delimiter, file, header.line):
        if any(cells[count:]):
            message = f"a row does not fit the header's {count} columns"
            remedy = f"quote any value that holds {header.delimiter!r}"
            problems.append(FileFault(file, message, remedy, line).problem)
        elif _headings(cells[:1]) != header.headings[:1] or _headings(cells) != header.headings:
            # Files that were joined end to end repeat the header, and a short row ends in empty cells.
            yield line, dict(zip(header.headings, cells + [""] * count, strict=False))


def _settle_decimal_mark(table: Sequence[tuple[int, Cells]], header: _Header, file: Path) -> None:
    """Turn decimal commas into points. Refuse a mark that could also be a thousands separator."""
    keys = *header.box, *header.size
    commas, points = (
        [(line, cells[key]) for line, cells in table for key in keys if mark in cells[key]] for mark in ",."
    )
    marked = commas or (points if header.delimiter == ";" else [])
    if (commas and points) or (marked and all(_THOUSANDS.fullmatch(value) for _, value in marked)):
        line, value = marked[0]
        message = f"the mark in {value[:40]} could be a decimal one or set off thousands"
        raise FileFault(
            file, message, "save it with commas between columns, and numbers such as 1234.5", line
        )
    for _, cells in table if commas else ():
        cells.update({key: cells[key].replace(",", ".") for key in keys})


def _row(cells: Cells, header: _Header, names: dict[str, str], line: int) -> Row:
    if empty := [key for key in header.box if not cells[key]]:
        raise KeyError(empty[0])
    x1, y1, x2, y2 = (float(cells[key]) for key in header.box)
    if header.box in _CORNER_AND_SIDES:
        x2, y2 = x1 + x2, y1 + y2
    kind = flagged_kind({flag: cells[key] for key, flag in _FLAGS.items() if key in cells})
    label = cells[header.label]
    return class_name(names.get(label, label)), x1, y1, x2, y2, kind, line


def _display_names(file: Path) -> dict[str, str]:
    """Open Images calls a class /m/01g317, and gives its name in a second file."""
    folders = file.parent, file.parent.parent, file.parent.parent / "metadata"
    for other in (path for folder in folders for path in children(folder, ".csv")):
        if "class" in other.name.lower() and re.search(rb'(?m)^"?/[mg]/', peek(other)):
            rows = _rows(read_text(other, MAX_LABEL_BYTES), ",", other)
            return {cells[0]: cells[1] for _, cells in rows if len(cells) > 1}
    return {}
