"""The processes that train one model together. Without torchrun, the group is this process alone."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from growdet.errors import GrowdetError

TIMEOUT = timedelta(hours=12)  # rank 0 may score for long


@cache
def _nccl_group(device: torch.device) -> Any:
    """None unless every process has NCCL, which Windows lacks, and a GPU of its own, which NCCL requires."""
    able = device.type == "cuda" and dist.is_nccl_available()
    gpus: list[str | None] = [None] * dist.get_world_size()
    dist.all_gather_object(gpus, str(torch.cuda.get_device_properties(device).uuid) if able else None)
    if None in gpus or len(set(gpus)) < len(gpus):
        return None
    return dist.new_group(backend="nccl", timeout=TIMEOUT)


@dataclass(frozen=True)
class ProcessGroup:
    rank: int = 0
    size: int = 1

    @classmethod
    def join(cls) -> ProcessGroup:
        if int(os.environ.get("WORLD_SIZE", 1)) == 1:
            return cls()
        if not dist.is_initialized():
            if torch.cuda.is_available():
                torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
            dist.init_process_group("gloo", timeout=TIMEOUT)
        return cls(dist.get_rank(), dist.get_world_size())

    @property
    def is_rank_zero(self) -> bool:
        """Rank 0 alone reads and writes the run folder, which the others' machines need not have."""
        return self.rank == 0

    def agree[T](self, compute: Callable[[], T]) -> T:
        """Rank 0 computes, and all get its answer or its error."""
        if self.size == 1:
            return compute()
        answer: list[Any] = [None]
        if self.is_rank_zero:
            try:
                answer = [compute()]
            except GrowdetError as error:
                answer = [error]
        dist.broadcast_object_list(answer, device=torch.device("cpu"))
        if isinstance(answer[0], GrowdetError):
            raise answer[0]
        return answer[0]

    @torch.no_grad()
    def average(self, tensors: Sequence[Tensor]) -> None:
        """Replace each by its mean over the group."""
        if self.size > 1:
            flat = torch.cat([tensor.flatten() for tensor in tensors]) / self.size
            if (group := _nccl_group(flat.device)) is None:
                flat = flat.cpu()  # Gloo cannot reduce on MPS
            dist.all_reduce(flat, group=group)
            flat = flat.to(tensors[0].device)
            for tensor, part in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
                tensor.copy_(part.view(tensor.shape))
