"""The engine that needs nothing but PyTorch, and the one for GPUs."""

import copy
import threading

import torch

from growdet.models.blocks import fuse
from growdet.models.detector import Detector
from growdet.models.device import Device
from growdet.models.guided import guided_locator
from growdet.structures import Boxes, Pixels


def snapshot(detector: Detector) -> Detector:
    """A copy without the auxiliary branch. It shares the card, which never changes."""
    return copy.deepcopy(detector, {id(detector.auxiliary): None, id(detector.card): detector.card})


def fused(detector: Detector) -> Detector:
    """A copy for inference alone, with its batch norms folded in."""
    detector = snapshot(detector).requires_grad_(False)
    detector.generator = None
    fuse(detector)
    return detector


def count_parameters(detector: Detector) -> dict[str, int]:
    """At inference, with those of a frozen backbone and the guided locator, which the detector does not hold."""
    own = sum(parameter.numel() for parameter in fused(detector).parameters())
    frozen = getattr(detector.backbone, "frozen_parameters", 0)
    if detector.is_guided:
        frozen += sum(parameter.numel() for parameter in guided_locator(torch.device("cpu")).parameters())
    return {"parameters": own + frozen, "frozen_parameters": frozen}


class TorchEngine:
    workers = 1

    def __init__(self, detector: Detector, device: Device) -> None:
        self.card, self.detector = detector.card, device.place(fused(detector))
        # With its number, since "cuda" may mean another GPU in another thread.
        self.device = Device(next(iter(self.detector.state_dict().values())).device, device.precision)
        self.busy = threading.Lock()

    def __str__(self) -> str:
        return f"PyTorch on {self.device}"

    def for_many(self) -> TorchEngine:
        return self

    def __call__(self, pixels: Pixels, conf: float, limit: int) -> Boxes:
        with self.busy, torch.no_grad(), self.device.autocast():
            return self.detector.detect(self.device.images([pixels]), conf, limit)[0].to_boxes()
