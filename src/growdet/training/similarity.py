"""Whether an image is of the same kind as some others, by a frozen encoder's features."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

# Distances are 1 - cosine. Images of one data set lie within about 0.2 of their nearest, and others beyond 0.25.
LEAST_REACH, SPREAD = 0.25, 2.0


def image_embedding(features: Tensor) -> Tensor:
    """(h, w, C) -> a unit vector for the whole image."""
    return F.normalize(features.float().mean((0, 1)), dim=0)


class Domain:
    """The more the known images differ from each other, the further another may lie from them."""

    def __init__(self, embeddings: Sequence[Tensor]) -> None:
        self.known = torch.stack(list(embeddings))
        apart = (1 - self.known @ self.known.T).fill_diagonal_(2).amin(1)
        self.reach = max(LEAST_REACH, SPREAD * float(apart.quantile(0.9)))

    def admits(self, other: Tensor) -> bool:
        return float((1 - self.known @ other).min()) <= self.reach
