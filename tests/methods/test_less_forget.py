import pytest
import torch
import torch.nn.functional as F

from growdet.methods.incremental import adaptive_weight, less_forget
from growdet.methods.memory import herd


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
