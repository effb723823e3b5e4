"""YOLO: a text file for each image, a row for each object, in shares of the image's sides."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from growdet.data.dataset import Problem
from growdet.data.formats.locating import IMAGE_FOLDERS, exists, missing_image, places, shared_stem
from growdet.data.formats.parsing import FileFault, read_lines, read_text
from growdet.data.formats.source import Entry, Row, Source
from growdet.data.images import IMAGE_SUFFIXES, find_files, find_images
from growdet.errors import DataError

MAX_CLASSES = 100_000
NAME_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels", "labels.txt")
_OTHER_FILES = {*NAME_FILES, "train.txt", "val.txt", "valid.txt", "test.txt"}
_LARGEST_SHARE = 2.0  # a box may overhang the image; past this, the values are not shares at all


class Yolo(Source):
    format = "yolo"

    def __init__(
        self,
        parts: Mapping[str, Sequence[str]],
        roots: Sequence[Path],
        names: Sequence[str] = (),
        *,
        keypoints: int = 0,
        images: Path | None = None,
    ) -> None:
        """`parts` gives each split's folders and list files, which are looked for under `roots`."""
        self.parts, self.roots, self.names = parts, roots, names
        self.keypoints = keypoints  # how many values follow the box in a pose row
        self.image_root = images
        self.splits = list(parts)

    def classes(self, split: str) -> Sequence[str]:
        return self.names

    def images(self, split: str) -> list[Path]:
        return list(dict.fromkeys(image for part in self.parts[split] for image, _ in self._pairs(part, [])))

    def entries(self, split: str, problems: list[Problem]) -> Iterator[Entry]:
        owners: dict[str, list[Path]] = defaultdict(list)
        for part in self.parts[split]:
            for image, label in self._pairs(part, problems):
                if image not in owners[label]:
                    owners[label].append(image)
        for label, images in owners.items():
            if not exists(label):
                yield from (Entry(image, label, None) for image in images)
            elif len(images) > 1:
                problems.append(shared_stem(label, images))
            else:
                yield Entry(images[0], label, self._rows(label, problems), relative=True)

    def _locate(self, part: str) -> Path:
        tried = places(part, self.roots)
        # A stale path cut down to its last word, "images", would take in every split at once.
        if len(self.splits) > 1 and len(tried) > len(self.roots) and len(Path(part).parts) > 1:
            tried = [p for p in tried if p.parent not in self.roots or p.name.lower() not in IMAGE_FOLDERS]
        found = next((place for place in tried if exists(place)), None)
        if found is None and self.image_root:
            found = next(filter(exists, map(_label_folder, tried)), None)
        if found is None:
            raise DataError(f"cannot find {part}: tried {', '.join(map(str, tried))}; correct the path")
        return found

    def _pairs(self, part: str, problems: list[Problem]) -> list[tuple[Path, str]]:
        """Each image with the path of its label file, which need not exist."""
        place = self._locate(part)
        if not place.is_dir():
            return _beside_or_apart(self._listed(place, problems))
        if self.image_root:
            return _by_stem(self.image_root, _label_folder(place), whole=len(self.splits) == 1)
        pairs = _beside_or_apart(find_images(place))
        paired = {label for _, label in pairs}
        for label in _label_files(_label_folder(place)):
            if str(label) not in paired:
                problems.append(missing_image(label, f"{label.stem}.*", [place]))
        return pairs

    def _listed(self, listing: Path, problems: list[Problem]) -> list[Path]:
        roots = list(dict.fromkeys([listing.parent, *self.roots]))
        images = []
        for name in read_lines(listing):
            direct = listing.parent / name
            if image := direct if exists(direct) else next(filter(exists, places(name, roots)), None):
                images.append(Path(os.path.normpath(image)))
            else:
                problems.append(missing_image(listing, name, roots))
        return images

    def _rows(self, file: str, problems: list[Problem]) -> list[Row]:
        try:
            text = read_text(file)
        except FileFault as fault:
            problems.append(fault.problem)
            return []
        rows: list[Row] = []
        for line, row in enumerate(text.splitlines(), 1):
            fields = row.split()
            if not fields or fields[0][0] == "#":
                continue
            if "," in row:
                fields = _without_commas(row)
                message = "commas read as decimal points or separators"
                problems.append(Problem("commas", file, message, "write rows as 0 0.5 0.5 0.2 0.4", line))
            try:
                rows.append((self._name(fields[0]), *self._box(fields[1:]), 0, line))
            except _BadRow as fault:
                problems.append(Problem("bad_label", file, fault.args[0], fault.args[1], line, fatal=True))
        return rows

    def _name(self, field: str) -> str:
        count = len(self.names) or MAX_CLASSES
        try:
            number = float(field)
        except ValueError:
            number = -1.0
        if not (0 <= number < count and number.is_integer()):
            message = f"class id {field[:40]} is not a whole number in the range 0 to {count - 1}"
            raise _BadRow(message, "correct the id or the list of names")
        return self.names[int(number)] if self.names else str(int(number))

    def _box(self, fields: list[str]) -> tuple[float, float, float, float]:
        try:
            values = list(map(float, fields))
        except ValueError as error:
            raise _BadRow(str(error)[:80], "write rows as 0 0.5 0.5 0.2 0.4") from error
        count = len(values)
        if count in (4, 5, 4 + self.keypoints):  # a fifth value is a score
            del values[4:]
            x, y, width, height = values
            box = x - width / 2, y - height / 2, x + width / 2, y + height / 2
        elif count >= 6 and count % 2 == 0 and not self.keypoints:  # a polygon, or a turned box
            xs, ys = values[::2], values[1::2]
            flaw = 0 * sum(values)  # NaN if any value is, which min and max would hide
            box = min(xs) + flaw, min(ys), max(xs), max(ys)
            width, height = box[2] - box[0], box[3] - box[1]
        else:
            message = f"a row of {count + 1} fields is not a box (5 fields) or a polygon"
            raise _BadRow(message, "if it holds keypoints, give their kpt_shape in the YAML")
        if _LARGEST_SHARE < max(width, height) < float("inf"):
            raise _BadRow("the values look like pixels", "divide them by the image's width and height")
        return box


class _BadRow(Exception):
    """Holds a message and a remedy."""


def _without_commas(row: str) -> list[str]:
    words = row.split()
    if len(words) >= 5 and all(re.fullmatch(r"[^,]+(,\d[^,]*)?", word) for word in words):
        return [word.replace(",", ".") for word in words]
    fields = row.replace(",", " ").split()
    # With no point in a long row, there is no telling the decimal commas from the separators.
    return fields if len(fields) == 5 or "." in row else [fields[0] if fields else row, row.strip()]


def _label_folder(images: Path) -> Path:
    """The last "images" in the path becomes "labels"; where there is no such folder, labels lie beside."""
    parts = images.parts
    for index in reversed(range(len(parts))):
        if parts[index].lower() in IMAGE_FOLDERS:
            for name in ("labels", "Labels"):
                if (root := Path(*parts[:index], name)).is_dir():
                    return root.joinpath(*parts[index + 1 :])
            break
    return images / "labels" if (images / "labels").is_dir() else images


def is_label_file(path: Path) -> bool:
    name = path.name.lower()
    return name.endswith(".txt") and name not in _OTHER_FILES and not name.startswith(("readme", "license"))


def _label_files(folder: Path) -> list[Path]:
    return list(filter(is_label_file, find_files(folder, [".txt"])))


def _beside_or_apart(images: Sequence[Path]) -> list[tuple[Path, str]]:
    folders: dict[str, str] = {}
    pairs = []
    for image in images:
        folder, _, name = str(image).rpartition(os.sep)
        if folder not in folders:
            folders[folder] = str(_label_folder(image.parent))
        pairs.append((image, f"{folders[folder]}{os.sep}{name.rpartition('.')[0]}.txt"))
    return pairs


def _by_stem(images: Path, labels: Path, *, whole: bool) -> list[tuple[Path, str]]:
    """Pair two trees. Unless the labels are the `whole` set, an image with none belongs to another split."""
    stems = defaultdict(list)
    for label in _label_files(labels):
        stems[label.stem].append(label)
    pairs = []
    for image in find_files(images, IMAGE_SUFFIXES):
        found = stems[image.stem]
        mirrored = labels / image.relative_to(images).with_suffix(".txt")
        if found or whole:
            pairs.append((image, str(found[0] if len(found) == 1 else mirrored)))
    return pairs
