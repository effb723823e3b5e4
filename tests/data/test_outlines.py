"""Polygons and masks: their geometry, and their way through `convert`."""

import json

import numpy as np
import pytest
from label_files import coco, cvat, image, kinds, label_studio, labelme, put, region, yolo
from PIL import Image
from pycocotools import mask as coco_mask

import growdet
from growdet.data import rle
from growdet.data.reading import read_dataset
from growdet.structures import Affine, Boxes, Outline, RotatedBox, polygons

pytestmark = pytest.mark.filterwarnings("ignore:__array__:DeprecationWarning")  # in pycocotools
TRIANGLE = [[40, 30], [60, 50], [45, 70]]


def star(rng):
    angles = np.sort(rng.uniform(0, 2 * np.pi, rng.integers(5, 40)))
    return 50 + rng.uniform(5, 45, (len(angles), 1)) * np.column_stack([np.cos(angles), np.sin(angles)])


def outlined_coco(segmentation, **more):
    labels = coco()
    labels["annotations"][0] |= {"segmentation": segmentation} | more
    return labels


@pytest.mark.parametrize("degrees", [0, 30, 90, 135, 179.5])
def test_a_rectangle_is_its_own_rotated_box(degrees):
    corners = (box := RotatedBox(50, 40, 30, 10, degrees)).corners
    assert Outline((corners,)).rotated_box == pytest.approx(box)
    assert Outline((corners,)).area == pytest.approx(300)
    turn = np.radians(degrees)
    assert corners[1] - corners[0] == pytest.approx([30 * np.cos(turn), 30 * np.sin(turn)])


@pytest.mark.parametrize("seed", range(20))
def test_no_other_angle_gives_a_smaller_rectangle(seed):
    points, turns = star(np.random.default_rng(seed)), np.radians(np.arange(0, 90, 0.1))
    sides = [np.ptp(points @ [np.cos(each), np.sin(each)], axis=0) for each in (turns, turns + np.pi / 2)]
    box = polygons.smallest_rectangle(points)
    assert 0.99 < box.long_side * box.short_side / (sides[0] * sides[1]).min() <= 1 + 1e-9
    assert Outline((np.vstack([points, box.corners]),)).rotated_box[:4] == pytest.approx(box[:4], abs=0.05)


@pytest.mark.parametrize("seed", range(30))
def test_a_mask_with_holes_and_islands_is_traced_exactly(seed):
    rng = np.random.default_rng(seed)
    mask = rng.random((9, 13)) < rng.uniform(0.2, 0.9)
    outline = rle.decode(coco_mask.encode(np.asfortranarray(mask, np.uint8)))
    assert outline.area == mask.sum()
    assert (rle.pixels(outline, 13, 9) == mask).all()


@pytest.mark.parametrize("seed", range(10))
def test_polygons_cover_the_pixels_that_pycocotools_gives_them(seed):
    parts = [star(rng := np.random.default_rng(seed)), star(rng) + 30]
    expected = coco_mask.merge(coco_mask.frPyObjects([part.ravel().tolist() for part in parts], 100, 120))
    assert rle.encode(Outline(tuple(parts)), 120, 100)["counts"].encode() == expected["counts"]


def test_pieces_join_into_one_polygon_of_their_whole_area():
    outline = Outline((polygons.box_corners([0, 0, 4, 4]), polygons.box_corners([9, 1, 12, 3])[::-1]))
    assert polygons.signed_area(outline.polygon) == outline.area == 22


def test_outlines_follow_their_boxes():
    boxes = Boxes.of([[0, 0, 1, 1], [40, 30, 60, 70]], [0, 1]).with_outlines(
        [None, Outline((np.array(TRIANGLE),))]
    )
    (kept,) = Boxes.join([Boxes.of([0, 0, 2, 2]), boxes]).relabelled([-1, 0]).moved(Affine(2, 2)).outlines
    assert kept.bounds.tolist() == [80, 60, 120, 140]


SOURCES = {
    "coco": ("labels.json", outlined_coco([np.ravel(TRIANGLE).tolist()])),
    "labelme": ("a.json", labelme({"shape_type": "polygon", "points": TRIANGLE})),
    "cvat": ("annotations.xml", cvat('<polygon label="cat" points="40,30;60,50;45,70"/>')),
    "label studio": ("tasks.json", label_studio(region(points=TRIANGLE))),
}


@pytest.mark.parametrize("source", [*SOURCES, "yolo"])
def test_polygons_survive_convert(source, tmp_path):
    if source == "yolo":
        data = yolo(tmp_path / "in", "0 0.4 0.3 0.6 0.5 0.45 0.7")
    else:
        data = put(image(tmp_path / "in/a.jpg").with_name(SOURCES[source][0]), SOURCES[source][1]).parent
    assert read_dataset(data).samples[0].boxes.outlines is None
    for step, format in enumerate(["coco", "yolo", "coco"]):
        data = growdet.convert(data, format=format, out=tmp_path / str(step))
    (found,) = json.loads((data / "annotations.json").read_text())["annotations"]
    assert (found["segmentation"], found["bbox"]) == ([[40, 30, 60, 50, 45, 70]], [40, 30, 20, 40])
    assert found["area"] == 350 and "outline" not in found


def test_masks_survive_convert(tmp_path):
    mask = np.zeros((100, 100), np.uint8, order="F")
    mask[30:70, 40:60], mask[35:40, 45:57] = 1, 0
    given = {"size": [100, 100], "counts": coco_mask.encode(mask)["counts"].decode()}
    runs = np.diff([0, *np.flatnonzero(np.diff(mask[30:70, 40:60].ravel(), prepend=0)), 800])
    shape = f'<mask label="cat" rle="{", ".join(map(str, runs))}" left="40" top="30" width="20" height="40"/>'
    for name, text in ("labels.json", outlined_coco(given, iscrowd=1)), ("annotations.xml", cvat(shape)):
        data = put(image(tmp_path / name / "a.jpg").with_name(name), text)
        out = growdet.convert(data, format="coco", out=tmp_path / f"out {name}")
        (found,) = json.loads((out / "annotations.json").read_text())["annotations"]
        assert (found["segmentation"], found["area"]) == (given, 740)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_polygons_turn_with_their_photo(orientation, tmp_path):
    data = yolo(tmp_path, "0 0.1 0.1 0.6 0.1 0.1 0.4", size=(80, 40), orientation=orientation)
    (sample,) = read_dataset(data, outlines=True, stored_frame=True).samples
    stored = Image.fromarray(rle.pixels(Outline((np.array([[8, 4], [48, 4], [8, 16]]),)), 80, 40))
    turn = [None, None, 0, 3, 1, 5, 4, 6, 2][orientation]
    expected = np.array(stored if turn is None else stored.transpose(turn))
    assert (rle.pixels(sample.boxes.outlines[0], sample.width, sample.height) != expected).sum() < 15
    assert sample.boxes.outlines[0].bounds == pytest.approx(sample.boxes.xyxy[0], abs=1e-4)


def test_yolo_rows_of_one_set_have_one_style(tmp_path):
    def rows(text, format):
        out = growdet.convert(
            yolo(tmp_path / "in", text), format=format, out=tmp_path / "out", overwrite=True
        )
        return [
            list(map(float, row.split())) for row in (out / "labels/train/a.txt").read_text().splitlines()
        ]

    diamond, box = "1 0.5 0.1 0.9 0.5 0.7 0.7 0.3 0.3 0.4 0.2", "0 0.5 0.5 0.2 0.4"
    corners = [0, 0.4, 0.3, 0.6, 0.3, 0.6, 0.7, 0.4, 0.7]
    assert rows(f"{box}\n{diamond}", "yolo") == [corners, list(map(float, diamond.split()))]
    assert rows(diamond, "yolo-obb") == [[1, 0.5, 0.1, 0.9, 0.5, 0.7, 0.7, 0.3, 0.3]]
    assert rows(" ".join(map(str, corners)), "yolo") == [[0, 0.5, 0.5, 0.2, 0.4]]


@pytest.mark.parametrize(
    "segmentation",
    [
        [[1, 2, 3, 4, 5, 6, 7]],
        [["a"] * 6],
        [[0, 0, 1e12, 0, 5, 5]],
        [[0, 0, None, 0, 5, 5]],
        {"counts": [1]},
        {"size": [10**6, 10**6], "counts": [5, 9]},
        {"size": [100, 100], "counts": [-5, 10**12]},
        "text",
        7,
    ],
)
def test_a_faulty_outline_leaves_its_box(segmentation, tmp_path):
    data = put(image(tmp_path / "a.jpg").with_name("labels.json"), outlined_coco(segmentation))
    dataset = read_dataset(data, outlines=True)
    assert dataset.samples[0].boxes.outlines == (None,)
    assert kinds(dataset) == ["dropped_outline"]
