"""What holds for every format: splits, missing labels, damaged images, rotation and cleaning."""

import numpy as np
import pytest
from label_files import BOX, ROW, coco, corners, image, kinds, put, voc, voc_object, yolo
from PIL import Image

import growdet
from growdet.data.images import read_image
from growdet.data.reading import dataset_images, read_dataset, read_validation, split_names
from growdet.errors import DataError
from growdet.models import catalog


def voc_root(root, **lists):
    for split, stems in lists.items():
        put(root / f"ImageSets/Main/{split}.txt", "\n".join(stems))
        for stem in stems:
            image(root / f"JPEGImages/{stem}.jpg")
            put(root / f"Annotations/{stem}.xml", voc(name=f"{stem}.jpg"))
    return root


def test_a_validation_split_inside_the_training_split_is_not_used(tmp_path):
    voc_root(tmp_path, trainval="ab", train="a", val="b", test="c", cat_train="a")
    assert split_names(tmp_path) == ["test", "train", "trainval", "val"]
    assert read_dataset(tmp_path).split == "trainval"
    assert read_dataset(tmp_path, purpose="eval").split == "test"
    assert read_validation(tmp_path) is None
    assert read_validation(tmp_path, split="train").split == "val"
    assert read_validation(tmp_path / "ImageSets/Main/train.txt") is None
    with pytest.raises(DataError, match=r"no few split.*test, train, trainval, val"):
        read_dataset(tmp_path, split="few")


def test_a_test_split_is_never_validation(tmp_path):
    assert read_validation(voc_root(tmp_path, train="a", test="b")) is None


def test_labels_outside_the_split_are_not_read(tmp_path):
    voc_root(tmp_path, few="a", rest="b")
    put(tmp_path / "Annotations/b.xml", "<damaged")
    assert dataset_images(tmp_path, "rest") == [tmp_path / "JPEGImages/b.jpg"]
    assert not read_dataset(tmp_path, split="few").problems


def test_choosing_classes(tmp_path):
    data = yolo(tmp_path, f"{ROW}\n1 0.5 0.5 0.1 0.1\n2 0.5 0.5 0.3 0.3")
    assert list(read_dataset(data, classes=["owl", "cat"]).box_counts().items()) == [("owl", 1), ("cat", 1)]
    with pytest.raises(DataError, match="no class fox: it has cat, dog, owl"):
        read_dataset(data, classes=["fox"])


def test_missing_and_empty_label_files(tmp_path):
    data = yolo(tmp_path)
    image(tmp_path / "images/b.jpg"), image(tmp_path / "images/c.jpg")
    put(tmp_path / "labels/b.txt", " \n")
    assert [s.target and len(s.boxes) for s in read_dataset(data).samples] == [1, 0, None]
    assert [s.target and len(s.boxes) for s in read_dataset(data, purpose="eval").samples] == [1, 0, 0]
    (tmp_path / "labels/b.txt").unlink()
    with pytest.raises(DataError, match="2 of 3 images have no labels"):
        read_dataset(data, purpose="eval")
    (tmp_path / "labels/a.txt").unlink()
    with pytest.raises(DataError, match=r"labels.a\.txt"):
        read_dataset(data)


def test_damaged_images_are_skipped_and_named(tmp_path):
    data = yolo(tmp_path)
    for name, share in (("b.jpg", 0.5), ("c.jpg", 0), ("d.png", 0.5), ("e.bmp", 0.5)):
        content = image(path := tmp_path / "images" / name).read_bytes()
        put(path, content[: int(len(content) * share)])
        put(tmp_path / f"labels/{path.stem}.txt", ROW)
    with pytest.warns(UserWarning) as warned:
        metrics = growdet.evaluate(
            growdet.Model(catalog.build_named("yolov9-t", read_dataset(data).classes)), data, engine="torch"
        )
    said = " ".join(str(warning.message) for warning in warned)
    assert metrics.images == 1 and all(name in said for name in ("b.jpg", "c.jpg", "d.png", "e.bmp"))


def test_awkward_names_and_suffixes(tmp_path):
    root = tmp_path / "données 1"
    for name in ("猫 a.jpg", "a.JPG", "b.Jpeg", "c.PNG", "d.v2.jpg"):
        put(image(root / name).with_suffix(".txt"), ROW)
    dataset = read_dataset(root)
    assert [corners(dataset, index) for index in range(len(dataset.samples))] == [[BOX]] * 5


def test_two_images_with_one_label_file(tmp_path):
    data = yolo(tmp_path)
    image(tmp_path / "images/a.png")
    with pytest.raises(DataError, match=r"a\.jpg and .*a\.png"):
        read_dataset(data)


def test_a_12_bit_set_has_one_white_level(tmp_path):
    for name, value in (("dim", 257), ("bright", 4095)):
        Image.fromarray(np.full((100, 100), value, np.uint16)).save(tmp_path / f"{name}.png")
        put(tmp_path / f"{name}.txt", ROW)
    dataset = read_dataset(tmp_path)
    assert dataset.levels.white == 4095
    greys = [read_image(s.path, levels=dataset.levels).getpixel((0, 0))[0] for s in dataset.samples]
    assert greys == [255, 16]


@pytest.mark.parametrize(
    ("size", "box"), [((400, 300), [230, 10, 280, 110]), ((300, 400), [10, 20, 110, 70])]
)
def test_the_declared_size_tells_the_frame(tmp_path, size, box):
    image(tmp_path / "voc/a.jpg", (400, 300), orientation=6)
    put(tmp_path / "voc/a.xml", voc(voc_object(box=[11, 21, 110, 70]), size=size))
    labels = put(tmp_path / "a.json", coco("voc/a.jpg", [(1, [10, 20, 100, 50])], size=size))
    for dataset in read_dataset(tmp_path / "voc"), read_dataset(labels):
        assert (dataset.samples[0].width, dataset.samples[0].height, corners(dataset)) == (300, 400, [box])


@pytest.mark.parametrize("orientation", range(1, 9))
def test_stored_frame_labels_follow_their_pixels(tmp_path, orientation):
    stored = Image.new("L", (40, 20))
    stored.paste(255, (4, 2, 12, 8))
    (tags := Image.Exif())[274] = orientation
    stored.save(tmp_path / "a.png", exif=tags)
    put(tmp_path / "a.txt", "0 0.2 0.25 0.2 0.3")
    assert corners(read_dataset(tmp_path, stored_frame=True)) == [
        list(read_image(tmp_path / "a.png").getbbox())
    ]


@pytest.mark.parametrize(("size", "box"), [((200, 200), [20, 15, 30, 35]), ((200, 100), BOX)])
def test_a_wrong_declared_size_is_reported(tmp_path, size, box):
    image(tmp_path / "a.jpg"), put(tmp_path / "a.xml", voc(size=size))
    dataset = read_dataset(tmp_path)
    assert (corners(dataset), kinds(dataset)) == ([box], ["wrong_size"])


def test_each_repair_has_its_file_and_line(tmp_path):
    rows = [ROW, "0 0.9 0.5 0.204 0.4", "0 1.5 0.5 0.2 0.2", "0 0.5 0.5 0 0.2", "0 nan 0.5 0.2 0.2", ROW]
    dataset = read_dataset(yolo(tmp_path, "\n".join([*rows, "1" + ROW[1:]])))
    assert corners(dataset) == [BOX, [79.8, 30, 100, 70], BOX]
    assert kinds(dataset) == ["clipped_box", *["dropped_box"] * 3, "duplicate_box"]
    places = [(problem.file, problem.line) for problem in dataset.problems]
    assert places == [(str(tmp_path / "labels/a.txt"), line) for line in range(2, 7)]


def test_edits_show_at_once_and_nothing_is_written(tmp_path):
    data = yolo(tmp_path)
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    assert read_dataset(data).box_counts()["cat"] == 1
    assert before == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    put(tmp_path / "labels/a.txt", "1" + ROW[1:])
    assert read_dataset(data).box_counts() == {"cat": 0, "dog": 1, "owl": 0}
    put(data, "train: images\nnames: [cat]")
    with pytest.raises(DataError, match="range 0 to 0"):
        read_dataset(data)


def test_what_is_not_a_data_set(tmp_path):
    with pytest.raises(DataError, match="does not exist"):
        read_dataset(tmp_path / "nowhere")
    with pytest.raises(DataError, match="holds no data set"):
        read_dataset(tmp_path)
    with pytest.raises(DataError, match="is not a data set"):
        read_dataset(image(tmp_path / "a.jpg"))
    with pytest.raises(DataError, match="1 of 1 images have no labels"):
        read_dataset(tmp_path)


def test_classes_that_are_spelt_almost_alike_are_pointed_out(tmp_path):
    Image.new("RGB", (100, 100)).save(tmp_path / "a.png")
    put(tmp_path / "a.txt", ROW)
    put(tmp_path / "classes.txt", "nut\nNUT\nnut.\nｎｕｔ\nnuts\na\nA\n")
    dataset = read_dataset(tmp_path)
    assert dataset.classes == ["nut", "NUT", "nut.", "ｎｕｔ", "nuts", "a", "A"]
    assert [problem.file for problem in dataset.problems] == ["class 'NUT'", "class 'nut.'", "class 'ｎｕｔ'"]


def test_photos_with_no_labels_lead_to_the_page_and_back(tmp_path):
    image(tmp_path / "a.jpg")
    with pytest.raises(DataError, match="label the photos with growdet ui"):
        read_dataset(tmp_path)
    (tmp_path / ".growdet").mkdir()
    with pytest.raises(DataError, match="download them there"):
        read_dataset(tmp_path)
