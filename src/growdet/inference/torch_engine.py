"""The engine that needs nothing but PyTorch."""

import copy

import torch

from growdet.models.blocks import fuse
from growdet.models.detector import Detector
from growdet.models.device import Device
from growdet.structures import Boxes, Pixels


def fused(detector: Detector) -> Detector:
    """A copy for inference alone."""
    detector = copy.deepcopy(detector).requires_grad_(False)
    detector.auxiliary = None
    fuse(detector)
    return detector


class TorchEngine:
    def __init__(self, detector: Detector, device: Device) -> None:
        self.card, self.device = detector.card, device
        self.detector = device.place(fused(detector))

    def __call__(self, pixels: Pixels, conf: float, limit: int) -> Boxes:
        with torch.no_grad(), self.device.autocast():
            return self.detector.detect(self.device.images([pixels]), conf, limit)[0].to_boxes()
