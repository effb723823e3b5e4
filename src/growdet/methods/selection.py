"""Which images to label next: those that show the most of what the model has had the fewest examples of.

This is greedy coverage. A sample of the pool's likely objects, the witnesses, stands for the pool. Each labelled
object that looks like a witness covers ("serves") it, with diminishing returns. Each next image adds the most coverage.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from growdet.structures import Boxes, Floats

MOST_OBJECTS = 10  # that count in one image
WITNESSES = 600
DIRECTIONS = 48  # in which the pool's objects are compared
NEIGHBOUR = 3  # an object serves a witness fully if it is as like it as this nearest other witness
HALF_SERVED = 0.3  # examples
IMAGES_AT_ONCE = 1_000


class Objects(NamedTuple):
    """The likely objects of one image, or the classes that a model knows."""

    embeddings: Floats  # (K, D)
    weights: Floats  # (K,) an object's chance of being one to label; a class's number of examples


def of_detections(found: Boxes, classes: int) -> Objects:
    """For a model that gives only boxes: objects of one class look alike, and doubtful ones count most."""
    doubt = found.scores * (1 - found.scores)
    kept = np.argsort(-doubt, kind="stable")[:MOST_OBJECTS]
    return Objects((found.labels[kept, None] == np.arange(classes)).astype(np.float16), doubt[kept])


def most_useful(images: Sequence[Objects], count: int, known: Objects | None = None) -> list[int]:
    """The positions of the `count` best images, best first. It is the same every time."""
    if not any(each.weights.any() for each in images):
        return list(range(len(images)))[:count]
    owners = np.repeat(np.arange(len(images)), [len(each.weights) for each in images])
    embeddings = np.concatenate([each.embeddings for each in images])
    # A locator is timid in some images and bold in others, so weights are mostly relative to their image.
    odds = np.concatenate([each.weights / each.weights.max(initial=1e-9) ** 0.75 for each in images])
    odds = (odds / np.quantile(odds[odds > 0], 0.95)).clip(max=1).astype(float)

    drawn = np.random.default_rng(0).choice(len(odds), WITNESSES, p=odds / odds.sum())
    witnesses, draws = np.unique(drawn, return_counts=True)
    similarity = _similarity(embeddings[drawn], embeddings[witnesses], owners[witnesses])
    service = np.zeros((len(images), len(witnesses)), np.float32)
    for rows in np.array_split(np.arange(len(odds)), len(images) // IMAGES_AT_ONCE + 1):
        elsewhere = owners[rows, None] != owners[witnesses]  # an image gains nothing by serving itself
        np.add.at(service, owners[rows], similarity(embeddings[rows]) * elsewhere * odds[rows, None])

    served = np.zeros(len(witnesses), np.float32)
    if known and len(known.weights):
        alike = similarity(known.embeddings)
        served += alike.max(0) * known.weights[alike.argmax(0)]
    common = service.sum(0)  # AP is a mean over classes, so the witnesses of a rare kind count for more
    worth = (draws / (common + np.median(common) + 1e-3)).astype(np.float32)
    tie_break = 1e-4 * np.bincount(owners, odds, len(images))

    chosen: list[int] = []
    for _ in range(min(count, len(images))):
        gains = (1 / (served + HALF_SERVED) - 1 / (service + (served + HALF_SERVED))) @ worth + tie_break
        gains[chosen] = -1
        chosen.append(int(gains.argmax()))
        served += service[chosen[-1]]
    return chosen


def _similarity(sample: Floats, witnesses: Floats, owners: np.ndarray) -> Callable[[Floats], Floats]:
    """A function from (N, D) embeddings to (N, witnesses) shares, in the directions in which `sample` varies."""
    centre = sample.mean(0, dtype=np.float32)
    _, spreads, directions = np.linalg.svd(sample - centre, full_matrices=False)
    whitening = directions[:DIRECTIONS].T / (spreads[:DIRECTIONS] + 0.01 * spreads[0] + 1e-6)

    def unit(embeddings: Floats) -> Floats:
        whitened = (embeddings - centre) @ whitening
        return whitened / np.linalg.norm(whitened, axis=1, keepdims=True).clip(1e-6)

    units = unit(witnesses)
    among = np.where(owners[:, None] == owners, -1, units @ units.T)
    reach = np.sort(among, 0)[-min(NEIGHBOUR, len(among))].clip(0.2)
    return lambda embeddings: (2 * (unit(embeddings) @ units.T) / reach - 1).clip(0, 1)
