import pytest
import torch
import torch.nn.functional as F

from growdet.methods.lucir import adaptive_weight, less_forget, margin_ranking
from growdet.methods.memory import herd
from growdet.models.cosine import CosineLayer
from growdet.models.heads.yolo import YoloHead


def test_the_weight_grows_as_in_the_paper():
    weights = [adaptive_weight(5, old, 10) for old in range(50, 100, 10)]
    assert weights == pytest.approx([11.18, 12.25, 13.23, 14.14, 15.0], abs=0.01)


def test_the_loss_measures_direction_alone():
    features, weights = torch.randn(2, 8, 3, 3), torch.rand(2, 3, 3)
    assert less_forget(3 * features, features, weights).item() == pytest.approx(0, abs=1e-6)
    assert less_forget(-features, features, weights).item() == pytest.approx(2)


@pytest.mark.parametrize("seed", range(5))
def test_herding_starts_at_the_centre_and_gives_prefixes(seed):
    features = F.normalize(torch.randn(30, 6, generator=torch.Generator().manual_seed(seed)) + 1)
    order = herd(features, 99)
    assert sorted(order) == list(range(30))
    assert order[0] == (features - features.mean(0)).norm(dim=1).argmin()
    assert herd(features, 7) == order[:7]


def test_margin_ranking_sets_old_examples_against_the_two_nearest_new_classes():
    cosines = torch.tensor([[0.6, 0.9, 0.4, 0.2, 0.0], [0.9, 0.9, 0.0, 0.9, 0.9]])
    assert margin_ranking(cosines, torch.tensor([0, 2]), 2, 0.5).item() == pytest.approx(0.2)
    assert margin_ranking(cosines, torch.tensor([3, 2]), 2, 0.5) == 0
    assert margin_ranking(cosines[:, :3], torch.tensor([0, 2]), 2, 0.5).item() == pytest.approx(0.3)
    assert margin_ranking(cosines, torch.tensor([0, 2]), 5, 0.5) == 0


def test_cosines_ignore_length():
    layer, features = CosineLayer(8, 3), torch.randn(5, 8)
    cosines = layer.cosines(features)
    layer.vectors.data *= torch.tensor([[2.0], [0.1], [7.0]])
    torch.testing.assert_close(layer.cosines(3 * features), cosines)
    assert cosines.abs().max() <= 1


def test_a_linear_head_keeps_its_decisions_when_it_turns_cosine():
    head, features = YoloHead([16, 16, 16], 4), 20 * torch.randn(2, 16, 5, 5)
    before = head.class_layers[0](features)
    head.make_cosine()
    assert (before > 0).any() and torch.equal(head.class_layers[0](features) > 0, before > 0)
