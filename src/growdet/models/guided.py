"""The guided locator, which finds enrolled classes. It was trained in episodes, to box whatever its guides show.

Like the encoder it is frozen and shared by all models, so their files do not hold it, and its weights must not change.
"""

from functools import cache
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from growdet.models.backbones.dino import DinoV2
from growdet.models.blocks import fuse
from growdet.models.catalog import DINOV2_S, LOCATOR_VERSION
from growdet.models.heads.locator import LocatorHead, Proposals
from growdet.models.necks.patch import PatchNeck
from growdet.prototypes.guides import MAPS, guide_maps

ENCODER, WEIGHTS = DINOV2_S, Path(__file__).with_name("guided.safetensors")


def guided_parts() -> tuple[PatchNeck, LocatorHead]:
    neck = PatchNeck([*DinoV2(ENCODER).channels, MAPS], ENCODER.patch)
    return neck, LocatorHead(neck.channels, neck.strides, ENCODER.patch, LOCATOR_VERSION)


class GuidedLocator(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.neck, self.head = guided_parts()

    def forward(
        self,
        images: Tensor,
        features: list[Tensor],
        guides: Tensor,
        conf: Tensor | float,
        limit: Tensor | int,
    ) -> list[Proposals]:
        """The proposals in each image for these (K, G) guides."""
        with torch.autocast(images.device.type, enabled=False):
            maps = torch.stack([guide_maps(features[0][at], guides) for at in range(len(images))])
        outputs = self.head.with_images(self.head(self.neck(images, [*features, maps])), images)
        with torch.autocast(images.device.type, enabled=False):
            return self.head.propose(outputs, features, conf, limit, guided=True)


@cache
def guided_locator(device: torch.device) -> GuidedLocator:
    with torch.random.fork_rng([]):
        locator = GuidedLocator()
    locator.load_state_dict(load_file(WEIGHTS))
    fuse(locator.eval())
    return locator.requires_grad_(False).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
