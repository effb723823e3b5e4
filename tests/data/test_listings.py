"""Formats in which one file lists many images: CSV, Hugging Face, Label Studio, Create ML and NDJSON."""

import shutil

import numpy as np
import pytest
from label_files import (
    BOX,
    BOX_CSV,
    ROW,
    corners,
    create_ml,
    hugging_face,
    image,
    json_lines,
    kinds,
    label_studio,
    ndjson,
    put,
    region,
    voc,
)

from growdet import check
from growdet.data.reading import read_dataset, read_splits, read_validation, split_names
from growdet.errors import DataError
from growdet.structures import Kind

OPEN_IMAGES = "ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,IsOccluded,IsGroupOf\n"
MAKESENSE = "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name,image_width,image_height\n"
CARD = """---
dataset_info:
  features:
  - name: objects
    sequence:
    - name: category
      dtype:
        class_label:
          names:
            '0': cat
---
# Pets
"""
SHORT_TASK = {"id": 1, "photo": "s3://pets/a.jpg", "label": [region()["value"]], "annotation_id": 1}
# Each tool's layout: where its image lies, and its other files, of which the first holds the labels.
LAYOUTS = {
    "roboflow csv": ("train", {"train/_annotations.csv": BOX_CSV, "README.roboflow.txt": "x"}),
    "tensorflow csv": ("images/train", {"images/train_labels.csv": BOX_CSV}),
    "tensorflow csv in data": ("images", {"data/train_labels.csv": BOX_CSV}),
    "makesense": (".", {"labels_pets_2026-01-02.csv": MAKESENSE + "cat,40,30,20,40,a.jpg,100,100"}),
    "vott": (
        ".",
        {"pets-export.csv": '"image","xmin","ymin","xmax","ymax","label"\n"a.jpg",40,30,60,70,"cat"'},
    ),
    "open images": (
        "validation/data",
        {
            "validation/labels/detections.csv": OPEN_IMAGES + "a,xclick,/m/01yrx,1,0.4,0.6,0.3,0.7,0,0",
            "validation/metadata/classes.csv": "/m/0bt9lr,dog\n/m/01yrx,cat",
        },
    ),
    "hugging face": ("data/train", {"data/train/metadata.jsonl": hugging_face(0), "README.md": CARD}),
    "hugging face by name": (".", {"metadata.jsonl": hugging_face("cat")}),
    "hugging face as a list": (
        ".",
        {
            "metadata.jsonl": json_lines(
                {"file_name": "a.jpg", "objects": [{"bbox": [40, 30, 20, 40], "label": "cat"}]}
            )
        },
    ),
    "label studio": ("photos", {"project-1-at-2026.json": label_studio(region())}),
    "label studio json-min": (".", {"project-1.json": [SHORT_TASK]}),
    "roboflow create ml": ("train", {"train/_annotations.createml.json": create_ml()}),
    "apple create ml": (".", {"annotations.json": create_ml("imagefilename", "annotation")}),
    "labelimg create ml": (".", {"a.json": create_ml()}),
    "ndjson": ("images/train", {"pets.ndjson": ndjson({"boxes": [[0, 0.5, 0.5, 0.2, 0.4]]})}),
    "ndjson outlines": (".", {"pets.ndjson": ndjson({"segments": [[0, 0.4, 0.3, 0.6, 0.3, 0.5, 0.7]]})}),
    "ndjson pose": (".", {"pets.ndjson": ndjson({"pose": [[0, 0.5, 0.5, 0.2, 0.4, 0.1, 0.1, 2]]})}),
}


def assert_one_cat(dataset):
    assert (dataset.classes, len(dataset.samples), corners(dataset)) == (["cat"], 1, [BOX])
    assert not dataset.problems


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_box_however_it_is_named(tmp_path, monkeypatch, layout):
    monkeypatch.setenv("GROWDET_CACHE", str(tmp_path / "cache"))
    root, (folder, files) = tmp_path / "set", LAYOUTS[layout]
    labels, *_ = [put(root / name, content) for name, content in files.items()]
    photo = image(root / folder / "a.jpg")
    for data in root, labels, shutil.make_archive(tmp_path / "wrapped", "zip", tmp_path, "set"):
        assert_one_cat(read_dataset(data))
    photo.unlink()
    assert_one_cat(read_dataset(root, images=image(tmp_path / "elsewhere/a.jpg").parent))


def test_a_csv_in_each_split_folder(tmp_path):
    for seed, split in enumerate(("train", "valid", "test")):
        image(tmp_path / split / "a.jpg", seed=seed), put(tmp_path / split / "_annotations.csv", BOX_CSV)
    report = check(tmp_path)
    assert (report.format, report.classes, report.problems) == ("csv", {"cat": 3}, [])
    assert read_validation(tmp_path).image_folder == tmp_path / "valid"
    put(tmp_path / "valid/_annotations.csv", "a.jpg,40,30,60,70,cat")
    with pytest.raises(DataError, match=r"valid._annotations\.csv: has no header"):
        read_dataset(tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffFile Name;Class;X Min;Y Min;X Max;Y Max\r\na.jpg;cat;40,0;30;60,00;70\r\n;;;;;\r\n",
        "Pets, second batch\n\nimage\tlabel\tx1\ty1\tx2\ty2\na.jpg\tcat\t40\t30\t60\t70",
        ',filename, class, xmin, ymin, xmax, ymax,\n0,C:\\pets\\a.jpg, "cat", 40, 30, 60, 70,',
        "image,label,xmin,ymin,xmax,ymax\na.jpg,cat,0.4,0.3,0.6,0.7\nimage,label,xmin,ymin,xmax,ymax",
    ],
)
def test_a_csv_as_people_save_it(tmp_path, text):
    image(tmp_path / "a.jpg"), put(tmp_path / "boxes.csv", text)
    assert_one_cat(read_dataset(tmp_path))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("filename,class,x,y,width,height\na.jpg,cat,50,50,20,40", "no header .* corners"),
        (BOX_CSV + "a.jpg,100,100,cat,40,,60,70", "csv:3: .*'ymin' is missing"),
        (BOX_CSV + "a.jpg,100,100,cat,40,5,30,5,60,70", "csv:3: .*8 columns"),
        (BOX_CSV.replace(",", ";").replace("60", "1.060"), "csv:2: .*1.060 .*thousands"),
        (BOX_CSV + 'a.jpg,100,100,"cat,40,30,60,70', "not valid CSV"),
        (BOX_CSV.splitlines()[0], "lists no images"),
        (BOX_CSV.encode("utf-16"), "not UTF-8"),
        (BOX_CSV.replace("ymax", "ymax,score").replace("70", "70,0.3"), "a model's results"),
    ],
)
def test_a_csv_that_could_be_misread_is_refused(tmp_path, text, message):
    image(tmp_path / "a.jpg"), put(tmp_path / "boxes.csv", text)
    with pytest.raises(DataError, match=message):
        read_dataset(tmp_path)


def test_images_that_a_csv_does_not_list(tmp_path):
    for name in "abc":
        image(tmp_path / f"images/{name}.jpg")
    put(tmp_path / "boxes.csv", BOX_CSV + "b.jpg")
    assert [s.target and len(s.boxes) for s in read_dataset(tmp_path).samples] == [1, 0, None]
    (tmp_path / "boxes.csv").rename(tmp_path / "train.csv")
    put(tmp_path / "val.csv", BOX_CSV.replace("a.jpg", "c.jpg"))
    names = {split: [s.path.stem for s in own.samples] for split, own in read_splits(tmp_path).items()}
    assert names == {"train": ["a", "b"], "val": ["c"]}


def test_two_files_for_one_image_are_not_merged(tmp_path):
    image(tmp_path / "a.jpg"), put(tmp_path / "new.csv", BOX_CSV), put(tmp_path / "old.csv", BOX_CSV)
    with pytest.raises(DataError, match="name the one to use"):
        read_dataset(tmp_path)


@pytest.mark.parametrize(("name", "text", "format"), [("a.xml", voc(), "voc"), ("a.txt", ROW, "yolo")])
def test_label_files_come_before_a_csv_made_from_them(tmp_path, name, text, format):
    image(tmp_path / "a.jpg"), put(tmp_path / name, text), put(tmp_path / "boxes.csv", BOX_CSV)
    assert read_dataset(tmp_path).format == format


def test_an_open_images_group_is_a_crowd(tmp_path):
    image(tmp_path / "a.jpg"), put(tmp_path / "boxes.csv", OPEN_IMAGES + "a,xclick,/m/01yrx,1,0,1,0,1,0,1")
    assert read_dataset(tmp_path).samples[0].boxes.kinds.tolist() == [Kind.CROWD]


def test_hugging_face_ids_with_no_names(tmp_path):
    image(tmp_path / "a.jpg"), put(tmp_path / "metadata.jsonl", hugging_face(1))
    assert read_dataset(tmp_path, classes=["dog", "cat"]).box_counts() == {"dog": 0, "cat": 1}
    put(tmp_path / "classes.txt", "dog")
    with pytest.raises(DataError, match=r"jsonl:1: .*range 0 to 0"):
        read_dataset(tmp_path)


@pytest.mark.parametrize("seed", range(5))
def test_a_label_studio_rectangle_turns_in_pixels_about_its_first_corner(tmp_path, seed):
    degrees = np.random.default_rng(seed).uniform(0, 360)
    turned = region(x=50, y=50, width=10, height=10, rotation=degrees) | {"original_width": 200}
    image(tmp_path / "a.jpg", (200, 100)), put(tmp_path / "tasks.json", label_studio(turned))
    points = 100 + 50j + np.array([0, 20, 10j, 20 + 10j]) * np.exp(1j * np.radians(degrees))
    box = [points.real.min(), points.imag.min(), points.real.max(), points.imag.max()]
    assert corners(read_dataset(tmp_path)) == [pytest.approx(box, abs=0.01)]


@pytest.mark.parametrize(
    "values",
    [
        [{"points": [[40, 30], [60, 30], [50, 70]], "polygonlabels": ["cat"]}],
        [{"x": 50, "y": 50, "radiusX": 20, "radiusY": 10, "rotation": 90, "ellipselabels": ["cat"]}],
        [
            {"x": 40, "y": 30, "width": 20, "height": 40} | more
            for more in ({}, {"labels": ["cat"]}, {"text": ["x"]})
        ],
    ],
)
def test_label_studio_shapes(tmp_path, values):
    results = [region() | {"value": value} for value in values] + [{"id": "c", "value": {"choices": ["day"]}}]
    image(tmp_path / "a.jpg")
    assert_one_cat(read_dataset(put(tmp_path / "tasks.json", label_studio(*results))))


def test_only_submitted_label_studio_annotations_are_labels(tmp_path):
    drawn, moved = {"result": [region()]}, {"result": [region(x=0)]}
    tasks = {
        "a": {"annotations": [drawn | {"ground_truth": True}, moved]},
        "b": {"annotations": [{"result": []}]},
        "c": {"annotations": [{"result": [], "was_cancelled": True}]},
        "d": {"annotations": [], "predictions": [drawn]},
    }
    listed = [
        {"data": {"image": image(tmp_path / f"{name}.jpg").name}} | task for name, task in tasks.items()
    ]
    dataset = read_dataset(put(tmp_path / "tasks.json", listed))
    assert [s.target and len(s.boxes) for s in dataset.samples] == [1, 0, None, None]
    assert (corners(dataset), kinds(dataset)) == ([BOX], ["listed_twice", "no_label_file", "no_label_file"])


def test_ndjson_gives_its_own_splits_and_downloads_nothing(tmp_path):
    text = ndjson({"boxes": [[0, 0.5, 0.5, 0.2, 0.4]]}) + json_lines({"file": "b.jpg", "split": "val"})
    data = put(tmp_path / "pets.ndjson", text)
    assert split_names(data) == ["train", "val"]
    with pytest.raises(DataError, match=r"downloads nothing.*--images"):
        read_dataset(data)
    image(tmp_path / "a.jpg"), image(tmp_path / "b.jpg")
    assert (corners(read_dataset(data)), corners(read_validation(data))) == ([BOX], [])
