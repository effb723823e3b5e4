"""Heads. Each offers forward, loss and decode."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor, nn

from growdet.prototypes.classifier import PrototypeClassifier
from growdet.structures import Target


class Candidates(NamedTuple):
    """What one image may hold, before the threshold and NMS."""

    boxes: Tensor  # (N, 4) pixels of the network's input
    scores: Tensor  # (N, C) from 0 to 1


class AtObjects(NamedTuple):
    """What one class layer reads where the labelled objects are."""

    features: Tensor  # (P, width)
    labels: Tensor  # (P,)
    usual: Tensor  # (width,) the mean of all that it reads


class Head(nn.Module, ABC):
    """One whose classes are learnt by gradient keeps them in `class_layers`, with each tensor's rows by class."""

    nms_iou = 0.7
    by_class: tuple[str, ...] = ("class_layers.",)  # the prefixes of such tensors

    @abstractmethod
    def forward(self, levels: list[Tensor]) -> Any:
        """Raw outputs for a batch, of a type that only this head's `loss` and `decode` need to know."""

    def with_images(self, outputs: Any, images: Tensor) -> Any:
        """For a head whose loss or decoding looks at the pixels again."""
        return outputs

    @abstractmethod
    def loss(self, outputs: Any, targets: Sequence[Target]) -> dict[str, Tensor]:
        """Named terms that are summed as they are. Each is a mean, so batch size does not scale it."""

    @abstractmethod
    def decode(
        self, outputs: Any, features: list[Tensor], conf: Tensor | float, limit: Tensor | int
    ) -> list[Candidates]:
        """Candidates per image. Work may be saved on those under `conf` or past the best `limit`."""

    def at_objects(self, outputs: Any, targets: Sequence[Target]) -> list[AtObjects]:
        """For each class layer that is a cosine one, or can become one."""
        return []

    def expect(self, density: Tensor, reach: float) -> None:
        """Start an untrained head at the data's averages, if it has a use for them.

        `density` (C,) is each class's share of points, and `reach` half a usual object's side in pixels.
        """


class PrototypeHead(Head):
    """One whose classes are prototypes of a frozen encoder's features, which lie `patch` pixels apart."""

    def __init__(self, patch: int) -> None:
        super().__init__()
        self.patch, self.classifier = patch, PrototypeClassifier()
