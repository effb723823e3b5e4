import numpy as np
import pytest
import torch

from growdet.models.assigner import BatchBoxes
from growdet.models.heads.centres import SIZE_UNIT, CentreHead, CentreOutputs, heat_targets, radii
from growdet.structures import Boxes, Kind, Target


def flat(boxes):
    return BatchBoxes.of([Target(boxes)], [Kind.OBJECT], torch.device("cpu"))


def outputs(logits, shared=None):
    _, classes, rows, columns = logits.shape
    shared = torch.zeros(1, rows, columns, 4) if shared is None else shared
    return CentreOutputs(torch.zeros(1, rows, columns, 2), shared, torch.zeros(classes, 3, 2), logits)


def test_the_radius_and_the_bell_are_centernets():
    sizes = torch.tensor([[3.0, 3], [10, 10], [64, 16]])
    assert radii(sizes).tolist() == pytest.approx([0.820, 2.733, 7.215], abs=1e-3)
    heat = heat_targets(flat(Boxes.of([[0, 0, 40, 40]])), torch.zeros(1, 1, 12, 12))[0][0, 0]
    assert heat[5, 5] == 1 and heat[5, 6].item() == pytest.approx(0.4868, abs=1e-4) and heat[5, 8] == 0


@pytest.mark.parametrize("seed", range(5))
def test_ideal_maps_decode_to_their_boxes(seed):
    rng = np.random.default_rng(seed)
    centres, reach = (
        rng.uniform(20, 28, (3, 2)) + np.array([[0, 0], [30, 0], [60, 20]]),
        rng.uniform(3, 18, (3, 2)),
    )
    boxes = Boxes.of(np.hstack([centres - reach, centres + reach]), [0, 1, 0])
    heat, centres, sizes = heat_targets(flat(boxes), torch.zeros(1, 2, 20, 32))
    shared, (column, row) = torch.zeros(1, 20, 32, 4), centres.long().T
    shared[0, row, column] = torch.cat([centres % 1, sizes / SIZE_UNIT], 1)
    (found,) = CentreHead(2, 2).decode(outputs(heat.logit(1e-4), shared), [], 0.1, 10)
    order = found.boxes[:, 2].add(found.boxes[:, 0]).argsort()
    np.testing.assert_allclose(found.boxes[order], boxes.xyxy, atol=1e-3)
    assert found.scores[order].argmax(1).tolist() == [0, 1, 0]


def test_the_loss():
    head, logits, box = CentreHead(2, 1), torch.full((1, 1, 8, 8), -100.0), Boxes.of([[8, 8, 20, 20]])
    logits[0, 0, 3, 3] = 0
    assert head.loss(outputs(logits), [Target(box)])["heat"].item() == pytest.approx(0.1733, abs=1e-4)
    sure = outputs(torch.full((1, 1, 8, 8), 100.0))
    assert all(term.isfinite() for term in head.loss(sure, [Target(Boxes.of())]).values())
    for unknown in Target(Boxes.of(), frozenset()), Target(Boxes.of([[0, 0, 32, 32]], kinds=Kind.CROWD)):
        assert head.loss(sure, [unknown])["heat"] == 0
