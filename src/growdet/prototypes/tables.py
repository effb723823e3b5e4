"""Tensors of all classes as flat tables, which a model file and a traced graph can hold."""

from typing import Any

import torch
from torch import Tensor, nn


def rounded(unit: Tensor, steps: int) -> Tensor:
    """Rounded so that a dot product of two is exact in float32, and so the same however many classes there are."""
    return torch.round(unit * steps) / steps


def flattened(parts: list[Tensor]) -> tuple[Tensor, Tensor]:
    """The rows of all `parts`, and the number of the part that each came from."""
    return torch.cat(parts), torch.arange(len(parts)).repeat_interleave(torch.tensor([len(p) for p in parts]))


class Tables(nn.Module):
    """Its annotated names are buffers, which take the sizes that a file has. One that the file lacks stays empty."""

    def __init__(self) -> None:
        super().__init__()
        self.clear()

    def clear(self) -> None:
        for name in type(self).__annotations__:
            self.register_buffer(name, torch.zeros(0))

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *others: Any) -> None:
        for name, buffer in self.named_buffers(recurse=False):
            stored = state.setdefault(prefix + name, torch.zeros(0))
            setattr(self, name, torch.empty_like(stored, device=buffer.device))
        super()._load_from_state_dict(state, prefix, *others)
