import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from growdet.errors import ModelError
from growdet.models import catalog
from growdet.models.blocks import CrossLinks, fuse
from growdet.models.file import load_detector, save_detector
from growdet.models.yolov9 import build_pgi
from growdet.structures import Boxes, Target

EIGHTY = [f"class {index}" for index in range(80)]
TARGETS = [Target(Boxes.of([[4, 6, 40, 50], [30, 8, 60, 30]], [0, 1])), Target(Boxes.of())]


def count(model):
    return sum(parameter.numel() for parameter in model.parameters())


def built(name, classes=("a", "b")):
    torch.manual_seed(0)
    return catalog.build_named(name, classes)


@pytest.mark.parametrize(
    ("name", "options", "fused", "unfused", "with_pgi"),
    [
        ("yolov9-t", {}, 2_001_824, 2_036_544, 2_905_488),
        ("yolov9-t", {"class_width": 128}, 2_407_616, 2_442_624, 3_717_648),
        ("yolov9-s", {}, 7_105_872, 7_226_192, 9_804_480),
        ("yolov9-m", {}, 19_978_656, 20_123_984, 32_878_400),
        ("yolov9-c", {}, 25_288_752, 25_498_736, 51_182_048),
        ("yolov9-e", {}, 57_345_904, 58_114_416, 69_529_632),
    ],
)
def test_parameter_counts_are_the_published_ones(name, options, fused, unfused, with_pgi):
    with torch.device("meta"):
        model = catalog.build(built("yolov9-t", EIGHTY).card.but(architecture=name, options=options))
        assert count(model) == unfused
        assert count(model) + count(build_pgi(model)) == with_pgi
        fuse(model)
    assert count(model) == fused


@pytest.mark.parametrize(("height", "width"), [(640, 640), (32, 32), (96, 160)])
@torch.no_grad()
def test_points_cover_three_levels(height, width):
    outputs = built("yolov9-t").eval()(torch.zeros(1, 3, height, width)).outputs
    assert outputs.points.logits.shape == (1, height * width * 21 // 1024, 2)
    assert outputs.points.points[[0, 1, -1]].tolist() == [[4, 4], [12, 4], [width - 16, height - 16]]
    assert [level.shape[1:] for level in outputs.embeddings] == [
        (64, height // stride, width // stride) for stride in (8, 16, 32)
    ]


@torch.no_grad()
def test_fusion_is_exact_and_can_be_repeated():
    model, images = built("yolov9-t").double().eval(), torch.rand(1, 3, 64, 64).double()
    for norm in model.modules():
        if isinstance(norm, nn.BatchNorm2d):
            for tensor in norm.weight, norm.running_var:
                tensor.uniform_(0.5, 1.5)
            for tensor in norm.bias, norm.running_mean:
                tensor.normal_(0, 0.3)
    before = model(images).outputs.points
    for _ in range(2):
        fuse(model)
        after = model(images).outputs.points
        torch.testing.assert_close((after.sides, after.logits), (before.sides, before.logits))
    assert not any(isinstance(part, nn.BatchNorm2d) for part in model.modules())


def test_cross_links_add_each_slice_to_its_level():
    links = CrossLinks([3, 4, 5], [2, 3, 4])
    levels = [torch.rand(1, channels, side, side) for channels, side in [(3, 8), (4, 4), (5, 2)]]
    slices = [links.linears[k](levels[k]).split([2, 3, 4][: k + 1], 1) for k in range(3)]
    for j, added in enumerate(links(levels)):
        expected = sum(F.interpolate(parts[j], levels[j].shape[2:]) for parts in slices[j:])
        torch.testing.assert_close(added, expected)


def test_pgi_is_not_saved_and_changes_no_output(tmp_path):
    model, images = built("yolov9-t").eval(), torch.rand(1, 3, 64, 64)
    model.auxiliary = build_pgi(model)
    save_detector(model, tmp_path / "model")
    loaded = load_detector(tmp_path / "model")
    assert loaded.auxiliary is None
    torch.testing.assert_close(loaded.detect(images, 0.0), model.detect(images, 0.0), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("name", "taught"),
    [("yolov9-t", "backbone."), ("yolov9-m", "backbone."), ("yolov9-e", "backbone.first.")],
)
def test_pgi_teaches_the_backbone_alone(name, taught):
    model = built(name)
    model.auxiliary = build_pgi(model)
    model.losses(model(torch.rand(2, 3, 64, 64)), TARGETS)["pgi"].backward()
    for key, parameter in model.named_parameters():
        assert (parameter.grad is not None) == key.startswith((taught, "auxiliary.")), key


def test_class_biases_start_at_five_objects_an_image():
    biases = [layer.bias[0].item() for layer in built("yolov9-t", EIGHTY).head.class_layers]
    assert biases == pytest.approx([-11.537, -10.150, -8.764], abs=1e-3)


def test_a_head_can_start_at_the_averages_of_the_data():
    model = built("yolov9-t").eval()
    model.head.expect(torch.tensor([0.02, 0.001]), reach=16)
    points = model(torch.zeros(1, 3, 64, 64)).outputs.points
    assert points.logits[0, 0].tolist() == pytest.approx([math.log(0.02 / 0.98), math.log(0.001)], abs=0.01)
    assert (points.points - points.boxes[0, :, :2]).flatten().tolist() == pytest.approx([16] * 168, abs=0.5)


@torch.no_grad()
def test_decoding_keeps_exactly_the_points_over_the_threshold():
    model = built("yolov9-t")
    _, features, _, outputs = model(torch.rand(2, 3, 64, 64))
    scores = outputs.points.logits.sigmoid()
    conf = scores.amax(2).median().item()
    for image, candidates in enumerate(model.head.decode(outputs, features, conf, 300)):
        order = scores[image].amax(1).argsort(descending=True)[: (scores[image].amax(1) > conf).sum()]
        torch.testing.assert_close(
            tuple(candidates), (outputs.points.boxes[image, order], scores[image, order])
        )


@pytest.mark.parametrize("name", ["resnet10t", "test_vit", "swin_tiny_patch4_window7_224"])
def test_timm_backbones_train_at_any_size_and_reload(name, tmp_path):
    model, images = built(f"timm:{name}"), torch.rand(2, 3, 64, 96)
    model.auxiliary = build_pgi(model)
    assert all(loss.isfinite() for loss in model.losses(model(images), TARGETS).values())
    save_detector(model, tmp_path / "model")
    expected = model.eval()(images).outputs.points.logits
    torch.testing.assert_close(load_detector(tmp_path / "model")(images).outputs.points.logits, expected)


@pytest.mark.parametrize("name", ["", "nonesuch", "resnet18.nonesuch", "local-dir:weights", "../resnet18"])
def test_only_plain_timm_names_are_taken(name):
    with pytest.raises(ModelError, match="timm has no model"):
        built(f"timm:{name}")
