import csv
import json

import pytest
from label_files import BOX, coco, corners, image, put

from growdet.data.reading import read_dataset
from growdet.data.writing import write_results
from growdet.errors import DataError
from growdet.structures import Boxes, Result


def result(path="a.jpg", classes=("cat", "dog"), boxes=(BOX,)):
    return Result(str(path), 100, 100, Boxes.of(boxes, 1, 0.75), classes)


def test_jsonl_to_standard_output(capsys):
    assert write_results([result(), result(boxes=())], "jsonl", None) == 2
    lines = [json.loads(line)["detections"] for line in capsys.readouterr().out.splitlines()]
    assert lines == [[{"class": "dog", "score": 0.75, "box": BOX}], []]


def test_coco_results_carry_the_ids_of_the_data_set(tmp_path):
    photo, out = image(tmp_path / "a.jpg"), tmp_path / "found.json"
    labels = put(tmp_path / "a.json", coco(categories=[(1, "cat"), (90, "dog")], image_id="img_007"))
    results = [result(photo), result("x/0042.jpg"), result("y/42.jpg", ["dog", "fox"])]
    write_results(results, "coco", out, dataset=read_dataset(labels))
    found = json.loads(out.read_text())
    assert [(f["image_id"], f["category_id"]) for f in found] == [("img_007", 90), (42, 90), ("42-2", 91)]
    assert (found[0]["bbox"], found[0]["score"]) == ([40, 30, 20, 40], 0.75)
    write_results([result(boxes=())], "coco", out)
    assert json.loads(out.read_text()) == []


def test_csv_counts_and_formulas(tmp_path):
    write_results([result("=1+1.jpg", ["@cat", 'a,"b"'], [BOX, BOX])], "csv", out := tmp_path / "a.csv")
    rows = list(csv.reader(out.read_text().splitlines()))
    assert rows == [["image", "'@cat", 'a,"b"'], ["'=1+1.jpg", "0", "2"]]


@pytest.mark.parametrize(("format", "suffix"), [("yolo", ".txt"), ("voc", ".xml")])
def test_a_file_for_each_image(tmp_path, format, suffix):
    photo = image(tmp_path / "photos/a.jpg")
    write_results([result(photo)], format, tmp_path / "one")
    dataset = read_dataset(tmp_path / "one", images=photo.parent)
    assert (corners(dataset), dataset.box_counts()["dog"]) == ([BOX], 1)
    write_results([result("x/a.jpg"), result("y/a.jpg"), result("a.png")], format, tmp_path / "three")
    assert {path.name for path in (tmp_path / "three").glob("a*")} == {
        f"a{n}{suffix}" for n in ("", "-2", "-3")
    }
    with pytest.raises(DataError, match="name a folder"):
        write_results([], format, None)


@pytest.mark.parametrize("format", ["jsonl", "coco"])
@pytest.mark.parametrize("fault", [KeyboardInterrupt, DataError])
def test_an_interrupted_run_keeps_what_it_found(tmp_path, format, fault):
    def interrupted(count):
        yield from [result()] * count
        raise fault

    for count in (2, 0):  # a run that found nothing does not replace the one before it
        with pytest.raises(fault):
            write_results(interrupted(count), format, tmp_path / "out")
        text = (tmp_path / "out").read_text()
        assert len(json.loads(text) if format == "coco" else list(map(json.loads, text.splitlines()))) == 2
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
