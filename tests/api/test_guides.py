"""Enrolled classes are found by the guided locator."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

import growdet
from growdet.prototypes.guides import MAPS, MOST_GUIDING, FilterFit, guide_maps
from growdet.structures import box_iou

SIDE = 392


def cloth(seed, margin=0.0):
    """Six patches of another weave on a striped cloth, and their boxes with a margin, as a share of the side."""
    rng, grid = np.random.default_rng(seed), np.mgrid[:SIDE, :SIDE]
    shade = np.sin(grid[0] / 1.5)
    corners = np.array([(20 + 120 * (at % 3), 30 + 180 * (at // 3)) for at in range(6)])
    corners, sides = corners + rng.integers(0, (35, 90), (6, 2)), rng.integers(48, 66, (6, 1))
    for (x, y), (side,) in zip(corners, sides, strict=True):
        shade[y : y + side, x : x + side] = np.sin(grid[1] / 1.5)[y : y + side, x : x + side]
    pixels = (128 + 50 * shade + rng.normal(0, 8, shade.shape)).clip(0, 255).astype(np.uint8)
    boxes = np.hstack([corners - margin * sides, corners + (1 + margin) * sides])
    return Image.fromarray(pixels).convert("RGB"), boxes


def flaws(margin, boxed=6):
    photos = [cloth(seed, margin) for seed in range(2)]
    return growdet.load("base").enroll(
        [(photo, [("flaw", box) for box in boxes[:boxed]]) for photo, boxes in photos]
    )


def overlaps(model, photo, truth, conf=None):
    """For each true box."""
    found = model.predict(photo, conf=conf).boxes
    return box_iou(truth, found.xyxy[found.labels == model.classes.index("flaw")]).max(1, initial=0)


@pytest.fixture(scope="module")
def tight():
    return flaws(0.0)


def test_a_flaw_that_is_no_object_is_found(tight):
    assert overlaps(tight, *cloth(9)).min() > 0.6


def test_objects_with_no_box_in_the_examples_only_lower_the_scores():
    assert (overlaps(flaws(0.0, boxed=1), *cloth(9), conf=0.05) > 0.5).sum() >= 5


def test_boxes_are_as_loose_as_the_examples(tight):
    photo, truth = cloth(9, 0.15)
    assert overlaps(flaws(0.15), photo, truth).mean() > max(0.75, overlaps(tight, photo, truth).mean() + 0.1)


def test_a_photo_of_something_else_shows_none(tight):
    photo = Image.new("RGB", (SIDE, SIDE), "tan")
    ImageDraw.Draw(photo).ellipse((100, 100, 170, 160), "navy")
    assert "flaw" not in [each.name for each in tight.predict(photo)]


def test_a_blank_photo_spoils_no_guide(tight):
    grown = tight.enroll([(Image.new("RGB", (SIDE, SIDE)), [("flaw", [100, 100, 150, 150])])])
    assert grown.detector.classifier.guides.isfinite().all()
    assert np.median(overlaps(grown, *cloth(9))) > 0.5


@pytest.mark.slow
def test_a_class_that_learn_leaves_worse_than_enrolled_is_named(few_more_parts, tmp_path):
    enrolled = growdet.enroll("base", few_more_parts, classes=["gear"])
    with pytest.warns(UserWarning, match="'gear' had an estimated .* AP when enrolled"):
        learnt = enrolled.learn(
            few_more_parts, classes=["gear"], out=tmp_path / "run", epochs=1, imgsz=56, memory=0
        )
    assert enrolled.detector.is_guided and not learnt.detector.is_guided


def test_classes_that_an_image_does_not_show_leave_its_maps_nearly_alone():
    torch.manual_seed(0)
    photos, box = torch.randn(MOST_GUIDING + 20, 10, 12, 96), torch.tensor([[28.0, 42, 84, 98]])
    photos[:, 3:7, 2:6] += 2 * torch.randn(len(photos), 1, 1, 96)
    guides = torch.cat([FilterFit(photo, 14)(box) for photo in photos])
    alone, among = (guide_maps(photos[-1].permute(2, 0, 1), rows) for rows in (guides[-1:], guides))
    assert alone.shape == (MAPS, 10, 12)
    torch.testing.assert_close(among[:2, 4:6, 3:5], alone[:2, 4:6, 3:5], atol=0.05, rtol=0)
    assert alone[0, 3:7, 2:6].min() > 0.7 > 0.3 > alone[0, :, 7:].max()
