"""Targets as tensors, and YOLOv9's task-aligned assignment of them to points."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from growdet.models.ops import complete_iou
from growdet.structures import Boxes, Kind, Target

POINTS_PER_OBJECT = 10


@dataclass(frozen=True)
class BatchBoxes:
    """The T boxes of a batch in one flat table, so that no padding is ever computed on."""

    image: Tensor  # (T,) position in the batch
    xyxy: Tensor
    labels: Tensor
    scores: Tensor
    kinds: Tensor

    @classmethod
    def of(cls, targets: Sequence[Target], kinds: Sequence[Kind], device: torch.device) -> BatchBoxes:
        parts = [target.boxes[np.isin(target.boxes.kinds, kinds)] for target in targets]
        boxes = Boxes.join(parts)
        image = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
        fields = image, boxes.xyxy, boxes.labels, boxes.scores, boxes.kinds
        return cls(*(torch.as_tensor(field, device=device) for field in fields))

    def contain(self, points: Tensor, least_side: float = 0.0) -> Tensor:
        """(T, N) whether each point is strictly inside each box, once that is grown to `least_side`."""
        centre = (self.xyxy[:, :2] + self.xyxy[:, 2:]) / 2
        reach = (self.xyxy[:, 2:] - self.xyxy[:, :2]).clamp(min=least_side) / 2
        across, down = (
            (points[:, axis] - centre[:, axis, None]).abs() < reach[:, axis, None] for axis in (0, 1)
        )
        return across & down


def background_weights(targets: Sequence[Target], points: Tensor, classes: int | None) -> Tensor:
    """(B, N, C) 1 where the lack of a box proves that the class is absent, else 0.

    `classes` None is for a class-agnostic score, which gets one column and needs every class to be known.
    """
    known = torch.ones(len(targets), 1, classes or 1)
    for row, target in zip(known, targets, strict=True):
        if target.known is not None:
            row[0] = torch.tensor([c in target.known for c in range(classes)] if classes else [False])
    ignored = BatchBoxes.of(targets, [Kind.CROWD, Kind.DIFFICULT], points.device)
    covered = points.new_zeros(len(targets), len(points)).index_add_(
        0, ignored.image, ignored.contain(points).float()
    )
    return known.to(points.device) * (covered == 0)[..., None]


@dataclass(frozen=True)
class Assignment:
    """The P positive points of a batch."""

    image: Tensor  # (P,) position in the batch
    point: Tensor  # (P,) index of the point
    labels: Tensor  # (P,)
    xyxy: Tensor  # (P, 4) the box that each must give
    quality: Tensor  # (P,) the score that each must give
    located: Tensor  # (P,) whether the box is sure enough to learn from
    overlap: Tensor  # (B, N) at every point in a sure box, the CIoU of its prediction with it
    presence: Tensor  # (B, N) weights of those points, such that large objects do not swamp small ones


@torch.no_grad()
def assign(objects: BatchBoxes, points: Tensor, boxes: Tensor, logits: Tensor, cell: float) -> Assignment:
    """Give each object the points that already predict it best.

    `points` is (N, 2), `boxes` (B, N, 4) and `logits` (B, N, C), in pixels and float32. One column of logits
    serves every label. An object thinner than the finest `cell` is grown to it, or it would hold no point.
    """
    labels = objects.labels if logits.shape[-1] > 1 else torch.zeros_like(objects.labels)
    owner, point = objects.contain(points, cell * 1.01).nonzero().unbind(1)
    image = objects.image[owner]
    overlap = complete_iou(objects.xyxy[owner], boxes[image, point]).clamp(min=1e-3)
    alignment = logits[image, point, labels[owner]].sigmoid().clamp(min=1e-9).sqrt() * overlap**6

    table = points.new_zeros(len(labels), len(points)).index_put_((owner, point), alignment)
    best = table.topk(min(POINTS_PER_OBJECT, len(points)), sorted=False).indices
    claimed = (best[owner] == point[:, None]).any(1)

    def per_point(values: Tensor) -> Tensor:
        sure = values * (objects.kinds[owner] == Kind.OBJECT)
        flat = values.new_zeros(boxes.shape[:2].numel()).scatter_reduce_(
            0, image * len(points) + point, sure, "amax"
        )
        return flat.view(boxes.shape[:2])

    crowding = POINTS_PER_OBJECT / owner.bincount(minlength=len(labels))[owner]
    dense = per_point(overlap), per_point(torch.where(claimed, 1.0, crowding.clamp(max=1)))
    owner, point, image, overlap, alignment = (v[claimed] for v in (owner, point, image, overlap, alignment))

    # A point claimed twice goes to a sure box before an uncertain one, then to the higher overlap.
    located = objects.kinds[owner] == Kind.OBJECT
    order = (overlap + located).argsort(descending=True, stable=True)
    slot = (image * len(points) + point)[order]
    rank = torch.arange(len(order), device=order.device)
    first = slot.new_zeros(boxes.shape[0] * len(points)).scatter_reduce_(
        0, slot, rank, "amin", include_self=False
    )
    won = order[first[slot] == rank]
    owner, overlap, alignment, located = owner[won], overlap[won], alignment[won], located[won]

    def peak(values: Tensor) -> Tensor:
        return values.new_zeros(len(labels)).scatter_reduce_(0, owner, values, "amax")[owner]

    quality = alignment / peak(alignment) * torch.where(located, peak(overlap), 1.0) * objects.scores[owner]
    return Assignment(image[won], point[won], labels[owner], objects.xyxy[owner], quality, located, *dense)
