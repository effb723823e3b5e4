"""The necks of the papers' ResNet detectors, and one that does nothing."""

from collections.abc import Sequence

from torch import Tensor, nn

from growdet.models.blocks import upsample


class NoNeck(nn.Module):
    def forward(self, images: Tensor, features: list[Tensor]) -> list[Tensor]:
        return features


class Fpn(nn.Module):
    """A feature pyramid with no added levels."""

    def __init__(self, inputs: Sequence[int], width: int) -> None:
        super().__init__()
        self.channels = [width] * len(inputs)
        self.laterals = nn.ModuleList(nn.Conv2d(each, width, 1) for each in inputs)
        self.outputs = nn.ModuleList(nn.Conv2d(width, width, 3, padding=1) for _ in inputs)

    def forward(self, images: Tensor, features: list[Tensor]) -> list[Tensor]:
        sums = [lateral(level) for lateral, level in zip(self.laterals, features, strict=True)]
        for index in reversed(range(len(sums) - 1)):
            sums[index] = sums[index] + upsample(sums[index + 1])
        return [output(level) for output, level in zip(self.outputs, sums, strict=True)]


class Decoder(nn.Module):
    """CenterNet's: each of `widths` doubles the size of the coarsest map. It has no skip connections."""

    def __init__(self, inputs: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.channels = [widths[-1]]
        self.layers = nn.Sequential()
        for before, width in zip([inputs, *widths], widths, strict=False):
            self.layers += nn.Sequential(
                nn.ConvTranspose2d(before, width, 4, 2, 1, bias=False), nn.BatchNorm2d(width), nn.ReLU()
            )

    def forward(self, images: Tensor, features: list[Tensor]) -> list[Tensor]:
        return [self.layers(features[-1])]
