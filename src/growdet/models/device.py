"""Where networks run and at what precision, chosen from what the machine has."""

import ctypes
import platform
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from growdet.errors import GrowdetError
from growdet.structures import Pixels

PRECISIONS = {"float32": torch.float32, "bfloat16": torch.bfloat16}


@dataclass(frozen=True)
class Device:
    torch_device: torch.device
    precision: str

    @classmethod
    def choose(cls, device: str | None = None, precision: str | None = None) -> Device:
        available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
        present = [kind for kind, found in available.items() if found]
        device = device or next(kind for kind in present if not _fault(kind))
        kind, colon, index = device.partition(":")
        count = torch.cuda.device_count() if kind == "cuda" else 1
        if kind not in present or (colon and index not in map(str, range(count))):
            raise GrowdetError(f"there is no device '{device}' here: choose from {', '.join(present)}")
        if fault := _fault(device):
            raise GrowdetError(f"this PyTorch cannot run on '{device}' ({fault}): pass --device cpu")
        if precision is not None and precision not in PRECISIONS:
            raise GrowdetError(f"unknown precision '{precision}': choose from {', '.join(PRECISIONS)}")
        precision = precision or ("bfloat16" if _native_bfloat16(kind) else "float32")
        if (kind, precision) == ("cuda", "float32"):
            # cuDNN would round each convolution's inputs to 10 bits. The switch is for the whole process.
            torch.backends.cudnn.allow_tf32 = False
        _keep_freed_memory()
        return cls(torch.device(device), precision)

    @property
    def kind(self) -> str:
        return self.torch_device.type

    def __str__(self) -> str:
        return f"{self.torch_device}, {self.precision}"

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.kind, torch.bfloat16, enabled=self.precision == "bfloat16")

    def place[Module: torch.nn.Module](self, module: Module) -> Module:
        """Move `module` here. Its kernels go channels-last, which every device convolves faster."""
        return module.to(self.torch_device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def maps(self, parts: Sequence[Tensor]) -> Tensor:
        """Tensors of (H, W, C) -> (B, C, H, W) in this precision, laid out channels-last."""
        with torch.autocast("cpu", enabled=False):  # which cannot stack float16
            stacked = torch.stack(list(parts))
        return stacked.to(self.torch_device, PRECISIONS[self.precision]).permute(0, 3, 1, 2)

    def images(self, pixels: Sequence[Tensor | Pixels]) -> Tensor:
        """Images of (H, W, 3) uint8 -> (B, 3, H, W) float32 from 0 to 1, laid out channels-last."""
        stacked = torch.stack([torch.as_tensor(image) for image in pixels])
        return stacked.to(self.torch_device).permute(0, 3, 1, 2) / 255


def _fault(device: str) -> str | None:
    """Why nothing runs there. A card is listed as available even if this build has no kernels for it."""
    try:
        (torch.ones(1, device=device) + 1).item()
    except (RuntimeError, AssertionError) as error:
        return str(error).partition("\n")[0]
    return None


def _native_bfloat16(kind: str) -> bool:
    """Emulated bfloat16 is several times slower than float32, so only real support counts."""
    if kind == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return (
        kind == "cpu"
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
        and torch.cpu._is_avx512_bf16_supported()
    )


def _keep_freed_memory() -> None:
    """glibc hands large blocks back at once, and faulting them in again takes a quarter of a network's time."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_threshold, 32 * 2**20)
        libc.mallopt(trim_threshold, 512 * 2**20)
