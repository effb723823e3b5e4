import numpy as np
import pytest
from PIL import Image

from growdet.data.augment import varied_view
from growdet.data.dataset import Sample
from growdet.data.views import InputRule, loader
from growdet.structures import Affine, Boxes, Target, box_cover, box_iou


def painted(folder, rng):
    """A black image with one red rectangle, and its label."""
    width, height = rng.integers(120, 500, 2).tolist()
    x, y = rng.integers(0, 50, 2)
    box = [x, y, x + rng.integers(30, 70), y + rng.integers(30, 70)]
    image = Image.new("RGB", (width, height))
    image.paste((255, 0, 0), tuple(map(int, box)))
    image.save(folder / "a.png")
    return Sample(folder / "a.png", width, height, Target(Boxes.of([box])))


@pytest.mark.parametrize("seed", range(30))
def test_boxes_follow_their_pixels_into_every_view(seed, tmp_path):
    rng = np.random.default_rng(seed)
    sample, rule = painted(tmp_path, rng), InputRule(224, ("stretch", "letterbox")[seed % 2], 28)
    for view in *rule.views(sample), varied_view(sample, [sample], rule, (224, 196), rng):
        pixels = view.render(loader()).astype(int)
        red = pixels[..., 0] - pixels[..., 1] > 127
        inner, outer = np.zeros_like(red), np.zeros_like(red)
        for x1, y1, x2, y2 in view.target().boxes.xyxy.round().astype(int):
            inner[y1 + 1 : max(y2 - 1, 0), x1 + 1 : max(x2 - 1, 0)] = True
            outer[max(y1 - 1, 0) : y2 + 1, max(x1 - 1, 0) : x2 + 1] = True
        assert red[inner].all() and not red[~outer].any()


@pytest.mark.parametrize("seed", range(20))
def test_affines_invert_and_keep_overlaps(seed):
    rng = np.random.default_rng(seed)
    affine = Affine(*rng.choice([-1, 1], 2) * rng.uniform(0.2, 5, 2), *rng.uniform(-99, 99, 2))
    boxes = np.sort(rng.uniform(0, 100, (6, 2, 2)), 1).reshape(-1, 4)
    moved = affine.map_boxes(boxes)
    np.testing.assert_allclose(affine.inverse().map_boxes(moved), boxes, atol=1e-9)
    np.testing.assert_allclose(box_iou(moved, moved), box_iou(boxes, boxes), atol=1e-9)


@pytest.mark.parametrize("seed", range(20))
def test_a_small_object_lies_whole_in_some_tile(seed):
    rng = np.random.default_rng(seed)
    size = rng.integers(300, 5000, 2)
    corners = rng.uniform(0, size - 60, (200, 2))
    windows = np.array(InputRule(448, "stretch", 28, tile=448).windows(*size.tolist()))
    assert box_cover(np.hstack([corners, corners + 60]), windows).max(1) == pytest.approx(1)
