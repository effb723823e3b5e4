"""Predicting on labelled images during a run, for as long as its plan allows."""

from collections.abc import Callable, Sequence

import numpy as np

from growdet.data.dataset import Sample
from growdet.data.views import InputRule
from growdet.errors import DataError
from growdet.inference.proposals import PhotoProposals, propose
from growdet.inference.view_prediction import predict_sample
from growdet.models.card import LEAST_CONFIDENCE, MAX_DETECTIONS
from growdet.models.detector import Detector
from growdet.structures import Boxes
from growdet.training.batches import BatchLoader
from growdet.training.plan import Budget
from growdet.training.run import Run

TESTING = "testing on unseen photos"
LEAST_TESTED = 0.05  # openness; fainter proposals are many, and add next to nothing to AP
LEAST_SEEN = 8  # views that are scored even when the time is up, since fewer would say nothing


def _in_time[T](
    compute: Callable[[Sample], T],
    rule: InputRule,
    run: Run,
    samples: Sequence[Sample],
    stage: str,
    budget: Budget,
    least: int = 0,
    least_views: float = LEAST_SEEN,
) -> dict[Sample, T]:
    """For the images that can be read in time. The first `least` are taken however long they need."""
    results: dict[Sample, T] = {}
    views = 0
    for position, sample in enumerate(samples):
        run.advance(stage, position / len(samples))
        try:
            results[sample] = compute(sample)
        except DataError as error:
            run.warn(f"skipped: {error}")
            continue
        views += len(rule.windows(sample.width, sample.height))
        if budget.spent and views >= least_views and len(results) >= least:
            break
    return results


def labelled_classes(sample: Sample, found: Boxes) -> Boxes:
    """The detections of those classes that the sample's labels cover."""
    known = sample.target.known if sample.target else None
    return found if known is None else found[np.isin(found.labels, list(known))]


def detect_all(
    model: Detector,
    loader: BatchLoader,
    samples: Sequence[Sample],
    stage: str,
    budget: Budget | None = None,
    limit: int = MAX_DETECTIONS,
    least: int = 0,
) -> tuple[list[Sample], list[Boxes]]:
    """The images that could be read in time, and what is found in each."""
    engine = loader.engine(model)

    def find(sample: Sample) -> Boxes:
        return labelled_classes(sample, predict_sample(engine, sample, LEAST_CONFIDENCE, limit))

    found = _in_time(find, model.card.input, loader.run, samples, stage, budget or Budget(), least)
    return list(found), list(found.values())


def propose_all(
    model: Detector,
    loader: BatchLoader,
    samples: Sequence[Sample],
    stage: str,
    budget: Budget,
    limit: int,
    folds: int = 1,
) -> list[PhotoProposals]:
    """The proposals in the images that could be read in time. They may be one of several `folds` of a test."""
    engine, rule = loader.engine(model), model.card.input

    def of(sample: Sample) -> PhotoProposals:
        return PhotoProposals(
            sample, {view: propose(engine, view, LEAST_TESTED, limit) for view in rule.views(sample)}
        )

    return list(
        _in_time(of, rule, loader.run, samples, stage, budget, least_views=LEAST_SEEN / folds).values()
    )
