"""Which images to label next."""

from collections.abc import Sequence
from typing import NamedTuple

from growdet.structures import Floats

WITNESSES = 1_500


class Objects(NamedTuple):
    looks: Floats  # (K, D) unit vectors
    odds: Floats  # (K,)
    known: Floats  # (K,)


def most_useful(images: Sequence[Objects], count: int) -> list[int]:
    return list(range(len(images)))[:count]
