"""DINOv2-S, frozen.

The weights are kept once per process, outside the module, so copies of a detector, its optimiser and its
file never carry them. The forward pass is written out because that lets bfloat16 CPUs avoid PyTorch's fused
attention, which takes over twice as long there as two matrix products.
"""

import hashlib
from functools import cache, lru_cache

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn

from growdet.errors import ModelError
from growdet.models.hub import fetch

REPO = "facebook/dinov2-small"
SHA256 = "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1"
PATCH = 14
WIDTH = 384
HEADS = 6
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# (row, column) offsets along eight rays.
NEIGHBOURS = [(r * far, c * far) for far in (1, 2, 3, 5, 8) for r in (-1, 0, 1) for c in (-1, 0, 1) if r or c]

Layer = tuple[Tensor, Tensor]  # weight and bias


@cache
def _published() -> dict[str, Tensor]:
    path = fetch(REPO, "model.safetensors")
    with path.open("rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() != SHA256:
            raise ModelError(f"{path} is not the published {REPO}: delete it, and it is fetched again")
    return load_file(path)


def _layer(name: str) -> Layer:
    return _published()[f"{name}.weight"], _published()[f"{name}.bias"]


@cache
def _block(index: int, device: torch.device, dtype: torch.dtype) -> dict[str, Layer]:
    """One block, with query, key and value joined and the layer scales folded in."""
    block = f"encoder.layer.{index}"

    def scaled(name: str, scale: str) -> Layer:
        (weight, bias), factor = _layer(f"{block}.{name}"), _published()[f"{block}.{scale}.lambda1"]
        return weight * factor[:, None], bias * factor

    parts = [_layer(f"{block}.attention.attention.{part}") for part in ("query", "key", "value")]
    layers = {
        "norm1": _layer(f"{block}.norm1"),
        "qkv": (torch.cat([weight for weight, _ in parts]), torch.cat([bias for _, bias in parts])),
        "project": scaled("attention.output.dense", "layer_scale1"),
        "norm2": _layer(f"{block}.norm2"),
        "expand": _layer(f"{block}.mlp.fc1"),
        "reduce": scaled("mlp.fc2", "layer_scale2"),
    }
    types = {name: torch.float32 if name.startswith("norm") else dtype for name in layers}
    return {name: (w.to(device, types[name]), b.to(device, types[name])) for name, (w, b) in layers.items()}


def _positions(rows: int, columns: int, device: torch.device) -> Tensor:
    """(1, rows * columns, WIDTH), resampled from the 37 x 37 grid of pretraining."""
    grid = _published()["embeddings.position_embeddings"][:, 1:].reshape(1, 37, 37, WIDTH).permute(0, 3, 1, 2)
    if (
        torch.jit.is_tracing()
    ):  # the same, one axis at a time: OpenVINO takes seconds to fold a resize this deep
        down, across = (
            F.interpolate(torch.eye(37)[None, None], (n, 37), mode="bicubic")[0, 0] for n in (rows, columns)
        )
        resized = across @ (down @ grid[0].permute(1, 2, 0).reshape(37, -1)).reshape(-1, 37, WIDTH)
        return resized.reshape(1, -1, WIDTH).to(device)
    return F.interpolate(grid, (rows, columns), mode="bicubic").flatten(2).transpose(1, 2).to(device)


_cached_positions = lru_cache(maxsize=16)(_positions)


def _attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Each is (batch, heads, tokens, 64)."""
    if query.device.type != "cpu" or query.dtype != torch.bfloat16:
        return F.scaled_dot_product_attention(query, key, value)
    group = max(1, 2**21 // query.shape[2] ** 2)  # heads whose scores fit the CPU's cache together
    pieces = zip(*(part.flatten(0, 1).split(group) for part in (query * 64**-0.5, key, value)), strict=True)
    return torch.cat([(q @ k.mT).softmax(-1) @ v for q, k, v in pieces]).view(query.shape)


def _affinities(tokens: Tensor, rows: int, columns: int) -> Tensor:
    """(batch, rows * columns, WIDTH) -> the cosine of each patch to each of its NEIGHBOURS, -1 off the image."""
    offsets = torch.tensor(NEIGHBOURS, device=tokens.device)
    cells = torch.arange(rows * columns, device=tokens.device)[:, None]
    row, column = cells // columns + offsets[:, 0], cells % columns + offsets[:, 1]
    inside = (row >= 0) & (row < rows) & (column >= 0) & (column < columns)
    # Without the image's mean, what all of its patches share no longer hides how they differ.
    unit = F.normalize(tokens.float() - tokens.float().mean(1, keepdim=True), dim=-1).to(tokens.dtype)
    chosen = ((row * columns + column) * inside).expand(tokens.shape[0], -1, -1)
    return torch.where(inside, (unit @ unit.transpose(1, 2)).gather(2, chosen), -1.0)


class DinoV2(nn.Module):
    """Gives two maps at stride 14: the tapped blocks' patches after the final norm, and their affinities.

    Affinities show where an object ends whatever it is, which carries over to classes never seen.
    """

    frozen_parameters = 22_056_192

    def __init__(self, taps: tuple[int, ...] = (6, 9, 12)) -> None:
        super().__init__()
        self.taps = taps
        self.channels = [WIDTH * len(taps), len(NEIGHBOURS) * len(taps)]
        self.strides = [PATCH, PATCH]
        self.identity = f"{REPO}@{SHA256}/{','.join(map(str, taps))}"

    def forward(self, images: Tensor) -> list[Tensor]:
        rows, columns = images.shape[2] // PATCH, images.shape[3] // PATCH
        tapped = [tokens[:, 1:] for tokens in self.tokens(images)]
        with torch.no_grad(), torch.autocast(images.device.type, enabled=False):
            maps = tapped, [_affinities(patches, rows, columns) for patches in tapped]
        return [
            torch.cat(parts, -1).reshape(images.shape[0], rows, columns, -1).permute(0, 3, 1, 2)
            for parts in maps
        ]

    def tokens(self, images: Tensor) -> list[Tensor]:
        """(B, 1 + patches, WIDTH) for each tapped block. The first token sums up the image."""
        device = images.device
        mixed = torch.is_autocast_enabled(device.type)
        dtype = torch.get_autocast_dtype(device.type) if mixed else torch.float32
        with torch.no_grad(), torch.autocast(device.type, enabled=False):
            return self._encode(images.float(), dtype)

    def _encode(self, images: Tensor, dtype: torch.dtype) -> list[Tensor]:
        device = images.device
        mean, deviation = (torch.tensor(v, device=device).view(3, 1, 1) for v in (MEAN, DEVIATION))
        weight, bias = (part.to(device) for part in _layer("embeddings.patch_embeddings.projection"))
        patches = F.conv2d((images - mean) / deviation, weight, bias, stride=PATCH)
        batch, _, rows, columns = patches.shape
        positions = (_positions if torch.jit.is_tracing() else _cached_positions)(rows, columns, device)
        summary = _published()["embeddings.cls_token"] + _published()["embeddings.position_embeddings"][:, :1]
        embedded = patches.flatten(2).transpose(1, 2) + positions
        # The residual stream stays in float32: rounding it at every block is what costs accuracy.
        tokens = torch.cat([summary.to(device).expand(batch, -1, -1), embedded], 1)

        def normalised(tokens: Tensor, norm: Layer) -> Tensor:
            return F.layer_norm(tokens, (WIDTH,), norm[0].to(device), norm[1].to(device), 1e-6).to(dtype)

        tapped = []
        for index in range(max(self.taps)):
            block = _block(index, device, dtype)
            qkv = F.linear(normalised(tokens, block["norm1"]), *block["qkv"])
            attended = _attend(*qkv.reshape(batch, -1, 3, HEADS, 64).permute(2, 0, 3, 1, 4).unbind())
            tokens = tokens + F.linear(attended.transpose(1, 2).flatten(2), *block["project"])
            hidden = F.gelu(F.linear(normalised(tokens, block["norm2"]), *block["expand"]))
            tokens = tokens + F.linear(hidden, *block["reduce"])
            if index + 1 in self.taps:
                tapped.append(normalised(tokens, _layer("layernorm")))
        return tapped
