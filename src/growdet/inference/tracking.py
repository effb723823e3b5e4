"""Stable ids over the frames of a video: ByteTrack's two rounds of matching, then wider ones for what is left.

The `trackers` library (2.6.1) fails this module's tests. With their defaults, none of its SORT, ByteTrack, OC-SORT,
BoT-SORT and C-BIoU follows an object of 40 px that moves 70 px a frame, and they give 161 to 198 ids to 100 objects
that pass behind a post. ByteTrack with buffered IoU follows the first from its second frame, and gives 168.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from growdet.inference.counting import Counting, Line, Zone
from growdet.inference.prediction import Prediction
from growdet.structures import Boxes, Floats, box_cover, box_iou

WEAK = 0.4  # share of the threshold down to which a box keeps a track alive, though it is not reported
PATIENCE = 30  # predictions for which a lost track is remembered
PATIENCE_WITH_NEW = 2  # the same, for one that was seen once and may be false
LEAST_OVERLAP = 0.2
OTHER_CLASS = 0.6  # factor on an overlap, since a detector may waver between two names for one object
MARGIN = 0.6  # share of their sides by which boxes grow, so that a small, quick object overlaps where it was
MOSTLY = 0.8  # share of its side that an unhidden object shows
PIECE = 0.7  # share of a box that lies within its object
SHRINKING = 0.99  # least ratio of sides between sightings; a box that shrinks faster is being occluded
FIRST_STEP = 4  # times its size that a new object may move among others; alone, it may move any distance
GUESSED_STEP = 1.5  # the same, from where it would be if it moved as the object before it did


@dataclass
class _Track:
    number: int
    box: Floats  # its visible part
    whole: Floats  # all of it, with its hidden part
    label: int
    frame: int  # where it was last seen
    velocity: Floats  # pixels a frame
    flow: Floats  # the velocity of the last object to pass its place, or 0
    speed: float = 0.0  # pixels a frame, of its last step alone
    sightings: int = 1
    missed: int = 0

    @property
    def is_lost(self) -> bool:
        return self.missed > (PATIENCE if self.sightings > 1 else PATIENCE_WITH_NEW)

    def expected(self, frame: int) -> Floats:
        return self.box + np.tile(self.velocity, 2) * (frame - self.frame)

    def expected_whole(self, frame: int) -> Floats:
        return self.whole + np.tile(self.velocity, 2) * (frame - self.frame)

    def update(self, box: Floats, label: int, frame: int) -> None:
        """An edge of the box that does not move with the object is taken for the picture's border or an occluder."""
        corners, axes = box.reshape(2, 2), [0, 1]
        steps = np.reshape([box - self.box, box - self.whole], (4, 2)) / (frame - self.frame)
        shown, sides = corners[1] - corners[0], self.whole[2:] - self.whole[:2]
        quicker = steps[np.abs(steps[:2]).argmax(0), axes]
        together = np.abs(steps[0] - steps[1]) <= np.abs(quicker) / 2
        if self.sightings > 2:
            steadiest = steps[np.abs(steps - self.velocity).argmin(0), axes]
            step = np.where(together & (shown > MOSTLY * sides), steps[:2].mean(0), steadiest)
        else:
            step = np.where(together, steps[:2].mean(0), self.flow if self.flow.any() else quicker)
        sides = np.maximum(shown, SHRINKING * sides)
        surprise = np.abs(box - self.expected_whole(frame))
        low = np.where(surprise[:2] <= surprise[2:], corners[0], corners[1] - sides)
        self.velocity = self.velocity + (step - self.velocity) / min(self.sightings, 4)
        self.speed = float(np.hypot(*step))
        self.box, self.whole = box, np.concatenate([low, low + sides])
        self.label, self.frame, self.missed = label, frame, 0
        self.sightings += 1


# (tracks, boxes, frame) -> (N, M) how well each pair matches; 0 rules it out
Affinity = Callable[[Sequence[_Track], Boxes, int], Floats]


def _alike(tracks: Sequence[_Track], boxes: Boxes) -> np.ndarray:
    return np.array([track.label for track in tracks])[:, None] == boxes.labels


def _enough(overlap: Floats, tracks: Sequence[_Track], boxes: Boxes) -> Floats:
    overlap = overlap * np.where(_alike(tracks, boxes), 1, OTHER_CLASS)
    return overlap * (overlap > LEAST_OVERLAP)


def _overlap(tracks: Sequence[_Track], boxes: Boxes, frame: int) -> Floats:
    shown = box_iou(np.array([track.expected(frame) for track in tracks]), boxes.xyxy)
    whole = box_iou(np.array([track.expected_whole(frame) for track in tracks]), boxes.xyxy)
    return _enough(np.maximum(shown, whole), tracks, boxes)


def _emerging(tracks: Sequence[_Track], boxes: Boxes, frame: int) -> Floats:
    """For the first visible part of an object that was occluded."""
    inside = box_cover(boxes.xyxy, np.array([track.expected_whole(frame) for track in tracks])).T
    return _enough(inside * (inside > 0.4), tracks, boxes)


def _wide_overlap(tracks: Sequence[_Track], boxes: Boxes, frame: int) -> Floats:
    def grown(xyxy: Floats) -> Floats:
        sides = xyxy[:, 2:] - xyxy[:, :2]
        return xyxy + MARGIN * np.hstack([-sides, sides])

    expected = np.array([track.expected_whole(frame) for track in tracks])
    return _enough(box_iou(grown(expected), grown(boxes.xyxy)), tracks, boxes)


def _nearness(tracks: Sequence[_Track], boxes: Boxes, frame: int) -> Floats:
    """For an object that was seen just before, and whose speed is not yet known or has changed."""
    expected = Boxes.of([track.expected(frame) for track in tracks])
    distance = np.linalg.norm(expected.centres[:, None] - boxes.centres, axis=2)
    sides = expected.sizes.max(1, keepdims=True)
    missed, new = np.array([[track.missed, track.sightings == 1] for track in tracks]).T[..., None]
    possible = (
        (sides < 2 * boxes.sizes.max(1)) & (boxes.sizes.max(1) < 2 * sides) & ((missed == 1) | (new == 1))
    )
    distance = distance / np.where(_alike(tracks, boxes), 1, OTHER_CLASS**2)
    just_seen = possible & _alike(tracks, boxes) & (missed == 1)
    alone = just_seen & (just_seen.sum(1, keepdims=True) == 1) & (just_seen.sum(0) == 1)
    # Twice its step allows for a bounce.
    turn = np.array([[2.1 * track.speed * (frame - track.frame)] for track in tracks])
    guessed = np.array([[track.velocity.any()] for track in tracks])
    first_step = np.where(guessed, GUESSED_STEP * sides, np.where(alone, np.inf, FIRST_STEP * sides))
    reach = np.where(new, first_step, turn)
    return (possible & (distance < reach)) / (1 + distance)


def _other_pieces(track: _Track, found: int, boxes: Boxes, frame: int) -> np.ndarray:
    """Which boxes lie where the object should be, as when it shows on both sides of a post.

    A detector may box the whole and its pieces at once. A box of another class within the whole is another object.
    """
    inside = box_cover(boxes.xyxy, track.expected_whole(frame)[None])[:, 0] > PIECE
    apart = box_cover(boxes.xyxy, boxes.xyxy[[found]])[:, 0] < LEAST_OVERLAP
    return inside & (apart | (boxes.labels == boxes.labels[found]))


class Tracker:
    """Follows and counts the objects of one camera, from call to call: `model.predict(frame, track=tracker)`.

    Images in a row count as one video. Another video starts the counts again, and no id is used twice.
    """

    def __init__(self) -> None:
        self._last_id = 0
        self._start(None)

    def _start(self, video: str | None) -> None:
        self._video, self._frame = video, -1
        self._tracks: list[_Track] = []
        self._counting = Counting()

    def update(
        self, prediction: Prediction, conf: float = 0.0, line: Line | None = None, zone: Zone | None = None
    ) -> Prediction:
        """The next frame's prediction, with an id for each box and the counts so far.

        A box with a score above `conf` is reported, and a weaker one only keeps its object's id alive.
        """
        video = None if prediction.frame is None else prediction.image
        if video != self._video or (prediction.frame is not None and prediction.frame <= self._frame):
            self._start(video)
        self._frame = self._frame + 1 if prediction.frame is None else prediction.frame
        return self._counting.update(self._identified(prediction, conf), line, zone)

    def _identified(self, prediction: Prediction, conf: float) -> Prediction:
        boxes, ids = prediction.boxes, np.zeros(len(prediction), int)
        sure = boxes.scores > conf
        for track in self._tracks:
            track.missed += 1
        rounds = (
            (sure, _overlap),
            (~sure, _overlap),
            (sure, _emerging),
            (sure, _wide_overlap),
            (sure, _nearness),
        )
        for chosen, affinity in rounds:
            self._match(boxes, np.flatnonzero(chosen & (ids == 0)), affinity, ids)
        for track in self._tracks:
            if len(own := np.flatnonzero(ids == track.number)):
                ids[_other_pieces(track, own[0], boxes, self._frame) & (ids == 0)] = track.number
                pieces = boxes.xyxy[ids == track.number]
                box = np.concatenate([pieces[:, :2].min(0), pieces[:, 2:].max(0)])
                track.update(box, boxes.labels[own[0]], self._frame)
        self._tracks = [track for track in self._tracks if not track.is_lost]
        for index in np.flatnonzero(sure & (ids == 0)):
            ids[index] = self._last_id = self._last_id + 1
            box, flow = boxes.xyxy[index], self._flow_at(boxes.xyxy[index])
            self._tracks.append(_Track(self._last_id, box, box, boxes.labels[index], self._frame, flow, flow))
        capped = prediction.capped and bool(sure.all())
        return replace(prediction, boxes=boxes[sure], tracks=ids[sure].tolist(), capped=capped)

    def _flow_at(self, box: Floats) -> Floats:
        """A first guess at a new object's velocity: that of the nearest one which has come through its place."""
        flow: Floats = np.zeros(2)
        nearest = np.inf
        for track in self._tracks:
            if track.sightings > 2 and (speed := np.hypot(*track.velocity)):
                x, y = (track.box - box).reshape(2, 2).mean(0)
                across, down = track.velocity / speed
                ahead, aside = x * across + y * down, abs(x * down - y * across)
                if 0 < ahead < nearest and aside < (box[2:] - box[:2]).max():
                    flow, nearest = track.velocity, ahead
        return flow

    def _match(self, boxes: Boxes, free: np.ndarray, affinity: Affinity, ids: np.ndarray) -> None:
        tracks = [track for track in self._tracks if track.missed]
        if not (tracks and len(free)):
            return
        scores = affinity(tracks, boxes[free], self._frame)
        for row, column in sorted(np.argwhere(scores).tolist(), key=lambda at: -scores[*at]):
            track, index = tracks[row], free[column]
            if track.missed and not ids[index]:
                ids[index], track.missed = track.number, 0
