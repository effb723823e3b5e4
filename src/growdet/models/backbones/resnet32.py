"""The small ResNet of LUCIR's CIFAR experiments."""

import torch.nn.functional as F
from torch import Tensor, nn

WIDTHS, BLOCKS = (16, 32, 64), 5
MEAN, DEVIATION = (0.5071, 0.4866, 0.4409), (0.2009, 0.1984, 0.2023)


def _normed(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    nn.init.kaiming_normal_(conv.weight, mode="fan_out", nonlinearity="relu")
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


class Block(nn.Module):
    """Its ReLU comes first, so the network ends without one and its features can point any way."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.first, self.second = _normed(inputs, outputs, 3, stride), _normed(outputs, outputs, 3)
        self.shortcut = _normed(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        x = F.relu(x, inplace=True)
        return self.second(F.relu(self.first(x), inplace=True)) + self.shortcut(x)


class ResNet32(nn.Module):
    """Gives one map of one cell: the mean of the last block's."""

    def __init__(self) -> None:
        super().__init__()
        self.channels = [WIDTHS[-1]]
        widths = [width for width in WIDTHS for _ in range(BLOCKS)]
        self.stem = _normed(3, WIDTHS[0], 3)
        self.blocks = nn.Sequential(*map(Block, [WIDTHS[0], *widths], widths))

    def forward(self, images: Tensor) -> list[Tensor]:
        mean, deviation = (images.new_tensor(values).view(3, 1, 1) for values in (MEAN, DEVIATION))
        return [self.blocks(self.stem((images - mean) / deviation)).mean((2, 3), keepdim=True)]
