import pytest
import torch

from growdet.errors import GrowdetError
from growdet.models.device import Device


@pytest.mark.skipif(torch.accelerator.is_available(), reason="it needs a machine where no GPU works")
def test_a_card_that_is_listed_but_runs_nothing_is_passed_over(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert Device.choose().kind == "cpu"
    with pytest.raises(GrowdetError, match=r"cannot run on 'cuda'.*--device cpu"):
        Device.choose("cuda")


@pytest.mark.parametrize("name", ["tpu", "cpu:", "cpu:1", "cuda:99", "cuda:-1", "cpu:²"])
def test_a_device_that_is_not_there_is_named(name):
    with pytest.raises(GrowdetError, match="there is no device"):
        Device.choose(name)
