"""A box's features as one vector, and the whitening under which such vectors are compared."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from growdet.models.backbones.dino import PATCH, WIDTH

APPEARANCE = 3 * WIDTH  # a descriptor's first values; the rest say how the box's sides differ
DESCRIPTOR = APPEARANCE + 2 * WIDTH
RANK = 192  # directions that a whitening treats one by one
SHRINKAGE = 0.15
DEFAULT_CALIBRATION = (20.0, -3.0)  # for data with too few images to hold one out


def describe(patches: Tensor, boxes: Tensor) -> Tensor:
    """(3 * WIDTH, h, w) features and (K, 4) boxes in pixels -> (K, DESCRIPTOR).

    The appearance is a Gaussian-weighted mean of the patches. That cannot tell a left arrow from a right
    one, so the middle block's left-to-right and top-to-bottom slopes follow it.
    """
    weights = []
    for axis in (0, 1):
        low, high = boxes[:, axis, None] / PATCH, boxes[:, axis + 2, None] / PATCH
        cells = torch.arange(patches.shape[2 - axis], device=boxes.device) + 0.5
        offset = (cells - (low + high) / 2) / ((high - low) / 4).clamp(min=0.35)
        bell = (-offset.square() / 2).softmax(1)
        weights.append((bell, bell * (offset - (bell * offset).sum(1, keepdim=True))))
    (across, across_slope), (down, down_slope) = weights
    table = patches.permute(1, 2, 0).flatten(0, 1).float()

    def pooled(rows: Tensor, columns: Tensor, values: Tensor) -> Tensor:
        return (rows[:, :, None] * columns[:, None]).flatten(1) @ values

    middle = table[:, WIDTH : 2 * WIDTH]
    return torch.cat(
        [pooled(down, across, table), pooled(down, across_slope, middle), pooled(down_slope, across, middle)],
        1,
    )


@dataclass(frozen=True)
class Whitening:
    """Shrinks the directions in which the examples of one class differ. It never changes once made."""

    centre: Tensor  # (D,)
    emphasis: Tensor  # (D,) weight of each value
    basis: Tensor  # (RANK, D) float16, orthonormal rows
    shrink: Tensor  # (RANK,) the share removed along each row
    calibration: Tensor  # (2,) scale and bias from a cosine to a logit

    def __call__(self, descriptors: Tensor) -> Tensor:
        """(K, D) -> unit vectors."""
        centred, basis = (descriptors - self.centre) * self.emphasis, self.basis.float()
        return F.normalize(centred - (centred @ basis.T * self.shrink) @ basis, dim=-1)


def whiten(descriptors: Tensor, labels: Tensor, layout: float) -> Whitening:
    """Whiten by the pooled within-class covariance: its RANK main directions, and one variance for the rest.

    `layout` is the weight of the values that follow the appearance.
    """
    emphasis = torch.where(torch.arange(DESCRIPTOR) < APPEARANCE, 1.0, layout)
    counts = labels.bincount()
    means = descriptors.new_zeros(len(counts), DESCRIPTOR).index_add_(0, labels, descriptors)
    means /= counts.clamp(min=1)[:, None]
    spread = (descriptors - means[labels]) * emphasis / len(labels) ** 0.5
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        _, singular, directions = torch.svd_lowrank(spread, q=min(RANK, len(labels)), niter=1)
    variances, total = singular.square(), spread.square().sum()
    floor = (total - variances.sum()).clamp(min=0) / (DESCRIPTOR - len(variances))
    prior = SHRINKAGE / (1 - SHRINKAGE) * total / DESCRIPTOR + 1e-6
    shrink = 1 - ((floor + prior) / (variances + prior)).clamp(max=1).sqrt()
    # One unseen class at the origin stands for everything else. Without it, a lone class would be the centre.
    centre = means.sum(0) / ((counts > 0).sum() + 1)
    missing = RANK - len(variances)
    basis = F.pad(directions.T, (0, 0, 0, missing)).half()
    return Whitening(centre, emphasis, basis, F.pad(shrink, (0, missing)), torch.tensor(DEFAULT_CALIBRATION))
