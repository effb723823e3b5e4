"""Counting tracked objects: how many there were, which crossed a line, and which are in a zone."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from growdet.data.drawing import draw_note, draw_region
from growdet.errors import GrowdetError
from growdet.structures import Floats

if TYPE_CHECKING:
    from growdet.inference.prediction import Prediction

CLEAR_OF_LINE = 0.25  # share of its size by which an object's centre must pass, so that jitter is no crossing
FORGOTTEN_AFTER = 1000  # predictions, far more than a tracker waits


def _points(numbers: ArrayLike, fault: str) -> Floats:
    """From X, Y, X, Y and so on, or from pairs."""
    try:
        points = np.array(numbers, float).reshape(-1, 2)
    except (TypeError, ValueError) as error:
        raise GrowdetError(fault) from error
    if not (np.abs(points) < 1e9).all():
        raise GrowdetError(fault)
    return points


def _cross(first: Floats, second: Floats) -> Floats:
    return first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0]


class Line:
    """X1, Y1, X2, Y2. Forward is to the right over a line drawn downwards, and up over one drawn rightwards."""

    def __init__(self, numbers: ArrayLike) -> None:
        fault = "--line must be X1,Y1,X2,Y2: two different points, in pixels"
        self.points = _points(numbers, fault)
        if len(self.points) != 2 or not np.ptp(self.points, axis=0).any():
            raise GrowdetError(fault)
        self._along = self.points[1] - self.points[0]

    def offset(self, point: Floats) -> float:
        """Pixels from the line; positive on the forward side."""
        return float(_cross(point - self.points[0], self._along) / np.hypot(*self._along))

    def meets(self, before: Floats, after: Floats) -> bool:
        """Whether a step from one side to the other goes between its ends."""
        return bool(_cross(after - before, self.points - before).prod() <= 0)


class Zone:
    """A polygon. An object is in it if its centre is. Two points are the corners of a rectangle."""

    def __init__(self, numbers: ArrayLike) -> None:
        fault = "--zone must be X1,Y1,X2,Y2,...: the corners of a polygon, or two of a rectangle, in pixels"
        self.points = _points(numbers, fault)
        if len(self.points) == 2:
            self.points = self.points[[[0, 0], [1, 0], [1, 1], [0, 1]], [0, 1]]
        if not _cross(self.points[1:-1] - self.points[:1], self.points[2:] - self.points[:1]).any():
            raise GrowdetError(fault)

    def holds(self, centres: Floats) -> np.ndarray:
        """Which points are inside, by ray casting."""
        start, end = self.points, np.roll(self.points, -1, 0)
        level = (start[:, 1] > centres[:, 1:]) != (end[:, 1] > centres[:, 1:])
        right = (_cross(end - start, centres[:, None] - start) > 0) == (end[:, 1] > start[:, 1])
        return (level & right).sum(1) % 2 == 1


@dataclass(frozen=True)
class Counts:
    """By class name. What was not asked for is None."""

    distinct: dict[str, int] | None  # objects so far, if they are tracked
    forward: dict[str, int] | None  # crossings of the line so far
    backward: dict[str, int] | None
    inside: dict[str, int] | None  # in the zone now
    line: Line | None = field(default=None, repr=False, compare=False)
    zone: Zone | None = field(default=None, repr=False, compare=False)

    def to_dict(self) -> dict[str, dict[str, int]]:
        kinds = "distinct", "forward", "backward", "inside"
        return {kind: counts for kind in kinds if (counts := getattr(self, kind)) is not None}

    def __str__(self) -> str:
        def listed(counts: dict[str, int]) -> str:
            return ", ".join(f"{count} {name}" for name, count in counts.items() if count) or "none"

        return "; ".join(f"{kind}: {listed(counts)}" for kind, counts in self.to_dict().items())

    def draw(self, canvas: Image.Image) -> None:
        """The line and the zone, each with its total, and the distinct objects in a corner."""
        totals = {kind: sum(counts.values()) for kind, counts in self.to_dict().items()}
        if self.distinct is not None:
            draw_note(canvas, f"distinct {totals['distinct']}")
        if self.zone:
            draw_region(canvas, self.zone.points, f"inside {totals['inside']}")
        if self.line:
            draw_region(
                canvas, self.line.points, f"forward {totals['forward']}, backward {totals['backward']}"
            )


@dataclass
class _Object:
    name: str  # the class with the most votes
    centre: Floats
    sightings: int = 0
    seen: int = 0  # number of the prediction that last showed it
    votes: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    side: bool | None = None  # where it was last clear of the line; True is forward
    through: bool = False  # whether it last changed sides between the line's ends
    tally: Counter[str] = field(default_factory=Counter)  # what it has added to each kind of count


class Counting:
    """Takes predictions in order. An object counts under the class that it was given most, even in hindsight."""

    def __init__(self) -> None:
        self.line: Line | None = None
        self._objects: dict[int, _Object] = {}
        self._totals: dict[str, Counter[str]] = defaultdict(Counter)
        self._number = 0

    def update(
        self, prediction: Prediction, line: Line | None = None, zone: Zone | None = None
    ) -> Prediction:
        """The prediction, with the `counts` up to and including it."""
        if line and not (self.line and np.array_equal(line.points, self.line.points)):
            for each in self._objects.values():  # a line that moves is not crossed
                each.side = None
        self.line = line
        self._number += 1
        boxes = prediction.boxes
        names, centres = np.array(prediction.classes, object)[boxes.labels], boxes.centres
        new = Counter[str]()  # counted for good only if seen again, since one frame may be wrong
        if prediction.tracks is not None:  # the pieces of an object share its id, and the surest comes first
            ids, surest = np.unique(np.array(prediction.tracks, int), return_index=True)
            names, centres, scores = names[surest], centres[surest], boxes.scores[surest]
            for row, track in enumerate(ids.tolist()):
                pieces = boxes.xyxy[np.equal(prediction.tracks, track)]
                low, high = pieces[:, :2].min(0), pieces[:, 2:].max(0)
                centres[row] = centre = (low + high) / 2
                names[row] = self._follow(track, names[row], scores[row], centre, min(high - low))
                new[names[row]] += self._objects[track].sightings == 1
        if self._number % FORGOTTEN_AFTER == 0:
            oldest = self._number - FORGOTTEN_AFTER
            self._objects = {track: each for track, each in self._objects.items() if each.seen > oldest}
        inside = Counter(names[zone.holds(centres)] if zone else ())

        def by_class(counts: Counter[str], asked: object) -> dict[str, int] | None:
            return {name: counts[name] for name in prediction.classes} if asked else None

        counts = Counts(
            by_class(self._totals["distinct"] + new, prediction.tracks is not None),
            by_class(self._totals["forward"], self.line),
            by_class(self._totals["backward"], self.line),
            by_class(inside, zone),
            line,
            zone,
        )
        return replace(prediction, counts=counts)

    def _follow(self, track: int, name: str, score: float, centre: Floats, size: float) -> str:
        """Count one sighting of an object, and return its class so far."""
        if (followed := self._objects.get(track)) is None:
            followed = self._objects[track] = _Object(name, centre)
        followed.sightings += 1
        if followed.sightings == 2:
            self._add(followed, "distinct")
        followed.votes[name] += score
        if followed.votes[name] > followed.votes[followed.name]:
            for kind, count in followed.tally.items():
                self._totals[kind].update({followed.name: -count, name: count})
            followed.name = name
        if self.line:
            offset = self.line.offset(centre)
            if (offset > 0) != (self.line.offset(followed.centre) > 0):
                followed.through = self.line.meets(followed.centre, centre)
            if abs(offset) > CLEAR_OF_LINE * size:
                if followed.side == (offset < 0) and followed.through:
                    self._add(followed, "forward" if offset > 0 else "backward")
                followed.side = offset > 0
        followed.centre, followed.seen = centre, self._number
        return followed.name

    def _add(self, followed: _Object, kind: str) -> None:
        followed.tally[kind] += 1
        self._totals[kind][followed.name] += 1
