"""Writing predictions as they come, so that memory stays flat and an interrupted run keeps its work."""

import csv
import io
import json
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Literal

import numpy as np

from growdet.data.dataset import Dataset
from growdet.data.formats import coco, voc, yolo
from growdet.data.formats.source import CLASS_LIST
from growdet.data.naming import UniqueStems, class_list, plain_text
from growdet.errors import DataError
from growdet.files import atomic, write_atomic
from growdet.structures import Result

ResultFormat = Literal["jsonl", "coco", "yolo", "voc", "csv"]


def write_results(
    results: Iterable[Result], format: ResultFormat, out: Path | None, *, dataset: Dataset | None = None
) -> int:
    """Write to a file or standard output (jsonl, coco, csv) or to a folder (yolo, voc); count the images.

    COCO results carry the image and category ids of `dataset`, where it has them.
    """
    if format in ("yolo", "voc"):
        if out is None or (out.exists() and not out.is_dir()):
            raise DataError(f"{format} is a file for each image: name a folder with --out")
        return _write_files(results, format, out)
    streams = {"jsonl": _Stream(), "csv": _CountStream(), "coco": _CocoStream(dataset)}
    if format not in streams:
        raise DataError(f"cannot write predictions as {format}: choose jsonl, coco, yolo, voc or csv")
    stream = streams[format]
    if out is None:
        stream.write(results, sys.stdout)
    elif out.is_dir():
        raise DataError(f"{format} is one file, and {out} is a folder: name a file with --out")
    elif out.exists() and not out.is_file():  # a pipe or a device, which must not be replaced
        with out.open("w", encoding="utf-8", newline="") as file:
            stream.write(results, file)
    else:
        _write_keeping(stream, results, out)
    return stream.count


def _write_keeping(stream: _Stream, results: Iterable[Result], out: Path) -> None:
    stopped = None
    with atomic(out) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        try:
            stream.write(results, file)
        except BaseException as error:
            if not stream.count:
                raise
            stopped = error
    if stopped:
        raise stopped


def _write_files(results: Iterable[Result], format: str, folder: Path) -> int:
    stems, count = UniqueStems(), 0
    for count, result in enumerate(results, 1):
        stem, size = stems.take(result.name), (result.width, result.height)
        if format == "voc":
            text = voc.label_xml(Path(result.name).name, size, result.boxes, result.classes, True)
            write_atomic(folder / f"{stem}.xml", text, durable=False)
            continue
        if count == 1:
            write_atomic(folder / CLASS_LIST, class_list(result.classes))
        text = "".join(f"{row}\n" for row in yolo.label_rows(result.boxes, *size))
        write_atomic(folder / f"{stem}.txt", text, durable=False)
    return count


class _Stream:
    """JSON lines. Each image is one write, so the text is whole wherever the results stop."""

    def __init__(self) -> None:
        self.count = 0

    def write(self, results: Iterable[Result], file: IO[str]) -> None:
        try:
            for result in results:
                file.write(self.text(result))
                file.flush()
                self.count += 1
        finally:
            file.write(self.ending())

    def text(self, result: Result) -> str:
        return json.dumps(result.to_dict()) + "\n"

    def ending(self) -> str:
        return ""


class _CountStream(_Stream):
    """CSV: a row for each image, and a column for each class. If it starts with a video, also for time."""

    timed = False

    def text(self, result: Result) -> str:
        writer = csv.writer(buffer := io.StringIO(), lineterminator="\n")
        if not self.count:
            self.timed = result.frame is not None
            writer.writerow(["image", *["frame", "seconds"] * self.timed, *map(_cell, result.classes)])
        seconds = None if result.seconds is None else round(result.seconds, 3)
        place = [_cell(result.image), result.frame, seconds] if self.timed else [_cell(result.name)]
        writer.writerow([*place, *np.bincount(result.boxes.labels, minlength=len(result.classes))])
        return buffer.getvalue()


def _cell(text: str) -> str:
    """A spreadsheet would run text that starts like a formula."""
    return ("'" if text.lstrip()[:1] in tuple("=+-@") else "") + plain_text(text)


class _CocoStream(_Stream):
    """COCO's results format: one list of detections."""

    def __init__(self, dataset: Dataset | None) -> None:
        super().__init__()
        dataset = dataset or Dataset([], [])
        paths = (os.path.realpath(sample.path) for sample in dataset.samples)
        self.image_ids = dict(zip(paths, coco.number_images(dataset.samples), strict=True))
        numbers = coco.number_classes(dataset.classes, dataset.category_ids)
        self.category_ids = dict(zip(dataset.classes, numbers, strict=True))
        self.taken = set(map(str, self.image_ids.values()))
        self.stems = UniqueStems()
        self.separator = "[\n"

    def text(self, result: Result) -> str:
        numbers = coco.number_classes(result.classes, self.category_ids)
        found = coco.annotations(result.boxes, self._image_id(result.name), numbers, True)
        text = ""
        for item, label in zip(found, result.boxes.labels, strict=True):
            record = {key: item[key] for key in ("image_id", "category_id", "bbox", "score")}
            text += self.separator + json.dumps(
                record | {"file_name": result.name, "category_name": result.classes[label]}
            )
            self.separator = ",\n"
        return text

    def ending(self) -> str:
        return "[]\n" if self.separator == "[\n" else "\n]\n"

    def _image_id(self, image: str) -> int | str:
        """For an image outside the data set, its stem: as a number if it is one, as in COCO itself."""
        if self.image_ids and (known := self.image_ids.get(os.path.realpath(image))) is not None:
            return known
        while True:
            stem = self.stems.take(image)
            chosen = int(stem) if stem.isdecimal() else stem
            if str(chosen) not in self.taken:
                self.taken.add(str(chosen))
                return chosen
