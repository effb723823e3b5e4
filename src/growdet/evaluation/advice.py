"""What to do next: which class is weakest and why, and whether labels, pixels or time would help most."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from growdet.data.dataset import Sample
from growdet.data.views import InputRule
from growdet.evaluation.audit import GOOD_IOU
from growdet.evaluation.estimate import NINETY_PERCENT, Unseen
from growdet.evaluation.matching import Match, pair_off, pair_up
from growdet.evaluation.metrics import Metrics
from growdet.structures import Boxes, Task, box_area, box_iou

NEAR_IOU = 0.1  # a box of the right class that overlaps a missed object so much was meant for it
SMALL_SIDE = 32  # pixels of the network's input, as COCO defines small
SIZE_GAP = 0.2  # of recall, between the smaller and the larger half of the objects
LEAST_ZOOM, MOST_ZOOM = 1.25, 1.5  # of the input size: worth a new run, and affordable
SHORT_SHARE = 0.5  # of the time that a run could use
MOST_LONGER = 5  # times the minutes that a run had, for the next one
FAST_FALL = 0.15  # of the loss, between the last two sixths of the steps

type Cause = Literal["missed", "confused", "badly boxed", "false alarms"]
type Remedy = Literal["labels", "pixels", "time"]


@dataclass(frozen=True)
class Effort:
    """How long a run trained."""

    history: Sequence[Mapping[str, float]] = ()  # rows of `step` and `loss/NAME`
    minutes: float | None = None  # its limit, if it had one
    epochs: int | None = None
    useful_minutes: float = 0.0  # what its labels could put to use on this machine


@dataclass(frozen=True)
class Weakness:
    """The commonest mistake of the class with the lowest AP."""

    name: str
    objects: int
    cause: Cause
    count: int
    other: str | None = None  # the class that most of these mistakes involve

    def __str__(self) -> str:
        some = f"{self.count} of {self.objects} {'is' if self.count == 1 else 'are'}"
        alarms = f"it raises {self.count} false alarm{'s' * (self.count != 1)}"
        return {
            "missed": f"{some} missed",
            "confused": f"{some} given another name" + f", mostly '{self.other}'" * bool(self.other),
            "badly boxed": f"{some} found but badly boxed",
            "false alarms": alarms + f", mostly on '{self.other}'" * bool(self.other),
        }[self.cause]


@dataclass(frozen=True)
class Advice:
    weakest: Weakness | None  # None if no class makes a mistake
    remedy: Remedy
    finding: str  # the weakness, as a sentence
    action: str  # the remedy and its evidence, as sentences

    @property
    def lines(self) -> list[str]:
        return [self.finding, self.action]


def advise(
    unseen: Unseen,
    metrics: Metrics,
    classes: Sequence[str],
    rule: InputRule,
    task: Task = "boxes",
    effort: Effort | None = None,
) -> Advice:
    """`metrics` are those of `unseen`, and `rule` is the model's input rule.

    A short run also has a small input, so the clock is blamed before the pixels.
    """
    effort, weakest = effort or Effort(), _weakest(unseen.truths, metrics, classes)
    if not weakest:
        finding = "No class makes a mistake in these photos."
    elif len(metrics.per_class) == 1:
        finding = f"The commonest mistake with '{weakest.name}': {weakest}."
    else:
        finding = f"The weakest class is '{weakest.name}': {weakest}."
    remedies: list[tuple[Remedy, str | None]] = [
        ("time", _cut_short(effort)),
        ("pixels", _too_small(unseen, metrics.matches, rule) if task == "boxes" else None),
        ("time", _still_learning(effort)),
        ("labels", _what_to_label(weakest)),
    ]
    remedy, reason = next(each for each in remedies if each[1])
    return Advice(weakest, remedy, finding, f"More {remedy} should help most. {reason}")


def _weakest(truths: Sequence[Boxes], metrics: Metrics, classes: Sequence[str]) -> Weakness | None:
    mistakes: dict[tuple[str, Cause], list[int]] = {}
    for truth, match in zip(truths, metrics.matches, strict=True):
        for label, cause, other in _mistakes(truth.objects, match):
            mistakes.setdefault((classes[label], cause), []).append(other)
    faulty = {name for name, _ in mistakes}
    ranked = sorted(metrics.per_class, key=metrics.per_class.__getitem__)
    if (name := next((name for name in ranked if name in faulty), None)) is None:
        return None
    own = {cause: others for (each, cause), others in mistakes.items() if each == name}
    cause = max(own, key=lambda cause: (len(own[cause]), cause == "confused"))
    ((other, times),) = Counter(own[cause]).most_common(1)
    involved = classes[other] if other >= 0 and 2 * times >= len(own[cause]) else None
    return Weakness(name, metrics.per_class_counts[name].objects, cause, len(own[cause]), involved)


def _mistakes(objects: Boxes, match: Match) -> list[tuple[int, Cause, int]]:
    """Each with the class that suffers from it, and the other class that it involves or -1."""
    right, confused = pair_off(match.hits, objects, same_class=True), match.confusions()
    near = pair_off(confused.other_found, confused.other_objects, same_class=True, least=NEAR_IOU)
    loose = right.found[box_iou(right.found.xyxy, right.objects.xyxy).diagonal() < GOOD_IOU]
    mistakes: list[tuple[int, Cause, int]] = []
    for true, found in zip(confused.objects.labels.tolist(), confused.found.labels.tolist(), strict=True):
        mistakes += [(true, "confused", found), (found, "false alarms", true)]
    mistakes += [(label, "badly boxed", -1) for label in Boxes.join([loose, near.found]).labels.tolist()]
    mistakes += [(label, "missed", -1) for label in near.other_objects.labels.tolist()]
    mistakes += [(label, "false alarms", -1) for label in near.other_found.labels.tolist()]
    return mistakes


def _cut_short(effort: Effort) -> str | None:
    if effort.epochs or not effort.minutes or effort.minutes > SHORT_SHARE * effort.useful_minutes:
        return None
    minutes = math.ceil(min(effort.useful_minutes, MOST_LONGER * effort.minutes))
    return f"The run had too little time for these labels on this machine: run it again with --minutes {minutes}."


def _still_learning(effort: Effort) -> str | None:
    """A loss on few photos goes on falling long after it helps, so only a limit that was set too low counts."""
    if effort.epochs:
        longer = f"--epochs {2 * effort.epochs}"
    elif effort.minutes and effort.minutes < effort.useful_minutes:
        longer = f"--minutes {2 * effort.minutes:g}"
    else:
        return None
    losses = [{key: row[key] for key in row if key.startswith("loss/")} for row in effort.history]
    totals = [sum(row.values()) for row in losses if row and row.keys() == losses[-1].keys()]
    if (count := len(totals) // 6) < 2:
        return None
    before, after = np.mean(totals[-2 * count : -count]), np.mean(totals[-count:])
    if not after < (1 - FAST_FALL) * before:
        return None
    return f"The loss was still falling fast when the run ended: run it again with {longer}."


def _scale(sample: Sample, rule: InputRule) -> float:
    """Pixels of the network's input for each pixel of the photo."""
    return math.sqrt(math.prod(rule.needed(sample.width, sample.height)) / (sample.width * sample.height))


def _too_small(unseen: Unseen, matches: Sequence[Match], rule: InputRule) -> str | None:
    """Whether the smaller half of the objects is found less often, by more than chance, and could be enlarged."""
    scales = [_scale(sample, rule) for sample in unseen.samples]
    zoom = min(1 / float(np.median(scales)), MOST_ZOOM)
    if rule.tile or zoom < LEAST_ZOOM:  # tiles are already sized for the objects
        return None
    rows = []
    for truth, match, scale in zip(unseen.truths, matches, scales, strict=True):
        objects = truth.objects
        found = np.isin(np.arange(len(objects)), pair_up(match.hits, objects, same_class=True))
        rows.append(np.column_stack([scale * np.sqrt(box_area(objects.xyxy)), found]))
    sides, found = np.concatenate(rows).T
    smaller = sides < np.median(sides) if len(sides) else sides > 0
    if not smaller.any() or (side := np.median(sides[smaller])) > SMALL_SIDE:
        return None
    low, high = found[smaller].mean(), found[~smaller].mean()
    error = math.sqrt(found.var() * (1 / smaller.sum() + 1 / (~smaller).sum()))
    if high - low < max(SIZE_GAP, NINETY_PERCENT * error):
        return None
    size = round(zoom * rule.size / rule.multiple) * rule.multiple
    return (
        f"The model finds {low:.0%} of the smaller objects, which it sees about {side:.0f} pixels wide, and "
        f"{high:.0%} of the larger ones. The photos have pixels to spare: run it again with --imgsz {size}."
    )


def _what_to_label(weakest: Weakness | None) -> str:
    if not weakest:
        return "Label photos that differ from these in place, light or angle."
    name, other = weakest.name, weakest.other
    if other:
        return f"Label more photos of both '{name}' and '{other}', and check that no label mixes them up."
    return {
        "missed": f"Label more photos of '{name}', like those in which it is missed.",
        "confused": f"Label more photos of '{name}', and check that no label gives it another name.",
        "badly boxed": f"Label more photos of '{name}', and check that its boxes are all drawn tightly.",
        "false alarms": f"Check that every '{name}' has a box, and add photos of what is taken for one.",
    }[weakest.cause]
