"""The refiner's own phase. It needs no encoder, so it learns from far more views than the locator."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.pretraining.views import Views
from growdet.data.views import loader
from growdet.models.detector import Detector
from growdet.models.device import Device
from growdet.structures import Pixels, Target
from growdet.training.loop import Method

# Rendering a view costs as much as ten crops, so each is reused.
VIEWS_A_STEP, NEW_A_STEP, RECENT = 12, 2, 200
LEAST_SIDE = 6  # pixels; the labels of smaller objects are mostly noise


class Refining(Method):
    name = "refining"

    def __init__(self, model: Detector, views: Views, device: Device) -> None:
        super().__init__(model)
        self.views, self.device, self.rendered = views, device, lru_cache(2 * RECENT)(self._rendered)

    def _rendered(self, index: int) -> tuple[Pixels, Target]:
        view = self.views[index]
        boxes = view.target().boxes
        return view.render(loader()), Target(boxes[boxes.sizes.min(1) >= LEAST_SIDE])

    def parameters(self) -> list[nn.Parameter]:
        return list(self.model.locator.refiner.parameters())

    def losses(self, step: int, progress: float) -> dict[str, Tensor]:
        drawn = NEW_A_STEP * step + np.random.default_rng(step).integers(RECENT, size=VIEWS_A_STEP)
        pixels, targets = zip(*map(self.rendered, drawn.tolist()), strict=True)
        with torch.autocast(self.device.kind, enabled=False):
            return {"refiner": self.model.locator.refiner.loss(self.device.images(pixels), targets)}
