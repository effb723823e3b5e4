"""The head of YOLOv9: a box tower and a class tower at each level."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from growdet.models.blocks import Conv
from growdet.models.cosine import CosineLayer
from growdet.models.heads import AtObjects, Candidates, Head
from growdet.models.heads.points import BINS, CLASS_GAIN, PointOutputs, flatten_levels, point_loss
from growdet.models.ops import best
from growdet.structures import Target

STRIDES = 8, 16, 32
COSINE = "cosine"  # the card's option that says that the class layers are cosine ones


@dataclass(frozen=True)
class YoloOutputs:
    points: PointOutputs
    embeddings: list[Tensor]  # per level, the (B, class width, H, W) map that its class layer read


class YoloHead(Head):
    """`class_layers` holds one module per level. Any that maps (B, class_width, H, W) to logits will do."""

    class_gain = CLASS_GAIN

    def __init__(self, channels: Sequence[int], classes: int, class_width: int | None = None) -> None:
        super().__init__()
        box = math.ceil(max(64, channels[0] / 4) / 4) * 4
        self.class_width = width = class_width or max(channels[0], min(classes, 100))
        self.box_towers = nn.ModuleList(
            nn.Sequential(Conv(c, box, 3), Conv(box, box, 3, groups=4)) for c in channels
        )
        self.box_layers = nn.ModuleList(nn.Conv2d(box, 4 * BINS, 1, groups=4) for _ in channels)
        self.class_towers = nn.ModuleList(
            nn.Sequential(Conv(c, width, 3), Conv(width, width, 3)) for c in channels
        )
        self.class_layers = nn.ModuleList(nn.Conv2d(width, classes, 1) for _ in channels)
        for sides, scores, stride in zip(self.box_layers, self.class_layers, STRIDES, strict=True):
            nn.init.ones_(sides.get_parameter("bias"))
            nn.init.constant_(scores.get_parameter("bias"), math.log(5 / classes / (640 / stride) ** 2))

    def make_cosine(self) -> None:
        """Swap in cosine layers whose logits have the signs of the linear ones'. Their scales are left to set."""
        for index, linear in enumerate(self.class_layers):
            weight, bias = linear.get_parameter("weight").flatten(1), linear.get_parameter("bias")
            layer = CosineLayer(self.class_width, len(bias), lift=self.class_width**0.5 / 2)
            layer.vectors.data = torch.cat([weight, bias[:, None] / layer.lift], 1).detach()
            self.class_layers[index] = layer.to(bias.device)

    @torch.no_grad()
    def expect(self, density: Tensor, reach: float) -> None:
        """They would take it hundreds of steps to learn."""
        for sides, scores, stride in zip(self.box_layers, self.class_layers, STRIDES, strict=True):
            slope = math.log1p(stride / reach)  # of a geometric distribution with that mean
            sides.get_parameter("bias").copy_(-slope * torch.arange(BINS).repeat(4))
            scores.get_parameter("bias").copy_(density.logit(1e-5))

    def forward(self, levels: list[Tensor]) -> YoloOutputs:
        def each(modules: nn.ModuleList, maps: list[Tensor]) -> list[Tensor]:
            return [module(level) for module, level in zip(modules, maps, strict=True)]

        sides = each(self.box_layers, each(self.box_towers, levels))
        embeddings = each(self.class_towers, levels)
        return YoloOutputs(PointOutputs.of(sides, each(self.class_layers, embeddings), STRIDES), embeddings)

    def loss(self, outputs: YoloOutputs, targets: Sequence[Target]) -> dict[str, Tensor]:
        points = outputs.points
        return point_loss(points, targets, points.assign(targets), points.logits.shape[-1], self.class_gain)

    def at_objects(self, outputs: YoloOutputs, targets: Sequence[Target]) -> list[AtObjects]:
        positives, found, start = outputs.points.assign(targets), [], 0
        for level in outputs.embeddings:
            cells = flatten_levels([level])
            own = positives.located & (positives.point >= start) & (positives.point < start + cells.shape[1])
            features = cells[positives.image[own], positives.point[own] - start]
            found.append(AtObjects(features, positives.labels[own], cells.detach().mean((0, 1))))
            start += cells.shape[1]
        return found

    def decode(
        self, outputs: YoloOutputs, features: list[Tensor], conf: Tensor | float, limit: Tensor | int
    ) -> list[Candidates]:
        candidates = []
        for image, logits in enumerate(outputs.points.logits):
            points = best(logits.amax(1).sigmoid(), conf, limit * 20)
            candidates.append(Candidates(outputs.points.boxes_at(image, points), logits[points].sigmoid()))
        return candidates
