"""The head of ONCE's CenterNet: an object is a peak in its class's heat map, and a class is three code vectors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from growdet.models.assigner import BatchBoxes
from growdet.models.heads import Candidates, Head
from growdet.models.ops import cell_grid, peaks
from growdet.structures import Kind, Target

STRIDE = 4
SIZE_UNIT = 8  # cells; outputs near 1 are learnt far sooner than outputs near 30
SIZE_GAIN = 0.1
BLOCK = 16  # classes in one matrix product. Its shape is fixed, so a class's rounding is the same beside any others.
LEAST_OVERLAP = 0.7


class CodeTable(nn.Module):
    shots: Tensor  # (C,) the examples that a generated code is the mean of; 0 for one that was trained

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.codes = nn.Parameter(torch.zeros(classes, 3, width))  # for heat, width and height
        self.register_buffer("shots", torch.zeros(classes, dtype=torch.int64))


@dataclass(frozen=True)
class CentreOutputs:
    cells: Tensor  # (B, rows, columns, width) the extractor's features
    shared: Tensor  # (B, rows, columns, 4) an offset and a size that serve all classes
    codes: Tensor  # (C, 3, width)
    logits: Tensor  # (B, C, rows, columns)

    def placed(
        self, image: Tensor | int, label: Tensor, row: Tensor, column: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Centres and sizes in cells, each (N, 2)."""
        shared = self.shared[image, row, column]
        own = (self.codes[label, 1:] * self.cells[image, row, column][:, None].float()).sum(2)
        return torch.stack([column, row], 1) + shared[:, :2], SIZE_UNIT * (shared[:, 2:] + own)


def radii(sizes: Tensor) -> Tensor:
    """CenterNet's own radius for (N, 2) sizes in cells. It is wider than a true bound on IoU, and trains better."""
    width, height = sizes.ceil().unbind(1)
    half = LEAST_OVERLAP * (width + height)
    return (half.square() + 4 * LEAST_OVERLAP * (1 - LEAST_OVERLAP) * width * height).sqrt() - half


def _per_class(objects: BatchBoxes, values: Tensor, like: Tensor) -> Tensor:
    """(T, rows * columns) values of the objects -> their greatest by image and class, in the shape of `like`."""
    maps = (objects.image * like.shape[1] + objects.labels)[:, None].expand_as(values)
    return (
        like.new_zeros(like.shape[:2].numel(), values.shape[1])
        .scatter_reduce_(0, maps, values, "amax")
        .view_as(like)
    )


def _grid(like: Tensor) -> Tensor:
    """(rows * columns, 2) column and row."""
    return cell_grid(like.shape[2], like.shape[3], like.device).flatten(0, 1)


def heat_targets(objects: BatchBoxes, like: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The wanted heat, shaped like the logits, and the objects' centres and sizes in cells."""
    sizes = (objects.xyxy[:, 2:] - objects.xyxy[:, :2]) / STRIDE
    centres = objects.xyxy[:, :2] / STRIDE + sizes / 2
    radius = radii(sizes).floor().clamp(min=1)[:, None]
    apart = (_grid(like) - centres.long()[:, None]).abs()
    bells = torch.exp(-apart.square().sum(2) / (2 * ((2 * radius + 1) / 6).square())) * (
        apart.amax(2) <= radius
    )
    return _per_class(objects, bells, like), centres, sizes


class CentreHead(Head):
    nms_iou = 1.0  # peaks need none

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.class_layers = nn.ModuleList([CodeTable(width, classes)])
        self.shared = nn.Linear(width, 4)
        self.bias = nn.Parameter(
            torch.tensor(math.log(0.01))
        )  # of every heat map, so a generated code needs none
        nn.init.zeros_(self.shared.weight)
        self.shared.bias.data = torch.tensor([0.5, 0.5, 1.0, 1.0])

    @property
    def table(self) -> CodeTable:
        return cast(CodeTable, self.class_layers[0])

    def forward(self, levels: list[Tensor], codes: Tensor | None = None) -> CentreOutputs:
        codes = self.table.codes if codes is None else codes
        cells = levels[0].permute(0, 2, 3, 1)
        blocks = F.pad(codes[:, 0], (0, 0, 0, -len(codes) % BLOCK)).split(BLOCK)
        heat = torch.cat([F.linear(cells, block) for block in blocks], 3)[..., : len(codes)]
        logits = heat.float().permute(0, 3, 1, 2).contiguous() + self.bias
        return CentreOutputs(cells, self.shared(cells).float(), codes.float(), logits)

    def loss(self, outputs: CentreOutputs, targets: Sequence[Target]) -> dict[str, Tensor]:
        logits, device = outputs.logits, outputs.logits.device
        objects = BatchBoxes.of(targets, [Kind.OBJECT], device)
        wanted, centres, sizes = heat_targets(objects, logits)
        unsure = BatchBoxes.of(targets, [Kind.CROWD, Kind.DIFFICULT, Kind.UNCERTAIN], device)
        ignored = _per_class(unsure, unsure.contain((_grid(logits) + 0.5) * STRIDE).float(), logits)
        known = [[t.known is None or label in t.known for label in range(logits.shape[1])] for t in targets]
        background = (
            (1 - wanted).square().square() * (1 - ignored) * logits.new_tensor(known)[..., None, None]
        )

        column, row = centres.long().unbind(1)
        hits, count = logits[objects.image, objects.labels, row, column], max(1, len(centres))
        focal = (objects.scores * (-hits).sigmoid().square() * F.softplus(-hits)).sum()
        focal = focal + (background * logits.sigmoid().square() * F.softplus(logits)).sum()
        found_centres, found_sizes = outputs.placed(objects.image, objects.labels, row, column)
        return {
            "heat": focal / count,
            "size": SIZE_GAIN * (found_sizes - sizes).abs().sum() / (2 * count),
            "offset": (found_centres - centres).abs().sum() / (2 * count),
        }

    def decode(
        self, outputs: CentreOutputs, features: list[Tensor], conf: Tensor | float, limit: Tensor | int
    ) -> list[Candidates]:
        candidates = []
        for image, logits in enumerate(outputs.logits):
            place, scores = peaks(logits, logits.sigmoid(), conf, limit)
            centres, sizes = outputs.placed(image, *place)
            reach = sizes.clamp(min=0.25) / 2
            candidates.append(Candidates(STRIDE * torch.cat([centres - reach, centres + reach], 1), scores))
        return candidates
