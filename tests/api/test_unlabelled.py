import json
import shutil
from dataclasses import replace

import pytest
import torch
from PIL import Image

import growdet
from growdet.data.reading import read_dataset
from growdet.data.writing import write_dataset
from growdet.methods.teacher_student import TeacherStudent
from growdet.models.file import read_tensors

QUICK = {"imgsz": 140, "batch": 4, "epochs": 1, "memory": 0}


class Listener(growdet.Watcher):
    def __init__(self):
        self.lines = []
        self.say = self.warn = self.lines.append

    def heard(self, words):
        return any(words in line for line in self.lines)


def same_weights(first, second):
    one, other = read_tensors(first)[0], read_tensors(second)[0]
    return all(torch.equal(one[name], other[name]) for name in one if "classifier" not in name)


def test_the_better_model_is_kept_and_the_report_shows_why(trained, few_parts, few_more_parts, tmp_path):
    growdet.train(few_parts, start=trained, unlabeled=few_more_parts, out=tmp_path, **QUICK)
    plan = json.loads((tmp_path / "plan.json").read_text())
    better = "with-pool" if plan["AP with the pool"] > plan["AP labels alone"] else "labels-only"
    assert not same_weights(tmp_path / "with-pool.safetensors", tmp_path / "labels-only.safetensors")
    assert same_weights(tmp_path / "model.safetensors", tmp_path / f"{better}.safetensors")
    last = json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[-1])
    assert last["pseudo-labels an image/reliable"] > 0 and last["reliable from/nut"] >= 0.3
    report = (tmp_path / "report.html").read_text()
    assert "Labels alone" in report and "model-labelled" in report


@pytest.mark.filterwarnings("ignore:the model does not know")
def test_validation_may_have_a_class_that_training_lacks(few_parts, few_more_parts, tmp_path):
    model = growdet.train(few_parts, val=few_more_parts, unlabeled=few_more_parts, out=tmp_path, **QUICK)
    assert model.metrics.per_class["gear"] == 0 and (tmp_path / "with-pool.safetensors").exists()


def test_the_labels_of_a_pool_are_never_read(few_parts, few_more_parts, tmp_path):
    pool = shutil.copytree(few_more_parts.parent, tmp_path / "pool")
    growdet.train(few_parts, unlabeled=pool / few_more_parts.name, out=tmp_path / "a", **QUICK)
    labels = list(pool.glob("*/labels/*.txt"))
    for path in labels:
        path.write_text("not a label")
    growdet.train(few_parts, unlabeled=pool / few_more_parts.name, out=tmp_path / "b", **QUICK)
    assert labels and same_weights(tmp_path / "a/with-pool.safetensors", tmp_path / "b/with-pool.safetensors")


@pytest.mark.slow
def test_with_no_validation_split_some_images_judge_and_then_rejoin(parts, few_more_parts, tmp_path):
    write_dataset({"train": read_dataset(parts)}, "coco", tmp_path / "data")
    watcher = Listener()
    model = growdet.train(
        tmp_path / "data", unlabeled=few_more_parts, out=tmp_path / "run", watcher=watcher, **QUICK
    )
    assert watcher.heard("On 2 held-out training images")
    assert model.card.lineage[-1]["images"] == 10


@pytest.mark.slow
def test_images_with_no_label_file_become_the_pool(parts, tmp_path):
    data, watcher = shutil.copytree(parts.parent, tmp_path / "data"), Listener()
    for path in sorted(data.glob("train/labels/*.txt"))[:4]:
        path.unlink()
    growdet.train(data / parts.name, out=tmp_path / "run", watcher=watcher, **QUICK)
    assert watcher.heard("Pool: drew 4 images")


@pytest.mark.slow
def test_a_silent_teacher_is_reported(few_parts, few_more_parts, tmp_path):
    watcher = Listener()
    growdet.train(
        few_parts,
        start="scratch",
        unlabeled=few_more_parts,
        out=tmp_path,
        watcher=watcher,
        **QUICK,
    )
    assert watcher.heard("sure of nothing")


def test_images_of_another_kind_are_left_out(few_parts, few_more_parts, tmp_path):
    strange, watcher = tmp_path / "strange", Listener()
    strange.mkdir()
    for number in range(3):
        Image.effect_mandelbrot((224, 168), (-2, -1, 1, 1), 20 + number).save(strange / f"{number}.png")
    growdet.train(
        few_parts, unlabeled=[strange, few_more_parts], out=tmp_path / "a", watcher=watcher, **QUICK
    )
    assert watcher.heard("left out 3 images that are unlike") and watcher.heard("with 4 unlabelled")
    growdet.train(few_parts, unlabeled=strange, out=tmp_path / "b", watcher=watcher, **QUICK)
    assert watcher.heard("The pool taught nothing")
    assert same_weights(tmp_path / "b/model.safetensors", tmp_path / "b/labels-only.safetensors")


def test_a_collapse_leaves_the_labels_only_model(few_parts, few_more_parts, tmp_path, monkeypatch):
    losses, watcher = TeacherStudent.losses, Listener()
    monkeypatch.setattr("growdet.training.loop.MOST_BAD_STEPS", 2)
    monkeypatch.setattr(TeacherStudent, "losses", lambda *a: {"pool": losses(*a)["pool"] * torch.nan})
    growdet.train(few_parts, unlabeled=few_more_parts, out=tmp_path, watcher=watcher, **QUICK)
    assert watcher.heard("labels-only model is kept")
    assert same_weights(tmp_path / "model.safetensors", tmp_path / "labels-only.safetensors")


@pytest.mark.filterwarnings("ignore:no training box")
@pytest.mark.slow
def test_a_student_learns_its_teachers_classes_from_a_pool(trained, parts, more_parts, tmp_path):
    """Only gears are labelled, so all that it knows of nuts and keys comes from the teacher."""
    options = {"imgsz": 196, "batch": 4, "epochs": 2, "memory": 0}
    student = growdet.train(
        more_parts, classes=["gear"], teacher=trained, unlabeled=parts, out=tmp_path, **options
    )
    assert student.classes == ["nut", "key", "gear"]
    assert student.eval(parts).ap50 > 0.6


def test_a_pool_that_nothing_can_judge_is_not_used(parts, more_parts, tmp_path):
    dataset = read_dataset(parts)
    write_dataset({"train": replace(dataset, samples=dataset.samples[:2])}, "coco", tmp_path / "data")
    with pytest.warns(UserWarning, match="too few are labelled"):
        growdet.train(tmp_path / "data", unlabeled=more_parts, out=tmp_path / "run", **QUICK)
    assert not (tmp_path / "run/with-pool.safetensors").exists()
