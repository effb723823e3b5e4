"""A folder of generated photos whose true boxes are known, for the tests of labelling."""

import hashlib
from dataclasses import replace

import numpy as np
import pytest

from growdet.api.workspace import Edit, Mark
from growdet.data.synthetic import draw_scene

CLASSES = ["gear", "spanner"]
SIZE = 320, 240
INPUT_SIZE = 224


def photos(folder, count=5):
    """Writes 0.jpg, 1.jpg and so on. Returns each one's true boxes, as lists by class name."""
    folder.mkdir(parents=True, exist_ok=True)
    truth = {}
    for index in range(count):
        image, boxes = draw_scene(np.random.default_rng([3, index]), CLASSES, SIZE)
        image.save(folder / f"{index}.jpg", quality=92)
        own = {name: boxes.xyxy[boxes.labels == label].tolist() for label, name in enumerate(CLASSES)}
        truth[f"{index}.jpg"] = own
    return truth


def fingerprint(folder):
    """Of every file of the user's."""
    files = (path for path in folder.rglob("*") if path.is_file() and ".growdet" not in path.parts)
    return {path: (hashlib.sha256(path.read_bytes()).digest(), path.stat().st_mtime_ns) for path in files}


def finish(workspace, photo, boxes):
    """Give a photo these boxes, which are lists by class name, and mark it done."""
    marks = [
        Mark(f"{name} {number}", workspace.labels.add_class(name), tuple(box))
        for name, own in boxes.items()
        for number, box in enumerate(own)
    ]
    workspace.labels.edit(photo, Edit(marks, done=True))


@pytest.fixture
def small_work(monkeypatch):
    """Small inputs, and rounds and trainings that take the same few steps on any machine."""
    from growdet.models.file import load_detector

    def with_small_input(path):
        detector = load_detector(path)
        rule = detector.card.input
        detector.card = detector.card.but(input=replace(rule, size=min(rule.size, INPUT_SIZE)))
        return detector

    monkeypatch.setattr("growdet.workspace.assistant.load_detector", with_small_input)
    monkeypatch.setattr("growdet.training.cached.CachedRecipe.pass_seconds", 0.2)
    monkeypatch.setattr("growdet.training.cached.CROP", 16)
    monkeypatch.setattr("growdet.workspace.online.MOST_VIEWS", 2)
    monkeypatch.setattr("growdet.workspace.online.CROP", 16)
    monkeypatch.setattr("growdet.training.cached.CachedRecipe.choose_input", lambda _: (INPUT_SIZE, None))
    monkeypatch.setattr("growdet.training.cached.CachedRecipe.steps", lambda _: 12)
    monkeypatch.setattr("growdet.training.cached.CachedRecipe.batch_size", lambda *_: 2)
