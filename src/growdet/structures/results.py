"""What a prediction returns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from growdet.structures.boxes import Boxes
from growdet.structures.geometry import Pixels


@dataclass(frozen=True)
class Detection:
    name: str
    score: float
    box: tuple[float, float, float, float]


@dataclass(frozen=True, eq=False)
class Result:
    """The detections of one image, best first, in pixels of the upright image."""

    image: str  # its path, or a description if it has none
    width: int
    height: int
    boxes: Boxes
    classes: Sequence[str] = field(repr=False)
    capped: bool = False  # more was found than the cap on detections allows
    pixels: Pixels | None = field(default=None, repr=False)  # held only where there is no file to read again

    def __len__(self) -> int:
        return len(self.boxes)

    def __iter__(self) -> Iterator[Detection]:
        boxes = self.boxes
        for box, label, score in zip(boxes.xyxy.tolist(), boxes.labels, boxes.scores.tolist(), strict=True):
            yield Detection(self.classes[label], score, tuple(box))

    def to_dict(self) -> dict[str, Any]:
        """One line of the jsonl format."""
        detections = [
            {"class": found.name, "score": round(found.score, 5), "box": [round(v, 2) for v in found.box]}
            for found in self
        ]
        line = {"image": self.image, "width": self.width, "height": self.height, "detections": detections}
        return line | ({"capped": True} if self.capped else {})
