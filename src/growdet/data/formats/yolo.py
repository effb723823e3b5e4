"""YOLO: a text file for each image, a row for each object, in shares of the image's sides."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, cached_property
from math import isfinite
from pathlib import Path
from typing import Literal, NamedTuple

from growdet.data.dataset import Problem
from growdet.data.formats.class_lists import ClassLists
from growdet.data.formats.locating import (
    ImageIndex,
    child,
    exists,
    missing_image,
    places,
    portable,
    shared_stem,
)
from growdet.data.formats.parsing import (
    MAX_SIDECAR_BYTES,
    FileFault,
    expecting,
    read_json,
    read_lines,
    read_text,
)
from growdet.data.formats.source import (
    LARGEST_SHARE,
    Entry,
    Row,
    Source,
    around,
    bounds,
    landmark_rows,
    numbered_class,
    outlined,
    polygon_outline,
    split_role,
)
from growdet.data.formats.unread import foreign_rows, row_format
from growdet.data.formats.yolo_pairing import label_folder, pairs_by_folder, pairs_by_stem, with_renamed
from growdet.data.images import IMAGE_SUFFIXES, find_images
from growdet.data.walking import walk_files
from growdet.errors import DataError
from growdet.structures import Boxes, Kind

# YOLO cannot mark a crowd or a difficult object, so growdet lists their rows in this file.
KINDS_FILE = "ignored.json"
OTHER_SPLITS = "splits"  # the YAML key under which growdet puts splits other than train, val and test
ORIENTED = "yolo-obb"  # the format whose rows are the four corners of a rotated box
RowStyle = Literal["box", "segment", "oriented"]
_ROW_REMEDY = "write rows as 0 0.5 0.5 0.2 0.4"


class Pose(NamedTuple):
    """What follows the box in a row of keypoints."""

    points: int = 0
    values: int = 0  # for each point
    names: Mapping[str, Sequence[str]] = {}  # of the points, by class id


class Yolo(Source):
    format = "yolo"

    def __init__(
        self,
        parts: Mapping[str, Sequence[str]],
        roots: Sequence[Path],
        lists: ClassLists,
        *,
        pose: Pose | None = None,
        images: Path | None = None,
    ) -> None:
        """`parts` gives each split's folders and list files, which are looked for under `roots`."""
        self.parts, self.roots, self.lists, self.names = parts, roots, lists, lists.names
        self.pose = pose or Pose()
        self.keypoints = self.pose.points * self.pose.values  # how many values follow the box in a pose row
        self.image_root = images
        self._paired: dict[str, tuple[list[tuple[Path, str]], list[Problem]]] = {}
        absent = {split: reason for split in parts if (reason := self._why_absent(split))}
        # Roboflow's YAML names three splits, whichever were exported.
        if any(split_role(split) in ("train", "trainval") for split in parts.keys() - absent):
            self.absent = absent
        self.splits = [split for split in parts if split not in self.absent]

    def classes(self, split: str) -> Sequence[str]:
        if self.landmarks:
            return list(dict.fromkeys(point for name in self.names for point in self._points(name)))
        own = (name for folder in self._label_folders(split) for name in self.lists.own(folder))
        return list(dict.fromkeys([*self.names, *own]))

    def nameless(self, split: str) -> bool:
        return not self.classes(split)

    def read_landmarks(self) -> None:
        if self.pose.values not in (2, 3) or not self.names:
            raise DataError(
                "landmarks need names and kpt_shape, as [points, 2] or [points, 3], in the data set's YAML"
            )
        super().read_landmarks()

    def _points(self, name: str) -> Sequence[str]:
        number = self.names.index(name) if name in self.names else None
        given = self.pose.names.get(str(number)) or self.pose.names.get(name)
        return given or [f"{name} point {number}" for number in range(self.pose.points)]

    def images(self, split: str) -> list[Path]:
        return list(dict.fromkeys(image for part in self.parts[split] for image, _ in self._pairs(part, [])))

    def entries(self, split: str, problems: list[Problem]) -> Iterator[Entry]:
        owners: dict[str, list[Path]] = defaultdict(list)
        for part in self.parts[split]:
            for image, label in self._pairs(part, problems):
                if image not in owners[label]:
                    owners[label].append(image)
        if self.lists.declared:
            problems += map(_reordered, filter(self.lists.own, self._label_folders(split)))
        names_in = cache(lambda folder: self.lists.of(Path(folder)))
        for label, images in owners.items():
            if not exists(label):
                yield from (Entry(image, label, None) for image in images)
            elif len(images) > 1:
                problems.append(shared_stem(label, images))
            else:
                names = names_in(label.rpartition(os.sep)[0])
                yield Entry(images[0], label, self._rows(label, names, problems), relative=True)

    def _label_folders(self, split: str) -> list[Path]:
        labels = (label for part in self.parts[split] for _, label in self._pairs(part, []))
        return list(map(Path, dict.fromkeys(label.rpartition(os.sep)[0] for label in labels)))

    def _why_absent(self, split: str) -> str | None:
        """None if any part of the split is there."""
        reason = None
        for part in self.parts[split]:
            try:
                place = self._locate(part)
            except DataError as error:
                reason = str(error)
                continue
            if not place.is_dir() or any(_has_files(folder) for folder in (place, label_folder(place))):
                return None
            reason = f"{place} is empty"
        return reason

    def _locate(self, part: str) -> Path:
        tried = places(part, self.roots)
        # Cut down to its last word, a stale valid/images would be some other split's images.
        if len(self.parts) > 1 and split_role(split := portable(part).parent.name):
            tried = [place for place in tried if place.parent.name == split or place.parent not in self.roots]
        found = next((place for place in tried if exists(place)), None)
        if found is None and self.image_root:
            found = next(filter(exists, map(label_folder, tried)), None)
        if found is None:
            raise DataError(f"cannot find {part}: tried {', '.join(map(str, tried))}; correct the path")
        return found

    def _pairs(self, part: str, problems: list[Problem]) -> list[tuple[Path, str]]:
        """Each image with the path of its label file, which need not exist."""
        if part not in self._paired:
            noted: list[Problem] = []
            self._paired[part] = self._find_pairs(part, noted), noted
        pairs, noted = self._paired[part]
        problems += noted
        return pairs

    def _find_pairs(self, part: str, problems: list[Problem]) -> list[tuple[Path, str]]:
        place = self._locate(part)
        if place.suffix.lower() in IMAGE_SUFFIXES and place.is_file():
            return pairs_by_folder([place])
        if not place.is_dir():
            return self._listed(place, problems)
        if self.image_root:
            own = child(self.image_root, [place.name.lower(), place.parent.name.lower()])
            whole = len(self.splits) == 1 or own is not None
            folder, labels = own or self.image_root, label_folder(place)
            pairs = with_renamed(pairs_by_stem(folder, labels), labels, folder, problems if whole else [])
            return [(image, label) for image, label in pairs if whole or exists(label)]
        return with_renamed(pairs_by_folder(find_images(place)), label_folder(place), place, problems)

    def _listed(self, listing: Path, problems: list[Problem]) -> list[tuple[Path, str]]:
        roots = list(dict.fromkeys([listing.parent, *self.roots]))
        names = read_lines(listing)
        if self.image_root:  # exported without images: the list says only where the labels are
            pairs = []
            for name, image in ImageIndex([self.image_root]).match(names, listing, problems).items():
                labels = [label for _, label in pairs_by_folder(places(name, roots))]
                pairs.append((image, next(filter(exists, labels), labels[0])))
            return pairs
        images = []
        for name in names:
            direct = listing.parent / name
            if found := direct if exists(direct) else next(filter(exists, places(name, roots)), None):
                images.append(Path(os.path.normpath(found)))
            else:
                problems.append(missing_image(listing, name, roots))
        return pairs_by_folder(images)

    def _rows(self, file: str, names: Sequence[str], problems: list[Problem]) -> list[Row]:
        try:
            text = read_text(file, MAX_SIDECAR_BYTES)
        except FileFault as fault:
            problems.append(fault.problem)
            return []
        rows: list[Row] = []
        kinds = self._kinds.get(file, {})
        commas = []
        for line, row in enumerate(text.splitlines(), 1):
            if "#" in row:
                row = row.partition("#")[0]
            fields = row.split()
            if not fields:
                continue
            try:
                if "," in row:
                    commas.append(line)
                    fields = _without_commas(fields)
                name = _name(fields[0], names)
                x1, y1, x2, y2 = self._box(fields)
                found: Row = name, x1, y1, x2, y2, kinds.get(row, 0) if kinds else 0, line
                if self.landmarks:
                    values = fields[5:] if len(fields) == 5 + self.keypoints else ["0"] * self.keypoints
                    rows += landmark_rows(
                        found, self._points(name), list(map(float, values)), self.pose.values, self.outlines
                    )
                elif self.outlines and len(fields) > 6 and not self.keypoints:
                    rows.append(outlined(found, polygon_outline(fields[1:])))
                else:
                    rows.append(found)
            except _BadRow as fault:
                if format := row_format(row):
                    problems.append(foreign_rows(file, format, line))
                    return []
                problems.append(Problem("bad_label", file, fault.args[0], fault.args[1], line, fatal=True))
        if commas:
            message = f"commas in {len(commas)} row(s) were read as decimal points or separators"
            problems.append(Problem("commas", file, message, _ROW_REMEDY, commas[0]))
        return rows

    @cached_property
    def _kinds(self) -> dict[str, dict[str, Kind]]:
        """By label file and then by the row's text, so that a row edited since is an ordinary box."""
        if not exists(file := self.roots[0] / KINDS_FILE):
            return {}
        with expecting("label files, each with rows marked crowd or difficult", file):
            return {
                str(file.parent / label): {row: Kind[kind.upper()] for row, kind in rows.items()}
                for label, rows in read_json(file).items()
            }

    def _box(self, fields: list[str]) -> tuple[float, float, float, float]:
        try:
            values = list(map(float, fields[1:]))
        except ValueError as error:
            raise _BadRow(str(error)[:80], _ROW_REMEDY) from error
        count = len(values)
        if count in (4, 5, 4 + self.keypoints):  # a fifth value is a score
            x, y, width, height = values[:4]
            box = around(x, y, width, height)
        elif count >= 6 and count % 2 == 0 and not self.keypoints:  # a polygon, or a turned box
            box = bounds(list(zip(values[::2], values[1::2], strict=True)))
            width, height = box[2] - box[0], box[3] - box[1]
        else:
            message = f"a row of {count + 1} fields is not a box (5 fields) or a polygon"
            raise _BadRow(message, "if it holds keypoints, give their kpt_shape in the YAML")
        if (width > LARGEST_SHARE or height > LARGEST_SHARE) and isfinite(width + height):
            raise _BadRow("the values look like pixels", "divide them by the image's width and height")
        return box


class _BadRow(Exception):
    """Holds a message and a remedy."""


def _name(field: str, names: Sequence[str]) -> str:
    try:
        return numbered_class(field, names)
    except ValueError as error:
        raise _BadRow(str(error), "correct the id or the list of names") from error


def _reordered(folder: Path) -> Problem:
    message = "its own class list gives the names in another order than the data set's settings, and was used"
    return Problem("class_order", str(folder), message, "remove that list if it is out of date")


def _has_files(folder: Path) -> bool:
    return any(names for _, names in walk_files(folder, [*IMAGE_SUFFIXES, ".txt"]))


def _without_commas(words: list[str]) -> list[str]:
    if len(words) >= 5 and all(re.fullmatch(r"[^,.]+(,\d[^,.]*)?", word) for word in words):
        return [word.replace(",", ".") for word in words]
    row = " ".join(words)
    fields = row.replace(",", " ").split()
    if not fields or (len(fields) != 5 and "." not in row):
        raise _BadRow("its decimal commas cannot be told from its separators", _ROW_REMEDY)
    return fields


def label_rows(boxes: Boxes, width: int, height: int, style: RowStyle = "box") -> list[str]:
    """Other tools take all of a file's rows to be of one style, so a box with no outline gives its corners."""
    if style == "box":
        shares = [
            [(x1 + x2) / 2 / width, (y1 + y2) / 2 / height, (x2 - x1) / width, (y2 - y1) / height]
            for x1, y1, x2, y2 in boxes.xyxy.tolist()
        ]
    else:
        points = (each.polygon if style == "segment" else each.rotated_box.corners for each in boxes.shapes())
        shares = [((each / (width, height)).clip(0, 1) + 0).ravel().tolist() for each in points]  # no -0.0
    return [
        " ".join([str(label), *(f"{share:.7f}" for share in own)])
        for label, own in zip(boxes.labels.tolist(), shares, strict=True)
    ]


def row_style(format: str, has_outlines: bool) -> RowStyle:
    return "oriented" if format == ORIENTED else "segment" if has_outlines else "box"


def marked_rows(rows: Sequence[str], boxes: Boxes) -> dict[str, str]:
    """One label file's entry in KINDS_FILE."""
    pairs = zip(rows, boxes.kinds.tolist(), strict=True)
    return {row: Kind(kind).name.lower() for row, kind in pairs if kind in (Kind.CROWD, Kind.DIFFICULT)}
