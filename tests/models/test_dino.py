import json

import pytest
import torch
from transformers import Dinov2Config, Dinov2Model

import growdet
from growdet.data.images import content_hash
from growdet.errors import ModelError
from growdet.models import catalog, hub
from growdet.models.backbones import dino
from growdet.models.catalog import DINOV2_S
from growdet.models.hub import fetch


@pytest.mark.parametrize("size", [(112, 112), (84, 196)])
def test_it_equals_the_published_model(size):
    fetch(DINOV2_S.repo, "model.safetensors")
    reference = Dinov2Model.from_pretrained(fetch(DINOV2_S.repo, "config.json").parent).eval()
    images = torch.rand(1, 3, *size, generator=torch.Generator().manual_seed(0))
    mean, deviation = (torch.tensor(values).view(3, 1, 1) for values in (dino.MEAN, dino.DEVIATION))
    with torch.no_grad():
        hidden = reference((images - mean) / deviation, output_hidden_states=True).hidden_states
        expected = torch.cat([reference.layernorm(hidden[block])[:, 1:] for block in (6, 9, 12)], -1)
    torch.testing.assert_close(dino.DinoV2(DINOV2_S)(images)[0].flatten(2).mT, expected, atol=2e-3, rtol=0)
    assert DINOV2_S.parameters <= reference.num_parameters() < DINOV2_S.parameters + 1000


@pytest.mark.slow
def test_a_second_encoder_trains_and_enrols_with_one_row_in_the_catalog(
    parts, few_more_parts, tmp_path, monkeypatch
):
    torch.manual_seed(0)
    shape = {
        "hidden_size": 32,
        "num_hidden_layers": 3,
        "num_attention_heads": 2,
        "patch_size": 8,
        "image_size": 64,
    }
    Dinov2Model(Dinov2Config(**shape)).save_pretrained(tmp_path / "tiny")
    spec = catalog.EncoderSpec(
        "tiny", content_hash(tmp_path / "tiny/model.safetensors"), 32, 2, 8, (1, 2, 3), 0
    )
    monkeypatch.setenv("GROWDET_WEIGHTS", str(tmp_path))
    monkeypatch.setitem(catalog.FAMILIES, "grow-tiny", catalog.grow_family(spec))
    growdet.train(parts, model="grow-tiny", out=tmp_path / "run", imgsz=128, epochs=15, batch=4, memory=0)
    model = growdet.load(tmp_path / "run", engine="torch")
    assert model.enroll(few_more_parts, classes=["gear"]).detector.classifier.means.shape == (3, 160)
    assert len(model.predict(parts.parent / "val/images/val_0000.jpg", conf=0.001))
    rows = [json.loads(line) for line in (tmp_path / "run/metrics.jsonl").read_text().splitlines()]
    losses = [row["loss/class"] + row["loss/box"] + row["loss/dfl"] for row in rows]
    assert sum(losses[-5:]) < 0.7 * sum(losses[:5])  # its weights are random, so it names boxes poorly


def test_an_unreachable_hub_names_the_way_round(monkeypatch):
    def unreachable(*_):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.hf_hub_download", unreachable)
    with pytest.raises(ModelError, match="GROWDET_WEIGHTS"):
        hub.fetch(DINOV2_S.repo, "absent.safetensors")


def test_a_local_folder_replaces_the_hub(monkeypatch, tmp_path):
    (tmp_path / DINOV2_S.repo).mkdir(parents=True)
    (tmp_path / DINOV2_S.repo / "model.safetensors").touch()
    monkeypatch.setenv("GROWDET_WEIGHTS", str(tmp_path))
    assert hub.fetch(DINOV2_S.repo, "model.safetensors").is_relative_to(tmp_path)
