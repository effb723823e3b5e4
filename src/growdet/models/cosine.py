"""LUCIR's class layer. Every class's vector has the same length, so no class wins by having had more data."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

FIRST_SCALE = 10.0


class CosineLayer(nn.Module):
    """Logits are a learned scale times the cosine between a place's features and each class's vector.

    A detector must also say "none of them". For that it appends a constant `lift` to the features, which gives each
    vector a place for what was a linear layer's bias.
    """

    def __init__(self, width: int, classes: int, lift: float = 0.0) -> None:
        super().__init__()
        self.lift = lift
        self.vectors = nn.Parameter(torch.empty(classes, width + bool(lift)).uniform_(-1 / 8, 1 / 8))
        self.log_scale = nn.Parameter(torch.tensor(math.log(FIRST_SCALE)))

    def lifted(self, features: Tensor) -> Tensor:
        """Along dimension 1."""
        features = features.float()
        return torch.cat([features, features[:, :1] * 0 + self.lift], 1) if self.lift else features

    def cosines(self, features: Tensor) -> Tensor:
        """(N, width, ...) -> (N, classes, ...)."""
        with torch.autocast(features.device.type, enabled=False):
            unit = F.normalize(self.lifted(features), dim=1)
            return (unit.transpose(1, -1) @ F.normalize(self.vectors, dim=1).T).transpose(1, -1)

    def forward(self, features: Tensor) -> Tensor:
        return self.log_scale.exp() * self.cosines(features)


def cosine_layers(model: nn.Module) -> list[CosineLayer]:
    return [part for part in model.modules() if isinstance(part, CosineLayer)]
