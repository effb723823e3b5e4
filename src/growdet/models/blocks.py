"""GELAN's building blocks (YOLOv9), and their exact fusion for inference."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval


def _join(*maps: Tensor) -> Tensor:
    """Concatenate channels. Gradients come back as strided slices, which are quicker to copy than to use."""
    for part in maps:
        if part.requires_grad:
            part.register_hook(lambda gradient: gradient.contiguous(memory_format=torch.channels_last))
    return torch.cat(maps, 1)


class Conv(nn.Module):
    """Convolution, batch norm and SiLU. An odd kernel is padded to keep the size."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int = 1,
        stride: int = 1,
        groups: int = 1,
        linear: bool = False,
    ) -> None:
        super().__init__()
        padding = kernel // 2 if kernel % 2 else 0
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, padding, groups=groups, bias=False)
        self.bn: nn.Module = nn.BatchNorm2d(outputs, eps=1e-3, momentum=0.03)
        self.linear = linear

    def forward(self, x: Tensor) -> Tensor:
        x = self.bn(self.conv(x))
        return x if self.linear else F.silu(x)

    def fuse(self) -> None:
        if isinstance(self.bn, nn.BatchNorm2d):
            self.conv, self.bn = fuse_conv_bn_eval(self.conv, self.bn), nn.Identity()


class RepConv(nn.Module):
    """A 3x3 and a 1x1 branch in training, one 3x3 convolution once fused."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.wide = Conv(width, width, 3, linear=True)
        self.point: Conv | None = Conv(width, width, linear=True)

    def forward(self, x: Tensor) -> Tensor:
        return F.silu(self.wide(x) if self.point is None else self.wide(x) + self.point(x))

    @torch.no_grad()
    def fuse(self) -> None:
        if self.point is None:
            return
        self.wide.fuse()
        self.point.fuse()
        self.wide.conv.weight[:, :, 1:2, 1:2] += self.point.conv.weight
        self.wide.conv.get_parameter("bias").add_(self.point.conv.get_parameter("bias"))
        self.point = None


class Bottleneck(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = RepConv(width)
        self.second = Conv(width, width, 3)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.second(self.first(x))


class RepNCSP(nn.Module):
    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.deep = Conv(width, width // 2)
        self.bypass = Conv(width, width // 2)
        self.bottlenecks = nn.Sequential(*(Bottleneck(width // 2) for _ in range(depth)))
        self.merge = Conv(width, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.merge(_join(self.bottlenecks(self.deep(x)), self.bypass(x)))


class Elan(nn.Module):
    """RepNCSPELAN4 with `depth` bottlenecks a stage, or ELAN1 at depth 0."""

    def __init__(self, inputs: int, outputs: int, width: int, depth: int = 1) -> None:
        super().__init__()
        half = width // 2

        def stage() -> nn.Module:
            return nn.Sequential(RepNCSP(half, depth), Conv(half, half, 3)) if depth else Conv(half, half, 3)

        self.entry = Conv(inputs, width)
        self.stage1, self.stage2 = stage(), stage()
        self.exit = Conv(2 * width, outputs)

    def forward(self, x: Tensor) -> Tensor:
        kept, passed = self.entry(x).split(self.entry.conv.out_channels // 2, 1)
        first = self.stage1(passed)
        return self.exit(_join(kept, passed, first, self.stage2(first)))


class AConv(nn.Module):
    """Halves the size."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv = Conv(inputs, outputs, 3, 2)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(F.avg_pool2d(x, 2, 1))


class ADown(nn.Module):
    """Halves the size: half of the channels by convolution, and half by pooling."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.strided = Conv(inputs // 2, outputs // 2, 3, 2)
        self.pooled = Conv(inputs // 2, outputs // 2)

    def forward(self, x: Tensor) -> Tensor:
        first, second = F.avg_pool2d(x, 2, 1).chunk(2, 1)
        return torch.cat([self.strided(first), self.pooled(F.max_pool2d(second, 3, 2, 1))], 1)


class CrossLinks(nn.Module):
    """CBLinear and CBFuse: each level of one backbone feeds its own and every finer level of another."""

    def __init__(self, inputs: Sequence[int], widths: Sequence[int]) -> None:
        super().__init__()
        self.widths = list(widths)
        self.linears = nn.ModuleList(nn.Conv2d(c, sum(widths[: k + 1]), 1) for k, c in enumerate(inputs))

    def forward(self, levels: Sequence[Tensor]) -> list[Tensor]:
        """What to add at each level. Each of `levels` is half the size of the one before."""
        sums = [self.linears[-1](levels[-1])]
        # Nearest-neighbour doublings compose, so coarse slices are summed before they are enlarged.
        for index in reversed(range(len(levels) - 1)):
            finer = sums[0][:, : sum(self.widths[: index + 1])]
            sums.insert(0, self.linears[index](levels[index]) + upsample(finer))
        return [total[:, -width:] for total, width in zip(sums, self.widths, strict=True)]


class SppElan(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.entry = Conv(inputs, outputs // 2)
        self.merge = Conv(2 * outputs, outputs)

    def forward(self, x: Tensor) -> Tensor:
        pooled = [self.entry(x)]
        for _ in range(3):
            pooled.append(F.max_pool2d(pooled[-1], 5, 1, 2))
        return self.merge(torch.cat(pooled, 1))


def upsample(x: Tensor) -> Tensor:
    return F.interpolate(x, scale_factor=2.0)


def fuse(module: nn.Module) -> None:
    """Fold every batch norm and RepConv in place. The outputs in evaluation mode stay the same."""
    for part in list(module.eval().modules()):
        if isinstance(part, Conv | RepConv):
            part.fuse()
