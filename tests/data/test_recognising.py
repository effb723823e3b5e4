"""A guess never beats evidence, and labels that cannot be read are named."""

import pytest
from label_files import BOX, ROW, corners, image, put, voc

from growdet import check
from growdet.data.reading import read_dataset, read_splits
from growdet.errors import DataError

KITTI = "Car 0.00 0 -1.58 40.00 30.00 60.00 70.00 1.65 1.67 3.64 -0.65 1.71 46.70 -1.59"
DOTA = "imagesource:GoogleEarth\ngsd:0.5\n40 30 60 30 60 70 40 70 small-vehicle 0"
VISDRONE = "40,30,20,40,1,4,0,0"


@pytest.mark.parametrize(
    "folders", ["train valid test", "Training Validation extra", "train_images test_images", "train"]
)
def test_splits_are_not_classes(tmp_path, folders):
    for folder in folders.split():
        image(tmp_path / folder / "a.jpg")
    with pytest.raises(DataError, match="have no labels"):
        read_dataset(tmp_path)


@pytest.mark.parametrize("folders", ["car train", "invalid valid", "bullet_train test_tube"])
def test_classes_may_sound_like_splits(tmp_path, folders):
    for folder in folders.split():
        image(tmp_path / folder / "a.jpg")
    put(tmp_path / "README.txt", "Photos of 2026"), put(tmp_path / "train.txt", "car/a.jpg 0")
    assert read_dataset(tmp_path).classes == folders.split()


@pytest.mark.parametrize("folders", ["day night", "train valid", "train/day val/day"])
@pytest.mark.parametrize(
    "name", ["boxes.parquet", "{}/boxes.csv", "{}/a.json", "meta/via.json", "{}/a.tfrecord"]
)
def test_an_unread_label_file_is_named_and_rules_out_classes(tmp_path, folders, name):
    for folder in folders.split():
        image(tmp_path / folder / "a.jpg")
    file = put(tmp_path / name.format(folders.split()[0]), '{"regions": [1, 2, 3, 4]}')
    with pytest.raises(DataError, match=file.name):
        read_dataset(tmp_path)


def test_labels_beside_a_folder_of_images_rule_out_classes(tmp_path):
    image(tmp_path / "images/day/a.jpg"), put(tmp_path / "settings.json", {"sizes": [1, 2, 3, 4]})
    assert read_dataset(tmp_path / "images").crops
    put(tmp_path / "boxes.json", {"day/a.jpg": BOX})
    with pytest.raises(DataError, match=r"boxes\.json"):
        read_dataset(tmp_path / "images")


@pytest.mark.parametrize("folder", ["test", "test/day"])
def test_a_split_with_no_labels_beside_one_with_boxes(tmp_path, folder):
    image(tmp_path / "train/a.jpg"), put(tmp_path / "train/a.xml", voc()), image(tmp_path / folder / "b.jpg")
    splits = read_splits(tmp_path)
    assert (splits["train"].format, splits["train"].classes, corners(splits["train"])) == (
        "voc",
        ["cat"],
        [BOX],
    )
    assert not splits["test"].labelled


@pytest.mark.parametrize(
    ("images", "files", "format"),
    [
        ("training/image_2", {"training/label_2/a.txt": KITTI, "training/calib/a.txt": "P0: 1 2"}, "KITTI"),
        ("images", {"labels/a.txt": KITTI}, "KITTI"),
        ("images", {"labelTxt/a.txt": DOTA}, "DOTA"),
        ("train/images", {"train/labelTxt/a.txt": DOTA, "data.yaml": "train: train/images"}, "DOTA"),
        (".", {"a.txt": DOTA.splitlines()[-1]}, "DOTA"),
        ("images", {"annotations/a.txt": VISDRONE}, "VisDrone"),
        ("images", {"labels/a.txt": VISDRONE}, "VisDrone"),
        ("train", {"train/_annotations.txt": "a.jpg 40,30,60,70,0"}, "Keras YOLO"),
    ],
)
def test_other_formats_of_text_are_named(tmp_path, images, files, format):
    image(tmp_path / images / "a.png")
    for name, text in files.items():
        put(tmp_path / name, text)
    with pytest.raises(DataError, match=rf"\.txt(:1)?: holds {format} rows"):
        read_dataset(tmp_path)


@pytest.mark.parametrize("empty_folder", [False, True])
def test_a_split_that_was_not_exported_is_left_out(tmp_path, empty_folder):
    for seed, split in enumerate(("train", "valid")):
        image(tmp_path / split / "images/a.jpg", seed=seed), put(tmp_path / split / "labels/a.txt", ROW)
    if empty_folder:
        (tmp_path / "test/images").mkdir(parents=True)
    put(
        tmp_path / "data.yaml",
        "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnames: [cat]",
    )
    report = check(tmp_path)
    assert (list(report.splits), report.usable) == (["train", "val"], True)
    assert list(read_splits(tmp_path)) == ["train", "val"]
    assert read_dataset(tmp_path, purpose="eval").split == "val"
    with pytest.raises(DataError, match=r"test.images"):
        read_dataset(tmp_path, split="test")
