"""Tensor operations on boxes that every head shares, among them the one path through NMS."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

NMS_BLOCK = 192  # boxes that are compared with each other at once


def _iou(first: Tensor, second: Tensor) -> Tensor:
    def area(x1: Tensor, y1: Tensor, x2: Tensor, y2: Tensor) -> Tensor:
        return (x2 - x1).clamp(min=0) * (y2 - y1).clamp(min=0)

    one, other = first.unbind(-1), second.unbind(-1)
    shared = area(*map(torch.maximum, one[:2], other[:2]), *map(torch.minimum, one[2:], other[2:]))
    return shared / (area(*one) + area(*other) - shared + 1e-7)


def box_sides(boxes: Tensor) -> Tensor:
    """(K, 4) the width, height, width and height of each box."""
    return (boxes[:, 2:] - boxes[:, :2]).repeat(1, 2)


def pairwise_iou(first: Tensor, second: Tensor) -> Tensor:
    """(N, 4), (M, 4) -> (N, M). On a CPU it takes about half the time of torchvision's, and needs no import."""
    return _iou(first[:, None], second[None])


def complete_iou(first: Tensor, second: Tensor) -> Tensor:
    """CIoU of paired boxes: (..., 4), (..., 4) -> (...)."""
    (low1, high1), (low2, high2) = first.chunk(2, -1), second.chunk(2, -1)
    size1, size2, iou = high1 - low1, high2 - low2, _iou(first, second)
    diagonal = (torch.maximum(high1, high2) - torch.minimum(low1, low2)).square().sum(-1) + 1e-7
    distance = (low1 + high1 - low2 - high2).square().sum(-1) / 4
    angle1, angle2 = (torch.atan(size[..., 0] / (size[..., 1] + 1e-7)) for size in (size1, size2))
    shape = (angle1 - angle2).square() * (4 / math.pi**2)
    return iou - distance / diagonal - shape * (shape / (1 - iou + shape + 1e-7)).detach()


class _OnnxNms(torch.autograd.Function):
    """Stands for NMS while a graph is traced, where only the operator matters and not its result."""

    @staticmethod
    def forward(context: Any, boxes: Tensor, scores: Tensor, iou: float) -> Tensor:
        return torch.arange(len(scores))

    @staticmethod
    def symbolic(graph: Any, boxes: Any, scores: Any, iou: float) -> Any:
        def constant(value: object) -> Any:
            return graph.op("Constant", value_t=torch.tensor(value))

        boxes, scores = (
            graph.op("Unsqueeze", boxes, constant([0])),
            graph.op("Unsqueeze", scores, constant([0, 1])),
        )
        chosen = graph.op("NonMaxSuppression", boxes, scores, constant([2**31 - 1]), constant([iou]))
        return graph.op("Gather", chosen, constant(2), axis_i=1)  # each row is (image, class, box)


def suppress(
    boxes: Tensor, scores: Tensor, iou: float, limit: Tensor | int, labels: Tensor | None = None
) -> Tensor:
    """Indices of the first `limit` boxes that survive NMS. With `labels`, only boxes of one class compete.

    torchvision's gives the same boxes, but importing it takes seconds, which is more than a short run can spare.
    """
    if labels is not None:
        # Classes are moved apart on a grid, which keeps coordinates small enough for float32.
        cell = torch.stack([labels % 32, labels // 32], -1).repeat(1, 2)
        boxes = boxes + cell * 4096.0
    if torch.jit.is_tracing() and torch.onnx.is_in_onnx_export():
        return _OnnxNms.apply(boxes, scores, iou)[:limit]
    order = scores.argsort(descending=True, stable=True)
    kept = order[:0]
    for block in order.split(NMS_BLOCK):
        block = block[~(pairwise_iou(boxes[kept], boxes[block]) > iou).any(0)]
        beats = (pairwise_iou(boxes[block], boxes[block]) > iou).triu(1)
        # Each pass settles at least one more box, and a few passes settle all.
        alive, before = ~beats.any(0), None
        while before is None or not torch.equal(alive, before):
            alive, before = ~beats[alive].any(0), alive
        kept = torch.cat([kept, block[alive]])
        if len(kept) >= limit:
            break
    return kept[:limit]


def best(scores: Tensor, above: Tensor | float, limit: Tensor | int) -> Tensor:
    """Indices of at most `limit` scores over `above`, best first."""
    passed = (scores > above).nonzero()[:, 0]
    return passed[scores[passed].argsort(descending=True)[:limit]]


def cell_grid(rows: int, columns: int, device: torch.device) -> Tensor:
    """(rows, columns, 2) each cell's column and row."""
    across, down = torch.arange(columns, device=device), torch.arange(rows, device=device)
    return torch.stack(torch.meshgrid(across, down, indexing="xy"), -1)


def peaks(
    heights: Tensor, scores: Tensor, above: Tensor | float, limit: Tensor | int
) -> tuple[tuple[Tensor, Tensor, Tensor], Tensor]:
    """The best cells that are as high as their eight neighbours, in maps of (C, rows, columns).

    Gives their classes, rows and columns, and (N, C) scores that are 0 for every other class.
    """
    classes, rows, columns = heights.shape
    scores = (scores * (F.max_pool2d(heights[None], 3, 1, 1)[0] == heights)).flatten()
    chosen = best(scores, above, limit)
    labels = chosen // (rows * columns)
    own = labels[:, None] == torch.arange(classes, device=labels.device)
    return (labels, chosen // columns % rows, chosen % columns), scores[chosen][:, None] * own
