import numpy as np
import pytest
import torch

import growdet
from growdet.models.assigner import BatchBoxes
from growdet.models.heads.anchors import ANCHORS, OBJECT_GAINS, AnchorHead, Slots
from growdet.structures import Boxes, Kind, Target

BOX = [[21, 30, 41, 55]]


def slots(stride=8, side=96, classes=3):
    generator, shape = torch.Generator().manual_seed(0), (1, side // stride, side // stride, 3)
    return Slots(
        stride, *(torch.randn(*shape, n, generator=generator).requires_grad_() for n in (5, classes))
    )


def gradients(boxes):
    level = slots()
    sum(AnchorHead(4, 3).loss([level], [Target(boxes)]).values()).backward()
    return level


def test_a_640_pixel_input_has_25200_slots():
    outputs = AnchorHead(4, 2)([torch.zeros(1, 4, 640 // stride, 640 // stride) for stride in ANCHORS])
    assert sum(level.places[..., 0].numel() for level in outputs) == 25_200


@pytest.mark.parametrize("seed", range(5))
def test_every_matched_slot_can_give_its_box(seed):
    rng, level = np.random.default_rng(seed), slots()
    centre, size = torch.tensor(rng.uniform(30, 60, 2)).float(), torch.tensor(rng.uniform(10, 38, 2)).float()
    box = torch.cat([centre - size / 2, centre + size / 2])
    _, slot = level.match(BatchBoxes.of([Target(Boxes.of(box.numpy()))], [Kind.OBJECT], box.device))
    _, row, column, anchor = slot
    assert len(row) == 9
    doubled = torch.cat(
        [centre / 8 + 0.5 - torch.stack([column, row], 1), (size / level.anchors[anchor]).sqrt()], 1
    )
    level.places.data[(*slot, slice(4))] = (doubled / 2).logit()
    torch.testing.assert_close(level.boxes()[slot], box.expand(9, 4), atol=1e-3, rtol=0)


def test_an_uncertain_label_teaches_its_score_alone():
    boxes = Boxes.of(BOX, 1, 0.4, Kind.UNCERTAIN)
    level = gradients(boxes)
    assert not level.classes.grad.any() and not level.places.grad[..., :4].any()
    _, slot = level.match(BatchBoxes.of([Target(boxes)], [Kind.UNCERTAIN], torch.device("cpu")))
    objectness = level.places[..., 4]
    wanted = (objectness[slot].sigmoid() - 0.4) * OBJECT_GAINS[8] / objectness.numel()
    torch.testing.assert_close(level.places.grad[..., 4][slot], wanted)


def test_a_reliable_label_counts_as_a_true_one():
    reliable, true = gradients(Boxes.of(BOX, 1, 0.6)), gradients(Boxes.of(BOX, 1))
    assert torch.equal(reliable.places.grad, true.places.grad)
    assert torch.equal(reliable.classes.grad, true.classes.grad)


def test_a_sure_label_wins_its_slots_in_any_order():
    sure, unsure = Boxes.of(BOX, 2), Boxes.of(BOX, 1, 0.9, Kind.UNCERTAIN)
    for both in [sure, unsure], [unsure, sure]:
        assert torch.equal(gradients(Boxes.join(both)).places.grad, gradients(sure).places.grad)


def test_an_empty_image_is_all_background():
    level = gradients(Boxes.of())
    assert (level.places.grad[..., 4] > 0).all()


@pytest.mark.filterwarnings("ignore:the teacher is sure of nothing")
@pytest.mark.slow
def test_a_dense_detector_trains_with_a_pool_learns_and_exports(few_parts, few_more_parts, tmp_path):
    options = {"imgsz": 64, "batch": 5, "epochs": 2, "memory": 1}
    model = growdet.train(
        few_parts, model="dense-r18", unlabeled=few_more_parts, out=tmp_path / "a", **options
    )
    log = (tmp_path / "a/metrics.jsonl").read_text()
    assert "loss/domain" in log and "loss/pool" in log
    grown = model.learn(few_more_parts, classes=["gear"], out=tmp_path / "b", **options)
    assert growdet.load(grown.export(tmp_path / "model.onnx")).classes == ["nut", "key", "gear"]
