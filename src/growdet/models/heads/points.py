"""YOLOv9's anchor-free outputs, their decoding and their loss. The locator shares them, with one class."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from growdet.models.assigner import Assignment, BatchBoxes, assign, background_weights
from growdet.models.ops import cell_grid, complete_iou
from growdet.structures import Kind, Target

BINS = 16  # a side's distance is a distribution over this many values
WIDENING = 3.7  # bins over which the reach of widening bins grows by a factor of e
CLASS_GAIN, BOX_GAIN, DFL_GAIN = 0.5, 7.5, 1.5


def flatten_levels(maps: Sequence[Tensor]) -> Tensor:
    """Maps of (B, C, H, W) -> (B, N, C), ordered by level and then by row."""
    return torch.cat([level.permute(0, 2, 3, 1).flatten(1, 2) for level in maps], 1)


def decode_boxes(sides: Tensor, points: Tensor, strides: Tensor, widening: bool = False) -> Tensor:
    """(..., 4 * BINS) logits, (..., 2) points and (..., 1) strides -> (..., 4) boxes.

    Bins are a stride apart. `widening` ones go from half a stride apart to a reach of 57 strides, so that the
    finest level, which alone has points inside a thin object, can span it.
    """
    odds = sides.float().unflatten(-1, (4, BINS)).softmax(-1)
    reach = (odds * torch.arange(BINS, device=sides.device)).sum(-1)
    reach = ((reach / WIDENING).exp() - (-reach / WIDENING).exp() if widening else reach) * strides
    return torch.cat([points - reach[..., :2], points + reach[..., 2:]], -1)


@dataclass(frozen=True)
class PointOutputs:
    sides: Tensor  # (B, N, 4 * BINS) logits of the left, top, right and bottom distances
    logits: Tensor  # (B, N, C) float32
    points: Tensor  # (N, 2) pixels
    strides: Tensor  # (N, 1)
    widening: bool = False  # of the bins

    @classmethod
    def of(cls, sides: Sequence[Tensor], logits: Sequence[Tensor], strides: Sequence[int]) -> PointOutputs:
        """From one map of each per level."""
        cells = []
        for level, stride in zip(sides, strides, strict=True):
            centres = cell_grid(level.shape[2], level.shape[3], level.device).flatten(0, 1) + 0.5
            cells.append(torch.cat([centres, torch.ones_like(centres[:, :1])], 1) * stride)
        grid = torch.cat(cells)
        return cls(flatten_levels(sides), flatten_levels(logits).float(), grid[:, :2], grid[:, 2:])

    def boxes_at(self, image: Tensor | int, point: Tensor) -> Tensor:
        return decode_boxes(self.sides[image, point], self.points[point], self.strides[point], self.widening)

    @cached_property
    def boxes(self) -> Tensor:
        """(B, N, 4), without gradient."""
        return decode_boxes(self.sides.detach(), self.points, self.strides, self.widening)

    def assign(self, targets: Sequence[Target]) -> Assignment:
        objects = BatchBoxes.of(targets, [Kind.OBJECT, Kind.UNCERTAIN], self.points.device)
        return assign(objects, self.points, self.boxes, self.logits, float(self.strides[0]))


def point_loss(
    outputs: PointOutputs,
    targets: Sequence[Target],
    positives: Assignment,
    classes: int | None,
    class_gain: float = CLASS_GAIN,
) -> dict[str, Tensor]:
    """Class, CIoU and distribution focal losses. `classes` is None for a class-agnostic score."""
    image, point = positives.image, positives.point
    wanted = torch.zeros_like(outputs.logits)
    wanted[image, point, positives.labels] = positives.quality
    weights = background_weights(targets, outputs.points, classes)
    weights[image, point] = 1.0  # an object of one class is none of the others
    if classes is None:  # nor is a part of a labelled object another object
        weights[positives.presence > 0] = 1.0
    # The floor keeps a batch with few objects from being dominated by its background.
    total = positives.quality.sum().clamp(min=len(targets))
    score = F.binary_cross_entropy_with_logits(outputs.logits, wanted, weights, reduction="sum")

    share = positives.quality * positives.located / total
    sides, centres, strides = outputs.sides[image, point], outputs.points[point], outputs.strides[point]
    box = 1 - complete_iou(decode_boxes(sides, centres, strides, outputs.widening), positives.xyxy)
    reach = torch.cat([centres - positives.xyxy[:, :2], positives.xyxy[:, 2:] - centres], 1) / strides
    reach = WIDENING * (reach / 2).asinh() if outputs.widening else reach
    bins = torch.arange(BINS, device=reach.device)
    two_hot = (1 - (reach.clamp(0, BINS - 1.01)[..., None] - bins).abs()).clamp(min=0)
    focal = -(two_hot * sides.float().unflatten(-1, (4, BINS)).log_softmax(-1)).sum(-1).mean(-1)
    return {
        "class": class_gain * score / total,
        "box": BOX_GAIN * (share * box).sum(),
        "dfl": DFL_GAIN * (share * focal).sum(),
    }
