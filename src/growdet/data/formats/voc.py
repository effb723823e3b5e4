"""Pascal VOC: an XML file for each image, and lists of stems in ImageSets/Main."""

import re
from collections.abc import Sequence
from pathlib import Path

from growdet.data.dataset import Problem
from growdet.data.formats.locating import child, children, image_folder_for
from growdet.data.formats.parsing import expecting, noting, read_lines, read_xml
from growdet.data.formats.sidecars import Parsed, Sidecars
from growdet.data.formats.source import Row, split_role
from growdet.data.images import IMAGE_SUFFIXES
from growdet.structures import Kind

CORNERS = ("xmin", "ymin", "xmax", "ymax")
CLASS_LIST = "classes.txt"


class Voc(Sidecars):
    format = "voc"
    suffix = ".xml"

    def classes(self, split: str) -> Sequence[str]:
        listing = self.labels.parent / CLASS_LIST
        return list(dict.fromkeys(read_lines(listing))) if self.lists and listing.is_file() else []

    def stems(self, split: str) -> Sequence[str]:
        if not self.lists:
            return super().stems(split)
        # A class's own list marks each image 1, 0 (only difficult objects) or -1 (absent).
        lines = [line for line in read_lines(self.lists[split]) if not re.search(r"\s-1$", line)]
        stems = (line if self.index.by_stem(line) else _bare_stem(line) for line in lines)
        return list(dict.fromkeys(stems))

    def parse(self, file: Path, problems: list[Problem]) -> Parsed | None:
        root = read_xml(file)
        if root.tag != "annotation":
            return None
        rows: list[Row] = []
        for node in root.children("object"):
            with noting(problems), expecting("an object with a name and a bndbox", file, node.line):
                name = node.value("name")
                if not name:
                    raise KeyError("name")
                x1, y1, x2, y2 = (_number(node.value(f"bndbox/{tag}"), tag) for tag in CORNERS)
                difficult, crowd = (
                    node.value(tag).lower() in ("1", "true") for tag in ("difficult", "crowd")
                )
                kind = Kind.CROWD if crowd else Kind.DIFFICULT if difficult else Kind.OBJECT
                rows.append((name, x1, y1, x2, y2, kind, node.line))
        with expecting("a size in pixels", file):
            width, height = (float(root.value(f"size/{side}") or 0) for side in ("width", "height"))
        return root.value("filename"), (width, height), rows


def from_root(root: Path, images: Path | None, listing: Path | None = None) -> Voc:
    labels = child(root, ["annotations"]) or root / "Annotations"
    files = [listing] if listing else children(root / "ImageSets" / "Main", ".txt")
    # The development kit adds a list for each class and split, such as cat_train.txt.
    stems = {file.stem for file in files}
    lists = {
        f.stem: f
        for f in files
        if not ((tail := f.stem.partition("_")[2].split("_")[-1]) in stems and split_role(tail))
    }
    return Voc(labels, images or image_folder_for(labels), lists)


def _bare_stem(line: str) -> str:
    name = re.sub(r"\s+[01]$", "", line)
    stem, dot, suffix = name.rpartition(".")
    return stem if f"{dot}{suffix}".lower() in (*IMAGE_SUFFIXES, ".xml") else name


def _number(text: str, tag: str) -> float:
    if not text:
        raise KeyError(tag)
    return float(text)
