"""Files that growdet 0.1.0 wrote open whole. Each expected result is what that release found in picture.jpg."""

import json
import os
import shutil
import tarfile
import threading
from pathlib import Path

import pytest
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import growdet
from growdet.data.images import content_hash
from growdet.files import cache_folder, write_atomic
from growdet.methods.memory import Memory

RUN = Path(__file__).with_name("version-1")
pytestmark = pytest.mark.filterwarnings("ignore:.*max-detections")


def assert_finds(model, name, rescored=(), **options):
    found = growdet.load(model, precision="float32").predict(RUN / "picture.jpg", **options).to_dict()
    found, expected = found["detections"], json.loads((RUN / name).read_text())
    assert [each["class"] for each in found] == [each["class"] for each in expected] != []
    for now, then in zip(found, expected, strict=True):
        assert now["box"] == pytest.approx(then["box"], abs=0.5)
        assert now["score"] == pytest.approx(then["score"], abs=0.15 if now["class"] in rescored else 0.01)


@pytest.fixture
def enrolled(tmp_path):
    """The run's model with three more classes, negatives and a second whitening.

    Only the tensors that changed are stored. The checksum is that of the whole file.
    """
    changes, path = RUN / "enrolled-changes.safetensors", tmp_path / "enrolled.safetensors"
    with safe_open(changes, "pt") as file:
        save_file(load_file(RUN / "model.safetensors") | load_file(changes), path, file.metadata())
    return path


def test_a_model_predicts_as_it_did():
    assert_finds(RUN, "expected.json")


def test_an_enrolled_model_predicts_as_it_did_and_can_forget(enrolled):
    # The negatives look like latches, and the rule by which a negative counts has changed since.
    assert_finds(enrolled, "enrolled-expected.json", rescored=["latch"], conf=0.05, max_detections=14)
    assert len(growdet.load(enrolled).detector.classifier.negative_of) == 6
    assert_finds(growdet.forget(enrolled, "hex", "latch", "spanner"), "expected.json")


def test_a_memory_opens_whole():
    model = growdet.load(RUN)
    memory = Memory.read(model.ancestor.parent / "memory", model.card, model.classes)
    assert {name: len(samples) for name, samples in memory.exemplars.items()} == {"nut": 1, "key": 1}
    assert all(sample.path.is_file() and len(sample.boxes) for sample in memory.samples)


def test_an_enrolled_model_learns_with_the_memory_of_its_run(enrolled, more_parts, cli, tmp_path):
    run, out = shutil.copytree(RUN, tmp_path / "old"), tmp_path / "new"
    write_atomic(cache_folder("ancestors") / content_hash(enrolled), os.fsencode(run / "model.safetensors"))
    code, _, err = cli("learn", enrolled, more_parts, "--classes", "spanner", "--epochs", 1, "--out", out)
    assert code == 0 and "Memory: 2 images" in err
    model = growdet.load(out)
    assert model.classes == ["nut", "key", "gear", "hex", "latch", "spanner"]
    kept = Memory.read(out / "memory", model.card, model.classes).exemplars
    assert all(kept[name] for name in ("nut", "key", "spanner"))


@pytest.mark.parametrize("name", ["export.onnx", "export.xml"])
def test_an_export_predicts_as_it_did(name, tmp_path):
    """They are of a yolov9-t whose random weights repeat, so that they compress."""
    with tarfile.open(RUN / "exports.tar.xz") as archive:
        archive.extractall(tmp_path)
    assert_finds(tmp_path / name, "export-expected.json", conf=0.01, max_detections=5)
    facts = growdet.info(tmp_path / name)
    assert facts["classes"] == ["nut", "écrou"] and facts["parameters"] > 10**6


def test_a_run_that_began_from_its_base_resumes(parts, tmp_path):
    """The stored model stands in for that base, whose locator it has."""

    class Stopper(growdet.Watcher):
        def advance(self, progress):
            if progress.stage == "training" and progress.done:
                stop.set()

    stop, options = threading.Event(), {"out": tmp_path, "imgsz": 112, "epochs": 1, "batch": 4, "memory": 0}
    with pytest.raises(growdet.GrowdetError, match="--resume"):
        growdet.train(parts, start=RUN, watcher=Stopper(), stop=stop, **options)
    settings = tmp_path / "settings.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"start": None}))
    model = growdet.train(parts, resume=True, **options)
    assert model.card.estimate and model.detector.locator.refiner is None
