import json
import shutil
import threading

import numpy as np
import pytest
import torch
from label_files import ROW, exif, image, put
from PIL import Image

import growdet
from benchmarks.shapes import Shape, draw
from growdet.data.images import image_size, read_image
from growdet.data.reading import read_dataset
from growdet.data.writing import write_dataset
from growdet.errors import Interrupted, TrainingError
from growdet.methods.supervised import Supervised
from growdet.models.file import read_tensors
from growdet.structures import Boxes, Target
from growdet.training import loop
from growdet.training.plan import Folds

QUICK = {"imgsz": 112, "batch": 4, "memory": 2}
SMALL_YOLO = {"model": "yolov9-t", "start": "scratch", "imgsz": 64, "batch": 3, "memory": 0}


class StopsAt(growdet.Watcher):
    """Presses Ctrl-C at the first sign of `stage` being so far done."""

    def __init__(self, stage, done):
        self.stage, self.done, self.stop = stage, done, threading.Event()

    def advance(self, progress):
        if progress.stage == self.stage and progress.done >= self.done:
            self.stop.set()


def assert_same_tensors(first, second):
    one, other = read_tensors(first)[0], read_tensors(second)[0]
    assert one.keys() == other.keys()
    assert [name for name in one if not torch.equal(one[name], other[name])] == []


def test_a_few_images_give_a_good_model(trained, parts):
    metrics = growdet.evaluate(trained, parts)
    assert metrics.ap50 > 0.8
    assert min(metrics.precision, metrics.recall) > 0.6


def test_the_run_folder_explains_the_model(trained):
    assert json.loads((trained / "settings.json").read_text())["epochs"] == 10
    rows = [json.loads(line) for line in (trained / "metrics.jsonl").read_text().splitlines()]
    assert rows[-1]["loss/box"] < rows[0]["loss/box"]
    assert "validation photos" in (trained / "report.html").read_text()
    assert (trained / "model.safetensors").stat().st_size < 10e6


def test_the_command_ends_with_scores_and_the_next_step(cli, few_parts, tmp_path):
    before = {path: path.read_bytes() for path in few_parts.parent.rglob("*") if path.is_file()}
    code, out, _ = cli("train", few_parts, "--out", tmp_path / "a run", "--imgsz", 112, "--epochs", 1)
    assert code == 0
    assert "nut" in out and "AP50" in out and "Next: growdet predict '" in out
    assert before == {path: path.read_bytes() for path in few_parts.parent.rglob("*") if path.is_file()}


def test_a_time_limit_alone_sets_the_length(parts, tmp_path):
    model = growdet.train(parts, out=tmp_path, minutes=0.05, **QUICK)
    assert model.classes == ["nut", "key"]
    assert (tmp_path / "report.html").exists()


@pytest.mark.parametrize(
    ("kind", "stage"),
    [
        ("grow-s", "training"),
        pytest.param("pool", "with the pool", marks=pytest.mark.slow),
        ("yolov9", "training"),
        pytest.param("yolov9 with a pool", "with the pool", marks=pytest.mark.slow),
        pytest.param("teacher", "training", marks=pytest.mark.slow),
        ("learn", "training"),
    ],
)
def test_a_stopped_run_is_usable_and_resumes_bit_for_bit(
    kind, stage, trained, few_parts, few_more_parts, tmp_path
):
    pool = few_more_parts.parent / "val"

    def run(out, **options):
        if kind == "learn":
            return growdet.learn(
                trained, few_more_parts, classes=["gear"], out=out, epochs=1, batch=3, memory=2, **options
            )
        options |= {
            "grow-s": QUICK,
            "pool": QUICK | {"unlabeled": pool},
            "yolov9": SMALL_YOLO,
            "yolov9 with a pool": SMALL_YOLO | {"unlabeled": pool, "pgi": False},
            "teacher": SMALL_YOLO | {"teacher": trained, "unlabeled": pool},
        }[kind]
        return growdet.train(few_parts, out=out, epochs=2, **options)

    straight, stopped, watcher = tmp_path / "straight", tmp_path / "stopped", StopsAt(stage, 0.3)
    run(straight)
    with pytest.raises(Interrupted, match="--resume"):
        run(stopped, watcher=watcher, stop=watcher.stop)
    assert growdet.load(stopped).predict(read_dataset(few_parts).samples[0].path).width == 224
    run(stopped, resume=True)
    for checkpoint in straight.glob("checkpoints/*.safetensors"):
        assert_same_tensors(checkpoint, stopped / "checkpoints" / checkpoint.name)
    assert_same_tensors(straight / "model.safetensors", stopped / "model.safetensors")


def test_resuming_a_finished_run_changes_nothing(cli, trained, parts, tmp_path):
    run = shutil.copytree(
        trained, tmp_path / "run", ignore=shutil.ignore_patterns("checkpoints", "report.html")
    )
    code, _, err = cli("train", parts, "--out", run, "--resume")
    assert code == 0 and "is finished" in err
    assert (run / "model.safetensors").read_bytes() == (trained / "model.safetensors").read_bytes()


@pytest.mark.parametrize("change", ["boxes", "plan.json", "metrics.jsonl", "checkpoints"])
def test_a_stopped_run_goes_on_only_from_what_it_had(change, cli, parts, tmp_path):
    data, run = shutil.copytree(parts.parent, tmp_path / "data") / parts.name, tmp_path / "run"
    watcher = StopsAt("training", 0.3)
    with pytest.raises(Interrupted):
        growdet.train(data, out=run, epochs=1, watcher=watcher, stop=watcher.stop, **QUICK)
    if change == "boxes":
        path = next(data.parent.glob("train/labels/*.txt"))
        path.write_text(
            "".join(
                f"{row[0]} 0.5 0.5 0.2 0.{n + 1}\n" for n, row in enumerate(path.read_text().splitlines())
            )
        )
    elif change == "checkpoints":
        shutil.rmtree(run / change)
    else:
        (run / change).write_bytes((run / change).read_bytes()[:20])
    before = (run / "model.safetensors").read_bytes()
    code, _, err = cli("train", data, "--out", run, "--resume")
    assert code == 1 and {"boxes": "has changed"}.get(change, change) in err.splitlines()[-1]
    assert (run / "model.safetensors").read_bytes() == before


def test_one_folder_takes_one_training_at_a_time(parts, tmp_path):
    class StartsAnother(growdet.Watcher):
        def advance(self, progress):
            growdet.train(parts, out=tmp_path, overwrite=True, **QUICK)

    with pytest.raises(growdet.GrowdetError, match="another training is using"):
        growdet.train(parts, out=tmp_path, watcher=StartsAnother(), **QUICK)


def test_a_damaged_cache_changes_no_result(few_parts, tmp_path, monkeypatch):
    monkeypatch.setenv("GROWDET_CACHE", str(tmp_path / "cache"))
    growdet.train(few_parts, out=tmp_path / "first", epochs=1, **QUICK)
    entries = list((tmp_path / "cache" / "features").iterdir())
    assert len(entries) >= 5
    for position, path in enumerate(entries):
        content = path.read_bytes()
        path.write_bytes([b"", content[:500], content[:-99] + bytes(99)][position % 3])
    growdet.train(few_parts, out=tmp_path / "second", epochs=1, **QUICK)
    assert_same_tensors(tmp_path / "first/model.safetensors", tmp_path / "second/model.safetensors")


@pytest.fixture
def poisoned(monkeypatch):
    """Makes the chosen steps see an image that is not a number."""

    def poison(is_bad):
        losses = Supervised.losses

        def bad_losses(self, step, progress):
            if is_bad(step):
                return self.model.losses(
                    self.model(torch.full((2, 3, 112, 112), torch.nan)), [Target(Boxes.of())] * 2
                )
            return losses(self, step, progress)

        monkeypatch.setattr(Supervised, "losses", bad_losses)

    return poison


def test_a_step_that_is_not_finite_is_skipped(poisoned, few_parts, tmp_path):
    poisoned(lambda step: step == 1)
    growdet.train(few_parts, out=tmp_path, epochs=1, **QUICK)
    tensors, _ = read_tensors(tmp_path / "checkpoints/training.safetensors")
    assert all(tensor.isfinite().all() for tensor in tensors.values())


def test_many_such_steps_end_the_run_with_a_good_model(poisoned, parts, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "MOST_BAD_STEPS", 3)
    poisoned(lambda step: step > 0)
    with pytest.raises(TrainingError, match="not finite"):
        growdet.train(parts, out=tmp_path, epochs=3, **QUICK)
    assert all(tensor.isfinite().all() for tensor in growdet.load(tmp_path).detector.state_dict().values())


def test_a_full_disk_keeps_the_last_model_and_the_run_resumes(cli, few_parts, tmp_path, monkeypatch):
    words = "train", few_parts, "--out", tmp_path, "--imgsz", 112, "--batch", 4, "--epochs", 1
    write_bytes = type(tmp_path).write_bytes

    def full(path, content):
        if path.parent.name == "checkpoints":
            write_bytes(path, content[:100])
            raise OSError(28, "No space left on device")
        return write_bytes(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(type(tmp_path), "write_bytes", full)
        code, _, err = cli(*words)
    assert code == 1 and "No space left" in err
    assert growdet.load(tmp_path).classes == ["nut", "key"]
    assert not list(tmp_path.rglob(".partial*"))
    assert cli(*words, "--resume")[0] == 0


def test_an_image_damaged_in_the_middle_is_skipped(parts, tmp_path):
    data = shutil.copytree(parts.parent, tmp_path / "data") / parts.name
    victim = read_dataset(data).samples[0].path
    victim.write_bytes(victim.read_bytes()[:300] + b"\xff\xc4\x00\x01" * 50 + b"\xff\xd9")
    with pytest.warns(UserWarning, match=victim.name):
        assert growdet.train(data, out=tmp_path / "run", epochs=1, **QUICK).metrics.images == 8


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["nowhere"], "nowhere"),
        (["{parts}", "--classes", "bolt"], "no class bolt"),
        (["{parts}", "--model", "yolov99"], "unknown model name"),
        (["{parts}", "--from", "{parts}"], "not a growdet model"),
        (["{parts}", "--minutes", "0"], "--minutes"),
        (["{parts}", "--device", "tpu"], "no device"),
        (["{parts}", "--unlabeled", "nowhere"], "pool is empty"),
        (["{parts}", "--unlabeled", "{parts}"], "pool is empty"),
        (["{parts}", "--teacher", "nowhere"], "no model at"),
        (["{parts}", "--model", "yolov9-t"], "--from scratch"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(words, cause, cli, parts, tmp_path, monkeypatch):
    monkeypatch.setenv("GROWDET_WEIGHTS", str(tmp_path / "no weights"))
    code, out, err = cli("train", *(word.format(parts=parts) for word in words), "--out", tmp_path / "run")
    assert (code, out) == (1, "")
    assert err.splitlines()[-1].startswith("error: ") and cause in err.splitlines()[-1]
    assert not (tmp_path / "run").exists()


def test_a_run_is_never_overwritten_unasked(cli, trained, parts):
    before = (trained / "model.safetensors").read_bytes()
    assert "--overwrite" in cli("train", parts, "--out", trained)[2]
    assert "cannot go on" in cli("train", parts, "--out", trained, "--resume", "--epochs", 3)[2]
    assert (trained / "model.safetensors").read_bytes() == before


def test_tiny_objects_in_large_images_are_tiled_and_the_model_remembers(tmp_path):
    image(tmp_path / "images/a.jpg", (400, 300))
    put(tmp_path / "labels/a.txt", "0 0.5 0.5 0.02 0.03")
    put(tmp_path / "classes.txt", "pit")
    growdet.train(tmp_path, out=tmp_path / "run", epochs=1, **QUICK)
    assert growdet.info(tmp_path / "run")["input"]["tile"] == 112
    (remembered,) = (tmp_path / "run/memory").glob("*.jpg")
    assert image_size(remembered) == (112, 112)


def test_the_range_of_12_bit_images_is_remembered(tmp_path):
    put(tmp_path / "labels/a.txt", ROW)
    (tmp_path / "images").mkdir()
    Image.fromarray(np.full((100, 100), 3000, np.uint16)).save(tmp_path / "images/a.png")
    assert growdet.train(tmp_path, out=tmp_path / "run", epochs=1, **QUICK).card.input.white_level == 4095


def test_a_turned_photo_trains_and_enrols_as_an_upright_one(tmp_path):
    upright = read_image(image(tmp_path / "noise.png", (90, 120)))
    stored = {"plain": (upright, 1), "turned": (upright.rotate(90, expand=True), 6)}
    for name, (picture, orientation) in stored.items():
        put(tmp_path / name / "labels/a.txt", "0 0.3 0.6 0.2 0.4")
        (tmp_path / name / "images").mkdir()
        picture.save(tmp_path / name / "images/a.png", exif=exif(orientation))
        model = growdet.train(tmp_path / name, out=tmp_path / f"{name} run", epochs=1, **QUICK)
        model.enroll(tmp_path / name, out=tmp_path / f"{name}.safetensors")
    assert_same_tensors(tmp_path / "plain.safetensors", tmp_path / "turned.safetensors")


def test_with_no_time_only_enough_images_to_show_every_class_are_read(tmp_path):
    data = draw(
        Shape(images=24, size=(168, 168), classes=24, boxes=6, side=30), 24, tmp_path / "data", seed=0
    )
    model = growdet.train(data, out=tmp_path / "run", minutes=0.001, imgsz=112, memory=0)
    count, _ = json.loads((tmp_path / "run/plan.json").read_text())["views of stream 0"]
    assert count <= 5 and model.detector.classifier.counts.all()


def test_with_no_time_learn_reads_no_image_for_a_class_that_it_knows(trained, more_parts, tmp_path):
    write_dataset({"train": read_dataset(more_parts, classes=["nut", "key"])}, "coco", tmp_path / "data")
    growdet.learn(trained, tmp_path / "data", out=tmp_path / "run", minutes=0.001, memory=0)
    plan = json.loads((tmp_path / "run/plan.json").read_text())
    assert plan["views of stream 0"][0] == plan["views of stream 3"][0] == 1


def test_folds_with_no_time_to_score_take_only_enough_photos_for_an_estimate(tmp_path, monkeypatch):
    monkeypatch.setattr("growdet.training.plan.RUN_FOLDS", Folds(training=0.5, scoring=0))
    data = draw(Shape(images=15, size=(112, 112), classes=1, boxes=2, side=30), 15, tmp_path / "data", seed=0)
    model = growdet.train(data, out=tmp_path / "run", minutes=5, epochs=1, imgsz=56, memory=0)
    assert (model.card.estimate.source, model.card.estimate.images) == ("cross-validation", 9)
