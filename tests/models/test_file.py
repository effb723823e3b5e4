import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import growdet
from growdet.errors import ModelError
from growdet.models.card import KEY
from growdet.models.file import read_tensors, write_tensors
from growdet.models.locating import BASE

VERSION_1 = Path(__file__).with_name("version-1")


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


def test_info_needs_no_pytorch_for_a_file_that_a_command_wrote(cli, tmp_path):
    assert cli("forget", VERSION_1, "key", "--out", tmp_path / "nut.safetensors")[0] == 0
    script = "import sys; sys.modules['torch'] = None; from growdet.cli import main; main()"
    command = [sys.executable, "-c", script, "info", tmp_path / "nut.safetensors", "--json"]
    facts = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert facts == growdet.load(VERSION_1).forget("key").info()


def test_base_is_small_and_knows_coco(cli):
    facts = json.loads(cli("info", "base", "--json")[1])
    assert BASE.stat().st_size < 10e6
    assert len(facts["classes"]) == 80 and facts["classes"][0] == "person"
