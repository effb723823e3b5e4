"""Pascal VOC: an XML file for each image, and lists of stems in ImageSets/Main."""

import re
from collections.abc import Sequence
from pathlib import Path
from xml.sax.saxutils import escape

from growdet.data.dataset import Problem
from growdet.data.formats.locating import child, children, image_folder_for
from growdet.data.formats.parsing import MAX_SIDECAR_BYTES, expecting, noting, read_lines, read_xml
from growdet.data.formats.sidecars import Parsed, Sidecars
from growdet.data.formats.source import CLASS_LIST, MODEL_LABELLED, Row, class_name, split_role
from growdet.data.images import IMAGE_SUFFIXES
from growdet.data.naming import plain_text
from growdet.structures import Boxes, Kind

CORNERS = ("xmin", "ymin", "xmax", "ymax")

type Corners = tuple[float, float, float, float]


def from_voc_corners(xmin: float, ymin: float, xmax: float, ymax: float) -> Corners:
    """VOC names a box's first and last pixels, counting from 1: `11..20` has its edges at 10 and 20."""
    return xmin - 1, ymin - 1, xmax, ymax


def to_voc_corners(x1: float, y1: float, x2: float, y2: float) -> Corners:
    """The inverse of `from_voc_corners`."""
    return x1 + 1, y1 + 1, x2, y2


class Voc(Sidecars):
    format = "voc"
    suffix = ".xml"

    def classes(self, split: str) -> Sequence[str]:
        listing = self.labels.parent / CLASS_LIST
        return list(dict.fromkeys(read_lines(listing))) if self.lists and listing.is_file() else []

    def stems(self, split: str) -> Sequence[str]:
        if not self.lists:
            return super().stems(split)
        stems = (
            line if self.index.by_stem(line) else _bare_stem(line) for line in read_lines(self.lists[split])
        )
        return list(dict.fromkeys(filter(None, stems)))

    def parse(self, file: Path, problems: list[Problem]) -> Parsed | None:
        root = read_xml(file, MAX_SIDECAR_BYTES)
        if root.tag != "annotation":
            return None
        rows: list[Row] = []
        for node in root.children("object"):
            with noting(problems), expecting("an object with a name and a bndbox", file, node.line):
                name = class_name(node.value("name"))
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
    usual = tuple(f"_{file.stem}" for file in files if split_role(file.stem))
    lists = {file.stem: file for file in files if not file.stem.endswith(usual)}
    return Voc(labels, images or image_folder_for(labels), lists)


def _bare_stem(line: str) -> str:
    """Some lists give file names. A class's own list marks each image 1, 0 (difficult) or -1 (absent)."""
    if re.search(r"\s-1$", line):
        return ""
    name = re.sub(r"\s[01]$", "", line).strip()
    stem, dot, suffix = name.rpartition(".")
    return stem if f"{dot}{suffix}".lower() in (*IMAGE_SUFFIXES, ".xml") else name


def _number(text: str, tag: str) -> float:
    if not text:
        raise KeyError(tag)
    return float(text)


def label_xml(
    image: str, size: tuple[int, int], boxes: Boxes, classes: Sequence[str], model_labelled: bool
) -> str:
    def tag(name: str, value: object) -> str:
        return f"<{name}>{escape(plain_text(str(value)))}</{name}>"

    lines = [
        tag("filename", image),
        f"<size>{tag('width', size[0])}{tag('height', size[1])}<depth>3</depth></size>",
    ]
    if model_labelled:
        lines.append(f"<source>{tag('annotation', MODEL_LABELLED)}</source>")
    for box, label, score, kind in zip(
        boxes.xyxy.tolist(), boxes.labels, boxes.scores, boxes.kinds, strict=True
    ):
        corners = (tag(corner, f"{round(value, 3):.10g}") for corner, value in zip(CORNERS, box, strict=True))
        marks = tag("difficult", int(kind in (Kind.CROWD, Kind.DIFFICULT)))
        marks += tag("crowd", 1) if kind == Kind.CROWD else ""
        marks += tag("score", f"{score:.5g}") if model_labelled else ""
        lines.append(
            f"<object>{tag('name', classes[label])}{marks}<bndbox>{''.join(corners)}</bndbox></object>"
        )
    return "<annotation>\n" + "".join(f"  {line}\n" for line in lines) + "</annotation>\n"
