"""Counting tracked objects: how many there were, which crossed a line, and which are in a zone."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from growdet.data.drawing import draw_region
from growdet.errors import GrowdetError
from growdet.structures import Floats

if TYPE_CHECKING:
    from growdet.inference.prediction import Prediction

CLEAR_OF_LINE = (
    0.25  # share of an object's size by which its centre must pass a line, so that jitter is no crossing
)
FORGOTTEN_AFTER = 1000  # predictions, far more than a tracker waits


def _points(numbers: Sequence[float], flag: str, form: str, fits: bool) -> Floats:
    if not (fits and np.isfinite(numbers).all()):
        raise GrowdetError(f"{flag} must be {form}, in pixels")
    return np.array(numbers, float).reshape(-1, 2)


def _cross(first: Floats, second: Floats) -> Floats:
    return first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0]


class Line:
    """X1, Y1, X2, Y2. Forward is to the right over a line drawn downwards, and up over one drawn rightwards."""

    def __init__(self, *numbers: float) -> None:
        self.points = _points(
            numbers, "--line", "X1,Y1,X2,Y2 of two points", len(numbers) == 4 and numbers[:2] != numbers[2:]
        )
        self._along = self.points[1] - self.points[0]

    def offset(self, point: Floats) -> float:
        """Pixels from the line; positive on the forward side."""
        return float(_cross(point - self.points[0], self._along) / np.hypot(*self._along))

    def meets(self, before: Floats, after: Floats) -> bool:
        """Whether a step from one side to the other goes between its ends."""
        return bool(_cross(after - before, self.points - before).prod() <= 0)


class Zone:
    """A polygon. An object is in it if its centre is."""

    def __init__(self, *numbers: float) -> None:
        fits = len(numbers) >= 6 and len(numbers) % 2 == 0
        self.points = _points(numbers, "--zone", "X1,Y1,X2,Y2,... of three corners or more", fits)

    def holds(self, centres: Floats) -> np.ndarray:
        """By the parity of the sides that a ray to the right meets."""
        start, end = self.points, np.roll(self.points, -1, 0)
        level = (start[:, 1] > centres[:, 1:]) != (end[:, 1] > centres[:, 1:])
        right = (_cross(end - start, centres[:, None] - start) > 0) == (end[:, 1] > start[:, 1])
        return (level & right).sum(1) % 2 == 1


@dataclass(frozen=True)
class Counts:
    """By class name. What was not asked for is None."""

    objects: dict[str, int] | None  # distinct ones so far, if they are tracked
    forward: dict[str, int] | None  # crossings of the line so far
    backward: dict[str, int] | None
    inside: dict[str, int] | None  # in the zone now
    line: Line | None = field(default=None, repr=False, compare=False)
    zone: Zone | None = field(default=None, repr=False, compare=False)

    def to_dict(self) -> dict[str, dict[str, int]]:
        kinds = {
            "objects": self.objects,
            "forward": self.forward,
            "backward": self.backward,
            "inside": self.inside,
        }
        return {kind: counts for kind, counts in kinds.items() if counts is not None}

    def draw(self, canvas: Image.Image) -> None:
        """The line and the zone, each with its total."""
        totals = {kind: sum(counts.values()) for kind, counts in self.to_dict().items()}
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
    seen: int = 0  # number of the prediction that last showed it
    votes: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    side: bool | None = None  # where it was last clear of the line; True is forward
    through: bool = False  # whether it last changed sides between the line's ends
    tally: Counter[str] = field(default_factory=Counter)  # what it has added to each kind of count


class Counting:
    """Takes predictions in order. An object counts under the class that it was given most, even in hindsight."""

    def __init__(self, line: Line | None = None, zone: Zone | None = None) -> None:
        self.line, self.zone = line, zone
        self._objects: dict[int, _Object] = {}
        self._totals: dict[str, Counter[str]] = defaultdict(Counter)
        self._number = 0

    def update(self, prediction: Prediction) -> Prediction:
        """The prediction, with the `counts` up to and including it."""
        if self.line and prediction.tracks is None:
            raise GrowdetError("--line counts tracked objects: pass --track too")
        self._number += 1
        names = []
        for found, size in zip(prediction, prediction.boxes.sizes, strict=True):
            names.append(found.name)
            if found.track is not None:
                names[-1] = self._follow(
                    found.track, found.name, found.score, np.array(found.point), size.min()
                )
        if self._number % FORGOTTEN_AFTER == 0:
            oldest = self._number - FORGOTTEN_AFTER
            self._objects = {track: each for track, each in self._objects.items() if each.seen > oldest}
        inside = Counter(
            np.array(names, object)[self.zone.holds(prediction.boxes.centres)] if self.zone else ()
        )

        def by_class(counts: Counter[str], asked: object) -> dict[str, int] | None:
            return {name: counts[name] for name in prediction.classes} if asked else None

        counts = Counts(
            by_class(self._totals["objects"], prediction.tracks is not None),
            by_class(self._totals["forward"], self.line),
            by_class(self._totals["backward"], self.line),
            by_class(inside, self.zone),
            self.line,
            self.zone,
        )
        return replace(prediction, counts=counts)

    def _follow(self, track: int, name: str, score: float, centre: Floats, size: float) -> str:
        """Returns the object's class."""
        if (followed := self._objects.get(track)) is None:
            followed = self._objects[track] = _Object(name, centre)
            self._add(followed, "objects")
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


def counted(
    predictions: Iterable[Prediction], line: Line | None = None, zone: Zone | None = None
) -> Iterator[Prediction]:
    """Each prediction with its `counts`, which run on from one video to the next."""
    return map(Counting(line, zone).update, predictions)
