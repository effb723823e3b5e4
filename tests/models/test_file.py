import json
from pathlib import Path

import numpy as np
import pytest
import torch

import growdet
from growdet.errors import ModelError
from growdet.methods.memory import Memory
from growdet.models.card import KEY
from growdet.models.file import read_tensors, write_tensors
from growdet.models.locating import BASE

VERSION_1 = Path(__file__).with_name("version-1")


def test_a_model_of_format_version_1_predicts_as_it_always_did():
    model = growdet.load(VERSION_1, device="cpu", precision="float32")
    found = model.predict(VERSION_1 / "picture.jpg").to_dict()["detections"]
    expected = json.loads((VERSION_1 / "expected.json").read_text())
    assert [each["class"] for each in found] == [each["class"] for each in expected] != []
    for field, tolerance in ("box", 0.5), ("score", 0.01):
        np.testing.assert_allclose(
            [each[field] for each in found], [each[field] for each in expected], atol=tolerance
        )


def test_a_memory_of_format_version_1_opens_whole():
    model = growdet.load(VERSION_1)
    memory = Memory.read(model.ancestor.parent / "memory", model.card, model.classes)
    assert {name: len(samples) for name, samples in memory.exemplars.items()} == {"nut": 1, "key": 1}
    assert all(sample.path.is_file() and len(sample.boxes) for sample in memory.samples)


def test_saving_and_loading_changes_nothing(tmp_path):
    model = growdet.load(VERSION_1)
    model.detector.card = model.card.but(classes=["猫", "<b>../a", 'a,"b"\n'])
    model.save(tmp_path / "again.safetensors")
    again = growdet.load(tmp_path / "again.safetensors")
    assert again.card == model.card
    torch.testing.assert_close(again.detector.state_dict(), model.detector.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("seed", range(12))
def test_any_damage_is_refused(seed, tmp_path):
    content, rng = bytearray((VERSION_1 / "model.safetensors").read_bytes()), np.random.default_rng(seed)
    place = int(rng.integers(600 if seed % 2 else len(content)))
    if seed % 3:
        content[place] ^= 1 << int(rng.integers(8))
    else:
        del content[place:]
    (tmp_path / "model.safetensors").write_bytes(content)
    with pytest.raises(ModelError):
        growdet.load(tmp_path).info()


def test_a_newer_version_is_refused_as_newer(tmp_path):
    tensors, metadata = read_tensors(VERSION_1 / "model.safetensors")
    card = json.loads(metadata[KEY]) | {"format_version": 99, "new_field": 1}
    write_tensors(tmp_path / "model.safetensors", tensors, {KEY: json.dumps(card)})
    with pytest.raises(ModelError, match=r"format version 99.*upgrade growdet"):
        growdet.load(tmp_path).info()


def test_a_pickle_is_refused_and_never_run(cli, tmp_path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    torch.save({"model": Trap()}, tmp_path / "best.pt")
    code, _, err = cli("info", tmp_path / "best.pt")
    assert code == 1 and len(err.splitlines()) == 1 and "pickled" in err
    assert not (tmp_path / "ran").exists()


def test_base_is_small_and_knows_coco(cli):
    facts = json.loads(cli("info", "base", "--json")[1])
    assert BASE.stat().st_size < 10e6
    assert len(facts["classes"]) == 80 and facts["classes"][0] == "person"
