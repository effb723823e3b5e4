"""A folder of generated photos whose true boxes are known, for the tests of labelling."""

import hashlib

import numpy as np
import pytest

from growdet.api.workspace import Edit, Mark
from growdet.data.synthetic import draw_scene

CLASSES = ["gear", "spanner"]
SIZE = 320, 240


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
def short_rounds(monkeypatch):
    """Rounds of learning that do the same small work on any machine."""
    monkeypatch.setattr("growdet.workspace.online.MOST_VIEWS", 2)
    monkeypatch.setattr("growdet.workspace.online.CROP", 16)
    monkeypatch.setattr("growdet.training.cached.CachedRecipe.choose_input", lambda _: (224, None))
    monkeypatch.setattr("growdet.training.cached.CachedRecipe.steps", lambda _: 12)
    monkeypatch.setattr("growdet.training.cached.CachedRecipe.batch_size", lambda *_: 2)
