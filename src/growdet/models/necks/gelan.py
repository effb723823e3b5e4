"""The neck of YOLOv9: down the pyramid from coarse to fine, and back."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from growdet.models.backbones.gelan import Down
from growdet.models.blocks import Elan, SppElan, upsample


@dataclass(frozen=True)
class NeckShape:
    widths: tuple[int, int, int]  # at strides 8, 16 and 32
    entries: tuple[int, int]  # channels on returning to strides 16 and 32
    down: Down
    depth: int
    last_inner: int | None = None  # inner width of the last block, if it is not that of its output


class TopDown(nn.Module):
    """The first half of the neck. It is also the PGI branch of sizes t, s and e."""

    def __init__(self, inputs: Sequence[int], shape: NeckShape) -> None:
        super().__init__()
        fine, middle, coarse = shape.widths
        self.coarse = SppElan(inputs[2], coarse)
        self.middle = Elan(coarse + inputs[1], middle, middle, shape.depth)
        self.fine = Elan(middle + inputs[0], fine, fine, shape.depth)
        self.channels = list(shape.widths)

    def forward(self, images: Tensor, features: list[Tensor]) -> list[Tensor]:
        coarse = self.coarse(features[2])
        middle = self.middle(torch.cat([upsample(coarse), features[1]], 1))
        return [self.fine(torch.cat([upsample(middle), features[0]], 1)), middle, coarse]


class GelanNeck(nn.Module):
    def __init__(self, inputs: Sequence[int], shape: NeckShape) -> None:
        super().__init__()
        fine, middle, coarse = shape.widths
        self.top_down = TopDown(inputs, shape)
        self.to_middle = shape.down(fine, shape.entries[0])
        self.middle = Elan(shape.entries[0] + middle, middle, middle, shape.depth)
        self.to_coarse = shape.down(middle, shape.entries[1])
        self.coarse = Elan(shape.entries[1] + coarse, coarse, shape.last_inner or coarse, shape.depth)
        self.channels = list(shape.widths)

    def forward(self, images: Tensor, features: list[Tensor]) -> list[Tensor]:
        fine, middle, coarse = self.top_down(images, features)
        middle = self.middle(torch.cat([self.to_middle(fine), middle], 1))
        return [fine, middle, self.coarse(torch.cat([self.to_coarse(middle), coarse], 1))]
