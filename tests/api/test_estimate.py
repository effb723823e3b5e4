"""What a model says of itself, and what it does with things that it was not taught."""

import copy
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import growdet
from growdet.data.dataset import Dataset
from growdet.data.reading import read_dataset
from growdet.data.writing import write_dataset
from growdet.methods import cross_validation
from growdet.structures import Target, box_iou
from growdet.training import cached


def alone(dataset, folder, samples=None):
    """A set with no validation split."""
    write_dataset({"train": replace(dataset, samples=samples or dataset.samples)}, "coco", folder)
    return folder


@pytest.fixture(scope="module")
def unsplit(parts, tmp_path_factory):
    return alone(read_dataset(parts), tmp_path_factory.mktemp("unsplit") / "parts")


@pytest.fixture(scope="module")
def crossed(own_cache, unsplit, tmp_path_factory):
    """The run, and for each fold the photos that it trained on and those that it scored."""
    folder, folds = tmp_path_factory.mktemp("crossed"), []
    loop, propose_all = cross_validation.Loop, cross_validation.propose_all

    def noting_loop(method, *others):
        folds.append([{piece.sample.path for view in method.batches.views for piece in view.pieces}])
        return loop(method, *others)

    def noting_test(model, loader, samples, *others):
        folds[-1].append({sample.path for sample in samples})
        return propose_all(model, loader, samples, *others)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cross_validation, "Loop", noting_loop)
        patch.setattr(cross_validation, "propose_all", noting_test)
        growdet.train(unsplit, out=folder, imgsz=196, batch=4, epochs=4, memory=0)
    return folder, folds


def test_each_photo_is_scored_once_by_a_model_that_has_not_seen_it(crossed):
    _, folds = crossed
    assert len(folds) == 3 and sum(len(scored) for _, scored in folds) == 10
    assert all(not taught & scored and len(taught | scored) == 10 for taught, scored in folds)


def test_the_estimate_is_near_the_truth_and_in_the_model_file(cli, crossed, parts):
    estimate = json.loads(cli("info", crossed[0], "--json")[1])["estimate"]
    assert (estimate["source"], estimate["images"]) == ("cross-validation", 10)
    assert estimate["per_class"].keys() == {"nut", "key"}
    low, high = estimate["ap_range"]
    assert low < estimate["ap"] < high
    assert estimate["ap"] == pytest.approx(growdet.evaluate(crossed[0], parts).ap, abs=0.2)
    assert "had not seen it" in cli("info", crossed[0])[1]


def test_a_validation_split_gives_the_estimate(trained, parts):
    estimate = growdet.load(trained).card.estimate
    assert (estimate.source, estimate.images) == ("validation", 8)
    assert estimate.ap == pytest.approx(growdet.evaluate(trained, parts).ap, abs=0.03)


@pytest.mark.parametrize(("photos", "held"), [(18, 4), (10, 3)])
def test_a_slow_family_is_tested_on_a_held_out_part(more_parts, tmp_path, photos, held):
    samples = [*read_dataset(more_parts).samples, *read_dataset(more_parts, purpose="eval").samples]
    data = alone(read_dataset(more_parts), tmp_path / "data", samples[:photos])
    options = {"model": "yolov9-t", "start": "scratch", "imgsz": 64, "pgi": False, "memory": 0}
    estimate = growdet.train(data, out=tmp_path / "run", epochs=1, batch=9, **options).card.estimate
    assert (estimate.source, estimate.images) == ("held-out", held)


def test_no_score_is_shown_for_too_few_photos_or_for_those_already_taught(
    cli, parts, unsplit, crossed, tmp_path
):
    dataset = read_dataset(parts)
    two = alone(dataset, tmp_path / "two", dataset.samples[:2])
    for number, words in enumerate([[two], [unsplit, "--from", crossed[0]]]):
        code, out, _ = cli("train", *words, "--out", tmp_path / str(number), "--imgsz", 112, "--epochs", 1)
        assert code == 0 and "Too few photos" in out and "AP" not in out
        assert growdet.info(tmp_path / str(number))["estimate"] is None


@pytest.mark.slow
def test_a_pool_is_still_used_when_every_photo_was_already_taught(unsplit, crossed, few_more_parts, tmp_path):
    pool, quick = few_more_parts.parent / "val", {"imgsz": 112, "epochs": 1, "memory": 0}
    model = growdet.train(unsplit, start=crossed[0], unlabeled=pool, out=tmp_path, **quick)
    assert (tmp_path / "labels-only.safetensors").exists() and model.card.estimate is None


def test_enrolling_and_forgetting_keep_the_estimate_true(trained, more_parts):
    model = growdet.load(trained)
    grown = model.enroll(more_parts, classes=["gear"])
    per_class = grown.card.estimate.per_class
    assert per_class == model.card.estimate.per_class | {"gear": per_class["gear"]}
    assert per_class["gear"] == pytest.approx(grown.eval(more_parts).per_class["gear"], abs=0.2)
    smaller = grown.forget("nut", "gear").card
    assert smaller.estimate.ap == per_class["key"] and "nut" not in smaller.calibration.class_biases


def test_enrolling_a_twin_names_the_class_that_suffers(trained, more_parts, tmp_path):
    nuts = read_dataset(more_parts, classes=["nut"])
    data = alone(Dataset(["washer"], nuts.samples), tmp_path / "washers")
    with pytest.warns(UserWarning) as warned:
        grown = growdet.enroll(trained, data)
    losses = [str(each.message) for each in warned if "loses" in str(each.message)]
    assert len(losses) == 1 and losses[0].startswith("'nut' loses") and "to 'washer'" in losses[0]
    assert "nut" not in grown.card.estimate.per_class


def test_a_picture_of_something_else_gives_nothing(trained, more_parts):
    rng = np.random.default_rng(0)
    blobs = [Image.fromarray(rng.integers(0, 256, (5, 7, 3), np.uint8)).resize((224, 168)) for _ in range(4)]
    grown = growdet.enroll(trained, more_parts, classes=["gear"], shots=5)
    assert not any(map(len, grown.predict(blobs, engine="torch")))


@pytest.mark.slow
def test_objects_that_the_photos_leave_unlabelled_get_no_name(more_parts, tmp_path):
    options = {"imgsz": 196, "batch": 4, "epochs": 1, "memory": 0}
    model = growdet.train(more_parts, classes=["nut", "key"], out=tmp_path, **options)
    scored = read_dataset(more_parts, purpose="eval", classes=["gear", "spanner"]).samples

    def named(model):
        found = model.predict([sample.path for sample in scored])
        pairs = zip(scored, found, strict=True)
        return sum((box_iou(one.boxes.xyxy, other.boxes.xyxy) > 0.5).any(1).sum() for one, other in pairs)

    plain = copy.deepcopy(model.detector)
    plain.set_classifier(plain.classifier.with_distractors(plain.classifier.means[:0]))
    assert model.metrics.recall > 0.6
    assert named(model) < named(growdet.Model(plain)) / 2
    grown = model.enroll(more_parts, classes=["gear"])
    assert grown.eval(more_parts, classes=["gear"]).recall > 0.5


def test_unknown_objects_get_a_null_class_and_named_ones_stay(cli, trained, more_parts, tmp_path):
    samples = read_dataset(more_parts, purpose="eval").samples
    lines = {}
    for flags in (), ("--unknown",):
        out = cli("predict", trained, samples[0].path.parent, "--format", "jsonl", *flags)[1]
        lines[bool(flags)] = [json.loads(line)["detections"] for line in out.splitlines()]
    reported = []
    for sample, plain, both in zip(samples, lines[False], lines[True], strict=True):
        assert [each["class"] for each in both if each["class"]] == [each["class"] for each in plain]
        unknown = np.reshape([each["box"] for each in both if each["class"] is None], (-1, 4))
        reported += list(
            box_iou(sample.boxes.xyxy[sample.boxes.labels == 2], unknown).max(1, initial=0) > 0.5
        )
    assert np.mean(reported) > 0.5
    for format in "csv", "coco", "crops":
        out = tmp_path / {"csv": "a.csv", "coco": "a.json"}.get(format, format)
        words = "--unknown", "--engine", "torch", "--format", format, "--out", out
        assert cli("predict", trained, samples[0].path, *words)[0] == 0


@pytest.mark.slow
def test_copies_of_training_photos_are_no_validation(cli, few_parts, tmp_path):
    shutil.copytree(few_parts.parent, tmp_path / "data")
    for kind in "images", "labels":
        shutil.copytree(tmp_path / "data/train" / kind, tmp_path / "data/val" / kind, dirs_exist_ok=True)
    quick = "--imgsz", 56, "--epochs", 1, "--memory", 0, "--overwrite", "--out", tmp_path / "run"
    code, _, err = cli("train", tmp_path / "data/data.yaml", *quick)
    estimate = growdet.load(tmp_path / "run").card.estimate
    assert code == 0 and "5 of 8 validation images" in err
    assert (estimate.source, estimate.images) == ("validation", 3)
    assert cli("train", few_parts, "--val", few_parts.parent / "train", *quick)[0] == 0
    assert growdet.load(tmp_path / "run").card.estimate.source == "cross-validation"


@pytest.mark.slow
def test_an_audit_finds_planted_faults(cli, parts, tmp_path, monkeypatch):
    monkeypatch.setattr(cached, "NOMINAL_PASS_SECONDS", 3.0)  # so that the audit plans little work
    monkeypatch.setattr(cached, "NOMINAL_STEP_SECONDS", 3.0)
    monkeypatch.setattr(cached, "PATCH_SIZES", [14])  # in patches, about the size of the photos
    dataset = read_dataset(parts)
    samples = [*dataset.samples, *read_dataset(parts, purpose="eval").samples]
    first, second = (sample.boxes for sample in samples[:2])
    renamed = replace(second, labels=np.r_[1 - second.labels[:1], second.labels[1:]])
    samples[:2] = replace(samples[0], target=Target(first[1:])), replace(samples[1], target=Target(renamed))
    data = alone(dataset, tmp_path / "data", samples)
    before = sorted(data.rglob("*"))
    code, out, _ = cli("check", data, "--audit", "--json")
    found = {each["kind"]: each for each in reversed(json.loads(out)["suspects"][:4])}
    assert code == 0 and sorted(data.rglob("*")) == before
    for kind, sample, truth in ("missing", samples[0], first), ("wrong_class", samples[1], second):
        assert found[kind]["image"].endswith(sample.path.name)
        assert found[kind]["class"] == dataset.classes[truth.labels[0]]
        assert box_iou(np.array([found[kind]["box"]]), truth.xyxy[:1]) > 0.5


def test_an_audit_of_too_few_photos_says_so(cli, parts, tmp_path):
    dataset = read_dataset(parts)
    data = alone(dataset, tmp_path / "data", dataset.samples[:2])
    code, _, err = cli("check", data, "--audit")
    assert code == 1 and "3 different photos" in err
