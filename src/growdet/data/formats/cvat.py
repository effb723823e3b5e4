"""CVAT XML 1.1, for images or for video frames: one file for the whole set."""

import math
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from growdet.data.dataset import Problem
from growdet.data.formats.locating import IMAGE_FOLDERS, ImageIndex, child
from growdet.data.formats.parsing import FileFault, Node, expecting, noting, read_xml
from growdet.data.formats.source import WHOLE, Entry, Row, Source, bounds, class_name, not_a_box
from growdet.structures import Kind


class Cvat(Source):
    format = "cvat"

    def __init__(self, file: Path, images: Path | None) -> None:
        self.file, self.root = file, read_xml(file)
        self.folder = images or child(file.parent, IMAGE_FOLDERS) or file.parent
        self.frames: dict[str, list[tuple[Node, list[Node]]]] = defaultdict(list)
        for image in self.root.children("image"):
            shapes = [shape for shape in image if isinstance(shape, Node)]
            self.frames[image.get("subset") or WHOLE].append((image, shapes))
        if tracks := self.root.children("track"):
            self.frames[WHOLE] += self._video_frames(tracks)
        if not self.frames:
            raise FileFault(file, "lists no images", "export it as 'CVAT for images 1.1'")
        self.splits = list(self.frames)

    def classes(self, split: str) -> list[str]:
        labels = self.root.iterfind("meta/*/labels/label")
        drawn = (label for label in labels if label.findtext("type") not in ("tag", "points", "skeleton"))
        return list(dict.fromkeys(filter(None, ((label.findtext("name") or "").strip() for label in drawn))))

    def images(self, split: str) -> list[Path]:
        return [entry.image for entry in self.entries(split, [])]

    def entries(self, split: str, problems: list[Problem]) -> Iterator[Entry]:
        names = (image.get("name", "") for image, _ in self.frames[split])
        paths = ImageIndex([self.folder / split], [self.folder]).match(names, self.file, problems)
        for image, shapes in self.frames[split]:
            rows: list[Row] = []
            for shape in shapes:
                with (
                    noting(problems),
                    expecting(f"a {shape.tag} with a label and a place", self.file, shape.line),
                ):
                    if shape.tag in ("box", "polygon", "ellipse", "mask"):
                        rows.append(
                            (class_name(shape.attrib["label"]), *_box(shape), _kind(shape), shape.line)
                        )
                    elif shape.tag != "tag":
                        problems.append(not_a_box(self.file, shape.tag, shape.line))
            with noting(problems), expecting("an image with a name and a size", self.file, image.line):
                size = float(image.get("width") or 0), float(image.get("height") or 0)
                if path := paths.get(image.attrib["name"]):
                    yield Entry(path, str(self.file), rows, size)

    def _video_frames(self, tracks: list[Node]) -> list[tuple[Node, list[Node]]]:
        """The frames that a track passes through, named as CVAT names their image files."""
        shapes: dict[int, list[Node]] = defaultdict(list)
        for track in tracks:
            with expecting("a track with a label and frame numbers", self.file, track.line):
                for shape in track:
                    if isinstance(shape, Node) and shape.get("outside") != "1":
                        shape.set("label", track.attrib["label"])
                        shapes[int(shape.attrib["frame"])].append(shape)
        size = {side: self.root.value(f"meta//original_size/{side}") for side in ("width", "height")}
        return [(Node("image", size, name=f"frame_{frame:06d}"), shapes[frame]) for frame in sorted(shapes)]


def _kind(shape: Node) -> Kind:
    ticked = {
        flag.get("name") for flag in shape.children("attribute") if flag.value(".").lower() in ("true", "1")
    }
    return (
        Kind.CROWD
        if ticked & {"iscrowd", "is_crowd"}
        else Kind.DIFFICULT
        if "difficult" in ticked
        else Kind.OBJECT
    )


def _box(shape: Node) -> tuple[float, float, float, float]:
    def numbers(*names: str) -> list[float]:
        return [float(shape.attrib[name]) for name in names]

    if shape.tag == "polygon":
        pairs = (point.split(",") for point in shape.attrib["points"].split(";"))
        return bounds([(float(x), float(y)) for x, y in pairs])
    if shape.tag == "mask":
        left, top, width, height = numbers("left", "top", "width", "height")
        return left, top, left + width, top + height
    angle = math.radians(float(shape.get("rotation") or 0))  # about the centre
    cos, sin = abs(math.cos(angle)), abs(math.sin(angle))
    if shape.tag == "ellipse":
        x, y, across, down = numbers("cx", "cy", "rx", "ry")
        reach_x, reach_y = math.hypot(across * cos, down * sin), math.hypot(across * sin, down * cos)
    else:
        x1, y1, x2, y2 = numbers("xtl", "ytl", "xbr", "ybr")
        x, y, across, down = (x1 + x2) / 2, (y1 + y2) / 2, (x2 - x1) / 2, (y2 - y1) / 2
        reach_x, reach_y = across * cos + down * sin, across * sin + down * cos
    return x - reach_x, y - reach_y, x + reach_x, y + reach_y
