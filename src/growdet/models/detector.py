"""The one detector: a backbone, a neck and a head."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from growdet.models.card import MAX_DETECTIONS, Card
from growdet.models.heads import Candidates, Head
from growdet.models.ops import best, suppress
from growdet.structures import Boxes, Target


class Found(NamedTuple):
    """One image's detections, best first, in pixels of the network's input."""

    boxes: Tensor  # (N, 4)
    scores: Tensor  # (N,)
    labels: Tensor  # (N,)

    def to_boxes(self) -> Boxes:
        return Boxes.of(self.boxes.cpu().numpy(), self.labels.cpu().numpy(), self.scores.cpu().numpy())


class Detector(nn.Module):
    """Images are (B, 3, H, W) RGB from 0 to 1. Cached `features` stand in for a frozen backbone's pass."""

    def __init__(self, card: Card, backbone: nn.Module, neck: nn.Module, head: Head) -> None:
        super().__init__()
        self.card = card
        self.backbone, self.neck, self.head = backbone, neck, head
        # A branch for training alone, called as (images, features, targets) -> named losses. Never saved.
        self.auxiliary: nn.Module | None = None

    def forward(self, images: Tensor, features: list[Tensor] | None = None) -> tuple[Any, list[Tensor]]:
        """The head's raw outputs, and the backbone's features."""
        features = features or self.backbone(images)
        return self.head(self.neck(images, features)), features

    def losses(
        self, images: Tensor, targets: Sequence[Target], features: list[Tensor] | None = None
    ) -> dict[str, Tensor]:
        outputs, features = self(images, features)
        extra = self.auxiliary(images, features, targets) if self.auxiliary else {}
        with torch.autocast(images.device.type, enabled=False):
            return self.head.loss(outputs, targets) | extra

    @torch.no_grad()
    def detect(
        self,
        images: Tensor,
        conf: Tensor | float,
        limit: Tensor | int = MAX_DETECTIONS,
        features: list[Tensor] | None = None,
    ) -> list[Found]:
        """At most `limit` detections per image that score over `conf`. All of it can be traced for export."""
        outputs, features = self(images, features)
        with torch.autocast(images.device.type, enabled=False):
            return [
                self.select(each, conf, limit) for each in self.head.decode(outputs, features, conf, limit)
            ]

    def select(self, candidates: Candidates, conf: Tensor | float, limit: Tensor | int) -> Found:
        """Threshold, per-class NMS and the cap."""
        classes = candidates.scores.shape[1]
        scores = candidates.scores.flatten()
        pairs = best(scores, conf, limit * 20)
        found = Found(candidates.boxes[pairs // classes], scores[pairs], pairs % classes)
        kept = suppress(found.boxes, found.scores, self.head.nms_iou, found.labels)[:limit]
        return Found(*(field[kept] for field in found))
