"""A folder of generated photos whose true boxes are known, for the tests of labelling."""

import hashlib

import numpy as np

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
