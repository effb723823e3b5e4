"""Features of a frozen backbone, computed once per view and kept in memory or on disk."""

import hashlib
import os
import shutil
import time
import zlib
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from growdet.data.images import content_hash
from growdet.data.views import View, loader
from growdet.files import cache_folder, write_atomic
from growdet.models.detector import Detector
from growdet.models.device import Device

MEMORY_BYTES = 1_200 * 2**20
DISK_BYTES = 24 * 2**30
SPARE_DISK_BYTES = 2 * 2**30  # left free for checkpoints and for everything else on the machine
ENCODING = 1  # raise when rendering or features change, so that old entries are never found


@dataclass(frozen=True)
class Encoded:
    pixels: Tensor  # (H, W, 3) uint8
    features: list[Tensor]  # each (h, w, C) bfloat16


class FeatureCache:
    """Entries are keyed by image content, view and backbone, so a stale one cannot be found.

    Runs share the folder. An entry that is missing or fails its checksum is computed again.
    """

    def __init__(self, model: Detector, device: Device) -> None:
        self.backbone, self.device = model.backbone, device
        levels = model.card.input.levels
        self.load_image = loader(levels)
        self.salt = ENCODING, self.backbone.identity, device.kind, device.precision, levels
        self.folder = cache_folder("features")
        self.hash_of = lru_cache(maxsize=None)(content_hash)
        self.memory: dict[str, Encoded] = {}
        self.memory_left = MEMORY_BYTES
        self.disk_left, self.disk_full = 0, False
        self.opened = time.time()

    def __getitem__(self, view: View) -> Encoded:
        pieces = [(self.hash_of(piece.sample.path), piece.affine, piece.window) for piece in view.pieces]
        key = hashlib.sha256(repr((self.salt, view.size, pieces)).encode()).hexdigest()[:32]
        if key in self.memory:
            return self.memory[key]
        entry = self._read(self.folder / key) or self._encode(view, self.folder / key)
        # Nothing is evicted: epochs visit every view in turn, so a recently used one is no likelier next.
        size = sum(tensor.nbytes for tensor in (entry.pixels, *entry.features))
        if size <= self.memory_left:
            self.memory[key] = entry
            self.memory_left -= size
        return entry

    def _encode(self, view: View, path: Path) -> Encoded:
        pixels = torch.from_numpy(view.render(self.load_image))
        with self.device.autocast():
            maps = self.backbone(self.device.images([pixels]))
        entry = Encoded(
            pixels, [level[0].permute(1, 2, 0).to("cpu", torch.bfloat16).contiguous() for level in maps]
        )
        with suppress(OSError):  # a full or read-only disk only costs time
            self._write(entry, path)
        return entry

    def _write(self, entry: Encoded, path: Path) -> None:
        if self.disk_full:
            return
        body = save({str(index): tensor for index, tensor in enumerate((entry.pixels, *entry.features))})
        if len(body) > self.disk_left:
            self.disk_left = _make_room(self.folder, self.opened)
            self.disk_full = len(body) > self.disk_left
        if not self.disk_full:
            write_atomic(path, zlib.crc32(body).to_bytes(4) + body, durable=False)
            self.disk_left -= len(body)

    @staticmethod
    def _read(path: Path) -> Encoded | None:
        with suppress(OSError, SafetensorError), path.open("rb") as file:
            checksum, body = file.read(4), file.read()
            if zlib.crc32(body).to_bytes(4) == checksum:
                os.utime(path)
                pixels, *features = (tensor for _, tensor in sorted(load(body).items()))
                return Encoded(pixels, features)
        return None


def _make_room(folder: Path, unused_since: float) -> int:
    """Near the cap, delete the oldest entries not used since that time. Returns the bytes that may be written."""
    folder.mkdir(parents=True, exist_ok=True)
    entries = sorted(((path.stat(), path) for path in folder.iterdir()), key=lambda entry: entry[0].st_mtime)
    used = sum(status.st_size for status, _ in entries)
    cap = min(DISK_BYTES, used + shutil.disk_usage(folder).free - SPARE_DISK_BYTES)
    for status, path in entries:
        if used <= 0.9 * cap or status.st_mtime >= unused_since:
            break
        path.unlink(missing_ok=True)
        used -= status.st_size
    return cap - used
