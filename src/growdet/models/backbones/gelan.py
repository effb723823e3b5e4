"""GELAN, the backbone of YOLOv9."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor, nn

from growdet.models.blocks import Conv, CrossLinks, Elan

Down = Callable[[int, int], nn.Module]  # (inputs, outputs) -> a block that halves the size


@dataclass(frozen=True)
class GelanShape:
    entries: tuple[int, ...]  # channels on reaching strides 2, 4, 8, 16 and 32
    blocks: tuple[tuple[int, int], ...]  # outputs and inner width of the block at strides 4 to 32
    down: Down
    depth: int
    plain_first: bool = False  # the block at stride 4 is ELAN1

    @property
    def channels(self) -> list[int]:
        """Of the five levels."""
        return [self.entries[0], *(outputs for outputs, _ in self.blocks)]


class Gelan(nn.Module):
    """Five levels, each a halving and then a block. Gives the last three, at strides 8, 16 and 32."""

    def __init__(self, shape: GelanShape) -> None:
        super().__init__()
        self.channels = shape.channels[2:]
        self.downs = nn.ModuleList([Conv(3, shape.entries[0], 3, 2)])
        self.blocks = nn.ModuleList([nn.Identity()])
        for level, (outputs, width) in enumerate(shape.blocks, 1):
            inputs, entry, first = shape.channels[level - 1], shape.entries[level], level == 1
            self.downs.append(Conv(inputs, entry, 3, 2) if first else shape.down(inputs, entry))
            self.blocks.append(Elan(entry, outputs, width, 0 if first and shape.plain_first else shape.depth))

    def levels(self, x: Tensor, links: Sequence[Tensor] = ()) -> list[Tensor]:
        """All five. `links` from another backbone are added on the way into the last of them."""
        levels = []
        for from_end, (down, block) in enumerate(zip(self.downs, self.blocks, strict=True), -5):
            x = block(down(x) + links[from_end] if -from_end <= len(links) else down(x))
            levels.append(x)
        return levels

    def forward(self, images: Tensor) -> list[Tensor]:
        return self.levels(images)[2:]


class TwinGelan(nn.Module):
    """Size e: one backbone feeds a second. Gives three levels of the second, then of the first for PGI."""

    def __init__(self, shape: GelanShape) -> None:
        super().__init__()
        self.first, self.second = Gelan(shape), Gelan(shape)
        self.links = CrossLinks(shape.channels, shape.entries)
        self.channels = self.second.channels

    def forward(self, images: Tensor) -> list[Tensor]:
        first = self.first.levels(images)
        return self.second.levels(images, self.links(first))[2:] + first[2:]
