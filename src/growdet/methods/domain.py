"""The Epoch Adaptor's domain classifier, which draws the features of labelled and unlabelled images together."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


def reverse_gradient(values: Tensor) -> Tensor:
    return 2 * values.detach() - values


class DomainClassifier(nn.Module):
    def __init__(self, channels: Sequence[int]) -> None:
        super().__init__()
        self.discriminators = nn.ModuleList(
            nn.Sequential(nn.Conv2d(width, width, 1), nn.ReLU(), nn.Conv2d(width, 2, 1)) for width in channels
        )

    def forward(self, labelled: Sequence[Tensor], unlabelled: Sequence[Tensor]) -> Tensor:
        """A focal loss over the neck's levels. The discriminators lower it, and the network raises it."""
        losses = []
        for domain, levels in enumerate((labelled, unlabelled)):
            logits = (
                discriminator(reverse_gradient(level))
                for discriminator, level in zip(self.discriminators, levels, strict=True)
            )
            right = torch.cat([each.float().log_softmax(1)[:, domain].flatten() for each in logits])
            losses.append(-((1 - right.exp()).square() * right).mean())
        return torch.stack(losses).mean()
