import numpy as np
import pytest
import yaml
from PIL import Image

from growdet.data.synthetic import KINDS, draw_dataset, draw_scene
from growdet.errors import DataError
from growdet.structures import box_iou

SIZE = (160, 120)


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.*")}


@pytest.mark.parametrize("size", [(32, 32), SIZE, (90, 400)])
@pytest.mark.parametrize("seed", range(4))
def test_parts_lie_inside_the_picture_and_apart(seed, size):
    image, boxes = draw_scene(np.random.default_rng(seed), KINDS, size)
    assert (image.size, image.mode) == (size, "RGB")
    assert len(boxes) and (boxes.sizes > 0).all()
    assert np.array_equal(boxes.clipped((0, 0, *size)).xyxy, boxes.xyxy)
    assert np.allclose(box_iou(boxes.xyxy, boxes.xyxy), np.eye(len(boxes)))


@pytest.mark.parametrize("kind", KINDS)
def test_boxes_hold_the_parts_and_only_shadow_lies_outside(kind):
    image, boxes = draw_scene(np.random.default_rng(1), [kind], SIZE)
    bare, _ = draw_scene(np.random.default_rng(1), [], SIZE)
    change = np.asarray(image, int) - np.asarray(bare, int)
    for x1, y1, x2, y2 in boxes.xyxy.astype(int):
        inside = change[y1:y2, x1:x2]
        assert all(edge.any() for edge in (inside[0], inside[-1], inside[:, 0], inside[:, -1]))
        inside[:] = 0
    assert change.max() == 0


def test_data_set_is_yolo_with_some_empty_images(tmp_path):
    path = draw_dataset(tmp_path, classes=["gear", "nut"], train=8, val=2, seed=0, size=SIZE)
    description = yaml.safe_load(path.read_text())
    assert description["names"] == ["gear", "nut"]
    assert [len(list((tmp_path / description[split]).iterdir())) for split in ("train", "val")] == [8, 2]
    assert sum(not file.read_text() for file in tmp_path.glob("train/labels/*")) == 1
    assert len({file.read_bytes() for file in tmp_path.rglob("*.jpg")}) == 10

    _, boxes = draw_scene(np.random.default_rng([0, 0, 0]), ["gear", "nut"], SIZE)
    rows = np.loadtxt(tmp_path / "train/labels/train_0000.txt")
    centres, halves = rows[:, 1:3] * SIZE, rows[:, 3:] * SIZE / 2
    assert np.allclose(np.hstack([centres - halves, centres + halves]), boxes.xyxy, atol=0.01)
    assert rows[:, 0].tolist() == boxes.labels.tolist()
    with Image.open(tmp_path / "train/images/train_0000.jpg") as image:
        assert image.size == SIZE


def test_the_seed_fixes_every_byte(tmp_path):
    first, again, other = (
        contents(draw_dataset(tmp_path / name, classes=KINDS, train=2, val=0, seed=seed, size=SIZE).parent)
        for name, seed in [("a", 0), ("b", 0), ("c", 1)]
    )
    assert first == again != other


def test_refuses_an_unknown_part_and_an_existing_data_set(tmp_path):
    with pytest.raises(DataError, match=r"'cat'.*nut"):
        draw_dataset(tmp_path, classes=["cat"], train=1, val=0, seed=0)
    (tmp_path / "data.yaml").write_text("mine")
    with pytest.raises(DataError, match="already holds"):
        draw_dataset(tmp_path, classes=["nut"], train=1, val=0, seed=0)
    assert list(contents(tmp_path).values()) == [b"mine"]
