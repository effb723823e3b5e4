from pathlib import Path

import numpy as np
import pytest

from growdet.data.dataset import Sample
from growdet.evaluation.calibration import calibrated, fit_calibration
from growdet.evaluation.estimate import Unseen, estimate
from growdet.structures import Boxes, Target

CLASSES = ["bold", "timid"]


def photo(rng, count):
    """Boxes in a row. Each is right with a chance that its score overstates or understates."""
    xyxy, labels = [[20 * n, 0, 20 * n + 10, 10] for n in range(count)], rng.integers(2, size=count)
    logits = rng.normal(0, 1.5, count)
    found = Boxes.of(xyxy, labels, 1 / (1 + np.exp(-(logits / 1.3 - labels))))
    return Boxes.of(xyxy, labels)[rng.random(count) < 1 / (1 + np.exp(-logits))], found


@pytest.mark.parametrize("seed", range(3))
def test_calibrated_scores_are_the_share_that_is_right(seed):
    rng = np.random.default_rng(seed)
    calibration = fit_calibration(*zip(*(photo(rng, 40) for _ in range(40)), strict=True), CLASSES)
    truth, found = photo(rng, 6000)
    found = calibrated(found, calibration, CLASSES)
    right = np.isin(found.xyxy[:, 0], truth.xyxy[:, 0])
    for label in 0, 1:
        for level in 0.3, 0.8:
            near = (found.labels == label) & (abs(found.scores - level) < 0.1)
            assert right[near].mean() == pytest.approx(level, abs=0.08)


def test_ranges_hold_the_truth_and_narrow_with_more_photos():
    rng = np.random.default_rng(0)

    def estimated(photos):
        truths, found = zip(*(photo(rng, 8) for _ in range(photos)), strict=True)
        unseen = Unseen([Sample(Path(), 200, 10, Target(each)) for each in truths], found, "validation")
        return estimate(unseen, unseen.metrics(CLASSES, 0.5, "boxes"), CLASSES, "boxes")

    many, few = estimated(400), [estimated(10) for _ in range(30)]
    assert sum(low < many.ap < high for low, high in (each.ap_range for each in few)) >= 21
    assert np.ptp(many.ap_range) < 0.5 * np.mean([np.ptp(each.ap_range) for each in few])
