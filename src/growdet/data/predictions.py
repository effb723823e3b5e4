"""Writing predictions as they come, so that memory stays flat and an interrupted run keeps its work."""

import csv
import io
import json
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

import numpy as np

from growdet.data import rle
from growdet.data.coco_ids import CocoIds
from growdet.data.formats import coco, voc, yolo
from growdet.data.formats.source import CLASS_LIST
from growdet.data.inputs import InTheWay
from growdet.data.naming import MirroredStems, UniqueStems, class_list, plain_text
from growdet.errors import DataError
from growdet.files import atomic
from growdet.structures import Result

LABEL_SUFFIXES = {"yolo": ".txt", yolo.ORIENTED: ".txt", "voc": ".xml"}


def write_stream(results: Iterable[Result], format: str, out: Path | None, ids: CocoIds | None = None) -> int:
    """Write jsonl, coco or csv to a file or standard output, and count the images."""
    streams = {"jsonl": _Stream(), "csv": _CountStream(), "coco": _CocoStream(ids or CocoIds())}
    if format not in streams:
        raise DataError(
            f"cannot write predictions as {format}: choose jsonl, coco, csv, yolo, yolo-obb, voc, images or crops"
        )
    stream = streams[format]
    if out is None:
        stream.write(results, sys.stdout)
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
            if not stream.count or isinstance(error, InTheWay):
                raise
            stopped = error
    if stopped:
        raise stopped


def label_files(results: Iterable[Result], format: str, stems: MirroredStems) -> Iterator[tuple[str, str]]:
    """The name and text of a YOLO or VOC file for each image."""
    for position, result in enumerate(results):
        size = result.width, result.height
        if format == "voc":
            text = voc.label_xml(Path(result.name).name, size, result.boxes, result.classes, True)
        else:
            if not position:
                yield CLASS_LIST, class_list(result.classes)
            style = yolo.row_style(format, result.boxes.outlines is not None)
            text = "".join(f"{row}\n" for row in yolo.label_rows(result.boxes, *size, style))
        yield stems.take(result.name) + LABEL_SUFFIXES[format], text


class _Stream:
    """JSON lines. Each image is one write, so the text is whole wherever the results stop."""

    def __init__(self) -> None:
        self.count = 0

    def write(self, results: Iterable[Result], file: IO[str]) -> None:
        try:
            for result in results:
                text = self.text(result)
                self.count += 1  # first, since a signal's handler runs as soon as the write returns
                file.write(text)
                file.flush()
        finally:
            file.write(self.ending())

    def text(self, result: Result) -> str:
        return json.dumps(result.to_dict()) + "\n"

    def ending(self) -> str:
        return ""


class _CountStream(_Stream):
    """CSV: a row for each image, and a column for each class. If it starts with a video, also for time.

    The counts of tracks, a line and a zone follow, in columns such as `forward:nut`.
    """

    timed = False

    def text(self, result: Result) -> str:
        writer = csv.writer(buffer := io.StringIO(), lineterminator="\n")
        kinds = result.to_dict().get("counts", {})
        counts = {f"{kind}:{name}": count for kind in kinds for name, count in kinds[kind].items()}
        if not self.count:
            self.timed = result.frame is not None
            writer.writerow(
                ["image", *["frame", "seconds"] * self.timed, *map(_cell, [*result.classes, *counts])]
            )
        seconds = None if result.seconds is None else round(result.seconds, 3)
        place = [_cell(result.image), result.frame, seconds] if self.timed else [_cell(result.name)]
        writer.writerow(
            [*place, *np.bincount(result.boxes.labels, minlength=len(result.classes)), *counts.values()]
        )
        return buffer.getvalue()


def _cell(text: str) -> str:
    """A spreadsheet would run text that starts like a formula."""
    return ("'" if text.lstrip()[:1] in tuple("=+-@") else "") + plain_text(text)


class _CocoStream(_Stream):
    """COCO's results format: one list of detections."""

    def __init__(self, ids: CocoIds) -> None:
        super().__init__()
        self.ids, self.taken = ids, set(map(str, ids.images.values()))
        self.stems = UniqueStems()
        self.separator = "[\n"

    def text(self, result: Result) -> str:
        numbers = coco.number_classes(result.classes, self.ids.categories)
        boxes, size = result.boxes, (result.width, result.height)
        found = coco.annotations(boxes, size, self._image_id(result.name), numbers, True)
        text = ""
        for item, label, outline, points in zip(
            found, boxes.labels, boxes.each_outline(), result.points, strict=True
        ):
            record = {key: item[key] for key in ("image_id", "category_id", "bbox", "score")}
            if points:
                marks = ([*point.rounded()[:2], 1] if point else [0, 0, 0] for point in points.values())
                record["keypoints"] = [value for mark in marks for value in mark]
            if outline:  # results hold masks, and never polygons
                record["segmentation"] = rle.encode(outline, *size)
                record |= {key: item[key] for key in ("area", coco.ORIGIN_KEY)}
            text += self.separator + json.dumps(
                record | {"file_name": result.name, "category_name": result.classes[label]}
            )
            self.separator = ",\n"
        return text

    def ending(self) -> str:
        return "[]\n" if self.separator == "[\n" else "\n]\n"

    def _image_id(self, image: str) -> int | str:
        """For an image outside the data set, its stem: as a number if it is one, as in COCO itself."""
        if (known := self.ids.of_image(image)) is not None:
            return known
        while True:
            stem = self.stems.take(image)
            chosen = int(stem) if stem.isdecimal() else stem
            if str(chosen) not in self.taken:
                self.taken.add(str(chosen))
                return chosen
