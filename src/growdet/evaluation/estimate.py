"""A model's accuracy and its range, from predictions on photos that it had not seen."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from statistics import fmean
from typing import Any

import numpy as np

from growdet.data.dataset import Sample
from growdet.data.folds import LEAST_PHOTOS
from growdet.evaluation.calibration import LEAST_SCORE, calibrated, fit_calibration
from growdet.evaluation.metrics import Metrics, best_f1, evaluate
from growdet.models.card import Card
from growdet.models.estimate import Estimate, Range, Source
from growdet.structures import Boxes, Floats, Task
from growdet.structures.duplicates import SCORING, Nested, distinct

RESAMPLED_PHOTOS = 240  # the jackknife scores about so many in all, however many there are
NINETY_PERCENT = 1.645  # standard errors
USUAL_THRESHOLD, THRESHOLDS = 0.35, (0.2, 0.5)
# A spread that was measured on a few photos is itself unsure, so it is pooled with the usual one.
USUAL_SPREAD, USUAL_PHOTOS = 0.18, 10  # the prior standard deviation between photos, and its weight
# A fold's model had fewer photos and steps than the final one. With ten photos it falls short by this, in logits.
FOLD_SHORTFALL = 0.2
FINAL_SHARPNESS = 1.3  # longer training spreads the final model's logits so much wider than a fold's
# The standard error that comes from testing another model than the final one.
MODEL_ERROR = {"validation": 0.0, "held-out": 0.02, "cross-validation": 0.04}


def enough_to_test(truths: Iterable[Boxes]) -> bool:
    return sum(len(truth.objects) > 0 for truth in truths) >= LEAST_PHOTOS


@dataclass(frozen=True)
class Unseen:
    """What was found in labelled photos by a model that was not trained on them."""

    samples: Sequence[Sample]
    found: Sequence[Boxes]
    source: Source
    untested: frozenset[int] = frozenset()  # classes that the model had no example of
    posteriors: Sequence[Floats] = ()  # for each photo, (objects, C): how the model names its labelled boxes
    of_folds: bool = False  # the models were trained more briefly than the final one
    nested: Nested = frozenset()  # as the model's card has them

    @property
    def truths(self) -> list[Boxes]:
        return [sample.boxes[~np.isin(sample.boxes.labels, list(self.untested))] for sample in self.samples]

    @property
    def suffices(self) -> bool:
        return enough_to_test(self.truths)

    def metrics(self, classes: Sequence[str], threshold: float, task: Task) -> Metrics:
        return evaluate(self.truths, self.found, classes, threshold, task, nested=self.nested)

    def merged(self, task: Task) -> list[Boxes]:
        """What `predict` gives at its lowest threshold."""
        return [distinct(boxes, SCORING, task, self.nested) for boxes in self.found]

    @property
    def shortfall(self) -> float:
        """Logits by which a fold's model scores below the final one. It shrinks with the root of the photos."""
        return self.of_folds * FOLD_SHORTFALL * math.sqrt(10 / max(10, len(self.samples)))

    def for_final_model(self, score: float) -> float:
        """What the final model is expected to score, given the score of the tested ones."""
        odds = math.exp(self.shortfall)
        return score * odds / (score * odds + 1 - score)

    def without(self, start: int, step: int) -> Unseen:
        """For the jackknife: all but the photos `[start::step]`."""
        kept = [index for index in range(len(self.samples)) if index % step != start]
        return replace(self, samples=[self.samples[i] for i in kept], found=[self.found[i] for i in kept])


def assess(card: Card, unseen: Unseen, classes: Sequence[str]) -> tuple[Card, Unseen, Metrics]:
    """`card` with the calibration, threshold and estimate that these raw predictions call for.

    Also gives them as the model will now score them. `classes` are the card's, and any more that the labels have.
    """
    unseen = replace(unseen, nested=card.nested_labels)
    if card.task != "classification":
        kept = [distinct(boxes, LEAST_SCORE, card.task, unseen.nested) for boxes in unseen.found]
        calibration = fit_calibration(unseen.truths, kept, classes, card.task, unseen.of_folds)
        unseen = replace(unseen, found=[calibrated(boxes, calibration, classes) for boxes in unseen.found])
        # With calibrated scores, F1 is best at half of its best value. That is far steadier than its peak's place.
        threshold = unseen.for_final_model(best_f1(unseen.truths, unseen.merged(card.task), card.task)) / 2
        if unseen.of_folds:  # the final model is surer of any box
            calibration = calibration.adjusted(-unseen.shortfall, 1 / FINAL_SHARPNESS)
        card = card.but(calibration=calibration, threshold=round(float(np.clip(threshold, *THRESHOLDS)), 3))
    metrics = unseen.metrics(classes, card.threshold * (card.task != "classification"), card.task)
    return card.but(estimate=estimate(unseen, metrics, classes, card.task)), unseen, metrics


def estimate(unseen: Unseen, metrics: Metrics, classes: Sequence[str], task: Task) -> Estimate:
    """`metrics` are those of `unseen`. Ranges come from a jackknife over the photos."""
    photos, corrected = len(unseen.samples), unseen.for_final_model
    blocks = min(max(RESAMPLED_PHOTOS // photos, 4), photos)
    parts = [
        unseen.without(start, blocks).metrics(classes, metrics.threshold, task) for start in range(blocks)
    ]

    def interval(
        middle: float, value: Callable[[Metrics], float | None], objects: int, classes: int = 1
    ) -> Range:
        values = [each for each in map(value, parts) if each is not None]
        measured = np.var(values) * (blocks - 1) if len(values) == blocks else 0.25
        variance = np.average([measured, classes * USUAL_SPREAD**2 / photos], weights=[photos, USUAL_PHOTOS])
        # A few objects that all happen to be found, or all missed, show no spread and prove little.
        reach = NINETY_PERCENT * math.hypot(variance**0.5, MODEL_ERROR[unseen.source], 0.5 / (objects + 1))
        return max(0.0, middle - reach), min(1.0, middle + reach)

    def by_class(scores: dict[str, float]) -> dict[str, float]:
        return {name: corrected(scores[name]) for name in metrics.per_class}

    objects = {name: metrics.per_class_counts[name].objects for name in metrics.per_class}
    aps, ap50s = by_class(metrics.per_class), by_class(metrics.per_class_ap50)
    overall = {"ap": fmean(aps.values()), "ap50": fmean(ap50s.values())}
    overall |= {"precision": corrected(metrics.precision), "recall": corrected(metrics.recall)}
    ranges = {
        f"{name}_range": interval(score, attrgetter(name), metrics.counts.objects)
        for name, score in overall.items()
    }
    fields: dict[str, Any] = overall | ranges
    return Estimate(
        source=unseen.source,
        images=metrics.images,
        per_class=aps,
        per_class_range={
            n: interval(ap, partial(_class_ap, n), objects[n], len(aps)) for n, ap in aps.items()
        },
        per_class_ap50=ap50s,
        per_class_precision=by_class(metrics.per_class_precision),
        per_class_recall=by_class(metrics.per_class_recall),
        per_class_objects=objects,
        **fields,
    )


def _class_ap(name: str, metrics: Metrics) -> float | None:
    return metrics.per_class.get(name)
