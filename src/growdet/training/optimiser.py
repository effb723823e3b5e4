"""Muon for convolution kernels and Adam for the rest, in one optimiser.

Muon replaces a kernel's momentum by the nearest orthogonal matrix, so rare directions learn as fast as common
ones. That matters most in runs of a few hundred steps. Kernels of one shape are stepped as a batch: timm's Muon,
which takes them one by one, needs 1.8 times as long for a grow-s on a CPU and 2.5 times for a yolov9-t.
"""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor, nn

LARGEST_KERNEL = 2**20  # values; on a CPU, orthogonalising a larger one costs as much as the step itself


def _orthogonalise(matrices: Tensor) -> Tensor:
    """Five Newton-Schulz steps on (B, rows, columns), with Muon's published coefficients."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if tall else matrices
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.mT if tall else x


class Optimiser:
    """Its state is a flat table of tensors, which is what a checkpoint stores."""

    def __init__(self, parameters: Iterable[nn.Parameter], decay: float, dtype: torch.dtype) -> None:
        self.parameters = list(parameters)
        self.decay, self.dtype = decay, dtype
        # Made once and zeroed in place, so a parameter that a step leaves unused still has one.
        self.gradients = [torch.zeros_like(parameter) for parameter in self.parameters]
        for parameter, gradient in zip(self.parameters, self.gradients, strict=True):
            parameter.grad = gradient
        # Output layers with a few rows gain nothing from orthogonal rows.
        shapes: dict[torch.Size, list[nn.Parameter]] = defaultdict(list)
        self.others: list[nn.Parameter] = []
        for parameter in self.parameters:
            is_kernel = parameter.ndim == 4 and len(parameter) >= 16 and parameter.numel() <= LARGEST_KERNEL
            (shapes[parameter.shape] if is_kernel else self.others).append(parameter)
        self.kernels = list(shapes.values())  # those of one shape are stepped as one batch
        self.momenta = [
            group[0].new_zeros(len(group), len(group[0]), group[0][0].numel()) for group in self.kernels
        ]
        self.means = [torch.zeros_like(parameter) for parameter in self.others]
        self.squares = [torch.zeros_like(parameter) for parameter in self.others]
        self.count = torch.zeros((), dtype=torch.int64)

    def state(self) -> dict[str, Tensor]:
        tensors = self.count, *self.momenta, *self.means, *self.squares
        return {str(index): tensor for index, tensor in enumerate(tensors)}

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """`rate` is Adam's. Kernels' steps are scaled to the size that Adam's would have."""
        for group, momentum in zip(self.kernels, self.momenta, strict=True):
            gradient = torch.stack([_gradient(kernel).flatten(1) for kernel in group])
            momentum.lerp_(gradient, 0.1)
            direction = _orthogonalise(gradient.lerp(momentum, 0.9).to(self.dtype)).float()
            torch._foreach_mul_(list(group), 1 - rate * self.decay)
            steps = list(direction.view(len(group), *group[0].shape))
            torch._foreach_add_(list(group), steps, alpha=-rate * 0.2 * max(momentum.shape[1:]) ** 0.5)

        count = int(self.count.add_(1))
        gradients = [_gradient(parameter) for parameter in self.others]
        torch._foreach_lerp_(self.means, gradients, 0.1)
        torch._foreach_lerp_(self.squares, torch._foreach_mul(gradients, gradients), 0.01)
        spread = torch._foreach_add(torch._foreach_sqrt(self.squares), 1e-8)
        size = rate * (1 - 0.99**count) ** 0.5 / (1 - 0.9**count)
        torch._foreach_addcdiv_(list(self.others), self.means, spread, -size)


def _gradient(parameter: nn.Parameter) -> Tensor:
    assert parameter.grad is not None
    return parameter.grad
