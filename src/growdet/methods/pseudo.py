"""From a model's detections to labels: Efficient Teacher's Pseudo Label Assigner and its thresholds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from growdet.models.ops import suppress
from growdet.structures import Boxes, Floats, Kind, Target, box_iou

RELIABLE_SHARE = 0.6  # of the objects expected
LEAST_LOW, MOST_LOW, LEAST_HIGH, MOST_HIGH = 0.1, 0.15, 0.3, 0.4
CERTAIN = 0.5  # from this score up, a reliable label counts as a true one
USUAL_YIELD = 0.4  # detections over LEAST_HIGH for each object expected; with fewer, a pool is sparse
SAME_OBJECT_IOU = 0.6
MIRRORED_VOTE = 0.35  # on an object's class; together such passes cannot turn a clear left into a right
FAINT = 0.4  # times a model's threshold; a fainter detection is background


@dataclass(frozen=True)
class Thresholds:
    """Per class. From `high` up a detection is reliable, under `low` it is background, and between uncertain."""

    low: Floats
    high: Floats

    @classmethod
    def by_rank(cls, found: Sequence[Boxes], expected: Floats) -> Thresholds:
        """Pass as many boxes of each class as are `expected`, and trust the best of them.

        The floors keep a pool with fewer objects than the labelled images from filling the count with mistakes.
        """
        boxes = Boxes.join(found)
        low, high = np.full(len(expected), LEAST_LOW), np.full(len(expected), MOST_HIGH)
        for label in np.flatnonzero(expected):
            scores = np.append(np.sort(boxes.scores[boxes.labels == label])[::-1], 0)
            ranks = np.round(expected[label] * np.array([1, RELIABLE_SHARE])).clip(1, len(scores))
            low[label], high[label] = np.maximum(scores[ranks.astype(int) - 1], (LEAST_LOW, LEAST_HIGH))
        return cls(low, high)

    def capped(self) -> Thresholds:
        """A few labelled images may hold too few of a class, and its surplus must not be taught as background."""
        return Thresholds(self.low.clip(max=MOST_LOW), self.high.clip(max=MOST_HIGH))

    def assign(self, found: Boxes) -> Boxes:
        """Reliable boxes teach all that true labels do, if less surely. Uncertain ones teach only their score."""
        found = found[found.scores >= self.low[found.labels]]
        reliable = found.scores >= self.high[found.labels]
        kinds = np.where(reliable, Kind.OBJECT, Kind.UNCERTAIN)
        scores = np.where(reliable, np.minimum(1, found.scores / CERTAIN), found.scores)
        return Boxes.of(found.xyxy, found.labels, scores, kinds)


def discounted(found: Sequence[Boxes], expected: Floats) -> list[Boxes]:
    """Where objects are rarer than in the labelled images, a detection is likelier false: its odds fall as much."""
    boxes = Boxes.join(found)
    passed = ((boxes.scores >= LEAST_HIGH) & (expected[boxes.labels] > 0)).sum()
    factors = np.where(expected > 0, np.minimum(1, (passed + 1) / (USUAL_YIELD * expected.sum() + 1)), 1)

    def lowered(each: Boxes) -> Boxes:
        right = each.scores * factors[each.labels]
        return replace(each, scores=(right / (right + 1 - each.scores)).astype(np.float32))

    return [lowered(each) for each in found]


def one_label_each(found: Boxes) -> Boxes:
    """Drop the lesser names of an object. `found` is best first."""
    return found[
        suppress(
            torch.from_numpy(found.xyxy), torch.from_numpy(found.scores), SAME_OBJECT_IOU, len(found)
        ).numpy()
    ]


def agreed(passes: Sequence[Boxes], mirrored: Sequence[bool]) -> Boxes:
    """One label for each object that several passes over an image found: their mean score, box and vote."""
    every = Boxes.join(passes)
    order = np.argsort(-every.scores, kind="stable")
    of_pass = np.repeat(np.arange(len(passes)), [len(each) for each in passes])[order]
    every = every[order]
    objects = one_label_each(every)
    if not len(objects):
        return objects
    support = (box_iou(objects.xyxy, every.xyxy) > SAME_OBJECT_IOU) * every.scores  # (objects, detections)
    best = np.stack([np.argmax(support * (of_pass == index), axis=1) for index in range(len(passes))], 1)
    scores = np.take_along_axis(support, best, 1) * (
        of_pass[best] == np.arange(len(passes))
    )  # (objects, passes)
    corners = (scores[..., None] * every.xyxy[best]).sum(1) / scores.sum(1, keepdims=True).clip(1e-9)
    labels = every.labels[best]
    votes = (labels[:, :, None] == labels[:, None]) * (scores * np.where(mirrored, MIRRORED_VOTE, 1))[:, None]
    chosen = labels[np.arange(len(labels)), votes.sum(2).argmax(1)]
    return Boxes.of(corners, chosen, scores.mean(1)).best_first()


def soft_labels(found: Boxes, threshold: float) -> Boxes:
    """Labels as sure as the model that made them, which counts as half sure at its `threshold`."""
    found = one_label_each(found[found.scores >= FAINT * threshold])
    sure = found.scores >= threshold
    scores = np.where(sure, np.minimum(1, found.scores / (2 * threshold)), found.scores)
    return Boxes.of(found.xyxy, found.labels, scores, np.where(sure, Kind.OBJECT, Kind.UNCERTAIN))


def filled_in(target: Target, guesses: Boxes) -> Target:
    """`target`, complete with a model's `guesses`. True boxes come first, and so does their absence.

    A guess of a class that is fully labelled here is kept only as a faint soft target.
    """
    guesses = guesses[box_iou(guesses.xyxy, target.boxes.xyxy).max(1, initial=0) <= 0.5]
    refuted = (
        np.full(len(guesses), True) if target.known is None else np.isin(guesses.labels, list(target.known))
    )
    guesses = replace(
        guesses,
        scores=np.where(refuted, guesses.scores / 4, guesses.scores),
        kinds=np.where(refuted, np.int8(Kind.UNCERTAIN), guesses.kinds),
    )
    return Target(Boxes.join([target.boxes, guesses]))


def to_rows(boxes: Boxes) -> Floats:
    """(N, 7), for a checkpoint."""
    return np.column_stack([boxes.xyxy, boxes.labels, boxes.scores, boxes.kinds]).astype(np.float32)


def from_rows(rows: Floats) -> Boxes:
    return Boxes.of(rows[:, :4], *rows[:, 4:].T)
