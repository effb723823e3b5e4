"""The product on an NVIDIA GPU. Nothing here downloads anything."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

import growdet
from growdet.data.synthetic import KINDS, draw_scene
from growdet.models import catalog
from growdet.models.device import Device

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
GPU = "cuda"
TWO_RANKS = f"""
import torch
from growdet.training.process_group import ProcessGroup
group = ProcessGroup.join()
values = torch.full((3,), float(group.rank), device="{GPU}")
group.average([values])
assert values.tolist() == [0.5] * 3
"""


def picture():
    return draw_scene(np.random.default_rng(1), KINDS, (128, 96))[0]


def test_float32_scores_equal_the_cpus():
    torch.manual_seed(0)
    detector = catalog.build_named("yolov9-t", ["nut", "key"])
    detector.card = detector.card.but(input=replace(detector.card.input, size=128))
    for layer in detector.modules():  # so that a random network's scores depend on the picture
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            torch.nn.init.constant_(layer.weight, 0.3), torch.nn.init.constant_(layer.bias, 0.3)
    detector.train()(torch.tensor(np.array(picture())).permute(2, 0, 1)[None] / 255)
    expected, found = (
        growdet.Model(detector.eval(), device=device, precision="float32", engine="torch").predict(
            picture(), conf=0
        )
        for device in ("cpu", GPU)
    )
    expected, found = expected.boxes[:5], found.boxes[:5]
    assert len(set(expected.scores)) == 5 and found.labels.tolist() == expected.labels.tolist()
    np.testing.assert_allclose(found.scores, expected.scores, rtol=1e-4)
    np.testing.assert_allclose(found.xyxy, expected.xyxy, atol=0.05)


def test_float32_convolutions_are_not_rounded_to_tf32():
    torch.manual_seed(0)
    layer, maps = torch.nn.Conv2d(128, 128, 3), torch.randn(8, 128, 32, 32)
    expected, device = layer(maps), Device.choose(GPU, "float32")
    assert (device.place(layer)(maps.to(GPU)).cpu() - expected).abs().max() < 5e-5


@pytest.mark.filterwarnings("ignore:.*max-detections")
@pytest.mark.parametrize("precision", ["float32", None])
def test_a_model_trains_and_predicts(parts, tmp_path, precision):
    options = {"model": "yolov9-t", "start": "scratch", "imgsz": 128, "batch": 4, "epochs": 1}
    growdet.train(parts, out=tmp_path, device=GPU, precision=precision, **options)
    model = growdet.load(tmp_path, precision=precision)
    found = model.predict(picture(), conf=0)
    assert len(found) and np.isfinite(found.boxes.xyxy).all()
    assert str(model.engine).startswith(f"PyTorch on {GPU}")


def test_two_processes_average_on_however_many_gpus(tmp_path):
    (script := tmp_path / "script.py").write_text(TWO_RANKS)
    launch = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    subprocess.run([sys.executable, *launch, script], check=True, timeout=300)
