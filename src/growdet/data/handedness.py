"""Which classes must not be mirrored in training, as a left arrow must not."""

import re
from collections.abc import Callable

import numpy as np
from PIL import Image

from growdet.data.dataset import Dataset, Sample
from growdet.errors import DataError

SIDE = 16  # of a thumbnail
LEAST_IMAGES, MOST_IMAGES = 5, 24  # of a class that are compared
SIGNIFICANT = 2.0  # standard errors


def handed_classes(dataset: Dataset, load: Callable[[Sample], Image.Image]) -> list[int]:
    """Those named left or right, those too rare to judge, and those that look less like themselves mirrored.

    A doubtful class is not mirrored: that costs a little variety, but a wrong mirroring teaches a wrong label.
    """
    if len(dataset.classes) == 1 and not _names_a_side(dataset.classes[0]):
        return []
    thumbnails, labels, images = _thumbnails(dataset, load)

    def margins(queries: np.ndarray) -> np.ndarray:
        """Each one's best similarity to its own class, in other images, less its best to the rest."""
        similarity = queries.reshape(len(labels), -1) @ thumbnails.reshape(len(labels), -1).T
        similarity[images[:, None] == images] = -1
        same = labels[:, None] == labels
        return np.where(same, similarity, -1).max(1) - np.where(same, -1, similarity).max(1)

    losses = margins(thumbnails) - margins(thumbnails[:, :, ::-1]) if len(labels) else np.zeros(0)

    def handed(loss: np.ndarray) -> bool:
        return len(loss) < LEAST_IMAGES or loss.mean() > SIGNIFICANT * loss.std() / len(loss) ** 0.5 + 1e-3

    return [c for c, name in enumerate(dataset.classes) if _names_a_side(name) or handed(losses[labels == c])]


def _names_a_side(name: str) -> bool:
    return bool(re.search("left|right", name, re.IGNORECASE))


def _thumbnails(dataset: Dataset, load: Callable[[Sample], Image.Image]) -> tuple[np.ndarray, ...]:
    """Some objects of each class: (N, SIDE, SIDE, 3) of unit length, their labels and their images."""
    samples, counts = dataset.labelled, np.zeros(len(dataset.classes), int)
    thumbnails, labels, images = [], [], []
    for index in np.random.default_rng(0).permutation(len(samples)):
        sample, objects = samples[index], samples[index].boxes.objects
        wanted = [label for label in np.unique(objects.labels) if counts[label] < MOST_IMAGES]
        if not wanted:
            continue
        try:
            image = load(sample)
        except DataError:
            continue  # training names it
        for label in wanted:
            box = objects.xyxy[(objects.sizes.prod(1) * (objects.labels == label)).argmax()]
            box = (box / ((sample.width, sample.height) * 2)).clip(0, 1) * (image.size * 2)
            pixels = np.array(image.resize((SIDE, SIDE), Image.Resampling.BILINEAR, tuple(box)), np.float32)
            pixels -= pixels.mean((0, 1))
            thumbnails.append(pixels / (np.linalg.norm(pixels) + 1e-6))
            labels.append(label)
            images.append(index)
            counts[label] += 1
    return np.array(thumbnails), np.array(labels), np.array(images)
