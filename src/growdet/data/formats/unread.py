"""Label files that growdet cannot read. They are named, so that nothing is guessed in their place."""

import re
from collections.abc import Iterator
from pathlib import Path

from growdet.data.dataset import Problem
from growdet.data.formats.box_csv import BoxCsv
from growdet.data.formats.parsing import peek
from growdet.data.walking import walk_files
from growdet.errors import DataError

LABEL_SUFFIXES = (
    *(".json", ".jsonl", ".ndjson", ".geojson", ".xml", ".csv", ".tsv", ".xlsx", ".xls", ".parquet"),
    *(".tfrecord", ".record", ".mat", ".pkl", ".odgt", ".manifest"),
)
CONVERT = "convert the labels to YOLO, COCO, VOC or a CSV of boxes"
# Written by Label Studio, Kaggle and Hugging Face.
_NOT_LABELS = "notes.json", "dataset-metadata.json", "dataset_infos.json"
_SAMPLED = 5  # text files in each folder

_NUMBER, _WORD = r"-?\d+(?:\.\d*)?(?:e[-+]?\d+)?", r"[^\W\d]\S*"
_TEXT_FORMATS = {
    "KITTI": re.compile(rf"{_WORD}(\s+{_NUMBER}){{14,15}}"),
    "DOTA": re.compile(rf"({_NUMBER}\s+){{8}}{_WORD}(\s+\d)?|(imagesource|gsd):.*"),
    "VisDrone": re.compile(r"(-?\d+,){4}[01],\d{1,2},-?\d,-?\d,?"),
    "Keras YOLO": re.compile(r".*\.[a-zA-Z]{3,4}( (\d+,){4}\d+)+"),
}


def row_format(row: str) -> str | None:
    """The format of a row of text that is not YOLO's."""
    row = row.strip()[:2000]
    return next((name for name, pattern in _TEXT_FORMATS.items() if pattern.fullmatch(row)), None)


def foreign_rows(file: Path | str, format: str, line: int | None = None) -> Problem:
    message = f"holds {format} rows, which growdet does not read"
    return Problem("bad_label", str(file), message, CONVERT, line, fatal=True)


def find_foreign_rows(folder: Path) -> Problem | None:
    for parent, names in walk_files(folder, [".txt"]):
        for file in map(Path(parent).joinpath, names[:_SAMPLED]):
            rows = peek(file).decode("utf-8-sig", "replace").splitlines()[:_SAMPLED]
            if format := next(filter(None, map(row_format, rows)), None):
                return foreign_rows(file, format)
    return None


def why_unread(file: Path) -> str:
    if file.suffix.lower() not in BoxCsv.suffixes:
        return f"{file} is empty or in no known format: {CONVERT}"
    try:
        BoxCsv([file], None)
    except DataError as error:
        return str(error)
    return f"{file} may be a model's results: name the file itself to take them as labels"


def possible_label_files(folder: Path) -> Iterator[Path]:
    """Files of the types, other than plain text, that labels are kept in."""
    for parent, names in walk_files(folder, LABEL_SUFFIXES):
        # GIS programs keep an image's statistics beside it in .aux.xml.
        yield from (Path(parent, n) for n in names if n not in _NOT_LABELS and not n.endswith(".aux.xml"))
