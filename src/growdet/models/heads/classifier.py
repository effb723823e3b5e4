"""The head of a classifier. An image's label is a box that covers it, so targets and results need no other type."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from growdet.models.cosine import CosineLayer
from growdet.models.heads import AtObjects, Candidates, Head
from growdet.structures import Target


@dataclass(frozen=True)
class ClassOutputs:
    features: Tensor  # (B, width)
    logits: Tensor  # (B, C)


class ClassifierHead(Head):
    by_class = (*Head.by_class, "exemplar_means")
    exemplar_means: Tensor  # (C, width) the mean unit feature of each class's memory; zero if it has none

    def __init__(self, width: int, classes: int, side: int) -> None:
        super().__init__()
        self.side = side  # of the input, in pixels
        self.class_layers = nn.ModuleList([CosineLayer(width, classes)])
        self.register_buffer("exemplar_means", torch.zeros(classes, width))

    def forward(self, levels: list[Tensor]) -> ClassOutputs:
        features = levels[0].flatten(1)
        return ClassOutputs(features, self.class_layers[0](features))

    @staticmethod
    def labels(targets: Sequence[Target], device: torch.device) -> tuple[Tensor, Tensor]:
        """The rows of the images that have a label, and their labels."""
        pairs = [(row, t.boxes.labels[0]) for row, t in enumerate(targets) if len(t.boxes)]
        rows, labels = torch.tensor(pairs, dtype=torch.int64, device=device).view(-1, 2).unbind(1)
        return rows, labels

    def at_objects(self, outputs: ClassOutputs, targets: Sequence[Target]) -> list[AtObjects]:
        rows, labels = self.labels(targets, outputs.logits.device)
        return [AtObjects(outputs.features[rows], labels, outputs.features.mean(0))]

    def loss(self, outputs: ClassOutputs, targets: Sequence[Target]) -> dict[str, Tensor]:
        rows, labels = self.labels(targets, outputs.logits.device)
        total = F.cross_entropy(outputs.logits[rows].float(), labels, reduction="sum")
        return {"class": total / max(1, len(rows))}

    def decode(
        self, outputs: ClassOutputs, features: list[Tensor], conf: Tensor | float, limit: Tensor | int
    ) -> list[Candidates]:
        shares = outputs.logits.float().softmax(1)
        first = torch.arange(shares.shape[1], device=shares.device) == shares.argmax(1, keepdim=True)
        whole = shares.new_tensor([[0, 0, self.side, self.side]])
        return [Candidates(whole, row[None]) for row in shares * first]
