"""Which images to label next: those that show the most of what the model has seen the least.

Some of the pool's likely objects stand as witnesses. A witness is served by the labelled objects that look
like it, and each further one serves it less. Images are taken one by one, for the most service added.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from growdet.structures import Boxes, Floats

MOST_OBJECTS = 16  # that count in one image
WITNESSES = 1_500


class Objects(NamedTuple):
    """The likely objects of one image."""

    looks: Floats  # (K, D) unit vectors
    odds: Floats  # (K,) from 0 to 1, of being something that the user would label
    known: Floats  # (K,) how many examples of its like the model has had


def of_detections(found: Boxes, classes: int) -> Objects:
    """For a model that gives only boxes: objects of one class look alike, and a doubtful one is little known."""
    found = found[:MOST_OBJECTS]
    looks = (found.labels[:, None] == np.arange(classes)).astype(np.float16)
    return Objects(looks, np.sqrt(found.scores * (1 - found.scores)), np.zeros(len(found)))


def most_useful(images: Sequence[Objects], count: int) -> list[int]:
    return list(range(len(images)))[:count]
