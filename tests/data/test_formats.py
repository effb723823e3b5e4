import shutil

import pytest
from label_files import BOX, ROW, coco, corners, cvat, image, kinds, labelme, put, voc, voc_object, yolo

from growdet.data.reading import read_dataset, read_validation
from growdet.errors import DataError
from growdet.structures import Kind

NAMES = "names: [cat]\n"
DARKNET = {"obj.data": "classes = 1\ntrain = data/train.txt\nnames = data/obj.names\n", "obj.names": "cat\n"}
DARKNET |= {"train.txt": "data/obj_train_data/a.jpg\n", "obj_train_data/a.txt": ROW}
# Each tool's layout: where its image lies, and its other files.
LAYOUTS = {
    "ultralytics": ("images/train", {"labels/train/a.txt": ROW, "pets.yaml": NAMES + "train: images/train"}),
    "no yaml": ("images/train", {"labels/train/a.txt": ROW, "classes.txt": "cat"}),
    "roboflow yolo": (
        "train/images",
        {"train/labels/a.txt": ROW, "data.yaml": NAMES + "train: ../train/images", "README.dataset.txt": "x"},
    ),
    "roboflow darknet": ("train", {"train/a.txt": ROW, "train/_darknet.labels": "cat"}),
    "cvat yolo": ("obj_train_data", DARKNET),
    "cvat ultralytics": (
        "images/train",
        {"labels/train/a.txt": ROW, "train.txt": "data/images/train/a.jpg"}
        | {"data.yaml": "names:\n  0: cat\npath: .\ntrain: train.txt"},
    ),
    "label studio yolo": (
        "images",
        {"labels/a.txt": ROW, "classes.txt": "cat", "notes.json": {"categories": []}},
    ),
    "labelimg yolo": (".", {"a.txt": ROW, "classes.txt": "cat"}),
    "coco": (
        "train2017",
        {"annotations/instances_train2017.json": coco(), "annotations/captions_train2017.json": coco()},
    ),
    "roboflow coco": ("train", {"train/_annotations.coco.json": coco()}),
    "cvat coco": ("images/default", {"annotations/instances_default.json": coco()}),
    "label studio coco": ("images", {"result.json": coco("..\\..\\media\\upload\\1\\a.jpg")}),
    "fiftyone coco": ("data", {"labels.json": coco()}),
    "voc": (
        "VOC2007/JPEGImages",
        {"VOC2007/Annotations/a.xml": voc(), "VOC2007/ImageSets/Main/train.txt": "a"},
    ),
    "labelimg voc": (".", {"a.xml": voc(name="renamed.jpg")}),
    "voc named apart": (".", {"0001.xml": voc()}),
    "roboflow voc": ("train", {"train/a.xml": voc()}),
    "label studio voc": ("images", {"Annotations/a.xml": voc()}),
    "voc by split": ("images/train", {"annotations/train/a.xml": voc()}),
    "cvat task": ("images", {"annotations.xml": cvat()}),
    "cvat job": ("images", {"annotations.xml": cvat(job="job")}),
    "labelme": (".", {"a.json": labelme()}),
    "labelme apart": ("images", {"labels/a.json": labelme(name="..\\images\\a.jpg")}),
}


def lay_out(root, layout):
    for name, content in LAYOUTS[layout][1].items():
        put(root / name, content)
    return image(root / LAYOUTS[layout][0] / "a.jpg")


def assert_one_cat(dataset):
    assert (dataset.classes, len(dataset.samples), corners(dataset)) == (["cat"], 1, [BOX])
    assert not dataset.problems


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_box_as_a_folder_and_as_a_zip(tmp_path, monkeypatch, layout):
    monkeypatch.setenv("GROWDET_CACHE", str(tmp_path / "cache"))
    lay_out(tmp_path / "set", layout)
    assert_one_cat(read_dataset(tmp_path / "set"))
    assert_one_cat(read_dataset(shutil.make_archive(tmp_path / "flat", "zip", tmp_path / "set")))
    assert_one_cat(read_dataset(shutil.make_archive(tmp_path / "wrapped", "zip", tmp_path, "set")))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_takes_its_images_from_elsewhere(tmp_path, layout):
    lay_out(tmp_path / "set", layout).unlink()
    for folder in sorted((tmp_path / "set").rglob("*"), reverse=True):
        if folder.is_dir() and not any(folder.iterdir()):
            folder.rmdir()
    photo = image(tmp_path / "photos/a.jpg")
    assert_one_cat(read_dataset(tmp_path / "set", images=photo.parent))


def test_a_folder_per_class(tmp_path):
    for name in ("train/cat", "train/train", "val/cat"):
        image(tmp_path / name / "a.png", (30, 20))
    dataset = read_dataset(tmp_path)
    assert dataset.crops and dataset.box_counts() == {"cat": 1, "train": 1}
    assert corners(dataset) == [[0, 0, 30, 20]]
    assert read_dataset(tmp_path / "train").classes == ["cat", "train"]
    assert read_dataset(tmp_path / "val").classes == read_validation(tmp_path).classes == ["cat"]


@pytest.mark.parametrize(
    ("text", "boxes", "problems"),
    [
        (f"\ufeff\r\n{ROW}\r\n\r\n", [BOX], []),
        ("0\t0.5  0.5\t0.2 0.4 # a note, with a comma", [BOX], []),
        ("1.0 .5 5e-1 0.2 0.4 0.93", [BOX], []),
        ("0 0,5 0,5 0,2 0,4", [BOX], ["commas"]),
        ("0,0.5,0.5,0.2,0.4", [BOX], ["commas"]),
        ("0, 0.5, 0.5, 0.2, 0.4", [BOX], ["commas"]),
        (f"{ROW}\n0 0.1 0.1 0.3 0.1 0.2 0.4", [BOX, [10, 10, 30, 40]], []),
        ("0 0.5 0.1 0.9 0.5 0.5 0.9 0.1 0.5", [[10, 10, 90, 90]], []),
        ("0 0.1 0.1 0.3 nan 0.2 0.4", [], ["dropped_box"]),
    ],
)
def test_yolo_rows(tmp_path, text, boxes, problems):
    dataset = read_dataset(yolo(tmp_path, text))
    assert (corners(dataset), kinds(dataset)) == (boxes, problems)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("0,0,5,0,5,0,2,0,4", "decimal commas"),
        (ROW + " 0.5 0.5 2" * 17, "kpt_shape"),
        ("0 50 50 20 40", "look like pixels"),
        ("0 0.5 0.5", "3 fields"),
        ("0 0.5 0.5 wide 0.4", "wide"),
        *((f"{bad}{ROW[1:]}", f"id {bad} .* 0 to 2") for bad in ("3", "-1", "1.5", "cat", "inf")),
    ],
)
def test_bad_yolo_rows_name_their_line(tmp_path, row, message):
    with pytest.raises(DataError, match=rf"a\.txt:2: .*{message}"):
        read_dataset(yolo(tmp_path, f"{ROW}\n{row}"))


def test_pose_rows(tmp_path):
    assert_one_cat(read_dataset(yolo(tmp_path, f"{ROW} 0.1 0.1 0.9 0.9", NAMES + "kpt_shape: [2, 2]")))


def test_classes_txt_among_the_labels(tmp_path):
    put(tmp_path / "labels/classes.txt", "dining table\r\ncat\r\n")
    dataset = read_dataset(yolo(tmp_path, settings=""))
    assert (dataset.box_counts(), dataset.problems) == ({"dining table": 1, "cat": 0}, [])


def test_ids_with_no_names(tmp_path):
    data = yolo(tmp_path, "2" + ROW[1:], settings="")
    assert read_dataset(data).box_counts() == {"0": 0, "1": 0, "2": 1}
    assert read_dataset(data, classes=["a", "b", "c"]).box_counts() == {"a": 0, "b": 0, "c": 1}


@pytest.mark.parametrize(
    ("names", "classes"),
    [
        ("[a, b]", ["a", "b"]),
        ("{1: b, 0: a}", ["a", "b"]),
        ("[no, on, null, 007]", ["no", "on", "null", "007"]),
    ],
)
def test_yaml_names(tmp_path, names, classes):
    assert read_dataset(yolo(tmp_path, settings=f"names: {names}")).classes == classes


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("names: [a, b]\nnc: 3", "nc is 3 but there are 2"),
        ("names: [a, a]", "repeated"),
        ("names: {0: a, 2: b}", "numbered 0, 1, 2"),
        ("names: [a", "not valid YAML"),
    ],
)
def test_bad_yaml(tmp_path, settings, message):
    with pytest.raises(DataError, match=message):
        read_dataset(yolo(tmp_path, settings=settings))


@pytest.mark.parametrize(
    "paths",
    [
        "path: /home/someone/pets\ntrain: train/images",
        "train: C:\\Users\\someone\\pets\\train\\images",
        "train: /content/pets/train/images\nval:\ntest: # none",
        "train: ../train/images",
    ],
)
def test_stale_paths(tmp_path, monkeypatch, paths):
    lay_out(tmp_path / "set", "roboflow yolo")
    image(tmp_path / "train/images/other.jpg")
    put(tmp_path / "set/data.yaml", NAMES + paths)
    monkeypatch.chdir(tmp_path)
    assert read_dataset("set/data.yaml").image_folder == tmp_path / "set/train/images"
    shutil.rmtree(tmp_path / "train"), shutil.rmtree(tmp_path / "set/train")
    with pytest.raises(DataError, match=r"tried .*set.train.images"):
        read_dataset("set/data.yaml")


def test_one_split_finds_its_names_in_the_folder_above(tmp_path):
    lay_out(tmp_path, "roboflow yolo")
    for part in ("train", "train/images", "train/labels"):
        assert_one_cat(read_dataset(tmp_path / part))


def test_coco_ids(tmp_path):
    image(tmp_path / "a.jpg")
    labels = coco(
        boxes=[(0, [1, 1, 5, 5]), (90.0, [2, 2, 5, 5])],
        categories=[(90, "z"), (0, "m"), (3, "a")],
        image_id="img_007",
    )
    labels["annotations"][1]["iscrowd"] = 1
    dataset = read_dataset(put(tmp_path / "a.json", labels))
    assert list(dataset.category_ids.items()) == [("m", 0), ("a", 3), ("z", 90)]
    (sample,) = dataset.samples
    assert (sample.image_id, sample.boxes.labels.tolist()) == ("img_007", [0, 2])
    assert sample.boxes.kinds.tolist() == [Kind.OBJECT, Kind.CROWD]


@pytest.mark.parametrize(("in_valid", "classes"), [(2, ["cat", "dog"]), (0, ["pets", "cat", "dog"])])
def test_a_parent_category_with_no_boxes_in_any_split_is_dropped(tmp_path, in_valid, classes):
    for split, category in (("train", 1), ("valid", in_valid)):
        labels = coco(boxes=[(category, [1, 1, 5, 5])], categories=enumerate(["pets", "cat", "dog"]))
        for item, parent in zip(labels["categories"], ("none", "pets", "pets"), strict=True):
            item["supercategory"] = parent
        image(tmp_path / split / "a.jpg"), put(tmp_path / split / "_annotations.coco.json", labels)
    assert read_dataset(tmp_path).classes == read_validation(tmp_path).classes == classes


def test_a_coco_outline_stands_in_for_a_missing_box(tmp_path):
    labels = coco(boxes=[(1, [])])
    labels["annotations"][0]["segmentation"] = [[40, 30, 60, 30, 50, 70]]
    image(tmp_path / "a.jpg")
    assert_one_cat(read_dataset(put(tmp_path / "a.json", labels)))


def test_a_missing_image_is_not_replaced_by_its_namesake(tmp_path):
    image(tmp_path / "coco/val/a.jpg"), (tmp_path / "coco/train").mkdir()
    with pytest.raises(DataError, match=r"a\.jpg is not in .*train.*--images"):
        read_dataset(put(tmp_path / "coco/annotations/instances_train.json", coco()))
    image(tmp_path / "voc/y/a.jpg"), put(tmp_path / "voc/y/a.xml", voc())
    (
        put(tmp_path / "voc/x/a.xml", voc(voc_object("dog"))),
        put(tmp_path / "voc/copy.xml", voc(voc_object("dog"))),
    )
    dataset = read_dataset(tmp_path / "voc")
    assert (dataset.box_counts(), kinds(dataset)) == ({"cat": 1}, ["missing_image"] * 2)


@pytest.mark.parametrize("size", [(100, 100), (0, 0), None])
def test_voc_numbers_difficult_and_parts(tmp_path, size):
    part = voc_object("head", [1, 1, 9, 9]).replace("object>", "part>")
    shuffled = "<ymax>9</ymax><xmin>45.7</xmin><ymin>2</ymin><xmax>50</xmax>"
    hard = f"<object><name>cat</name><difficult>1</difficult><bndbox>{shuffled}</bndbox></object>"
    image(tmp_path / "a.jpg"), put(tmp_path / "a.xml", voc(voc_object("person", more=part) + hard, size=size))
    dataset = read_dataset(tmp_path)
    assert (dataset.classes, corners(dataset)) == (["cat", "person"], [BOX, [44.7, 1, 50, 9]])
    assert dataset.samples[0].boxes.kinds.tolist() == [Kind.OBJECT, Kind.DIFFICULT]


def test_a_bad_voc_object_names_its_line(tmp_path):
    image(tmp_path / "a.jpg"), put(tmp_path / "a.xml", voc(voc_object() + voc_object(box=[1, "", 3, 4])))
    with pytest.raises(DataError, match=r"a\.xml:3: .*'ymin' is missing"):
        read_dataset(tmp_path)


@pytest.mark.parametrize(
    "shape",
    [
        '<box label="cat" xtl="30" ytl="40" xbr="70" ybr="60" rotation="90"/>',
        '<polygon label="cat" points="40,30;60,30;50,70"/><tag label="indoors"/>',
        '<ellipse label="cat" cx="50" cy="50" rx="10" ry="20"/>',
        '<mask label="cat" left="40" top="30" width="20" height="40" rle="0, 800"/>',
    ],
)
def test_cvat_shapes(tmp_path, shape):
    image(tmp_path / "a.jpg")
    assert_one_cat(read_dataset(put(tmp_path / "job.xml", cvat(shape))))


def test_cvat_video_tracks(tmp_path):
    box = '<box frame="{}" outside="{}" xtl="40" ytl="30" xbr="60" ybr="70"/>'
    track = f'<track id="0" label="cat">{box.format(3, 0)}{box.format(4, 1)}</track>'
    image(tmp_path / "images/frame_000003.PNG"), image(tmp_path / "images/frame_000004.PNG")
    dataset = read_dataset(put(tmp_path / "annotations.xml", f"<annotations>{track}</annotations>"))
    assert (corners(dataset, 0), corners(dataset, 1), dataset.problems) == ([BOX], [], [])


def test_labelme_shapes(tmp_path):
    shapes = labelme(
        {"shape_type": "rectangle", "points": [[60, 70], [40, 30]]},
        {"shape_type": "circle", "points": [[20, 20], [23, 24]]},
        {"points": [[1, 1], [5, 1], [3, 4]], "group_id": 1, "difficult": True},
        {"points": [[7, 7], [9, 7], [8, 9]], "group_id": 1},
        {"shape_type": "point", "points": [[5, 5]]},
    )
    image(tmp_path / "a.jpg"), put(tmp_path / "a.json", shapes)
    dataset = read_dataset(tmp_path)
    assert (corners(dataset), kinds(dataset)) == ([BOX, [15, 15, 25, 25], [1, 1, 9, 9]], ["not_a_box"])
    assert len(dataset.samples[0].boxes.objects) == 2  # the group stays difficult


def test_names_in_a_yaml_come_before_classes_txt(tmp_path):
    lay_out(tmp_path, "label studio yolo")
    put(tmp_path / "classes.txt", "old name"), put(tmp_path / "data.yaml", NAMES)
    assert_one_cat(read_dataset(tmp_path))


def test_an_unrelated_labels_folder_further_up_is_not_used(tmp_path):
    lay_out(tmp_path / "images/2024/pets", "labelimg yolo"), put(tmp_path / "labels/other.txt", ROW)
    assert_one_cat(read_dataset(tmp_path / "images/2024/pets"))


def test_a_missing_split_is_not_replaced_by_the_training_images(tmp_path):
    data = yolo(tmp_path)
    put(data, f"{NAMES}train: {tmp_path / 'images'}\nval: /old/valid/images")
    assert (corners(read_dataset(data)), kinds(read_dataset(data))) == ([BOX], ["missing_split"])
    assert read_validation(data) is None
    with pytest.raises(DataError, match="cannot find /old/valid/images"):
        read_dataset(data, purpose="eval")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", coco(categories=[(1, None)]), "class name is empty"),
        ("a.json", labelme({"label": " ", "points": [[1, 1], [5, 5]]}), "class name is empty"),
        ("a.xml", voc(voc_object("")), "class name is empty"),
        ("a.xml", cvat('<box label="" xtl="1" ytl="1" xbr="5" ybr="5"/>'), "class name is empty"),
        ("a.json", "", r"a\.json is empty"),
        ("a.xml", voc()[:-5], "not valid XML"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_failed_exports(tmp_path, name, content, message):
    image(tmp_path / "a.jpg"), put(tmp_path / name, content)
    with pytest.raises(DataError, match=message):
        read_dataset(tmp_path)


def test_a_large_coco_file_is_recognised_and_a_results_file_is_not(tmp_path):
    labels = {"licenses": ["x" * 100_000]} | coco(boxes=[(1, [40, 30, 20, 40])] * 2000)
    labels["annotations"] = labels.pop("annotations")
    (
        image(tmp_path / "a.jpg"),
        put(tmp_path / "a.json", labels),
        put(tmp_path / "b.json", labels["annotations"]),
    )
    assert corners(read_dataset(tmp_path)) == [BOX]
