import math

import numpy as np
import pytest
import torch

from growdet.data.dataset import Dataset, Sample
from growdet.data.folds import hold_out
from growdet.methods import pseudo
from growdet.methods.domain import DomainClassifier, reverse_gradient
from growdet.structures import Boxes, Kind, Target


def apart(scores, labels=0):
    return Boxes.of([[20 * n, 0, 20 * n + 10, 10] for n in range(len(scores))], labels, scores)


def test_thresholds_are_ranks():
    found = [apart(np.arange(0.95, 0, -0.1))]
    five = pseudo.Thresholds.by_rank(found, np.array([5]))
    assert (five.low[0], five.high[0]) == pytest.approx((0.55, 0.75))
    rising = [pseudo.Thresholds.by_rank(found, np.array([count])) for count in range(1, 30)]
    for name, floor in ("low", pseudo.LEAST_LOW), ("high", pseudo.LEAST_HIGH):
        values = [getattr(each, name)[0] for each in rising]
        assert values == sorted(values, reverse=True) and values[-1] == floor


def test_the_cases_partition_the_labels():
    labels = pseudo.Thresholds(np.array([0.25]), np.array([0.375])).assign(apart([0.7, 0.375, 0.25, 0.2]))
    assert labels.kinds.tolist() == [Kind.OBJECT, Kind.OBJECT, Kind.UNCERTAIN]
    assert labels.scores.tolist() == [1, 0.75, 0.25]


def test_sure_detections_beyond_the_expected_count_are_not_background():
    found = apart([0.9, 0.8, 0.7, 0.6, 0.2])
    labels = pseudo.Thresholds.by_rank([found], np.array([1])).capped().assign(found)
    assert labels.kinds.tolist() == [Kind.OBJECT] * 4 + [Kind.UNCERTAIN]


def test_scores_fall_only_in_a_pool_with_fewer_objects_than_expected():
    found = [apart([0.5, 0.5], [0, 1]), Boxes.of()]
    assert pseudo.discounted(found, np.array([2.0, 0]))[0].scores.tolist() == [0.5, 0.5]
    sparse = pseudo.discounted(found, np.array([7 / pseudo.USUAL_YIELD, 0]))
    assert sparse[0].scores.tolist() == pytest.approx([0.2, 0.5]) and len(sparse[1]) == 0


def test_an_object_keeps_its_best_name():
    found = Boxes.of([[0, 0, 10, 10], [0, 0, 10, 11], [20, 0, 30, 10]], [1, 0, 0], [0.9, 0.5, 0.4])
    assert pseudo.one_label_each(found).scores.tolist() == pytest.approx([0.9, 0.4])
    assert len(pseudo.one_label_each(Boxes.of())) == 0


def test_guesses_yield_to_true_labels():
    target = Target(apart([1.0]), known=frozenset({0}))
    filled = pseudo.filled_in(
        target, pseudo.soft_labels(apart([0.9, 0.8, 0.8, 0.3, 0.1], [1, 0, 1, 1, 1]), 0.5)
    )
    assert filled.boxes.labels.tolist() == [0, 0, 1, 1]
    assert filled.boxes.kinds.tolist() == [Kind.OBJECT, Kind.UNCERTAIN, Kind.OBJECT, Kind.UNCERTAIN]
    assert filled.boxes.scores.tolist() == pytest.approx([1, 0.2, 0.8, 0.3])


def test_the_domain_loss_reverses_the_features_gradient():
    values = torch.randn(5, requires_grad=True)
    assert torch.equal(reverse_gradient(values), values)
    reverse_gradient(values).sum().backward()
    assert values.grad.tolist() == [-1] * 5

    classifier = DomainClassifier([4])
    for parameter in classifier.parameters():
        torch.nn.init.zeros_(parameter)
    assert classifier([torch.randn(2, 4, 3, 3)], [torch.randn(1, 4, 5, 5)]).item() == pytest.approx(
        math.log(2) / 4
    )


@pytest.mark.parametrize("seed", range(10))
def test_holding_out_never_takes_a_class_away(seed, tmp_path):
    labels = np.random.default_rng(seed).integers(0, 8, (12, 2))
    samples = [
        Sample(tmp_path / str(n), 50, 50, Target(apart([1, 1], pair))) for n, pair in enumerate(labels)
    ]
    dataset, held = Dataset(list("abcdefgh"), samples), hold_out([[sample] for sample in samples], 3, seed)
    rest = Dataset(dataset.classes, [sample for sample in samples if sample not in held])
    assert 0 < len(held) <= 3 and len(rest.samples) + len(held) == 12
    assert all(rest.box_counts()[name] for name, count in dataset.box_counts().items() if count)


def test_augmented_passes_agree_on_one_label_and_a_mirror_cannot_rename_it():
    plain = Boxes.of([[0, 0, 10, 10], [50, 0, 60, 10]], [0, 2], [0.6, 0.3])
    mirror = Boxes.of([[0, 0, 10, 12]], 1, 0.6)
    found = pseudo.agreed([plain, mirror, mirror], [False, True, True])
    assert found.labels.tolist() == [0, 2] and found.scores.tolist() == pytest.approx([0.6, 0.1])
    np.testing.assert_allclose(found.xyxy, [[0, 0, 10, 34 / 3], [50, 0, 60, 10]], atol=1e-4)
    assert len(pseudo.agreed([Boxes.of(), Boxes.of()], [False, True])) == 0
    assert pseudo.agreed([Boxes.of(), mirror], [False, True]).scores.tolist() == pytest.approx([0.3])
