"""Telling growdet's own files by their content, where no record lists them, as in the folders of version 0.1.0.

Each function gives only files that are laid out byte for byte as growdet writes them.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import yaml

from growdet.data.formats import yolo
from growdet.data.formats.parsing import peek, read_json, read_lines, read_yaml
from growdet.data.formats.source import CLASS_LIST, MODEL_LABELLED
from growdet.data.images import find_images
from growdet.data.naming import class_list
from growdet.errors import DataError

_YOLO_ROWS = re.compile(rb"(\d+( \d\.\d{7}){4}\n)*")  # labelling tools write six decimals, or all
_VOC_START = re.compile(rb"<annotation>\n  <filename>.*</filename>\n  <size><width>")


def dataset_files(folder: Path) -> Iterator[Path]:
    """Of what `convert` and `label` write."""
    for files in (_coco_files, _yolo_files, _voc_files):
        with suppress(DataError, OSError, yaml.YAMLError, LookupError, TypeError, ValueError, AttributeError):
            yield from files(folder)


def prediction_files(folder: Path) -> Iterator[Path]:
    """Of what `predict` writes as YOLO or VOC."""
    for file in folder.glob("*.xml"):
        if _VOC_START.match(text := peek(file)) and MODEL_LABELLED.encode() in text:
            yield file
    rows = {file: text for file in folder.glob("*.txt") if _YOLO_ROWS.fullmatch(text := peek(file))}
    if any(rows.values()) and (folder / CLASS_LIST).is_file():
        yield from (*rows, folder / CLASS_LIST)


def _coco_files(folder: Path) -> Iterator[Path]:
    document = read_json(file := folder / "annotations.json")
    if (
        list(document)[-5:] == ["info", "licenses", "categories", "images", "annotations"]
        and document["info"] in ({"description": ""}, {"description": MODEL_LABELLED})
        and file.read_bytes() == json.dumps(document).encode()
    ):
        yield from (file, *(folder / image["file_name"] for image in document["images"]))


def _yolo_files(folder: Path) -> Iterator[Path]:
    names = read_yaml(description := folder / "data.yaml")["names"].values()
    settings = yaml.safe_load(text := description.read_bytes())
    if (
        text != yaml.safe_dump(settings, sort_keys=False, allow_unicode=True).encode()
        or (folder / CLASS_LIST).read_bytes() != class_list(names).encode()
    ):
        return
    yield from (description, folder / CLASS_LIST, folder / yolo.KINDS_FILE)
    yield from (folder / f"{split}.txt" for split in [*settings, *settings.get(yolo.OTHER_SPLITS, ())])
    for image in find_images(folder / "images"):
        label = folder / "labels" / image.parent.name / f"{image.stem}.txt"
        if label.is_file() and _YOLO_ROWS.fullmatch(label.read_bytes()):
            yield from (image, label)


def _voc_files(folder: Path) -> Iterator[Path]:
    labels = [file for file in folder.glob("Annotations/*.xml") if _VOC_START.match(peek(file))]
    if labels:
        lists = list(folder.glob("ImageSets/Main/*.txt"))
        stems = {stem for file in lists for stem in read_lines(file)}
        yield from (*labels, *lists, folder / CLASS_LIST)
        yield from (image for image in find_images(folder / "JPEGImages") if image.stem in stems)
