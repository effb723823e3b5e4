"""CVAT XML 1.1, for images or for video frames: one file for the whole set."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from xml.etree.ElementTree import Element

from growdet.data import rle
from growdet.data.dataset import Problem
from growdet.data.formats.locating import IMAGE_FOLDERS, ImageIndex, child, exists
from growdet.data.formats.parsing import FileFault, Node, expecting, noting, read_xml
from growdet.data.formats.source import (
    WHOLE,
    Corners,
    Entry,
    Row,
    Source,
    bounds,
    class_name,
    ellipse_bounds,
    flagged_kind,
    not_a_box,
    outlined,
    plain_name,
    polygon_outline,
    turned_bounds,
)
from growdet.structures import Affine, Kind, Outline

Frame = tuple[Node, list[Node]]  # an image and its shapes


class Cvat(Source):
    format = "cvat"

    def __init__(self, file: Path, images: Path | None) -> None:
        self.file, self.root = file, read_xml(file)
        self.folder = images or child(file.parent, IMAGE_FOLDERS) or file.parent
        self.frames: dict[str, list[Frame]] = defaultdict(list)
        for image in self.root.children("image"):
            shapes = [shape for shape in image if isinstance(shape, Node)]
            self.frames[image.get("subset") or WHOLE].append((image, shapes))
        tracks = self.root.children("track")
        if tracks or not self.frames:
            self._add_video_frames(tracks)
        if not self.frames:
            raise FileFault(file, "lists no images", "export it as 'CVAT for images 1.1'")
        self.splits = list(self.frames)

    def classes(self, split: str) -> list[str]:
        labels = self.root.iterfind("meta/*/labels/label")
        drawn = (label for label in labels if label.findtext("type") not in ("tag", "points", "skeleton"))
        return list(
            dict.fromkeys(filter(None, (plain_name(label.findtext("name") or "") for label in drawn)))
        )

    def entries(self, split: str, problems: list[Problem]) -> Iterator[Entry]:
        names = (image.get("name", "") for image, _ in self.frames[split])
        paths = self._index(split).match(names, self.file, problems)
        for image, shapes in self.frames[split]:
            rows: list[Row] = []
            for shape in shapes:
                with (
                    noting(problems),
                    expecting(f"a {shape.tag} with a label and a place", self.file, shape.line),
                ):
                    if shape.tag in ("box", "polygon", "ellipse", "mask"):
                        row: Row = class_name(shape.attrib["label"]), *_box(shape), _kind(shape), shape.line
                        rows.append(outlined(row, _outline(shape)) if self.outlines else row)
                    elif shape.tag != "tag":
                        problems.append(not_a_box(self.file, shape.tag, shape.line))
            with noting(problems), expecting("an image with a name and a size", self.file, image.line):
                size = float(image.get("width") or 0), float(image.get("height") or 0)
                if path := paths.get(image.attrib["name"]):
                    yield Entry(path, str(self.file), rows, size)

    def _index(self, split: str) -> ImageIndex:
        return ImageIndex([self.folder / split], [self.folder])

    def _add_video_frames(self, tracks: list[Node]) -> None:
        """A project's tracks name their subset and task. A task's or a job's name neither."""
        tasks = self.root.findall("meta/project/tasks/task")
        sizes = {task.findtext("id"): task.find("original_size") for task in tasks}
        only_size = self.root.find("meta//original_size") if len(tasks) < 2 else None
        by_subset: dict[str, list[Node]] = defaultdict(list)
        for track in tracks:
            by_subset[track.get("subset") or WHOLE].append(track)
        # A subset in which nothing was drawn has a folder of frames, but no track.
        named = [name for task in tasks if (name := task.findtext("subset")) and exists(self.folder / name)]
        subsets = list(dict.fromkeys([*by_subset] if WHOLE in by_subset else [*named, *by_subset])) or [WHOLE]
        for subset in subsets:
            frames: dict[int, Frame] = {}
            gaps = []
            for track in by_subset[subset]:
                size = sizes.get(track.get("task_id"), only_size)
                with expecting("a track with a label and frame numbers", self.file, track.line):
                    drawn = (s for s in track if isinstance(s, Node) and s.tag not in ("track", "attribute"))
                    shapes = {int(shape.attrib["frame"]): shape for shape in drawn}
                    inside = {number for number, shape in shapes.items() if shape.get("outside") != "1"}
                    for number in inside:
                        shapes[number].set("label", track.attrib["label"])
                        frames.setdefault(number, _frame(number, size))[1].append(shapes[number])
                gaps += [(a, b) for a, b in pairwise(sorted(shapes)) if a in inside and b > a + 1]
            if len(subsets) == 1 or exists(self.folder / subset):
                # A frame that a track passes over without a shape is not known to be empty.
                for number in self._exported_frames(subset) - frames.keys():
                    if not any(before < number < after for before, after in gaps):
                        frames[number] = _frame(number, None)
            if frames:
                self.frames[subset] += [frames[number] for number in sorted(frames)]

    def _exported_frames(self, subset: str) -> set[int]:
        """The frames that have an image file, less those that the task or job left out of its video."""
        names = (re.fullmatch(r"frame_(\d{6,9})", image.stem) for image in self._index(subset).images)
        numbers = {int(name[1]) for name in names if name}
        start, stop, step = (
            re.search(r"\d{1,9}", self.root.value(f"meta/*/{tag}"))
            for tag in ("start_frame", "stop_frame", "frame_filter")
        )
        if not (start and stop):
            return numbers
        shown = range(int(start[0]), int(stop[0]) + 1, max(1, int(step[0])) if step else 1)
        return {number for number in numbers if number in shown}


def _frame(number: int, size: Element | None) -> Frame:
    """Named as CVAT names its image file."""
    sides = {} if size is None else {side: size.findtext(side) or "" for side in ("width", "height")}
    return Node("image", sides, name=f"frame_{number:06d}"), []


def _kind(shape: Node) -> Kind:
    return flagged_kind({flag.get("name", ""): flag.text for flag in shape.children("attribute")})


def _points(shape: Node) -> list[tuple[float, float]]:
    return [
        (float(x), float(y)) for x, y in (point.split(",") for point in shape.attrib["points"].split(";"))
    ]


def _outline(shape: Node) -> Outline | None:
    if shape.tag == "polygon":
        return polygon_outline(_points(shape))
    if shape.tag != "mask" or not shape.get("rle"):
        return None
    left, top, right, bottom = _box(shape)
    # Its runs go along the rows of its box. COCO's go down columns, so they give the mask transposed.
    counts = [int(count) for count in shape.attrib["rle"].split(",")]
    outline = rle.decode({"size": [int(right - left), int(bottom - top)], "counts": counts})
    return outline and Outline((outline.polygon[:, ::-1],), "mask").moved(Affine(1, 1, left, top))


def _box(shape: Node) -> Corners:
    def numbers(*names: str) -> list[float]:
        return [float(shape.attrib[name]) for name in names]

    if shape.tag == "polygon":
        return bounds(_points(shape))
    if shape.tag == "mask":
        left, top, width, height = numbers("left", "top", "width", "height")
        return left, top, left + width, top + height
    degrees = float(shape.get("rotation") or 0)
    if shape.tag == "ellipse":
        x, y, across, down = numbers("cx", "cy", "rx", "ry")
        return ellipse_bounds(x, y, across, down, degrees)
    x1, y1, x2, y2 = numbers("xtl", "ytl", "xbr", "ybr")
    return turned_bounds((x1, y1, x2, y2), degrees)
