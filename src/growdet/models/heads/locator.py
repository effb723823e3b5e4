"""The head of grow-s: it finds boxes with no regard to class, and prototypes then names them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from growdet.models.blocks import Conv
from growdet.models.heads import Candidates, PrototypeHead
from growdet.models.heads.points import BINS, PointOutputs, flatten_levels, point_loss
from growdet.models.heads.refiner import Refiner
from growdet.models.ops import best, box_sides, pairwise_iou, suppress
from growdet.prototypes.embeddings import embed_boxes
from growdet.structures import Target

SAME_OBJECT_IOU = 0.65
# The guided locator's objectness is low even for clear objects. With this power, one threshold serves all classes.
GUIDED_POWER = 2 / 3


@dataclass(frozen=True)
class LocatorOutputs:
    points: PointOutputs  # its one class is objectness: "a thing like those that I was taught"
    iou_score: Tensor  # (B, N) logit of the box's IoU, never taught on background and so open to any class
    images: Tensor = field(default_factory=Tensor)  # for the refiner


@dataclass(frozen=True)
class Proposals:
    """One image's distinct boxes, before they are named."""

    boxes: Tensor  # (K, 4)
    objectness: Tensor  # (K,)
    iou_score: Tensor  # (K,)
    embeddings: Tensor  # (K, D)
    guided: Tensor  # (K,) 1 where the guided locator proposed it, else 0

    @classmethod
    def join(cls, parts: Sequence[Proposals]) -> Proposals:
        """All in one, with float32 embeddings."""
        every = cls(*(torch.cat([getattr(part, each.name) for part in parts]) for each in fields(cls)))
        return replace(every, embeddings=every.embeddings.float())


def openness(objectness: Tensor, iou_score: Tensor) -> Tensor:
    """Stands in for objectness with enrolled classes, which the locator may have met as background."""
    return objectness**0.3 * iou_score**0.7


class LocatorHead(PrototypeHead):
    nms_iou = 0.6
    named_from: float | None = (
        None  # if set, a box with no score this high may be given a last class, unknown
    )

    def __init__(
        self, channels: Sequence[int], strides: Sequence[int], patch: int, version: int, width: int = 64
    ) -> None:
        super().__init__(patch)
        self.strides, self.widening = list(strides), version > 1
        self.refiner = Refiner() if version > 1 else None
        self.towers = nn.ModuleList(nn.Sequential(Conv(c, width, 3), Conv(width, width, 3)) for c in channels)
        self.sides = nn.ModuleList(nn.Conv2d(width, 4 * BINS, 1) for _ in channels)
        self.scores = nn.ModuleList(nn.Conv2d(width, 2, 1) for _ in channels)
        with torch.no_grad():
            for sides, scores, stride in zip(self.sides, self.scores, strides, strict=True):
                # Small boxes and few objects at first, so that early steps go to learning.
                sides.get_parameter("bias").copy_(-0.4 * torch.arange(BINS).repeat(4))
                scores.get_parameter("bias").copy_(torch.tensor([math.log(5 * (stride / 336) ** 2), 0.0]))

    def forward(self, levels: list[Tensor]) -> LocatorOutputs:
        hidden = [tower(level) for tower, level in zip(self.towers, levels, strict=True)]
        sides = [layer(level) for layer, level in zip(self.sides, hidden, strict=True)]
        scores = [layer(level) for layer, level in zip(self.scores, hidden, strict=True)]
        points = PointOutputs.of(sides, [level[:, :1] for level in scores], self.strides)
        return LocatorOutputs(
            replace(points, widening=self.widening),
            flatten_levels([level[:, 1:] for level in scores])[..., 0].float(),
        )

    def with_images(self, outputs: LocatorOutputs, images: Tensor) -> LocatorOutputs:
        return replace(outputs, images=images)

    def loss(self, outputs: LocatorOutputs, targets: Sequence[Target]) -> dict[str, Tensor]:
        positives = outputs.points.assign(targets)
        iou_score = F.binary_cross_entropy_with_logits(
            outputs.iou_score, positives.overlap, positives.presence, reduction="sum"
        )
        refining = {"refiner": self.refiner.loss(outputs.images, targets)} if self.refiner else {}
        return (
            point_loss(outputs.points, targets, positives, None)
            | refining
            | {"iou": iou_score / positives.presence.sum().clamp(min=1)}
        )

    def propose(
        self,
        outputs: LocatorOutputs,
        features: list[Tensor],
        conf: Tensor | float,
        limit: Tensor | int,
        guided: bool = False,
    ) -> list[Proposals]:
        """The boxes do not depend on the classifier, so enrolling a class can never move a trained one's."""
        proposals = []
        for image, (logits, iou_logits) in enumerate(
            zip(outputs.points.logits, outputs.iou_score, strict=True)
        ):
            objectness, iou_score = logits[:, 0].sigmoid(), iou_logits.sigmoid()
            points = best(objectness * iou_score, 1e-5, limit * 5)
            boxes, objectness, iou_score = (
                outputs.points.boxes_at(image, points),
                objectness[points],
                iou_score[points],
            )
            kept = suppress(boxes, objectness * iou_score, SAME_OBJECT_IOU, limit)
            presence = (
                objectness**GUIDED_POWER
                if guided
                else torch.maximum(objectness, openness(objectness, iou_score))
            )
            kept = kept[presence[kept] > conf]
            # Several points see each object, and their weighted mean is steadier than the best of them.
            votes = objectness * iou_score * torch.exp(-((1 - pairwise_iou(boxes[kept], boxes)) ** 2) / 0.05)
            merged = votes @ boxes / votes.sum(1, keepdim=True).clamp(min=1e-12)
            merged = self.refiner(outputs.images[image], merged) if self.refiner else merged
            proposals.append(
                Proposals(
                    merged,
                    objectness[kept],
                    iou_score[kept],
                    embed_boxes(features[0][image], merged, self.patch),
                    torch.full_like(objectness[kept], float(guided)),
                )
            )
        return proposals

    def name(self, proposals: Proposals) -> Candidates:
        trained = proposals.objectness[:, None]
        enrolled = openness(proposals.objectness, proposals.iou_score)[:, None]
        presence = torch.where(self.classifier.enrolled, enrolled, trained)
        shares, boxes = self.classifier(proposals.embeddings), proposals.boxes
        if len(self.classifier.guides):
            has_guide, offsets = self.classifier.guidance()
            guided = proposals.guided[:, None]
            presence = torch.where(has_guide, guided * trained**GUIDED_POWER, (1 - guided) * presence)
            boxes = boxes + guided * offsets[(presence * shares).argmax(1)] * box_sides(boxes)
        scores = presence * shares
        if self.named_from is not None:
            unnamed = scores.amax(1, keepdim=True) < self.named_from
            scores = torch.cat([scores, unnamed * enrolled * (1 - shares.amax(1, keepdim=True))], 1)
        return Candidates(boxes, scores)

    def decode(
        self, outputs: LocatorOutputs, features: list[Tensor], conf: Tensor | float, limit: Tensor | int
    ) -> list[Candidates]:
        return [self.name(proposals) for proposals in self.propose(outputs, features, conf, limit)]
