"""Stable ids over the frames of a video: ByteTrack's two rounds of matching, on steadily moving boxes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import count

import numpy as np

from growdet.inference.prediction import Prediction
from growdet.structures import Boxes, Floats, box_iou

WEAK = 0.4  # share of the threshold down to which a box keeps a track alive, though it is not reported
PATIENCE = 30  # predictions for which a lost track is remembered
LEAST_OVERLAP = 0.2
OTHER_CLASS = 0.6  # factor on an overlap, since a detector may waver between two names for one object


@dataclass
class _Track:
    number: int
    box: Floats
    label: int
    frame: int  # where it was last seen
    velocity: Floats = field(default_factory=lambda: np.zeros(2))  # pixels a frame
    sightings: int = 1
    missed: int = 0

    def expected(self, frame: int) -> Floats:
        return self.box + np.tile(self.velocity, 2) * (frame - self.frame)

    def see(self, box: Floats, label: int, frame: int) -> None:
        step = (box - self.box).reshape(2, 2).mean(0) / (frame - self.frame)
        self.velocity = self.velocity + (step - self.velocity) / min(self.sightings, 3)
        self.box, self.label, self.frame, self.missed = box, label, frame, 0
        self.sightings += 1


def _grown(boxes: Floats, share: float) -> Floats:
    sides = boxes[:, 2:] - boxes[:, :2]
    return boxes + share * np.hstack([-sides, sides])


class Tracker:
    def __init__(self, numbers: Iterator[int]) -> None:
        self.numbers = numbers
        self.tracks: list[_Track] = []

    def update(self, boxes: Boxes, sure: np.ndarray, frame: int) -> list[int]:
        """The ids of the `sure` boxes."""
        ids = np.zeros(len(boxes), int)
        for track in self.tracks:
            track.missed += 1
        # The last round grows the boxes, so that a small, quick object overlaps where it was.
        for chosen, margin in (sure, 0.0), (~sure, 0.0), (sure, 0.6):
            self._match(boxes, np.flatnonzero(chosen & (ids == 0)), margin, frame, ids)
        self.tracks = [track for track in self.tracks if track.missed <= PATIENCE]
        for index in np.flatnonzero(sure & (ids == 0)):
            ids[index] = number = next(self.numbers)
            self.tracks.append(_Track(number, boxes.xyxy[index], boxes.labels[index], frame))
        return ids[sure].tolist()

    def _match(self, boxes: Boxes, free: np.ndarray, margin: float, frame: int, ids: np.ndarray) -> None:
        tracks = [track for track in self.tracks if track.missed]
        if not (tracks and len(free)):
            return
        expected = np.array([track.expected(frame) for track in tracks])
        alike = np.array([track.label for track in tracks])[:, None] == boxes.labels[free]
        overlap = box_iou(_grown(expected, margin), _grown(boxes.xyxy[free], margin)) * np.where(
            alike, 1, OTHER_CLASS
        )
        for row, column in sorted(
            np.argwhere(overlap > LEAST_OVERLAP).tolist(), key=lambda at: -overlap[*at]
        ):
            track, index = tracks[row], free[column]
            if track.missed and not ids[index]:
                track.see(boxes.xyxy[index], boxes.labels[index], frame)
                ids[index] = track.number


def tracked(predictions: Iterable[Prediction], conf: float) -> Iterator[Prediction]:
    """`predictions` go down to WEAK * `conf`. Images in a row count as one video, and no id is used twice."""
    numbers = count(1)
    tracker, video, before = Tracker(numbers), None, -1
    for position, prediction in enumerate(predictions):
        name, frame = (None, position) if prediction.frame is None else (prediction.image, prediction.frame)
        if name != video or frame <= before:
            tracker = Tracker(numbers)
        video, before, sure = name, frame, prediction.boxes.scores > conf
        ids = tracker.update(prediction.boxes, sure, frame)
        yield replace(
            prediction,
            boxes=prediction.boxes[sure],
            tracks=ids,
            capped=prediction.capped and bool(sure.all()),
        )
