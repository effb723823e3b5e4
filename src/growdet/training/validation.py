"""Predicting on labelled images during a run, for as long as its plan allows."""

from collections.abc import Sequence

import numpy as np

from growdet.data.dataset import Sample
from growdet.errors import DataError
from growdet.inference.view_prediction import predict_sample
from growdet.models.card import LEAST_CONFIDENCE, MAX_DETECTIONS
from growdet.models.detector import Detector
from growdet.structures import Boxes
from growdet.training.batches import BatchLoader
from growdet.training.plan import Budget

LEAST_SEEN = 8  # views that are scored even when the time is up, since fewer would say nothing


def detect_all(
    model: Detector,
    loader: BatchLoader,
    samples: Sequence[Sample],
    stage: str,
    budget: Budget | None = None,
    limit: int = MAX_DETECTIONS,
) -> tuple[list[Sample], list[Boxes]]:
    """The images that could be read in time, and what is found in each of the classes that it labels."""
    engine, seen, found, views = loader.engine(model), [], [], 0
    for position, sample in enumerate(samples):
        loader.run.advance(stage, position / len(samples))
        try:
            boxes = predict_sample(engine, sample, LEAST_CONFIDENCE, limit)
        except DataError as error:
            loader.run.warn(f"skipped: {error}")
            continue
        known = sample.target.known if sample.target else None
        seen.append(sample)
        found.append(boxes if known is None else boxes[np.isin(boxes.labels, list(known))])
        views += len(model.card.input.windows(sample.width, sample.height))
        if budget and budget.spent and views >= LEAST_SEEN:
            break
    return seen, found
