"""A model's accuracy and its range, from predictions on photos that it had not seen."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from growdet.data.dataset import Sample
from growdet.evaluation.calibration import calibrated, fit_calibration
from growdet.evaluation.metrics import Metrics, best_threshold, evaluate
from growdet.models.card import Card
from growdet.models.estimate import Estimate, Range, Source
from growdet.structures import Boxes, Floats, Task

LEAST_PHOTOS = 3  # with objects; fewer say nothing
RESAMPLED_PHOTOS = 240  # the jackknife scores about so many in all, however many there are
NINETY_PERCENT = 1.645  # standard errors
USUAL_THRESHOLD = 0.35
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

    @property
    def truths(self) -> list[Boxes]:
        return [sample.boxes[~np.isin(sample.boxes.labels, list(self.untested))] for sample in self.samples]

    @property
    def suffices(self) -> bool:
        return enough_to_test(self.truths)

    def metrics(self, classes: Sequence[str], threshold: float, task: Task) -> Metrics:
        return evaluate(self.truths, self.found, classes, threshold, task)

    def without(self, start: int, step: int) -> Unseen:
        kept = [index for index in range(len(self.samples)) if index % step != start]
        return replace(self, samples=[self.samples[i] for i in kept], found=[self.found[i] for i in kept])


def assess(card: Card, unseen: Unseen, classes: Sequence[str]) -> tuple[Card, Unseen, Metrics]:
    """`card` with the calibration, threshold and estimate that these raw predictions call for.

    Also gives them as the model will now score them. `classes` are the card's, and any more that the labels have.
    """
    if card.task != "classification":
        calibration = fit_calibration(unseen.truths, unseen.found, classes, card.task)
        unseen = replace(unseen, found=[calibrated(boxes, calibration, classes) for boxes in unseen.found])
        threshold = best_threshold(unseen.truths, unseen.found, USUAL_THRESHOLD, card.task)
        card = card.but(calibration=calibration, threshold=round(float(np.clip(threshold, 0.2, 0.6)), 3))
    metrics = unseen.metrics(classes, card.threshold * (card.task != "classification"), card.task)
    return card.but(estimate=estimate(unseen, metrics, classes, card.task)), unseen, metrics


def estimate(unseen: Unseen, metrics: Metrics, classes: Sequence[str], task: Task) -> Estimate:
    """`metrics` are those of `unseen`. Ranges come from a jackknife over the photos."""
    blocks = int(np.clip(RESAMPLED_PHOTOS // len(unseen.samples), 4, len(unseen.samples)))
    blocks = min(blocks, len(unseen.samples))
    parts = [
        unseen.without(start, blocks).metrics(classes, metrics.threshold, task) for start in range(blocks)
    ]

    def ranged(value: Callable[[Metrics], float | None], objects: int) -> Range:
        values = [each for each in map(value, parts) if each is not None]
        error = np.std(values) * np.sqrt(blocks - 1) if len(values) == blocks else 0.5
        # A few objects that all happen to be found, or all missed, show no spread and prove little.
        reach = NINETY_PERCENT * np.linalg.norm([error, MODEL_ERROR[unseen.source], 0.5 / (objects + 1)])
        middle = value(metrics) or 0.0
        return max(0.0, middle - reach), min(1.0, middle + reach)

    objects = {name: metrics.per_class_counts[name].objects for name in metrics.per_class}
    total = metrics.counts.objects
    return Estimate(
        source=unseen.source,
        images=metrics.images,
        ap=metrics.ap,
        ap_range=ranged(lambda each: each.ap, total),
        ap50=metrics.ap50,
        ap50_range=ranged(lambda each: each.ap50, total),
        precision=metrics.precision,
        precision_range=ranged(lambda each: each.precision, total),
        recall=metrics.recall,
        recall_range=ranged(lambda each: each.recall, total),
        per_class=metrics.per_class,
        per_class_range={n: ranged(lambda each, n=n: each.per_class.get(n), objects[n]) for n in objects},  # type: ignore[misc]
        per_class_ap50=metrics.per_class_ap50,
        per_class_precision={name: metrics.per_class_precision[name] for name in objects},
        per_class_recall=metrics.per_class_recall,
        per_class_objects=objects,
    )
