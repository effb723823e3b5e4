"""The whitening under which embeddings are compared."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from growdet.prototypes.embeddings import appearance_size

RANK = 192  # directions that a whitening treats one by one
SHRINKAGE = 0.15
DEFAULT_CALIBRATION = (20.0, -3.0)  # for data with too few images to hold one out


@dataclass(frozen=True)
class Whitening:
    """Shrinks the directions in which the examples of one class differ. It never changes once made."""

    centre: Tensor  # (D,)
    emphasis: Tensor  # (D,) weight of each value
    basis: Tensor  # (RANK, D) float16, orthonormal rows
    shrink: Tensor  # (RANK,) the share removed along each row
    calibration: Tensor  # (2,) scale and bias from a cosine to a logit

    def __call__(self, embeddings: Tensor) -> Tensor:
        """(K, D) -> unit vectors."""
        return F.normalize(self.linear(embeddings - self.centre), dim=-1)

    def linear(self, differences: Tensor) -> Tensor:
        weighted, basis = differences * self.emphasis, self.basis.float()
        return weighted - (weighted @ basis.T * self.shrink) @ basis


def whiten(embeddings: Tensor, labels: Tensor, layout: float) -> Whitening:
    """Whiten by the pooled within-class covariance: its RANK main directions, and one variance for the rest.

    `layout` is the weight of the values that follow the appearance.
    """
    size = embeddings.shape[1]
    emphasis = torch.where(torch.arange(size) < appearance_size(size), 1.0, layout)
    counts = labels.bincount()
    means = embeddings.new_zeros(len(counts), size).index_add_(0, labels, embeddings)
    means /= counts.clamp(min=1)[:, None]
    spread = (embeddings - means[labels]) * emphasis / len(labels) ** 0.5
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        _, singular, directions = torch.svd_lowrank(spread, q=min(RANK, len(labels), size - 1), niter=1)
    variances, total = singular.square(), spread.square().sum()
    floor = (total - variances.sum()).clamp(min=0) / (size - len(variances))
    prior = SHRINKAGE / (1 - SHRINKAGE) * total / size + 1e-6
    shrink = 1 - ((floor + prior) / (variances + prior)).clamp(max=1).sqrt()
    # One unseen class at the origin stands for everything else. Without it, a lone class would be the centre.
    centre = means.sum(0) / ((counts > 0).sum() + 1)
    missing = RANK - len(variances)
    basis = F.pad(directions.T, (0, 0, 0, missing)).half()
    return Whitening(centre, emphasis, basis, F.pad(shrink, (0, missing)), torch.tensor(DEFAULT_CALIBRATION))
