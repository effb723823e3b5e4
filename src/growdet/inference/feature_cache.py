"""Features of a frozen encoder, computed once per view and kept in memory or on disk."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from safetensors.torch import load, save
from torch import Tensor

from growdet.data.dataset import Sample
from growdet.data.images import content_hash
from growdet.data.views import View, loader
from growdet.disk_cache import DiskCache
from growdet.models.detector import Detector
from growdet.models.device import Device
from growdet.prototypes.embeddings import embed_boxes
from growdet.prototypes.support import Examples

MEMORY_BYTES = 1_200 * 2**20
ENCODING = 2  # raise when rendering or features change, so that old entries are never found
LEAST_VISIBLE = 0.7  # share of an object that a view must show to give an example of it


@dataclass(frozen=True)
class Encoded:
    pixels: Tensor  # (H, W, 3) uint8
    features: list[Tensor]  # each (h, w, C) float16


def cached_tensors(
    disk: DiskCache, key: str, make: Callable[[], Sequence[Tensor]], keep: bool = True
) -> list[Tensor]:
    """At most ten tensors, from the disk or else from `make`."""
    if content := disk.get(key):
        return [tensor for _, tensor in sorted(load(content).items())]
    tensors = [tensor.cpu().contiguous() for tensor in make()]
    if keep and not disk.full:
        disk.put(key, save({str(index): tensor for index, tensor in enumerate(tensors)}))
    return tensors


class FeatureCache:
    """Entries are keyed by image content, view and encoder, so a stale one cannot be found."""

    def __init__(
        self, model: Detector, device: Device, memory_bytes: int = MEMORY_BYTES, writes: bool = True
    ) -> None:
        self.encoder, self.device = model.backbone, device
        self.memory_left, self.writes = memory_bytes, writes
        self.patch, self.rule, levels = model.patch, model.card.input, model.card.input.levels
        self.load_image, self.disk = loader(levels), DiskCache("features")
        self.salt = ENCODING, self.encoder.identity, device.kind, device.precision, levels
        self.hash_of = cache(lambda path, _stamp: content_hash(path))
        self.memory: dict[str, Encoded] = {}

    def photo_key(self, sample: Sample) -> str:
        """A hash of the file's content. The file is read again only when it has changed."""
        status = sample.path.stat() if sample.path.exists() else None
        return self.hash_of(sample.path, status and (status.st_size, status.st_mtime_ns))

    def __getitem__(self, view: View) -> Encoded:
        pieces = [(self.photo_key(piece.sample), piece.affine, piece.window) for piece in view.pieces]
        key = repr((self.salt, view.size, pieces))
        if key in self.memory:
            return self.memory[key]
        pixels, *features = cached_tensors(self.disk, key, lambda: self._encode(view), self.writes)
        entry = Encoded(pixels, features)
        # Nothing is evicted: epochs visit every view in turn, so a recently used one is no likelier next.
        size = sum(tensor.nbytes for tensor in (pixels, *features))
        if size <= self.memory_left:
            self.memory[key] = entry
            self.memory_left -= size
        return entry

    def _encode(self, view: View) -> list[Tensor]:
        pixels = torch.from_numpy(view.render(self.load_image))
        with self.device.autocast():
            maps = self.encoder(self.device.images([pixels]))
        return [pixels, *(level[0].permute(1, 2, 0).half() for level in maps)]

    def inputs(self, views: Sequence[View]) -> tuple[Tensor, list[Tensor]]:
        """The images and features of views of one size, on the device."""
        entries = [self[view] for view in views]
        features = [self.device.maps(level) for level in zip(*(e.features for e in entries), strict=True)]
        return self.device.images([entry.pixels for entry in entries]), features

    def examples(self, sample: Sample, views: Iterable[View], skipped: Iterable[int] = ()) -> Examples:
        """The sample's objects, but for the `skipped` classes, in each of the views that shows most of them.

        An object that no tile shows so well, being larger than one, comes from the tile that shows the most.
        Mirrored views are left out, since a mirror image may be another class.
        """
        objects = sample.boxes.objects
        placed = [
            (view, *piece.place(objects))
            for view in views
            for piece in view.pieces
            if piece.sample.path == sample.path and piece.affine.scale_x > 0
        ]
        most = np.max([view.pieces[0].place(objects)[1] for view in self.rule.views(sample)], 0)
        wanted, parts = ~np.isin(objects.labels, list(skipped)), []
        for view, boxes, visible in placed:
            shown = wanted & ((visible > LEAST_VISIBLE) | (visible >= most.clip(1e-9)))
            patches = self[view].features[0].permute(2, 0, 1).float() if shown.any() else torch.zeros(0)
            # Class by class, so that not even rounding depends on which other classes are labelled.
            for label in np.unique(objects.labels[shown]):
                rows = np.flatnonzero(shown & (objects.labels == label))
                embeddings = embed_boxes(patches, torch.from_numpy(boxes.xyxy[rows]), self.patch).half()
                parts.append(
                    Examples(embeddings, torch.from_numpy(objects.labels[rows]), torch.from_numpy(rows))
                )
        return Examples.join(parts)
