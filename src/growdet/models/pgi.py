"""Programmable gradient information: a second branch and head that teach the backbone, in training alone."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from growdet.models.backbones.gelan import Gelan, GelanShape
from growdet.models.blocks import CrossLinks
from growdet.models.heads import Head
from growdet.structures import Target

WEIGHT = 0.25


class SecondBackbone(nn.Module):
    """The branch of sizes m and c: it reads the image again, with the main backbone's levels added in."""

    def __init__(self, shape: GelanShape) -> None:
        super().__init__()
        self.backbone = Gelan(shape)
        self.links = CrossLinks(shape.channels[2:], shape.entries[2:])
        self.channels = self.backbone.channels

    def forward(self, images: Tensor, features: list[Tensor]) -> list[Tensor]:
        return self.backbone.levels(images, self.links(features))[2:]


class Pgi(nn.Module):
    """A `Detector.auxiliary`. `branch` is called like a neck, on the last three of the backbone's maps."""

    def __init__(self, branch: nn.Module, head: Head) -> None:
        super().__init__()
        self.branch, self.head = branch, head

    def forward(self, images: Tensor, features: list[Tensor], targets: Sequence[Target]) -> dict[str, Tensor]:
        outputs = self.head(self.branch(images, features[-3:]))
        with torch.autocast(images.device.type, enabled=False):
            return {"pgi": WEIGHT * torch.stack(list(self.head.loss(outputs, targets).values())).sum()}
