import json
import shutil

import pytest
import torch

import growdet
from growdet.data.dataset import Dataset
from growdet.data.reading import read_dataset
from growdet.data.writing import write_dataset
from growdet.methods.incremental import Past
from growdet.methods.memory import Memory
from growdet.structures import box_iou


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def learnt(trained, more_parts, tmp_path_factory):
    """Gears and spanners are labelled, in pictures that also show nuts and keys."""
    before, out = contents(trained), tmp_path_factory.mktemp("learnt")
    growdet.learn(trained, more_parts, classes=["gear", "spanner"], out=out, batch=4, epochs=3, memory=3)
    assert contents(trained) == before
    return out


def test_new_classes_are_learnt_and_old_ones_kept(learnt, trained, parts, more_parts):
    assert growdet.load(learnt).classes == ["nut", "key", "gear", "spanner"]
    assert growdet.evaluate(learnt, more_parts, classes=["gear", "spanner"]).ap50 > 0.7
    assert growdet.evaluate(learnt, parts).ap50 > 0.9 * growdet.evaluate(trained, parts).ap50
    assert "Change in recall" in (learnt / "report.html").read_text()


def test_an_enrolled_model_keeps_its_runs_memory_and_names_no_path(cli, trained, few_more_parts, tmp_path):
    enrolled = growdet.load(trained).enroll(few_more_parts, classes=["gear"], shots=2)
    assert enrolled.ancestor.parent == trained
    enrolled.save(file := tmp_path / "more.safetensors")
    assert trained.parent.name.encode() not in file.read_bytes()
    quick = "--batch", 4, "--epochs", 1, "--out", tmp_path / "run"
    code, _, err = cli("learn", file, few_more_parts, "--classes", "spanner", *quick)
    assert code == 0 and f"earlier classes, in {trained / 'memory'}" in err
    assert "Earlier classes: 3 tested" in err


def test_a_student_learns_the_earlier_classes_from_the_memory(cli, learnt, student_backbone, tmp_path):
    """The last run's data is read without nuts and keys, and the teacher has no time to label them."""
    data, out = json.loads((learnt / "settings.json").read_text())["data"], tmp_path / "run"
    words = "train", data, "--classes", "gear", "--teacher", learnt, "--model", "yolov9-mobile", "--no-pgi"
    code, _, err = cli(*words, "--imgsz", 64, "--epochs", 1, "--out", out)
    assert code == 0 and "images of the teacher's earlier classes" in err


def test_old_prototypes_and_whitenings_are_frozen(learnt, trained):
    before, after = (growdet.load(run).detector.classifier for run in (trained, learnt))
    assert torch.equal(after.vectors[:2], before.vectors)
    assert torch.equal(after.basis[:1], before.basis)


def test_the_memory_is_bounded_and_knows_what_each_image_labels(learnt):
    classes = ["nut", "key", "gear", "spanner"]
    memory = Memory.read(learnt / "memory", growdet.load(learnt).card, classes)
    assert {name: len(samples) for name, samples in memory.exemplars.items()} == dict.fromkeys(classes, 3)
    assert len(list((learnt / "memory").glob("*.jpg"))) == len(memory.samples)
    assert memory.exemplars["nut"][0].target.known == {0, 1}
    assert memory.exemplars["gear"][0].target.known == {2, 3}


def test_unlabelled_old_objects_are_not_background(trained, more_parts, tmp_path, monkeypatch):
    taught, complete = {}, Past.complete
    monkeypatch.setattr(Past, "complete", lambda self, s: taught.setdefault(s.path, complete(self, s)))
    alone = shutil.copy(trained / "model.safetensors", tmp_path / "shared.safetensors")
    growdet.learn(alone, more_parts, classes=["gear"], out=tmp_path / "run", batch=4, epochs=1, memory=0)
    old = [s for s in read_dataset(more_parts, classes=["nut", "key"]).samples if s.path in taught]
    covered = [box_iou(s.boxes.xyxy, taught[s.path].boxes.xyxy).max(1, initial=0) > 0.5 for s in old]
    assert sum(map(sum, covered)) > 0.85 * sum(map(len, covered)) > 0
    assert not (tmp_path / "run" / "memory").exists()


@pytest.mark.slow
def test_an_enrolled_class_survives_learning_with_a_pool(trained, few_parts, few_more_parts, tmp_path):
    model = growdet.enroll(trained, few_more_parts, classes=["gear"])
    grown = model.learn(
        few_more_parts, classes=["spanner"], unlabeled=few_parts, out=tmp_path, batch=4, epochs=1
    )
    assert grown.classes == ["nut", "key", "gear", "spanner"]
    assert grown.eval(few_more_parts).per_class_ap50["gear"] > 0.5
    assert torch.equal(grown.detector.classifier.guides, model.detector.classifier.guides)


def test_a_yolo_learns_too(parts, more_parts, tmp_path):
    options = {"batch": 5, "epochs": 1, "memory": 2}
    first = growdet.train(
        parts, out=tmp_path / "a", model="yolov9-t", start="scratch", imgsz=64, pgi=False, **options
    )
    second = first.learn(more_parts, classes=["gear"], out=tmp_path / "b", **options)
    assert second.classes == ["nut", "key", "gear"]
    assert json.loads((tmp_path / "b/metrics.jsonl").read_text().splitlines()[-1])["loss/less-forget"] < 1


def test_bad_input_leaves_the_earlier_run_whole(cli, trained, more_parts, tmp_path):
    before, gears = contents(trained), read_dataset(more_parts, classes=["gear"])
    write_dataset({"train": Dataset(["KEY"], gears.samples)}, "coco", tmp_path / "near")
    code, _, err = cli("learn", trained, tmp_path / "near", "--out", tmp_path / "run")
    assert code == 1 and "'KEY'" in err and "'key'" in err
    code, _, err = cli("learn", trained, more_parts, "--out", trained, "--overwrite")
    assert code == 1 and "must stay whole" in err
    assert contents(trained) == before


def test_a_memory_cannot_name_a_file_elsewhere(trained, tmp_path):
    memory = shutil.copytree(trained / "memory", tmp_path / "memory")
    index = json.loads((memory / "memory.json").read_text())
    index["pictures"][0]["file"] = "../../private.jpg"
    (memory / "memory.json").write_text(json.dumps(index))
    with pytest.raises(growdet.GrowdetError, match=r"memory\.json is damaged"):
        Memory.read(memory, growdet.load(trained).card, ["nut", "key"])


QUICK = "--batch", 4, "--epochs", 1, "--imgsz", 112


@pytest.mark.slow
def test_another_projects_memory_at_the_same_path_is_never_replayed(cli, trained, few_more_parts, tmp_path):
    run, file = shutil.copytree(trained, tmp_path / "old" / "run"), tmp_path / "more.safetensors"
    growdet.enroll(run, few_more_parts, classes=["gear"], shots=1, out=file)
    run.rename(tmp_path / "old" / "moved")
    assert cli("train", few_more_parts, "--classes", "nut,key", *QUICK, "--out", run)[0] == 0
    learn = "learn", file, few_more_parts, "--classes", "spanner", *QUICK
    code, _, err = cli(*learn, "--out", tmp_path / "next")
    assert code == 0 and "memory of the 3 earlier classes cannot be found" in err
    assert json.loads((tmp_path / "next/memory/memory.json").read_text())["exemplars"]["nut"] == []

    (tmp_path / "old" / "moved").rename(tmp_path / "renamed")
    assert growdet.load(file).ancestor.parent == tmp_path / "renamed"


def test_a_forgotten_class_leaves_the_memory_even_if_its_name_returns(trained, more_parts, tmp_path):
    gears = read_dataset(more_parts, classes=["gear"])
    write_dataset({"train": Dataset(["nut"], gears.samples[:2])}, "coco", tmp_path / "other nuts")
    model = growdet.forget(trained, "nut").enroll(tmp_path / "other nuts")
    memory = Memory.read(model.ancestor.parent / "memory", model.card, model.classes)
    assert model.classes == ["key", "nut"] and list(memory.exemplars) == ["key"]
    assert all(sample.target.known == {0} and not sample.boxes.labels.any() for sample in memory.samples)
