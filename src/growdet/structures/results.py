"""What a prediction returns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from growdet.structures.boxes import Boxes, Task
from growdet.structures.outlines import Outline
from growdet.structures.points import Point, group_points
from growdet.structures.polygons import RotatedBox

UNKNOWN = "(unknown)"  # the last class under --unknown; formats that need a name for it write this one


@dataclass(frozen=True)
class Detection:
    name: str | None  # None for an object that matches no class
    score: float
    box: tuple[float, float, float, float]
    track: int | None = None  # the same in every frame that shows this object
    outline: Outline | None = field(default=None, repr=False, compare=False)  # with `masks=True`
    points: dict[str, Point | None] = field(default_factory=dict, compare=False)  # with `points=`

    @property
    def point(self) -> tuple[float, float]:
        """The box's centre, which is where a landmark is."""
        return (self.box[0] + self.box[2]) / 2, (self.box[1] + self.box[3]) / 2

    @property
    def polygon(self) -> list[list[float]] | None:
        """The outline's points, each as [x, y]."""
        return self.outline.polygon.round(2).tolist() if self.outline else None

    @property
    def rotated_box(self) -> RotatedBox | None:
        """The smallest rectangle around the outline, at any angle."""
        return self.outline.rotated_box if self.outline else None

    @property
    def area(self) -> float | None:
        """Inside the outline, in square pixels."""
        return self.outline.area if self.outline else None

    @property
    def from_box(self) -> bool:
        """No outline was found, so the polygon, the rotated box and the area are those of the box."""
        return self.outline is not None and self.outline.origin == "box"

    def outline_fields(self) -> dict[str, Any]:
        """What an outline adds to a detection in a file of results."""
        if not self.outline:
            return {}
        return {
            "polygon": self.polygon,
            "rotated_box": [round(value, 2) for value in self.outline.rotated_box],
            "area": round(self.outline.area, 2),
            "from_box": self.from_box,
        }


@dataclass(frozen=True, eq=False)
class Result:
    """The detections of one image, best first, in pixels of the upright image."""

    image: str  # its path, or a description if it has none
    width: int
    height: int
    boxes: Boxes
    classes: Sequence[str] = field(repr=False)
    capped: bool = False  # more was found than the cap on detections allows
    frame: int | None = None  # its number in the video that `image` names, from 0
    seconds: float | None = None  # since that video's first frame
    tracks: Sequence[int] | None = None  # an id for each box
    task: Task = "boxes"
    landmarks: Result | None = field(default=None, repr=False)  # what the model of `points=` found

    @cached_property
    def points(self) -> list[dict[str, Point | None]]:
        """For each box, every landmark by name: None where it was not found on that object."""
        if self.landmarks is None:
            return [{} for _ in range(len(self))]
        names, grouped = self.landmarks.classes, group_points(self.boxes, self.landmarks.boxes)
        return [{name: own.get(label) for label, name in enumerate(names)} for own in grouped]

    @property
    def name(self) -> str:
        return self.image if self.frame is None else f"{self.image}#{self.frame:06d}"

    def __len__(self) -> int:
        return len(self.boxes)

    def __iter__(self) -> Iterator[Detection]:
        boxes = self.boxes
        tracks = [None] * len(self) if self.tracks is None else self.tracks
        rows = zip(boxes.xyxy.tolist(), boxes.labels, boxes.scores.tolist(), tracks, strict=True)
        for (box, label, score, track), outline, points in zip(
            rows, boxes.each_outline(), self.points, strict=True
        ):
            name = self.classes[label]
            yield Detection(None if name == UNKNOWN else name, score, tuple(box), track, outline, points)

    def to_rows(self) -> list[dict[str, Any]]:
        """A flat row for each detection, as `pandas.DataFrame` and `csv.DictWriter` take them."""
        place: dict[str, Any] = {"image": self.image}
        place |= {} if self.frame is None else {"frame": self.frame, "seconds": self.seconds}
        rows = []
        for found in self:
            row = place | {"class": found.name, "score": found.score}
            row |= dict(zip(("x1", "y1", "x2", "y2"), found.box, strict=True))
            if found.track is not None:
                row["track"] = found.track
            if self.task == "landmarks":
                row["x"], row["y"] = found.point
            for name, point in found.points.items():
                row[f"{name}_x"], row[f"{name}_y"], row[f"{name}_score"] = point or (None,) * 3
            if found.outline:
                row |= found.outline.rotated_box._asdict() | {"area": found.area, "from_box": found.from_box}
            rows.append(row)
        return rows

    def to_dict(self) -> dict[str, Any]:
        """One line of the jsonl format."""
        detections = [
            {"class": found.name, "score": round(found.score, 5), "box": [round(v, 2) for v in found.box]}
            | ({} if found.track is None else {"track": found.track})
            | ({"point": [round(v, 2) for v in found.point]} if self.task == "landmarks" else {})
            | (
                {"points": {name: p and p.rounded() for name, p in found.points.items()}}
                if found.points
                else {}
            )
            | found.outline_fields()
            for found in self
        ]
        line: dict[str, Any] = {"image": self.image, "width": self.width, "height": self.height}
        if self.frame is not None:
            line |= {"frame": self.frame, "seconds": round(self.seconds or 0.0, 3)}
        return line | {"detections": detections} | ({"capped": True} if self.capped else {})
