"""Generated data sets of awkward shapes."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw


class Shape(NamedTuple):
    images: int
    size: tuple[int, int]
    classes: int
    boxes: int  # in each image
    side: int  # of a box


SHAPES = {
    "tiny": Shape(3, (320, 240), 1, 2, 60),
    "large-photos": Shape(30, (4000, 3000), 2, 4, 500),
    "many-classes": Shape(300, (448, 336), 300, 6, 70),
    "crowded": Shape(30, (1024, 768), 2, 500, 28),
    "many-images": Shape(5000, (320, 240), 5, 3, 60),
}


def draw(shape: Shape, count: int, folder: Path, seed: int) -> Path:
    """Each class is a polygon of its own colour and number of corners."""
    if (folder / "labels.json").exists():
        return folder
    folder.mkdir(parents=True, exist_ok=True)
    rng, annotations = np.random.default_rng(seed), []
    colours = np.random.default_rng(0).integers(70, 256, (shape.classes, 3)).tolist()
    pitch = round(shape.side * 1.2)
    cells = np.mgrid[0 : shape.size[0] - pitch : pitch, 0 : shape.size[1] - pitch : pitch].reshape(2, -1).T
    for number in range(count):
        image = Image.fromarray(rng.integers(0, 60, (24, 32, 3), np.uint8)).resize(shape.size)
        for x, y in rng.permutation(cells)[: shape.boxes].tolist():
            label, reach = len(annotations) % shape.classes, shape.side / 2
            ImageDraw.Draw(image).regular_polygon(
                (x + reach, y + reach, reach), 5 + label % 5, 0, tuple(colours[label])
            )
            annotations.append(
                {"image_id": number, "category_id": label, "bbox": [x, y, shape.side, shape.side]}
            )
        image.save(folder / f"{number}.jpg")
    images = [{"id": number, "file_name": f"{number}.jpg"} for number in range(count)]
    categories = [{"id": label, "name": f"shape {label}"} for label in range(shape.classes)]
    (folder / "labels.json").write_text(
        json.dumps({"images": images, "annotations": annotations, "categories": categories})
    )
    return folder
