"""Patching Pascal VOC's files. Only the text of a changed name or corner is replaced."""

import re
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path
from xml.etree.ElementTree import tostring
from xml.parsers import expat
from xml.sax.saxutils import escape

from growdet.data.formats.parsing import FileFault, read_xml
from growdet.data.formats.source import CLASS_LIST, MODEL_LABELLED, Row
from growdet.data.formats.voc import CORNERS, Voc, to_voc_corners
from growdet.structures import Kind
from growdet.workspace.existing import Existing
from growdet.workspace.patching.rows import Patch, RowChanges, box_of, short, written_as
from growdet.workspace.patching.text import Text, Texts, listed

type Splice = tuple[int, int, str]  # start, end, and what comes between


@dataclass
class _Element:
    tag: str
    start: int  # in bytes of the file
    inner: int  # where its content starts
    end: int = 0  # where its content ends
    text: str = ""
    children: list[_Element] = field(default_factory=list)

    def child(self, tag: str) -> _Element:
        return {each.tag: each for each in reversed(self.children)}[tag]

    def replaced(self, value: object) -> Splice:
        return self.inner, self.end, _escaped(str(value))


def patch_voc(patch: Patch, existing: Existing) -> Texts:
    texts = Texts()
    for photo in patch.photos:
        if photo.changed or photo.added or photo.entry.rows is None:
            file = Path(photo.entry.file)
            content = _content(file, photo)
            first = _first_pixel(content, photo, existing)
            content = _patched(content, photo, first, patch.model_labelled)
            texts[file] = Text(content.decode("utf-8", "surrogateescape"))
    newcomers = [(photo.neighbour, photo.entry) for photo in patch.photos if photo.neighbour]
    for file in patch.files:
        if file.name == CLASS_LIST and patch.classes_changed:
            texts.rename_lines(file, patch.renamed, patch.added)
        elif file.suffix == ".txt" and "ImageSets" in file.parts and newcomers:
            lines = {re.sub(r".*/", "", line): line for line in listed(file)}
            for known, new in newcomers:
                for old, name in (known.image.stem, new.image.stem), (known.image.name, new.image.name):
                    if old in lines:
                        texts[file].append([lines[old].removesuffix(old) + name])
    return texts


def _tag(name: str, value: object) -> str:
    return f"<{name}>{_escaped(str(value))}</{name}>"


def _escaped(text: str) -> str:
    """ASCII, which is right whatever encoding the file declares."""
    return escape(text).encode("ascii", "xmlcharrefreplace").decode()


def _content(file: Path, photo: RowChanges) -> bytes:
    """A file that is missing or is no XML starts afresh."""
    try:
        root = read_xml(file)
    except FileFault:
        size = _tag("width", photo.size[0]) + _tag("height", photo.size[1]) + _tag("depth", 3)
        name = _tag("filename", photo.entry.image.name)
        return f"<annotation>\n  {name}\n  <size>{size}</size>\n  {_tag('segmented', 0)}\n</annotation>\n".encode()
    content = file.read_bytes()
    return content if b"</annotation" in content else tostring(root, short_empty_elements=False)


def _parse(content: bytes) -> _Element:
    parser, path = expat.ParserCreate(), [_Element("", 0, 0)]

    def start(tag: str, _: object) -> None:
        at = parser.CurrentByteIndex
        path[-1].children.append(element := _Element(tag, at, content.index(b">", at) + 1))
        path.append(element)

    def end(_: str) -> None:
        path.pop().end = parser.CurrentByteIndex

    def text(piece: str) -> None:
        path[-1].text += piece

    parser.StartElementHandler, parser.EndElementHandler, parser.CharacterDataHandler = start, end, text
    parser.Parse(content, True)
    return path[0].children[0]


def _first_pixel(content: bytes, photo: RowChanges, existing: Existing) -> int:
    """Whether the patched file counts from 0 or from 1. Tools differ, so the reader is asked about a trial box."""
    reader, split = existing.readers[Path((photo.neighbour or photo.entry).file).parent]
    assert isinstance(reader, Voc)
    with tempfile.TemporaryDirectory(prefix="growdet-") as scratch:
        trial = Path(scratch, "trial.xml")
        trial.write_bytes(_patched(content, replace(photo, added=[("trial", 5, 5, 9, 9, 0, None)]), 0, False))
        parsed = reader.parse(trial, split, [])
    return 5 - int(parsed[2][-1][1]) if parsed else 1


def _corners(element: _Element) -> list[float]:
    return [float(element.child("bndbox").child(tag).text) for tag in CORNERS]


def _patched(content: bytes, photo: RowChanges, first: int, model_labelled: bool) -> bytes:
    root = _parse(content)
    objects = [each for each in root.children if each.tag == "object"]
    # Many tools read corners as whole numbers, so a file gets fractions only if it has some.
    digits = 2 if re.search(rb"<[xy]m(in|ax)>\s*\d*\.0*[1-9]", content) else 0

    def corners(row: Row) -> list[int | float]:
        x1, y1, x2, y2 = box_of(row)
        x2, y2 = (max(high, low + 10**-digits) for low, high in ((x1, x2), (y1, y2)))
        return [
            short(value, digits) for value in (to_voc_corners(x1, y1, x2, y2) if first else (x1, y1, x2, y2))
        ]

    splices: list[Splice] = []
    for old, new in photo.changed:
        element = written_as(old, photo, objects, _corners)
        if not new:
            start = len(content[: element.start].rstrip())
            splices.append((start, content.index(b">", element.end) + 1, ""))
            continue
        if new[0] != old[0]:
            splices.append(element.child("name").replaced(new[0]))
        if box_of(new) != box_of(old):
            moved = zip(CORNERS, _corners(element), corners(new), strict=True)
            splices += [
                element.child("bndbox").child(tag).replaced(now) for tag, was, now in moved if now != was
            ]
            splices += [value.replaced(0) for value in _rotations(element)]
    lines = [_object(row, corners(row)) for row in photo.added]
    if model_labelled and lines:
        lines.append(f"<source>{_tag('annotation', MODEL_LABELLED)}</source>")
    newline = "\r\n" if b"\r\n" in content else "\n"
    splices.append((root.end, root.end, "".join(f"  {line}{newline}" for line in lines)))
    for start, end, text in sorted(splices, reverse=True):
        content = content[:start] + text.encode() + content[end:]
    return content


def _rotations(element: _Element) -> list[_Element]:
    """CVAT's angle of a turned box. One that is edited is upright."""
    attributes = (each for group in element.children if group.tag == "attributes" for each in group.children)
    pairs = ({part.tag: part for part in each.children} for each in attributes)
    values = (
        pair["value"]
        for pair in pairs
        if pair.keys() >= {"name", "value"} and pair["name"].text == "rotation"
    )
    return [value for value in values if float(value.text or 0)]


def _object(row: Row, corners: list[int | float]) -> str:
    box = "".join(map(_tag, CORNERS, corners))
    facts = _tag("difficult", int(row[5] != Kind.OBJECT)) + _tag("pose", "Unspecified") + _tag("truncated", 0)
    return f"<object>{_tag('name', row[0])}{facts}<bndbox>{box}</bndbox></object>"
