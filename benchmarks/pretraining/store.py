"""The encoded views, a file each. There are more than the product's cache may hold."""

from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save
from torch import Tensor

from benchmarks.pretraining.views import Views
from growdet.data.views import loader
from growdet.files import write_atomic
from growdet.models.detector import Detector
from growdet.models.device import Device
from growdet.training.batches import Batch, BatchSource

LAST_JOINS = 0.7  # share of the training after which no more views join the draw


class Store:
    def __init__(self, folder: Path, views: Views, model: Detector, device: Device) -> None:
        self.folder, self.views, self.encoder, self.device = folder, views, model.backbone, device

    def encoded(self, index: int) -> list[Tensor]:
        """A view's pixels and its two maps of features. Another process may be filling the folder too."""
        if not (path := self.folder / f"{index}.safetensors").exists():
            pixels = torch.from_numpy(self.views[index].render(loader()))
            with self.device.autocast():
                maps = [
                    level[0].permute(1, 2, 0).half().cpu()
                    for level in self.encoder(self.device.images([pixels]))
                ]
            write_atomic(path, save({str(at): each.contiguous() for at, each in enumerate([pixels, *maps])}))
        return [tensor for _, tensor in sorted(load_file(path).items())]

    def batch(self, indices: list[int]) -> Batch:
        pixels, *levels = zip(*map(self.encoded, indices), strict=True)
        views = [self.views[index] for index in indices]
        return Batch(views, self.device.images(pixels), [self.device.maps(level) for level in levels])

    def growing(self, indices: range, at_first: int, batch: int, steepness: float = 1.0) -> BatchSource:
        """Views join the draw as training goes. Later ones are drawn more often, the more so with `steepness`."""

        def batches(step: int, progress: float) -> Batch:
            joined = np.interp(progress, (0, LAST_JOINS), (at_first, len(indices)))
            places = np.random.default_rng(step).power(1 + steepness * progress, batch)
            return self.batch([indices[int(place * joined)] for place in places])

        return batches
