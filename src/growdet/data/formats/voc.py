"""Pascal VOC: an XML file for each image, and lists of stems in ImageSets/Main."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from xml.sax.saxutils import escape

from growdet.data.dataset import Problem
from growdet.data.formats.locating import child, children, image_folder_for
from growdet.data.formats.parsing import (
    MAX_SIDECAR_BYTES,
    FileFault,
    Node,
    expecting,
    noting,
    read_bytes,
    read_lines,
    read_xml,
)
from growdet.data.formats.sidecars import Parsed, Sidecars
from growdet.data.formats.source import (
    CLASS_LIST,
    MODEL_LABELLED,
    Corners,
    Row,
    class_name,
    flagged_kind,
    plain_name,
    split_role,
    turned_bounds,
)
from growdet.data.images import IMAGE_SUFFIXES
from growdet.data.naming import plain_text
from growdet.structures import Boxes, Kind

CORNERS = ("xmin", "ymin", "xmax", "ymax")
_BELOW_ONE = re.compile(rb"<[xy]min>\s*(-|0*\.\d*\s*<|0+\s*<)")


def from_voc_corners(xmin: float, ymin: float, xmax: float, ymax: float) -> Corners:
    """VOC names a box's first and last pixels, counting from 1: `11..20` has its edges at 10 and 20."""
    return xmin - 1, ymin - 1, xmax, ymax


def to_voc_corners(x1: float, y1: float, x2: float, y2: float) -> Corners:
    """The inverse of `from_voc_corners`."""
    return x1 + 1, y1 + 1, x2, y2


class Voc(Sidecars):
    format = "voc"
    suffix = ".xml"

    def __init__(self, labels: Path, images: Path, lists: Mapping[str, Path] | None = None) -> None:
        super().__init__(labels, images, lists)
        self._zero_based: dict[str, bool] = {}

    def classes(self, split: str) -> Sequence[str]:
        listing = self.labels.parent / CLASS_LIST
        names = read_lines(listing) if self.lists and listing.is_file() else []
        return list(dict.fromkeys(map(plain_name, names)))

    def stems(self, split: str) -> Sequence[str]:
        if not self.lists:
            return super().stems(split)
        stems = (
            line if self.index.by_stem(line) else _bare_stem(line) for line in read_lines(self.lists[split])
        )
        return list(dict.fromkeys(filter(None, stems)))

    def parse(self, file: Path, split: str, problems: list[Problem]) -> Parsed | None:
        root = read_xml(file, MAX_SIDECAR_BYTES)
        if root.tag != "annotation":
            return None
        rows: list[Row] = []
        as_edges = _written_as_edges(root) or self._is_zero_based(split)
        for node in root.children("object"):
            with noting(problems), expecting("an object with a name and a bndbox", file, node.line):
                name = class_name(node.value("name"))
                xmin, ymin, xmax, ymax = (_number(node.value(f"bndbox/{tag}"), tag) for tag in CORNERS)
                box = (xmin, ymin, xmax, ymax) if as_edges else from_voc_corners(xmin, ymin, xmax, ymax)
                attributes = {
                    each.findtext("name", ""): each.findtext("value", "")
                    for each in node.iterfind("attributes/attribute")
                }
                box = turned_bounds(box, float(attributes.get("rotation") or 0))
                flags = {"difficult": node.value("difficult"), "iscrowd": node.value("crowd")}
                rows.append((name, *box, flagged_kind(flags | attributes), node.line))
        with expecting("a size in pixels", file):
            width, height = (float(root.value(f"size/{side}") or 0) for side in ("width", "height"))
        return root.value("filename"), (width, height), rows

    def _is_zero_based(self, split: str) -> bool:
        """No box starts below 1 in a set that counts from 1.

        Train, val and test are judged together. Any other list is judged alone, so no other label file is opened.
        """
        if split not in self._zero_based:
            splits = [name for name in self.splits if split_role(name)] if split_role(split) else [split]
            parts = [(self, name) for name in splits]
            parts += [(peer, peer.splits[0]) for peer in self.peers if isinstance(peer, Voc)]
            verdict = any(part._starts_below_one(name) for part, name in dict.fromkeys(parts))
            self._zero_based |= dict.fromkeys(splits, verdict)
        return self._zero_based[split]

    def _starts_below_one(self, split: str) -> bool:
        for stem in self.stems(split):
            with suppress(FileFault):  # reported when its own split is read
                if _BELOW_ONE.search(read_bytes(self._label_file(stem), MAX_SIDECAR_BYTES)):
                    return True
        return False


def _written_as_edges(root: Node) -> bool:
    """Whether a file comes from a writer that counts from 0: CVAT, or growdet 0.1.0.

    CVAT gives objects attributes. growdet 0.1.0 put each of these few elements on one line, indented by two.
    """
    if root.find("object/attributes/attribute") is not None:
        return True
    tags = [child.tag for child in root if child.tag != "object"]
    return (
        tags in (["filename", "size"], ["filename", "size", "source"])
        and root.text == "\n  "
        and all(
            node.text is None and [child.tag for child in node][:2] == ["name", "difficult"]
            for node in root.children("object")
        )
    )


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
        tag("segmented", 0),  # also tells these files from those of 0.1.0, which counted from 0
    ]
    if model_labelled:
        lines.append(f"<source>{tag('annotation', MODEL_LABELLED)}</source>")
    for box, label, score, kind in zip(
        boxes.xyxy.tolist(), boxes.labels, boxes.scores, boxes.kinds, strict=True
    ):
        values = zip(CORNERS, to_voc_corners(*box), strict=True)
        corners = (tag(corner, f"{round(value, 3):.10g}") for corner, value in values)
        marks = tag("difficult", int(kind in (Kind.CROWD, Kind.DIFFICULT)))
        marks += tag("crowd", 1) if kind == Kind.CROWD else ""
        marks += tag("score", f"{score:.5g}") if model_labelled else ""
        lines.append(
            f"<object>{tag('name', classes[label])}{marks}<bndbox>{''.join(corners)}</bndbox></object>"
        )
    return "<annotation>\n" + "".join(f"  {line}\n" for line in lines) + "</annotation>\n"
