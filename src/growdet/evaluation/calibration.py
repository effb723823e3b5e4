"""Platt scaling, fitted on unseen photos, so that a score is the chance that its detection is right."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from growdet.evaluation.matching import comparable, match_image
from growdet.models.estimate import Calibration
from growdet.structures import Boxes, Floats, Task

LEAST_SCORE = 0.02  # fainter detections are nearly all wrong, and so many that they would set the slope
# The priors' means, then their standard deviations.
PRIOR_SLOPE, PRIOR_BIAS = 1.2, 1.1
SLOPE_SPREAD, BIAS_SPREAD, CLASS_SPREAD = 0.3, 0.7, 0.4
# A fold's model is sure of mistakes that the final one does not make, so its slope is held near the prior.
FOLD_SLOPE_SPREAD = 0.03


def _logit(scores: Floats) -> Floats:
    scores = scores.astype(float).clip(1e-7, 1 - 1e-7)
    return np.log(scores / (1 - scores))


def _sigmoid(logits: Floats) -> Floats:
    return (1 + np.tanh(logits / 2)) / 2


def fit_calibration(
    truths: Sequence[Boxes],
    found: Sequence[Boxes],
    classes: Sequence[str],
    task: Task = "boxes",
    of_folds: bool = False,
) -> Calibration:
    """A logistic regression of "right" on a score's logit, with Gaussian priors and a bias for each class."""
    pairs = zip(truths, comparable(truths, found, task), strict=True)
    matches = [match_image(truth, boxes, LEAST_SCORE) for truth, boxes in pairs]
    hits = Boxes.join([match.hits for match in matches])
    every = Boxes.join([hits, *(match.false_alarms for match in matches)])
    right = np.arange(len(every)) < len(hits)
    labels = np.unique(every.labels)
    inputs = np.column_stack([_logit(every.scores), np.ones(len(every)), every.labels[:, None] == labels])
    prior = np.array([PRIOR_SLOPE, PRIOR_BIAS, *[0.0] * len(labels)])
    spreads = [FOLD_SLOPE_SPREAD if of_folds else SLOPE_SPREAD, BIAS_SPREAD, *[CLASS_SPREAD] * len(labels)]
    precision = np.array(spreads) ** -2

    # A quarter bounds the logistic curvature, so these steps always descend, where Newton's can diverge.
    weights, inverse = prior, np.linalg.inv(inputs.T @ inputs / 4 + np.diag(precision))
    for _ in range(500):
        step = inverse @ (inputs.T @ (_sigmoid(inputs @ weights) - right) + precision * (weights - prior))
        weights = weights - step
        if np.abs(step).max() < 1e-4:
            break
    slope, bias, *offsets = weights.tolist()
    own = {classes[label]: round(bias + offset, 4) for label, offset in zip(labels, offsets, strict=True)}
    return Calibration(slope=round(max(slope, 0.2), 4), bias=round(bias, 4), class_biases=own)


def calibrated(found: Boxes, calibration: Calibration, classes: Sequence[str]) -> Boxes:
    """What a model with this calibration gives in place of `found`, best first."""
    biases = np.array(calibration.biases(list(classes)))[found.labels]
    scores = _sigmoid(calibration.slope * _logit(found.scores) + biases).astype(np.float32)
    return replace(found, scores=scores).best_first()
