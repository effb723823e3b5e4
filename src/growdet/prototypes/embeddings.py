"""A box's features as one vector: its embedding."""

import torch
from torch import Tensor


def appearance_size(embedding_size: int) -> int:
    """An embedding is three blocks' mean features, which are its appearance, and two slopes, its layout."""
    return 3 * embedding_size // 5


def last_block(embeddings: Tensor) -> Tensor:
    """(K, 5 * width) -> (K, width) the part that says most about what a thing is."""
    width = int(embeddings.shape[1]) // 5
    return embeddings[:, 2 * width : 3 * width]


def embed_boxes(patches: Tensor, boxes: Tensor, patch: int) -> Tensor:
    """(3 * width, h, w) features at a stride of `patch`, and (K, 4) boxes in pixels -> (K, 5 * width).

    The appearance is a Gaussian-weighted mean of the patches. That cannot tell a left arrow from a right
    one, so the middle block's left-to-right and top-to-bottom slopes follow it.
    """
    weights = []
    for axis in (0, 1):
        low, high = boxes[:, axis, None] / patch, boxes[:, axis + 2, None] / patch
        cells = torch.arange(patches.shape[2 - axis], device=boxes.device) + 0.5
        offset = (cells - (low + high) / 2) / ((high - low) / 4).clamp(min=0.35)
        bell = (-offset.square() / 2).softmax(1)
        weights.append((bell, bell * (offset - (bell * offset).sum(1, keepdim=True))))
    (across, across_slope), (down, down_slope) = weights
    table = patches.permute(1, 2, 0).flatten(0, 1).float()

    def pooled(rows: Tensor, columns: Tensor, values: Tensor) -> Tensor:
        return (rows[:, :, None] * columns[:, None]).flatten(1) @ values

    width = int(table.shape[1]) // 3
    middle = table[:, width : 2 * width]
    return torch.cat(
        [pooled(down, across, table), pooled(down, across_slope, middle), pooled(down_slope, across, middle)],
        1,
    )
