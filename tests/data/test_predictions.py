import csv
import json

import pytest
from label_files import BOX, coco, corners, image, put

from growdet.data.coco_ids import read_ids
from growdet.data.naming import MirroredStems
from growdet.data.predictions import label_files, write_stream
from growdet.data.reading import read_dataset
from growdet.errors import DataError
from growdet.structures import Boxes, Result


def result(path="a.jpg", classes=("cat", "dog"), boxes=(BOX,)):
    return Result(str(path), 100, 100, Boxes.of(boxes, 1, 0.75), classes)


def test_jsonl_to_standard_output(capsys):
    assert write_stream([result(), result(boxes=())], "jsonl", None) == 2
    lines = [json.loads(line)["detections"] for line in capsys.readouterr().out.splitlines()]
    assert lines == [[{"class": "dog", "score": 0.75, "box": BOX}], []]


def test_coco_results_carry_the_ids_of_the_data_set(tmp_path):
    photo, out = image(tmp_path / "a.jpg"), tmp_path / "found.json"
    labels = put(tmp_path / "a.json", coco(categories=[(1, "cat"), (90, "dog")], image_id="img_007"))
    results = [result(photo), result("x/0042.jpg"), result("y/42.jpg", ["dog", "fox"])]
    write_stream(results, "coco", out, read_ids(labels))
    found = json.loads(out.read_text())
    assert [(f["image_id"], f["category_id"]) for f in found] == [("img_007", 90), (42, 90), ("42-2", 91)]
    assert (found[0]["bbox"], found[0]["score"]) == ([40, 30, 20, 40], 0.75)
    write_stream([result(boxes=())], "coco", out)
    assert json.loads(out.read_text()) == []


def test_csv_counts_and_formulas(tmp_path):
    write_stream([result("=1+1.jpg", ["@cat", 'a,"b"'], [BOX, BOX])], "csv", out := tmp_path / "a.csv")
    rows = list(csv.reader(out.read_text().splitlines()))
    assert rows == [["image", "'@cat", 'a,"b"'], ["'=1+1.jpg", "0", "2"]]


@pytest.mark.parametrize("format", ["yolo", "voc"])
def test_a_file_for_each_image(tmp_path, format):
    photo = image(tmp_path / "photos/a.jpg")
    for name, text in label_files([result(photo)], format, MirroredStems()):
        put(tmp_path / "one" / name, text)
    dataset = read_dataset(tmp_path / "one", images=photo.parent)
    assert (corners(dataset), dataset.box_counts()["dog"]) == ([BOX], 1)


def test_images_that_were_not_foreseen_keep_apart(tmp_path):
    images = [str(image(tmp_path / name)) for name in ("x/a.jpg", "y/a.jpg", "x/A.png", "x/y/a.jpg")]
    stems = map(MirroredStems().take, [*images, "rtsp://camera/../b#000001", *["image in memory"] * 2])
    assert list(stems) == ["a", "y/a", "A.png", "y/a.jpg", "b#000001", "image in memory", "image in memory-2"]


@pytest.mark.parametrize("format", ["jsonl", "coco"])
@pytest.mark.parametrize("fault", [KeyboardInterrupt, DataError])
def test_an_interrupted_run_keeps_what_it_found(tmp_path, format, fault):
    def interrupted(count):
        yield from [result()] * count
        raise fault

    for count in (2, 0):  # a run that found nothing does not replace the one before it
        with pytest.raises(fault):
            write_stream(interrupted(count), format, tmp_path / "out")
        text = (tmp_path / "out").read_text()
        assert len(json.loads(text) if format == "coco" else list(map(json.loads, text.splitlines()))) == 2
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
