"""What particular tools mean by YOLO, COCO, VOC and their own formats."""

import hotcoco
import numpy as np
import pytest
from label_files import (
    BOX,
    ROW,
    VOC_BOX,
    coco,
    corners,
    cvat,
    image,
    kinds,
    labelme,
    put,
    voc,
    voc_object,
    yolo,
)

from growdet.data.formats.voc import label_xml
from growdet.data.reading import read_dataset, read_splits, read_validation
from growdet.errors import DataError
from growdet.structures import Boxes, Kind

# A file as growdet 0.1.0 wrote it.
RELEASED_VOC = """<annotation>
  <filename>a.jpg</filename>
  <size><width>100</width><height>100</height><depth>3</depth></size>
{}  <object><name>cat</name><difficult>0</difficult>\
<bndbox><xmin>40</xmin><ymin>30</ymin><xmax>60</xmax><ymax>70</ymax></bndbox></object>
</annotation>
"""


def named(dataset, index=0):
    return [dataset.classes[label] for label in dataset.samples[index].boxes.labels]


def test_voc_corners_are_pixels_counted_from_one(tmp_path):
    image(tmp_path / "a.jpg")
    put(tmp_path / "a.xml", voc(voc_object(box=[11, 11, 20, 20]) + voc_object(box=[1, 1, 100, 100])))
    assert corners(read_dataset(tmp_path)) == [[10, 10, 20, 20], [0, 0, 100, 100]]


def test_one_corner_at_zero_shows_that_every_split_counts_from_zero(tmp_path):
    for split, box in ("train", [0, 5, 9, 9]), ("val", BOX):
        image(tmp_path / split / "a.jpg"), put(tmp_path / split / "a.xml", voc(voc_object(box=box)))
    assert (corners(read_dataset(tmp_path)), corners(read_validation(tmp_path))) == ([[0, 5, 9, 9]], [BOX])


@pytest.mark.parametrize(
    "source", ["", "  <source><annotation>model-labelled by growdet</annotation></source>\n"]
)
def test_voc_files_of_the_first_release_keep_their_boxes(tmp_path, source):
    image(tmp_path / "a.jpg"), put(tmp_path / "a.xml", RELEASED_VOC.format(source))
    assert corners(read_dataset(tmp_path)) == [BOX]


@pytest.mark.parametrize("by_model", [False, True])
def test_written_voc_reads_back_exactly(tmp_path, by_model):
    boxes = [[0, 0, 100, 100], [0.25, 7.5, 0.75, 9], BOX]
    put(tmp_path / "a.xml", label_xml("a.jpg", (100, 100), Boxes.of(boxes, [0] * 3), ["cat"], by_model))
    image(tmp_path / "a.jpg")
    assert corners(read_dataset(tmp_path)) == boxes


def test_cvat_rotation_in_voc(tmp_path):
    angle = "<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes>"
    image(tmp_path / "a.jpg"), put(tmp_path / "a.xml", voc(voc_object(box=[30, 40, 70, 60], more=angle)))
    assert corners(read_dataset(tmp_path)) == [BOX]


def mask(compressed):
    if not compressed:
        return {"size": [100, 100], "counts": [4030, *[40, 60] * 19, 40, 4030]}
    pixels = np.zeros((100, 100), np.uint8, order="F")
    pixels[30:70, 40:60] = 1
    return {"size": [100, 100], "counts": hotcoco.mask.encode(pixels)["counts"].decode()}


@pytest.mark.parametrize(
    ("fields", "kind"),
    [
        ({"bbox": [30, 40, 40, 20], "segmentation": [], "attributes": {"rotation": 270.0}}, Kind.OBJECT),
        ({"segmentation": [[40, 30, 60, 30, 50, 70]], "attributes": {"rotation": 90.0}}, Kind.OBJECT),
        ({"segmentation": mask(False), "iscrowd": 1, "attributes": {"occluded": False}}, Kind.OBJECT),
        (
            {"segmentation": mask(False), "iscrowd": 1, "attributes": {"occluded": False, "is_crowd": True}},
            Kind.CROWD,
        ),
        ({"segmentation": mask(False), "iscrowd": 1}, Kind.CROWD),
        ({"segmentation": mask(False), "bbox": None}, Kind.OBJECT),
        ({"segmentation": mask(True), "bbox": [0, 0, 0, 0]}, Kind.OBJECT),
    ],
)
def test_coco_rotations_and_masks(tmp_path, fields, kind):
    labels = coco()
    labels["annotations"][0] |= fields
    image(tmp_path / "a.jpg")
    dataset = read_dataset(put(tmp_path / "a.json", labels))
    assert (corners(dataset), dataset.samples[0].boxes.kinds.tolist()) == ([BOX], [kind])
    assert kinds(dataset) == ["mostly_crowds"] * (kind == Kind.CROWD)


def track(inside, outside, marks=""):
    box = '<box frame="{}" outside="{}" xtl="40" ytl="30" xbr="60" ybr="70"/>'
    boxes = "".join(box.format(frame, int(frame == outside)) for frame in (*inside, outside))
    return f'<track label="cat" {marks}>{boxes}</track>'


def boxes_by_frame(dataset):
    return {int(s.path.stem[-6:]): s.boxes.xyxy.tolist() for s in dataset.samples}


def test_cvat_frames_are_empty_only_where_the_labeller_saw_them(tmp_path):
    for frame in range(12):
        image(tmp_path / f"frame_{frame:06d}.png", (100, 100))
    job = "<start_frame>2</start_frame><stop_frame>10</stop_frame><frame_filter>step=2</frame_filter>"
    put(
        tmp_path / "annotations.xml",
        f"<annotations><meta><job>{job}</job></meta>{track([4], 8)}</annotations>",
    )
    assert boxes_by_frame(read_dataset(tmp_path)) == {2: [], 4: [BOX], 8: [], 10: []}


def test_a_cvat_project_has_a_split_for_each_subset_and_a_size_for_each_task(tmp_path):
    tasks = ""
    for task, (subset, side) in enumerate([("Train", 200), ("Validation", 100), ("Test", 100)]):
        size = f"<original_size><width>{side}</width><height>{side}</height></original_size>"
        tasks += f"<task><id>{task}</id><subset>{subset}</subset>{size}</task>"
        for frame in 2 * task, 2 * task + 1:
            image(tmp_path / f"images/{subset}/frame_{frame:06d}.PNG", (side, side))
    tracks = track([0], 1, 'task_id="0" subset="Train"') + track([2], 3, 'task_id="1" subset="Validation"')
    meta = f"<meta><project><tasks>{tasks}</tasks></project></meta>"
    splits = read_splits(put(tmp_path / "annotations.xml", f"<annotations>{meta}{tracks}</annotations>"))
    assert {name: boxes_by_frame(dataset) for name, dataset in splits.items()} == {
        "Train": {0: [BOX], 1: []},
        "Validation": {2: [BOX], 3: []},
        "Test": {4: [], 5: []},
    }


def test_a_second_cvat_file_is_never_passed_over(tmp_path):
    for split, name in ("train", "a.jpg"), ("val", "b.jpg"):
        image(tmp_path / "images" / name), put(tmp_path / f"{split}.xml", cvat().replace("a.jpg", name))
    assert [own.samples[0].path.name for own in read_splits(tmp_path).values()] == ["a.jpg", "b.jpg"]
    put(tmp_path / "job7.xml", cvat())
    with pytest.raises(DataError, match="name the one to use"):
        read_dataset(tmp_path)


def test_a_cvat_subset_of_any_name_is_a_yolo_split(tmp_path):
    (
        put(yolo(tmp_path), "names: [cat]\npath: .\nnight: night.txt"),
        put(tmp_path / "night.txt", "data/images/a.jpg"),
    )
    assert {name: corners(own) for name, own in read_splits(tmp_path).items()} == {"night": [BOX]}


def test_a_yaml_may_list_the_images_themselves(tmp_path):
    assert corners(read_dataset(put(yolo(tmp_path), "train: [images/a.jpg]"))) == [BOX]


def test_labelme_reserved_names_are_no_classes(tmp_path):
    shapes = [
        {"label": label, "points": [[40, 30], [60, 70]]} for label in ("__ignore__", "_background_", "cat")
    ]
    image(tmp_path / "a.jpg"), put(tmp_path / "a.json", labelme(*shapes))
    dataset = read_dataset(tmp_path)
    assert (dataset.box_counts(), kinds(dataset)) == ({"cat": 1}, ["ignored_shape"])


@pytest.mark.parametrize(
    ("photo", "exported"),
    [
        ("a", "0badf00d-a"),
        ("a b", "a\xa0b"),
        ("a", "7-0badf00d-a"),
        ("my photo (1)", "0badf00d-my_photo_1"),
        ("écran", "0badf00d-%C3%A9cran"),
        ("e\u0301cran", "\xe9cran"),
        ("0badf00d-écran", "0badf00d-%C3%A9cran"),
        ("a b", "0badf00d__pets%5Ca%20b"),
    ],
)
@pytest.mark.parametrize("format", ["yolo", "yolo apart", "coco", "voc"])
def test_label_studio_renames_files(tmp_path, photo, exported, format):
    root = tmp_path / "export"
    photos = tmp_path / "photos" if format == "yolo apart" else root / "images"
    path = image(photos / f"{photo}.jpg")
    if format == "coco":
        put(root / "result.json", coco(f"images/{exported}.jpg"))
    elif format == "voc":
        put(root / f"Annotations/{exported}.xml", voc(name=f"{exported}.jpg"))
    else:
        put(root / f"labels/{exported}.txt", ROW), put(root / "classes.txt", "cat")
    dataset = read_dataset(root, images=photos if format == "yolo apart" else None)
    assert ([s.path for s in dataset.samples], corners(dataset), dataset.problems) == ([path], [BOX], [])


@pytest.mark.parametrize(("suffix", "text"), [("txt", ROW), ("xml", voc(name=""))])
def test_two_uploads_of_one_name_are_not_given_to_one_image(tmp_path, suffix, text):
    image(tmp_path / "images/a.jpg")
    put(tmp_path / f"labels/0badf00d-a.{suffix}", text), put(tmp_path / f"labels/1badf00d-a.{suffix}", text)
    with pytest.raises(DataError, match=r"0badf00d-a.* or .*1badf00d-a"):
        read_dataset(tmp_path)


@pytest.mark.parametrize(
    ("images", "labels", "listing", "settings"),
    [
        ("images/{}", "labels/{}", "labels/{}", None),
        ("images/{}", "labels/{}", "labels/{}", ""),
        ("images/{}", "labels/{}", "labels/{}", "names: [cat, dog]"),
        ("{}/images", "{}/labels", "{}", ""),
        ("{}/images", "{}/labels", "{}/labels", None),
        ("{}", "{}", "{}", None),
    ],
)
def test_a_class_list_beside_a_split_belongs_to_it(tmp_path, images, labels, listing, settings):
    for split, names in ("train", "cat\ndog"), ("val", "dog\ncat"):
        image(tmp_path / images.format(split) / "a.jpg"), put(tmp_path / labels.format(split) / "a.txt", ROW)
        put(tmp_path / listing.format(split) / "classes.txt", names)
    if settings is not None:
        put(
            tmp_path / "data.yaml",
            f"train: {images.format('train')}\nval: {images.format('val')}\n{settings}",
        )
    assert {name: named(own) for name, own in read_splits(tmp_path).items()} == {
        "train": ["cat"],
        "val": ["dog"],
    }
    assert named(read_dataset(tmp_path / images.format("val"))) == ["dog"]


def test_a_split_borrows_a_class_list_only_if_the_others_agree(tmp_path):
    for split in "train", "val", "test":
        image(tmp_path / f"images/{split}/a.jpg"), put(tmp_path / f"labels/{split}/a.txt", ROW)
    put(tmp_path / "labels/train/classes.txt", "cat\ndog"), put(tmp_path / "labels/val/classes.txt", "cat")
    assert named(read_dataset(tmp_path, split="test")) == ["cat"]
    put(tmp_path / "labels/val/classes.txt", "dog")
    with pytest.raises(DataError, match="test: has no class list"):
        read_dataset(tmp_path, split="test")


def test_names_that_look_alike_are_one_class(tmp_path):
    spellings = "café table", "café\xa0table", "cafe\u0301 table\u200b"
    objects = "".join(voc_object(name, [n + 1, *VOC_BOX[1:]]) for n, name in enumerate(spellings))
    image(tmp_path / "a.jpg"), put(tmp_path / "a.xml", voc(objects))
    assert read_dataset(tmp_path).box_counts() == {"café table": 3}
    assert read_dataset(tmp_path, classes=[spellings[1]]).box_counts() == {spellings[1]: 3}


@pytest.mark.parametrize(
    "names", ["\n\xa0\xa00:\xa0dining\xa0table\n\xa0\xa01: cat", "\xa0['dining\xa0table',\xa0'cat']"]
)
def test_yaml_pasted_from_a_web_page(tmp_path, names):
    data = yolo(tmp_path, settings=f"names:{names}")
    assert read_dataset(data).classes == ["dining table", "cat"]
