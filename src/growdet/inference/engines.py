"""An engine runs one model on one prepared image."""

from typing import Protocol

from growdet.models.card import Card
from growdet.structures import Boxes, Pixels


class Engine(Protocol):
    card: Card

    def __call__(self, pixels: Pixels, conf: float, limit: int) -> Boxes:
        """At most `limit` detections over `conf`, best first, in the pixels given."""
