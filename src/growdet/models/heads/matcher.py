"""The head of grow-points: a landmark is the patch that best matches its code. Nothing in it is trained."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from growdet.models.backbones.dino import PATCH
from growdet.models.codebook import Codebook
from growdet.models.descriptors import describe
from growdet.models.heads import Candidates, Head
from growdet.models.ops import cell_grid, peaks
from growdet.structures import Target


class MatcherHead(Head):
    nms_iou = 1.0  # peaks need none

    def __init__(self) -> None:
        super().__init__()
        self.codebook = Codebook()

    def forward(self, levels: list[Tensor]) -> Tensor:
        return levels[0]

    def loss(self, outputs: Tensor, targets: Sequence[Target]) -> dict[str, Tensor]:
        return {}

    def decode(
        self, outputs: Tensor, features: list[Tensor], conf: Tensor | float, limit: Tensor | int
    ) -> list[Candidates]:
        grid = cell_grid(outputs.shape[2], outputs.shape[3], outputs.device)
        centres = (grid.permute(2, 0, 1) + 0.5) * PATCH  # (2, rows, columns)
        cells, candidates = centres.flatten(1).T, []
        for image in range(len(outputs)):
            descriptors = describe(outputs[image], torch.cat([cells - PATCH / 2, cells + PATCH / 2], 1))
            _, shares = self.codebook.shares(descriptors)
            shares = shares.T.reshape(-1, *outputs.shape[2:])
            # A patch's neighbours match a little too, which places the point within it.
            weights = shares[:, None] + 1e-12
            places = F.avg_pool2d(weights * centres, 3, 1, 1) / F.avg_pool2d(weights, 3, 1, 1)
            (label, row, column), scores = peaks(shares, shares, conf, limit)
            points = places.permute(0, 2, 3, 1)[label, row, column]
            candidates.append(Candidates(torch.cat([points - PATCH / 2, points + PATCH / 2], 1), scores))
        return candidates
