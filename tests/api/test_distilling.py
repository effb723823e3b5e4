import json
import shutil
import threading

import pytest
import torch

import growdet

QUICK = "--epochs", 1, "--batch", 9

pytestmark = pytest.mark.usefixtures("student_backbone")


def test_a_student_has_the_enrolled_classes_and_the_teachers_own_photos(
    cli, trained, parts, more_parts, tmp_path
):
    teacher, run = tmp_path / "teacher.safetensors", tmp_path / "run"
    growdet.enroll(trained, more_parts, classes=["gear"], shots=5, out=teacher)
    code, _, err = cli("distill", teacher, more_parts.parent / "val", "--out", run, "--imgsz", 64, *QUICK)
    assert code == 0 and "Teacher: grow-s" in err and "Student: yolov9-mobile" in err and "ms a frame" in err
    assert "for 2 of its 3 classes" in err  # the student's validation photos have no gear
    student = growdet.load(run)
    assert student.classes == ["nut", "key", "gear"] and student.card.estimate.source == "validation"
    assert json.loads((run / "settings.json").read_text())["data"] == str(parts)


def test_without_its_photos_a_source_is_needed_and_no_accuracy_is_claimed(
    cli, trained, few_parts, tmp_path, monkeypatch
):
    teacher, run = (
        shutil.copy(trained / "model.safetensors", tmp_path / "shared.safetensors"),
        tmp_path / "run",
    )
    code, _, err = cli("distill", teacher, "--out", run)
    assert code == 1 and "give some photos" in err and not run.exists()
    monkeypatch.setattr(
        "growdet.api.distilling._milliseconds", lambda model: model.card.input.size**2 / 10_240
    )
    with pytest.raises(growdet.GrowdetError, match="at most about 1111 frames"):
        growdet.distill(teacher, few_parts.parent / "val", out=run, fps=2000)

    class Stopper(growdet.Watcher):
        def advance(self, progress):
            if progress.stage == "training":
                stop.set()

    photos, stop = few_parts.parent / "val", threading.Event()
    with pytest.raises(growdet.GrowdetError, match="--resume"):
        growdet.distill(teacher, photos, out=run, fps=1000, epochs=3, batch=9, watcher=Stopper(), stop=stop)
    monkeypatch.setattr("growdet.api.distilling._milliseconds", lambda _: 0.1)  # the run keeps its size
    assert cli("distill", teacher, photos, "--out", run, "--fps", 1000, "--resume")[0] == 0
    card = growdet.load(run).card
    assert card.input.size == 96 and card.estimate is None


def test_a_bad_option_is_refused_before_the_teacher_runs(trained, tmp_path, monkeypatch):
    monkeypatch.setattr(growdet.Model, "engine", property(lambda _: pytest.fail("the teacher ran")))
    run, taken = (shutil.copytree(trained, tmp_path / name) for name in ("run", "taken"))
    for teacher, options, cause in [
        (trained, {"out": taken}, "already exists"),
        (trained, {"out": tmp_path / "new", "epochs": -1}, "epochs"),
        ("base", {"out": run, "overwrite": True}, "what is being read"),
    ]:
        with pytest.raises(growdet.GrowdetError, match=cause):
            growdet.distill(teacher, run / "memory", **options)


@pytest.mark.slow
def test_a_student_learns_in_a_few_steps_and_yolo_tools_take_it(student_backbone, parts, tmp_path):
    options = {"imgsz": 160, "batch": 5, "epochs": 10, "pgi": False, "memory": 0}
    student = growdet.train(parts, model="yolov9-mobile", out=tmp_path / "run", **options)
    assert student.metrics.ap50 > 0.5
    own, published = student.detector.backbone.state_dict(), student_backbone.state_dict()
    torch.testing.assert_close(own, published, atol=0, rtol=0)
    exported = growdet.load(student.export(tmp_path / "student.onnx", layout="yolo"))
    assert exported.eval(parts).ap50 > 0.5
