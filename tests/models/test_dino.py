import pytest
import torch
from transformers import Dinov2Model

from growdet.errors import ModelError
from growdet.models import hub
from growdet.models.backbones import dino


@pytest.mark.parametrize("size", [(112, 112), (84, 196)])
def test_it_equals_the_published_model(size):
    reference = Dinov2Model.from_pretrained(dino.REPO).eval()
    images = torch.rand(1, 3, *size, generator=torch.Generator().manual_seed(0))
    mean, deviation = (torch.tensor(values).view(3, 1, 1) for values in (dino.MEAN, dino.DEVIATION))
    with torch.no_grad():
        hidden = reference((images - mean) / deviation, output_hidden_states=True).hidden_states
        expected = torch.cat([reference.layernorm(hidden[block])[:, 1:] for block in (6, 9, 12)], -1)
    torch.testing.assert_close(dino.DinoV2()(images)[0].flatten(2).mT, expected, atol=2e-3, rtol=0)
    assert dino.DinoV2.frozen_parameters <= reference.num_parameters() < dino.DinoV2.frozen_parameters + 1000


def test_an_unreachable_hub_names_the_way_round(monkeypatch):
    def unreachable(*_):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.hf_hub_download", unreachable)
    with pytest.raises(ModelError, match="GROWDET_WEIGHTS"):
        hub.fetch(dino.REPO, "absent.safetensors")


def test_a_local_folder_replaces_the_hub(monkeypatch, tmp_path):
    (tmp_path / dino.REPO).mkdir(parents=True)
    (tmp_path / dino.REPO / "model.safetensors").touch()
    monkeypatch.setenv("GROWDET_WEIGHTS", str(tmp_path))
    assert hub.fetch(dino.REPO, "model.safetensors").is_relative_to(tmp_path)
