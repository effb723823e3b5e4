"""The head of Efficient Teacher's Dense Detector: a class, a box and an objectness for each anchor of each cell."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from growdet.models.assigner import BatchBoxes, background_weights
from growdet.models.heads import Candidates, Head
from growdet.models.ops import best, cell_grid, complete_iou
from growdet.structures import Kind, Target

ANCHORS = {  # by stride: widths and heights in pixels
    8: ((10, 13), (16, 30), (33, 23)),
    16: ((30, 61), (62, 45), (59, 119)),
    32: ((116, 90), (156, 198), (373, 326)),
}
PER_CELL = 3
MOST_RATIO = 4  # between a box's side and that of an anchor that it matches
BOX_GAIN, CLASS_GAIN = 0.05, 0.3 / 80  # the second is for each class
OBJECT_GAINS = {8: 2.8, 16: 0.7, 32: 0.28}


@dataclass(frozen=True)
class Slots:
    """One level's outputs. A slot is an anchor in a cell."""

    stride: int
    places: Tensor  # (B, rows, columns, anchors, 5) logits of x, y, width, height and objectness
    classes: Tensor  # (B, rows, columns, anchors, C) logits

    @property
    def anchors(self) -> Tensor:
        return torch.tensor(ANCHORS[self.stride], dtype=torch.float32, device=self.places.device)

    def cells(self) -> Tensor:
        """(rows, columns, 1, 2) column and row."""
        return cell_grid(self.places.shape[1], self.places.shape[2], self.places.device)[:, :, None]

    def boxes(self) -> Tensor:
        """(B, rows, columns, anchors, 4)."""
        doubled = 2 * self.places[..., :4].sigmoid()
        centres = (self.cells() + doubled[..., :2] - 0.5) * self.stride
        reach = self.anchors * doubled[..., 2:].square() / 2
        return torch.cat([centres - reach, centres + reach], -1)

    def match(self, objects: BatchBoxes) -> tuple[Tensor, tuple[Tensor, ...]]:
        """Which object each match is of, and the index of its slot.

        An object takes its centre's cell and the nearer neighbour on each axis, at every anchor of about its size.
        """
        sizes = objects.xyxy[:, 2:] - objects.xyxy[:, :2]
        ratios = sizes[:, None] / self.anchors
        fits = torch.maximum(ratios, 1 / ratios).amax(2) < MOST_RATIO
        centres = (objects.xyxy[:, :2] + sizes / 2) / self.stride
        nearer = torch.where(centres % 1 < 0.5, -1, 1)
        cells = centres.long()[:, None] + nearer[:, None] * nearer.new_tensor([[0, 0], [1, 0], [0, 1]])
        on_grid = ((cells >= 0) & (cells < cells.new_tensor(self.places.shape[2:0:-1]))).all(2)
        owner, neighbour, anchor = (on_grid[:, :, None] & fits[:, None]).nonzero().unbind(1)
        column, row = cells[owner, neighbour].unbind(1)
        return owner, (objects.image[owner], row, column, anchor)


def _tower(width: int, depth: int) -> nn.Sequential:
    layers = (
        (nn.Conv2d(width, width, 3, padding=1, bias=False), nn.BatchNorm2d(width), nn.ReLU())
        for _ in range(depth)
    )
    return nn.Sequential(*(nn.Sequential(*layer) for layer in layers))


class AnchorHead(Head):
    nms_iou = 0.65

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.stems, self.box_towers, self.class_towers = (
            nn.ModuleList(_tower(width, depth) for _ in ANCHORS) for depth in (1, 4, 4)
        )
        # Their channels are ordered by output and then by anchor, so that a class's rows lie together.
        self.box_layers, self.class_layers = (
            nn.ModuleList(nn.Conv2d(width, count * PER_CELL, 3, padding=1) for _ in ANCHORS)
            for count in (5, classes)
        )
        with torch.no_grad():
            for boxes, scores, stride in zip(self.box_layers, self.class_layers, ANCHORS, strict=True):
                boxes.get_parameter("bias")[4 * PER_CELL :] = math.log(8 / (640 / stride) ** 2)
                scores.get_parameter("bias").fill_(math.log(0.6 / (classes - 0.99)))

    def forward(self, levels: list[Tensor]) -> list[Slots]:
        def by_slot(level: Tensor) -> Tensor:
            batch, _, rows, columns = level.shape
            return (
                level.float().permute(0, 2, 3, 1).reshape(batch, rows, columns, -1, PER_CELL).transpose(3, 4)
            )

        outputs = []
        for index, stride in enumerate(ANCHORS):
            shared = self.stems[index](levels[index])
            places = self.box_layers[index](self.box_towers[index](shared))
            classes = self.class_layers[index](self.class_towers[index](shared))
            outputs.append(Slots(stride, by_slot(places), by_slot(classes)))
        return outputs

    def loss(self, outputs: list[Slots], targets: Sequence[Target]) -> dict[str, Tensor]:
        objects = BatchBoxes.of(targets, [Kind.OBJECT, Kind.UNCERTAIN], outputs[0].places.device)
        levels = [_level_loss(slots, objects, targets) for slots in outputs]
        return {name: torch.stack([terms[name] for terms in levels]).sum() for name in levels[0]}

    def decode(
        self, outputs: list[Slots], features: list[Tensor], conf: Tensor | float, limit: Tensor | int
    ) -> list[Candidates]:
        boxes = torch.cat([slots.boxes().flatten(1, 3) for slots in outputs], 1)
        scores = torch.cat(
            [(s.places[..., 4:].sigmoid() * s.classes.sigmoid()).flatten(1, 3) for s in outputs], 1
        )
        chosen = (best(each.amax(1), conf, limit * 20) for each in scores)
        return [Candidates(boxes[image, slots], scores[image, slots]) for image, slots in enumerate(chosen)]


def _level_loss(slots: Slots, objects: BatchBoxes, targets: Sequence[Target]) -> dict[str, Tensor]:
    """Sure boxes teach all three outputs. An uncertain one teaches its score as objectness, where no sure one does."""
    owner, slot = slots.match(objects)
    sure = objects.kinds[owner] == Kind.OBJECT
    overlap = complete_iou(slots.boxes()[slot], objects.xyxy[owner])
    logits, objectness = slots.classes[slot][sure], slots.places[..., 4]
    named = F.one_hot(objects.labels[owner][sure], logits.shape[1]).float()

    # Sure matches are raised by 2, so that they win their slots.
    claims = torch.where(sure, overlap.detach().clamp(min=0) + 2, objects.scores[owner])
    flat = torch.arange(objectness.numel(), device=owner.device).view(objectness.shape)[slot]
    wanted = (
        claims.new_zeros(objectness.numel()).scatter_reduce_(0, flat, claims, "amax").view(objectness.shape)
    )
    centres = (slots.cells().view(-1, 2) + 0.5) * slots.stride
    weights = (
        background_weights(targets, centres, None)
        .view(*objectness.shape[:3], 1)
        .maximum((wanted > 0).float())
    )
    count = sure.sum().clamp(min=1)
    return {
        "box": BOX_GAIN * (1 - overlap[sure]).sum() / count,
        "class": CLASS_GAIN * F.binary_cross_entropy_with_logits(logits, named, reduction="sum") / count,
        "objectness": OBJECT_GAINS[slots.stride]
        * F.binary_cross_entropy_with_logits(objectness, wanted % 2, weights),
    }
