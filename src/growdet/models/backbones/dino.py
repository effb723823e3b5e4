"""DINOv2, frozen.

The forward pass is written out because that lets bfloat16 CPUs avoid PyTorch's fused attention, which takes over
twice as long there as two matrix products.
"""

import math
from functools import cache, cached_property, lru_cache
from typing import Any

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn

from growdet.models.catalog import EncoderSpec
from growdet.models.hub import fetch

MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# (row, column) offsets along eight rays.
NEIGHBOURS = [(r * far, c * far) for far in (1, 2, 3, 5, 8) for r in (-1, 0, 1) for c in (-1, 0, 1) if r or c]

Layer = tuple[Tensor, Tensor]  # weight and bias


class Weights:
    """One encoder's, read at first use. Copies of a detector share them, and its file never holds them."""

    def __init__(self, spec: EncoderSpec) -> None:
        self.spec = spec
        self.block, self.cached_positions = cache(self._block), lru_cache(maxsize=16)(self.positions)

    def __reduce__(self) -> tuple[Any, ...]:
        return shared_weights, (self.spec,)

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        return load_file(fetch(self.spec.repo, "model.safetensors", sha256=self.spec.sha256))

    def layer(self, name: str) -> Layer:
        return self.tensors[f"{name}.weight"], self.tensors[f"{name}.bias"]

    def _block(self, index: int, device: torch.device, dtype: torch.dtype) -> dict[str, Layer]:
        """One block, with query, key and value joined and the layer scales folded in."""
        block = f"encoder.layer.{index}"

        def scaled(name: str, scale: str) -> Layer:
            (weight, bias), factor = self.layer(f"{block}.{name}"), self.tensors[f"{block}.{scale}.lambda1"]
            return weight * factor[:, None], bias * factor

        parts = [self.layer(f"{block}.attention.attention.{part}") for part in ("query", "key", "value")]
        layers = {
            "norm1": self.layer(f"{block}.norm1"),
            "qkv": (torch.cat([weight for weight, _ in parts]), torch.cat([bias for _, bias in parts])),
            "project": scaled("attention.output.dense", "layer_scale1"),
            "norm2": self.layer(f"{block}.norm2"),
            "expand": self.layer(f"{block}.mlp.fc1"),
            "reduce": scaled("mlp.fc2", "layer_scale2"),
        }
        types = {name: torch.float32 if name.startswith("norm") else dtype for name in layers}
        return {
            name: (w.to(device, types[name]), b.to(device, types[name])) for name, (w, b) in layers.items()
        }

    def positions(self, rows: int, columns: int, device: torch.device) -> Tensor:
        """(1, rows * columns, width), resampled from the square grid of pretraining."""
        table, width = self.tensors["embeddings.position_embeddings"], self.spec.width
        side = math.isqrt(int(table.shape[1]) - 1)
        grid = table[0, 1:].reshape(side, side, width)
        if torch.jit.is_tracing():  # one axis at a time: OpenVINO takes seconds to fold a resize this deep
            down, across = (
                F.interpolate(torch.eye(side)[None, None], (n, side), mode="bicubic")[0, 0]
                for n in (rows, columns)
            )
            resized = across @ (down @ grid.reshape(side, -1)).reshape(-1, side, width)
            return resized.reshape(1, -1, width).to(device)
        resized = F.interpolate(grid.permute(2, 0, 1)[None], (rows, columns), mode="bicubic")
        return resized.flatten(2).transpose(1, 2).to(device)


@cache
def shared_weights(spec: EncoderSpec) -> Weights:
    return Weights(spec)


def _attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Each is (batch, heads, tokens, head width)."""
    if query.device.type != "cpu" or query.dtype != torch.bfloat16:
        return F.scaled_dot_product_attention(query, key, value)
    group = max(1, 2**21 // query.shape[2] ** 2)  # heads whose scores fit the CPU's cache together
    pieces = zip(
        *(part.flatten(0, 1).split(group) for part in (query * query.shape[3] ** -0.5, key, value)),
        strict=True,
    )
    return torch.cat([(q @ k.mT).softmax(-1) @ v for q, k, v in pieces]).view(query.shape)


def _affinities(tokens: Tensor, rows: int, columns: int) -> Tensor:
    """(batch, rows * columns, width) -> the cosine of each patch to each of its NEIGHBOURS, -1 off the image."""
    offsets = torch.tensor(NEIGHBOURS, device=tokens.device)
    cells = torch.arange(rows * columns, device=tokens.device)[:, None]
    row, column = cells // columns + offsets[:, 0], cells % columns + offsets[:, 1]
    inside = (row >= 0) & (row < rows) & (column >= 0) & (column < columns)
    # Without the image's mean, what all of its patches share no longer hides how they differ.
    unit = F.normalize(tokens.float() - tokens.float().mean(1, keepdim=True), dim=-1).to(tokens.dtype)
    chosen = ((row * columns + column) * inside).expand(tokens.shape[0], -1, -1)
    return torch.where(inside, (unit @ unit.transpose(1, 2)).gather(2, chosen), -1.0)


class DinoV2(nn.Module):
    """Gives two maps at the patch stride: the tapped blocks' patches after the final norm, and their affinities.

    Affinities show where an object ends whatever it is, which carries over to classes never seen.
    """

    def __init__(self, spec: EncoderSpec) -> None:
        super().__init__()
        self.spec, self.weights, self.frozen_parameters = spec, shared_weights(spec), spec.parameters
        self.channels = [spec.width * len(spec.taps), len(NEIGHBOURS) * len(spec.taps)]
        self.strides = [spec.patch, spec.patch]
        self.identity = f"{spec.name}/{','.join(map(str, spec.taps))}"

    def forward(self, images: Tensor) -> list[Tensor]:
        rows, columns = images.shape[2] // self.spec.patch, images.shape[3] // self.spec.patch
        tapped = [tokens[:, 1:] for tokens in self.tokens(images)]
        with torch.no_grad(), torch.autocast(images.device.type, enabled=False):
            maps = tapped, [_affinities(patches, rows, columns) for patches in tapped]
        return [
            torch.cat(parts, -1).reshape(images.shape[0], rows, columns, -1).permute(0, 3, 1, 2)
            for parts in maps
        ]

    def tokens(self, images: Tensor) -> list[Tensor]:
        """(B, 1 + patches, width) for each tapped block. The first token sums up the image."""
        device = images.device
        mixed = torch.is_autocast_enabled(device.type)
        dtype = torch.get_autocast_dtype(device.type) if mixed else torch.float32
        with torch.no_grad(), torch.autocast(device.type, enabled=False):
            return self._encode(images.float(), dtype)

    def _encode(self, images: Tensor, dtype: torch.dtype) -> list[Tensor]:
        device, spec, weights = images.device, self.spec, self.weights
        mean, deviation = (torch.tensor(v, device=device).view(3, 1, 1) for v in (MEAN, DEVIATION))
        weight, bias = (part.to(device) for part in weights.layer("embeddings.patch_embeddings.projection"))
        patches = F.conv2d((images - mean) / deviation, weight, bias, stride=spec.patch)
        batch, _, rows, columns = patches.shape
        positions = (weights.positions if torch.jit.is_tracing() else weights.cached_positions)(
            rows, columns, device
        )
        summary = (
            weights.tensors["embeddings.cls_token"] + weights.tensors["embeddings.position_embeddings"][:, :1]
        )
        embedded = patches.flatten(2).transpose(1, 2) + positions
        # The residual stream stays in float32: rounding it at every block is what costs accuracy.
        tokens = torch.cat([summary.to(device).expand(batch, -1, -1), embedded], 1)

        def normalised(tokens: Tensor, norm: Layer) -> Tensor:
            return F.layer_norm(tokens, (spec.width,), norm[0].to(device), norm[1].to(device), 1e-6).to(dtype)

        tapped = []
        for index in range(max(spec.taps)):
            block = weights.block(index, device, dtype)
            qkv = F.linear(normalised(tokens, block["norm1"]), *block["qkv"])
            attended = _attend(
                *qkv.reshape(batch, -1, 3, spec.heads, spec.width // spec.heads)
                .permute(2, 0, 3, 1, 4)
                .unbind()
            )
            tokens = tokens + F.linear(attended.transpose(1, 2).flatten(2), *block["project"])
            hidden = F.gelu(F.linear(normalised(tokens, block["norm2"]), *block["expand"]))
            tokens = tokens + F.linear(hidden, *block["reduce"])
            if index + 1 in spec.taps:
                tapped.append(normalised(tokens, weights.layer("layernorm")))
        return tapped
