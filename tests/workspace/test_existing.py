"""Folders whose labels are in one file that lists many photos."""

import json

import pytest
from label_files import BOX, create_ml, hugging_face, image, label_studio, ndjson, put, region

from growdet.api.workspace import Workspace
from growdet.data.reading import read_dataset

CSV = "filename,class,xmin,ymin,xmax,ymax\na.jpg,cat,40,30,60,70\n"
LISTINGS = {
    "boxes.csv": CSV,
    "metadata.jsonl": hugging_face("cat"),
    "export.ndjson": ndjson({"boxes": [[0, 0.5, 0.5, 0.2, 0.4]]}),
    "tasks.json": json.dumps(label_studio(region())),
    "_annotations.createml.json": json.dumps(create_ml()),
}


def with_faulty_copy(name, text):
    """The record of a.jpg again, for ba.jpg and with a value that is no number."""
    record = text[1:-1] if name.endswith(".json") else text.splitlines()[-1]
    record = record.replace("a.jpg", "ba.jpg").replace("40", '"wide"').replace("0.4", '"wide"')
    return f"{text[:-1]}, {record}]" if name.endswith(".json") else f"{text}{record}\n"


@pytest.fixture
def folder(tmp_path):
    image(tmp_path / "set/ba.jpg", seed=1)
    return image(tmp_path / "set/a.jpg").parent


@pytest.mark.parametrize("name", LISTINGS)
def test_its_boxes_are_loaded_and_can_be_downloaded(folder, tmp_path, name):
    put(folder / name, LISTINGS[name])
    with Workspace(folder) as workspace:
        record = workspace.labels.record("a.jpg")
        assert [each.name for each in workspace.labels.classes()] == ["cat"]
        assert ([mark.box for mark in record.marks], record.done) == ([pytest.approx(BOX)], True)
        assert not workspace.labels.record("ba.jpg").done and not workspace.faults
        workspace.save_labels(tmp_path / "out")
    assert read_dataset(tmp_path / "out").box_counts() == {"cat": 1}


@pytest.mark.parametrize("name", LISTINGS)
def test_a_faulty_record_marks_its_own_photo_alone(folder, name):
    put(folder / name, with_faulty_copy(name, LISTINGS[name]))
    with pytest.warns(UserWarning, match="not loaded"), Workspace(folder) as workspace:
        assert list(workspace.labels.flaws) == ["ba.jpg"]
        assert [workspace.labels.record(photo).done for photo in ("a.jpg", "ba.jpg")] == [True, False]
