"""YOLOv9's assignment and losses."""

import math

import numpy as np
import pytest
import torch

from growdet.models.heads.points import DFL_GAIN, PointOutputs, point_loss
from growdet.models.ops import complete_iou
from growdet.structures import Boxes, Target

STRIDES = 8, 16, 32


def outputs_of(batch, seed=0, spread=1.0):
    """For 128-pixel images and 3 classes. Every image of the batch gets the same."""
    torch.manual_seed(seed)

    def maps(channels):
        return [spread * torch.randn(channels, 128 // s, 128 // s).expand(batch, -1, -1, -1) for s in STRIDES]

    sides = [level - spread * 0.4 * torch.arange(16).repeat(4).view(64, 1, 1) for level in maps(64)]
    return PointOutputs.of(sides, maps(3), STRIDES)


def random_target(seed, count):
    rng = np.random.default_rng(seed)
    corner = rng.uniform(0, 64, (count, 2))
    return Target(
        Boxes.of(np.hstack([corner, corner + rng.uniform(16, 64, (count, 2))]), rng.integers(3, size=count))
    )


def losses(outputs, targets):
    return point_loss(outputs, targets, outputs.assign(targets), 3)


def test_equal_logits_reach_seven_and_a_half_strides():
    outputs, targets = outputs_of(1, spread=0), [Target(Boxes.of([[8, 8, 120, 120], [0, 0, 128, 100]]))]
    torch.testing.assert_close(outputs.points - outputs.boxes[0, :, :2], 7.5 * outputs.strides.expand(-1, 2))
    assert losses(outputs, targets)["dfl"].item() == pytest.approx(DFL_GAIN * math.log(16))


@pytest.mark.parametrize("seed", range(5))
def test_a_point_has_at_most_one_object(seed):
    positives = outputs_of(1, seed).assign([random_target(seed, 12)])
    assert 0 < len(positives.point) == len(positives.point.unique())
    assert ((positives.quality >= 0) & (positives.quality <= 1)).all()


@pytest.mark.parametrize("seed", range(5))
def test_a_lone_object_gets_up_to_ten_points_inside_it(seed):
    outputs = outputs_of(1, seed)
    positives = outputs.assign([random_target(seed, 1)])
    points = outputs.points[positives.point]
    assert 0 < len(points) <= 10
    assert ((points > positives.xyxy[:, :2]) & (points < positives.xyxy[:, 2:])).all()
    overlap = complete_iou(positives.xyxy, outputs.boxes[0, positives.point])
    torch.testing.assert_close(positives.quality.max(), overlap.max())


def test_a_batch_with_no_objects_teaches_only_background():
    terms = losses(outputs_of(2), [Target(Boxes.of())] * 2)
    assert 0 < terms["class"] < math.inf
    assert terms["box"] == terms["dfl"] == 0


def test_a_crowded_image_does_not_change_the_assignment_of_its_neighbour():
    alone = outputs_of(1).assign([random_target(0, 2)])
    both = outputs_of(2).assign([random_target(0, 2), random_target(1, 30)])
    first = both.image == 0
    torch.testing.assert_close((both.point[first], both.quality[first]), (alone.point, alone.quality))


def test_duplicating_a_batch_keeps_its_mean_losses():
    target = random_target(0, 5)
    torch.testing.assert_close(losses(outputs_of(2), [target] * 2), losses(outputs_of(1), [target]))
