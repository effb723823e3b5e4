"""Examples that a program holds in memory, as a data set."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from growdet.data.dataset import Dataset, Sample
from growdet.data.images import Levels, to_rgb
from growdet.errors import DataError
from growdet.structures import Boxes, Target

type Picture = Image.Image | np.ndarray
type NamedBox = tuple[str, Sequence[float]]  # a class, and x1, y1, x2, y2 in pixels
type Examples = Mapping[str, Iterable[Picture]] | Iterable[tuple[Picture, Iterable[NamedBox]]]

_SHAPES = "give {class: [crop, ...]}, or [(image, [(class, [x1, y1, x2, y2]), ...]), ...]"


def as_dataset(examples: Examples, folder: Path, levels: Levels | None) -> Dataset:
    """The images are saved in `folder`."""
    classes: dict[str, int] = {}
    samples = []
    try:
        if crops := isinstance(examples, Mapping):
            examples = [
                (crop, [(name, (0, 0, np.inf, np.inf))]) for name, each in examples.items() for crop in each
            ]
        for number, (picture, named) in enumerate(examples):
            (image := to_rgb(picture, levels)).save(path := folder / f"{number}.png", compress_level=0)
            rows = [(classes.setdefault(name.strip(), len(classes)), box) for name, box in named]
            boxes = Boxes.of([box for _, box in rows], [label for label, _ in rows]).clipped(
                (0, 0, *image.size)
            )
            if not (boxes.sizes >= 1).all():
                raise DataError(f"a box of example {number} has no area in its image: {_SHAPES}")
            samples.append(Sample(path, *image.size, Target(boxes)))
    except (AttributeError, TypeError, ValueError) as error:
        raise DataError(f"the examples cannot be read: {_SHAPES}") from error
    if not classes or "" in classes:
        raise DataError(f"the examples have no box, or a box has no class: {_SHAPES}")
    return Dataset(list(classes), samples, crops=crops)
