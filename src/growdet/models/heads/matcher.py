"""The head of grow-points: a landmark is the patch that best matches its prototype. Nothing in it is trained."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from growdet.models.heads import Candidates, PrototypeHead
from growdet.models.ops import cell_grid, peaks
from growdet.prototypes.embeddings import embed_boxes
from growdet.structures import Target


class MatcherHead(PrototypeHead):
    nms_iou = 1.0  # peaks need none

    def forward(self, levels: list[Tensor]) -> Tensor:
        return levels[0]

    def loss(self, outputs: Tensor, targets: Sequence[Target]) -> dict[str, Tensor]:
        return {}

    def decode(
        self, outputs: Tensor, features: list[Tensor], conf: Tensor | float, limit: Tensor | int
    ) -> list[Candidates]:
        grid = cell_grid(outputs.shape[2], outputs.shape[3], outputs.device)
        centres = (grid.permute(2, 0, 1) + 0.5) * self.patch  # (2, rows, columns)
        cells, reach, candidates = centres.flatten(1).T, self.patch / 2, []
        for image in range(len(outputs)):
            embeddings = embed_boxes(outputs[image], torch.cat([cells - reach, cells + reach], 1), self.patch)
            _, posteriors = self.classifier.posteriors(embeddings)
            posteriors = posteriors.T.reshape(-1, *outputs.shape[2:])
            # A patch's neighbours match a little too, which places the point within it.
            weights = posteriors[:, None] + 1e-12
            places = F.avg_pool2d(weights * centres, 3, 1, 1) / F.avg_pool2d(weights, 3, 1, 1)
            (label, row, column), scores = peaks(posteriors, posteriors, conf, limit)
            points = places.permute(0, 2, 3, 1)[label, row, column]
            candidates.append(Candidates(torch.cat([points - reach, points + reach], 1), scores))
        return candidates
