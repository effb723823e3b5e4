import json
import os
import shutil
import sqlite3
import time
from contextlib import closing
from dataclasses import replace
from fractions import Fraction
from io import BytesIO

import numpy as np
import pytest
from label_files import BOX, image, put, yolo
from PIL import Image
from ui.workbench import fingerprint, photos, small_work  # noqa: F401

import growdet
from growdet.api.workspace import Edit, Mark, Workspace
from growdet.data.reading import read_dataset
from growdet.data.video import write_video
from growdet.structures import box_iou


@pytest.fixture
def truth(tmp_path):
    return photos(tmp_path / "photos", 4)


@pytest.fixture
def workspace(tmp_path, truth):
    with Workspace(tmp_path / "photos", precision="float32") as workspace:
        yield workspace


def draw(workspace, photo, name, boxes, state="confirmed", done=None):
    label = workspace.labels.add_class(name)
    marks = [Mark(f"{name}{state}{box}", label, tuple(box), state) for box in boxes]
    workspace.labels.edit(photo, Edit(marks, done=done))
    return marks


def boxes_of(workspace, photo):
    names = {each.id: each.name for each in workspace.labels.classes()}
    return [(names[mark.label], list(mark.box)) for mark in workspace.labels.record(photo).marks]


@pytest.mark.usefixtures("small_work")
def test_each_answer_teaches_at_once_and_can_be_taken_back(workspace, truth, tmp_path):
    workspace.load_model()
    workspace.wait()

    def found():
        return workspace.suggestions(["1.jpg"])["1.jpg"]

    assert not len(found())
    (example,) = draw(workspace, "0.jpg", "gear", truth["0.jpg"]["gear"][:1])
    before = found()
    assert box_iou(before.xyxy[:1], np.array(truth["1.jpg"]["gear"])).max() > 0.5
    assert before.scores[0] > workspace.confidence
    assert set(workspace.matches(example.label, workspace.confidence)) >= {"1.jpg", "2.jpg", "3.jpg"}

    predicted = workspace.model().predict(tmp_path / "photos/1.jpg", engine="torch", precision="float32")
    assert predicted.classes == ["gear"]
    np.testing.assert_allclose(predicted.boxes.xyxy[0], before.xyxy[0], atol=1)
    np.testing.assert_allclose(predicted.boxes.scores[0], before.scores[0], atol=0.02)

    workspace.save_labels(tmp_path / "boxed", scope="boxed")
    assert workspace.confidence == growdet.enroll("base", tmp_path / "boxed").card.threshold
    assert workspace.model(0.61).card.threshold == 0.61

    negatives = draw(workspace, "2.jpg", "gear", truth["2.jpg"]["gear"], "rejected")
    assert found().scores.sum() < 0.8 * before.scores.sum()
    workspace.labels.edit("2.jpg", Edit(remove=[mark.id for mark in negatives]))
    np.testing.assert_array_equal(found().scores, before.scores)

    x1, y1, x2, y2 = example.box  # half of a confirmed object is a poor box, and no negative
    draw(workspace, "0.jpg", "gear", [[x1, y1, x2, (y1 + y2) / 2]], "rejected")
    np.testing.assert_allclose(found().scores, before.scores, atol=1e-3)

    workspace.labels.forget_class(example.label)
    assert not len(found())
    workspace.labels.restore_class(example.label)
    draw(workspace, "1.jpg", "gear", before.xyxy[:1].tolist())
    assert box_iou(found().xyxy, before.xyxy[:1]).max(initial=0) < 0.5

    workspace.labels.edit("1.jpg", Edit(done=True))
    assert not len(found())
    assert sorted(workspace.what_next()) == ["0.jpg", "2.jpg", "3.jpg"]
    workspace.save_labels(tmp_path / "all", scope="all")
    assert (
        "model-labelled" in json.loads((tmp_path / "all/annotations.json").read_text())["info"]["description"]
    )
    assert all(len(sample.boxes) for sample in read_dataset(tmp_path / "all").samples)

    shutil.copy(tmp_path / "photos/3.jpg", tmp_path / "photos/late.jpg")
    assert workspace.scan() == ["late.jpg"]
    while workspace.ready < 5:
        time.sleep(0.02)
    assert "late.jpg" in workspace.matches(example.label, workspace.confidence)


def test_watched_photos_are_read_first(tmp_path, trained):
    photos(tmp_path, 8)
    with Workspace(tmp_path, trained) as workspace:
        workspace.watch(["6.jpg", "5.jpg"])
        workspace.load_model()
        while workspace.ready < 3:
            time.sleep(0.02)
        assert list(workspace.assistant.seen)[:3] == ["6.jpg", "5.jpg", "0.jpg"]
        assert [each.name for each in workspace.labels.classes()] == ["nut", "key"]


@pytest.mark.usefixtures("small_work")
def test_training_takes_done_photos_alone_and_its_model_is_kept(tmp_path, truth, trained):
    folder, before = tmp_path / "photos", fingerprint(tmp_path / "photos")
    with Workspace(folder, trained) as workspace:
        workspace.load_model()
        draw(workspace, "0.jpg", "gear", truth["0.jpg"]["gear"])
        draw(workspace, "1.jpg", "spanner", truth["1.jpg"]["spanner"])
        with pytest.raises(growdet.GrowdetError, match="marked done"):
            workspace.train()
        workspace.labels.edit("0.jpg", Edit(done=True))

        job = workspace.train(minutes=60)
        with pytest.raises(growdet.GrowdetError, match="already running"):
            workspace.train()
        job.cancel()
        job.wait()
        assert (job.state, workspace.report) == ("cancelled", None)

        job = workspace.train(minutes=0.1)
        job.wait()
        assert job.state == "finished"
        assert job.outcome.startswith("Trained on 1 done photo. There are too few to test it")
        assert not workspace.version.run
        workspace.use_model(run_name := workspace.history.models[0].run)
        run = growdet.load(workspace.report.parent)
        assert (run.classes, run.card.lineage[-1]["images"]) == (["nut", "key", "gear"], 1)
        assert not json.loads(workspace.report.with_name("settings.json").read_text())["unlabeled"]
        workspace.labels.rename_class(workspace.labels.add_class("gear"), "cog")

    with Workspace(folder) as workspace:
        workspace.load_model()
        model = workspace.model()
        assert model.classes == ["nut", "key", "cog", "spanner"]
        # Only the boxes that training never saw are enrolled on top of it.
        assert model.card.lineage[-1]["boxes"] == {"spanner": len(truth["1.jpg"]["spanner"])}
        workspace.use_model(None)
        assert workspace.model().card.lineage[-1]["boxes"].keys() == {"cog", "spanner"}
    with Workspace(folder) as workspace:
        assert (workspace.version.run, workspace.version.start) == ("", str(trained / "model.safetensors"))
        workspace.use_model(run_name)
        assert workspace.model().card.lineage[-1]["boxes"].keys() == {"spanner"}
    assert fingerprint(folder) == before


def test_a_model_that_sees_in_tiles_learns_a_box_across_two(tmp_path, truth, trained):
    model = growdet.load(trained)
    model.detector.card = model.card.but(input=replace(model.card.input, tile=180, size=112))
    model.save(tmp_path / "tiled.safetensors")
    with Workspace(tmp_path / "photos", tmp_path / "tiled.safetensors") as workspace:
        workspace.load_model()
        draw(workspace, "0.jpg", "bench", [[10, 10, 310, 230]])
        workspace.wait(["1.jpg"])
        assert workspace.model().classes == ["nut", "key", "bench"]
        assert (workspace.suggestions(["1.jpg"])["1.jpg"].xyxy <= (320, 240, 320, 240)).all()


@pytest.mark.parametrize("format", ["coco", "yolo", "voc"])
def test_label_files_are_loaded_and_edits_lie_over_them(tmp_path, format):
    image(tmp_path / "source/images/b.jpg", seed=1)
    with pytest.warns(UserWarning, match="no label file"):
        folder = growdet.convert(yolo(tmp_path / "source"), format=format, out=tmp_path / "set")
    before = fingerprint(folder)
    with Workspace(folder) as workspace:
        labels, (a, b) = workspace.labels, workspace.photos.paths
        assert boxes_of(workspace, a) == [("cat", pytest.approx(BOX))]
        assert (labels.record(a).done, labels.record(b).done) == (True, False)
        labels.rename_class(0, "lynx")
        labels.forget_class(2)
        draw(workspace, a, "dog", [[1, 2, 30, 400]])
    with Workspace(folder) as workspace:
        assert [each.name for each in workspace.labels.classes()] == ["lynx", "dog"]
        assert boxes_of(workspace, a) == [("lynx", pytest.approx(BOX)), ("dog", [1, 2, 30, 100])]
    assert fingerprint(folder) == before


def test_a_data_sets_image_folder_opens_with_the_labels_beside_it(tmp_path):
    yolo(tmp_path)
    with Workspace(tmp_path / "images") as workspace:
        assert [box for _, box in boxes_of(workspace, "a.jpg")] == [pytest.approx(BOX)]


def test_a_faulty_label_file_is_named_and_its_photo_is_not_done(tmp_path):
    yolo(tmp_path)
    image(tmp_path / "images/b.jpg")
    put(tmp_path / "labels/b.txt", "7 0.5 0.5 0.2 0.2")
    with pytest.warns(UserWarning, match="b.txt"), Workspace(tmp_path) as workspace:
        assert [workspace.labels.record(name).done for name in workspace.photos.paths] == [True, False]


def test_folders_of_photos_are_not_classes(tmp_path):
    for year in "2023", "2024":
        image(tmp_path / year / "a.jpg")
    with Workspace(tmp_path) as workspace:
        assert list(workspace.photos.paths) == ["2023/a.jpg", "2024/a.jpg"]
        assert not workspace.labels.classes() and not workspace.faults


@pytest.mark.parametrize(("scope", "counts"), [("done", [1, 0]), ("boxed", [1, 1, 0])])
def test_saved_labels_hold_confirmed_boxes_alone(workspace, tmp_path, scope, counts):
    draw(workspace, "0.jpg", "a", [[1, 2, 30, 40]], done=True)
    draw(workspace, "0.jpg", "a", [[50, 50, 90, 90]], "rejected")
    draw(workspace, "1.jpg", "b", [[1, 2, 30, 40]])
    draw(workspace, "2.jpg", "gone", [[1, 2, 30, 40]], done=True)
    workspace.labels.forget_class(2)
    workspace.save_labels(tmp_path / "out", "yolo", scope)
    dataset = read_dataset(tmp_path / "out")
    assert dataset.classes == ["a", "b"]
    assert [len(sample.boxes) for sample in dataset.labelled] == counts
    assert "model-labelled" not in (tmp_path / "out/data.yaml").read_text()


def test_edits_merge_and_may_be_sent_twice(workspace):
    for name in "a", "b", "a":
        draw(workspace, "0.jpg", name, [[1, 2, 30, 40]])
    assert [name for name, _ in boxes_of(workspace, "0.jpg")] == ["a", "b"]


def test_class_names_stay_distinct(workspace):
    labels = workspace.labels
    nut, bolt = labels.add_class("hex nut"), labels.add_class("bolt")
    assert labels.add_class(" HexNut ") == nut
    for name, message in (
        ("HEX NUT", "already"),
        (" ", "one line"),
        ("a\nb", "one line"),
        ("x" * 101, "one line"),
    ):
        with pytest.raises(growdet.GrowdetError, match=message):
            labels.rename_class(bolt, name)
    labels.rename_class(bolt, "Bolt")
    assert [each.name for each in labels.classes()] == ["hex nut", "Bolt"]


@pytest.mark.parametrize("box", [[5, 5, 5, 9], [400, 5, 500, 9], [9, 9, 5, 5], [float("nan"), 1, 9, 9]])
def test_a_box_with_no_area_is_refused(workspace, box):
    with pytest.raises(growdet.GrowdetError, match="area"):
        draw(workspace, "0.jpg", "a", [box])


def test_an_edit_that_cannot_be_written_is_not_held(workspace):
    label = workspace.labels.add_class("a")
    with closing(sqlite3.connect(workspace.store.path)) as database:
        database.execute(
            "CREATE TRIGGER full BEFORE INSERT ON photos BEGIN SELECT RAISE(FAIL, 'disk is full'); END"
        )
    with pytest.raises(OSError, match="disk is full"):
        workspace.labels.edit("0.jpg", Edit([Mark("m", label, (1, 2, 30, 40))]))
    assert not workspace.labels.record("0.jpg").marks


@pytest.mark.parametrize("edited_before", [False, True])
def test_a_read_only_folder_keeps_its_edits_elsewhere(tmp_path, monkeypatch, edited_before):
    monkeypatch.setenv("GROWDET_DATA", str(tmp_path / "own"))
    folder = image(tmp_path / "photos/a.jpg").parent
    if edited_before:
        with Workspace(folder) as workspace:
            draw(workspace, "a.jpg", "old", [BOX])
    listing = {path: path.stat().st_mtime_ns for path in (folder, *folder.rglob("*"))}
    for path in listing:
        path.chmod(0o555)
    with Workspace(folder) as workspace:
        draw(workspace, "a.jpg", "new", [BOX])
    with Workspace(folder) as workspace:
        assert boxes_of(workspace, "a.jpg") == [("old", BOX)] * edited_before + [("new", BOX)]
    assert {path: path.stat().st_mtime_ns for path in (folder, *folder.rglob("*"))} == listing


def test_edits_move_with_their_folder(tmp_path):
    with Workspace(image(tmp_path / "old/a.jpg").parent) as workspace:
        draw(workspace, "a.jpg", "nut", [BOX])
    with Workspace(shutil.move(tmp_path / "old", tmp_path / "new")) as workspace:
        assert boxes_of(workspace, "a.jpg") == [("nut", BOX)]


def test_a_video_opens_as_a_frame_a_second_and_keeps_its_edits(tmp_path, monkeypatch):
    monkeypatch.setenv("GROWDET_DATA", str(tmp_path / "own"))
    clip = tmp_path / "films/belt.mp4"
    write_video([(Image.new("RGB", (100, 100)), number / 5) for number in range(12)], clip, Fraction(5))
    with Workspace(clip) as workspace:
        assert list(workspace.photos.paths) == ["belt-000000.jpg", "belt-000005.jpg", "belt-000010.jpg"]
        draw(workspace, "belt-000005.jpg", "nut", [BOX])
    with Workspace(clip) as workspace:
        assert boxes_of(workspace, "belt-000005.jpg") == [("nut", BOX)]
    assert list(clip.parent.iterdir()) == [clip]


def test_a_store_that_is_open_newer_or_damaged_is_left_alone(tmp_path):
    image(tmp_path / "a.jpg")
    with Workspace(tmp_path) as workspace, pytest.raises(growdet.GrowdetError, match="already open"):
        Workspace(tmp_path)
    with closing(sqlite3.connect(workspace.store.path)) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(growdet.GrowdetError, match="upgrade"):
        Workspace(tmp_path)
    put(workspace.store.path, "no database" * 99)
    with pytest.raises(growdet.GrowdetError, match="cannot open"):
        Workspace(tmp_path)
    assert workspace.store.path.read_text() == "no database" * 99


def test_photos_come_upright_whatever_their_names(tmp_path):
    image(tmp_path / "données 1/猫 a.JPG", (400, 300), orientation=6)
    image(tmp_path / os.fsdecode(b"caf\xe9.png"), (30, 40))
    with Workspace(tmp_path) as workspace:
        sizes = {
            name: Image.open(BytesIO(workspace.photos.jpeg(name, 999))).size
            for name in workspace.photos.paths
        }
        assert sizes == {"caf\\xe9.png": (30, 40), "données 1/猫 a.JPG": (300, 400)}
        draw(workspace, "caf\\xe9.png", "a", [[1, 2, 20, 30]])


@pytest.mark.usefixtures("small_work")
def test_the_second_whitening_follows_every_edit(workspace, truth):
    workspace.load_model()

    def vectors():
        return workspace.model().detector.classifier.second_whitening.vectors

    for name in list(truth["0.jpg"])[:2]:
        draw(workspace, "0.jpg", name, truth["0.jpg"][name])
    before = vectors()
    assert len(before) == 2
    marks = draw(workspace, "1.jpg", name, truth["1.jpg"][name])
    assert not vectors().equal(before)
    workspace.labels.edit("1.jpg", Edit(remove=[mark.id for mark in marks]))
    assert vectors().equal(before)
