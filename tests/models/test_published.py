"""The importer, against randomly initialised networks of the MIT-licensed LibreYOLO."""

import importlib.util
import re
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from growdet.errors import ModelError
from growdet.models.file import load_detector, save_detector
from growdet.models.published import import_weights
from growdet.models.starting import starting_model


def libre_model(size):
    """Only its file of networks is loaded, which needs nothing but torch."""
    package = importlib.util.find_spec("libreyolo")
    if package is None:
        pytest.skip("needs: pip install --no-deps libreyolo==1.6.0")
    spec = importlib.util.spec_from_file_location("libre", Path(package.origin).parent / "models/yolo9/nn.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    torch.manual_seed(0)
    model = module.LibreYOLO9Model(size)
    # Statistics of real activations, or the signal would fade and any wiring would give the same outputs.
    for norm in model.modules():
        if isinstance(norm, nn.BatchNorm2d):
            norm.momentum = 1.0
            nn.init.uniform_(norm.weight, 0.3, 0.6)
            nn.init.normal_(norm.bias, 0, 0.3)
    with torch.no_grad():
        model(torch.rand(4, 3, 64, 96))
    return model.eval()


@pytest.fixture(scope="module")
def tensors():
    return libre_model("t").enable_aux().state_dict()


def saved(content, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.save(content, path)
    return path


def as_mtl(key):
    rows = {"conv0": 0, "conv1": 1, "elan1": 2, "down2": 3, "elan2": 4, "down3": 5, "elan3": 6, "down4": 7}
    rows = {f"backbone.{name}": row for name, row in (rows | {"elan4": 8, "spp": 9}).items()}
    neck = {"elan_up1": 12, "elan_up2": 15, "down1": 16, "elan_down1": 18, "down2": 19, "elan_down2": 21}
    rows |= {f"neck.{name}": row for name, row in neck.items()}
    part, name, rest = key.split(".", 2)
    if part == "head" and name in ("cv2", "cv3"):
        return f"22.heads.{rest[0]}.{'anchor' if name == 'cv2' else 'class'}_conv{rest[1:]}"
    row = rows.get(f"{part}.{name}", 30)
    return f"{row}." + re.sub(r"\bm\.", "bottleneck.", rest.replace("cv", "conv"))


@pytest.mark.parametrize("size", "tsmc")
@torch.no_grad()
def test_imported_weights_give_the_same_outputs(size, tmp_path):
    theirs, images = libre_model(size), torch.rand(1, 3, 64, 96)
    ours = import_weights(saved({"model": theirs.state_dict(), "nc": 80}, tmp_path / "w.pt"))
    expected, points = theirs(images)["predictions"].mT, ours(images).outputs.points
    assert ours.card.architecture == f"yolov9-{size}"
    torch.testing.assert_close(points.boxes, expected[..., :4], rtol=1e-3, atol=0.02)
    torch.testing.assert_close(points.logits.sigmoid(), expected[..., 4:], rtol=2e-3, atol=0)
    assert not torch.allclose(ours(images.flip(3)).outputs.points.boxes, points.boxes, atol=0.2)


def test_both_layouts_give_one_model(tensors, tmp_path):
    assert as_mtl("backbone.elan2.cv2.0.m.0.cv1.conv2.conv.weight") == (
        "4.conv2.0.bottleneck.0.conv1.conv2.conv.weight"
    )
    checkpoint = {"state_dict": {f"model.model.{as_mtl(key)}": value for key, value in tensors.items()}}
    first = import_weights(saved(tensors, tmp_path / "a.pt")).state_dict()
    assert len(first) == 1338
    torch.testing.assert_close(import_weights(saved(checkpoint, tmp_path / "b.pt")).state_dict(), first)


@pytest.mark.parametrize(
    ("key", "value", "reason"),
    [
        ("neck.down1.cv.bn.bias", None, "is missing"),
        ("neck.down1.cv.bn.bias", torch.zeros(7), r"has shape \(7,\), not \(48,\)"),
        ("neck.down1.cv.bn.bias", torch.full((48,), torch.nan), "is not finite"),
        ("neck.surplus.weight", torch.zeros(1), "belongs to no layer"),
    ],
)
def test_the_first_mismatch_is_named(tensors, tmp_path, key, value, reason):
    with pytest.raises(ModelError, match=f"{key} {reason}"):
        import_weights(saved(dict(tensors) | {key: value}, tmp_path / "w.pt"))


def test_pickled_objects_are_refused_and_not_run(tmp_path):
    class Touches:
        def __reduce__(self):
            return Path.touch, (tmp_path / "touched",)

    with pytest.raises(ModelError, match="never run"):
        import_weights(saved({"model": Touches()}, tmp_path / "w.pt"))
    assert not (tmp_path / "touched").exists()


@pytest.mark.parametrize("content", [[1, 2], {"model": 3}, {"fc.weight": torch.zeros(2)}])
def test_other_files_are_refused(content, tmp_path):
    with pytest.raises(ModelError, match=r"no table|no kernel"):
        import_weights(saved(content, tmp_path / "w.pt"))


def test_coco_is_the_default_start_and_known_classes_keep_their_rows(tensors, tmp_path, monkeypatch):
    monkeypatch.setenv("GROWDET_WEIGHTS", str(tmp_path))
    saved(tensors, tmp_path / "LibreYOLO/LibreYOLO9t/LibreYOLO9t.pt")
    save_detector(starting_model("yolov9-t", None, ["toothbrush", "washer", "person"]), tmp_path / "first")
    layer = load_detector(tmp_path / "first").head.class_layers[1]
    assert layer.weight.shape == (3, 80, 1, 1)
    assert layer.weight[[0, 2]].equal(tensors["head.cv3.1.2.weight"][[79, 0]])

    again = starting_model(None, str(tmp_path / "first"), ["washer", "nut"])
    assert again.head.class_layers[1].weight[0].equal(layer.weight[1])
    assert again.head.class_towers[0][0].conv.weight.equal(tensors["head.cv3.0.0.conv.weight"])
    with pytest.raises(ModelError, match="is a yolov9-t, not a yolov9-s"):
        starting_model("yolov9-s", str(tmp_path / "LibreYOLO/LibreYOLO9t/LibreYOLO9t.pt"), ["nut"])


def test_without_the_coco_weights_the_error_names_scratch(tmp_path, monkeypatch):
    monkeypatch.setenv("GROWDET_WEIGHTS", str(tmp_path))
    with pytest.raises(ModelError, match="--from scratch"):
        starting_model("yolov9-t", None, ["nut"])


def test_a_timm_backbone_starts_from_its_pretrained_weights(tmp_path, monkeypatch):
    import timm

    monkeypatch.setenv("GROWDET_WEIGHTS", str(tmp_path))
    weights = timm.create_model("resnet10t").state_dict()
    (folder := tmp_path / "timm/resnet10t.c3_in1k").mkdir(parents=True)
    save_file(weights, folder / "model.safetensors")
    model = starting_model("timm:resnet10t.c3_in1k", "scratch", ["nut"])
    assert all(tensor.equal(weights[key]) for key, tensor in model.backbone.network.state_dict().items())
