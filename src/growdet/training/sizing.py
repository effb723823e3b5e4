"""What the labels say about the input size that a model needs."""

import numpy as np

from growdet.data.dataset import Dataset

LEAST_OBJECT_PIXELS = 9  # objects that a whole image would shrink below this call for tiles
TILED_OBJECT_PIXELS = 20
# For a frozen encoder, in its patches:
PATCH_SIZES = range(24, 47, 2)  # the input sizes to choose from
OBJECT_PATCHES = 2.43  # the side that a smallish object should have in the input


def small_object_side(dataset: Dataset, relative: bool) -> float:
    """The side of a smallish object, with every class counting alike: in pixels, or as a share of its image."""
    sides, labels = [], []
    for sample in dataset.labelled:
        objects = sample.boxes.objects
        sides.append(np.sqrt(objects.sizes.prod(1) / (sample.width * sample.height if relative else 1)))
        labels.append(objects.labels)
    label = np.concatenate(labels)
    weights = 1 / np.bincount(label)[label]
    return float(np.quantile(np.concatenate(sides), 0.25, weights=weights, method="inverted_cdf"))


def size_for_objects(dataset: Dataset, patch: int) -> float:
    """The input size at which an encoder with patches of this side sees the smallish objects well."""
    return OBJECT_PATCHES * patch / small_object_side(dataset, relative=True)


def image_side(dataset: Dataset) -> float:
    """The median of the square roots of the images' areas."""
    return float(np.median([np.sqrt(sample.width * sample.height) for sample in dataset.labelled]))


def choose_tile(dataset: Dataset, size: int, largest: int) -> int | None:
    """The side of tiles for input `size`, if even the `largest` input would shrink objects to a few pixels."""
    if small_object_side(dataset, relative=True) * largest >= LEAST_OBJECT_PIXELS:
        return None
    tile = round(size * max(1.0, small_object_side(dataset, relative=False) / TILED_OBJECT_PIXELS))
    return tile if tile * 1.5 < image_side(dataset) else None
