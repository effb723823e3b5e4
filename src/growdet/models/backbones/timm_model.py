"""Any backbone of the timm library."""

import logging
import math
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from growdet.errors import ModelError
from growdet.models.hub import fetch

STRIDES = 8, 16, 32
# timm's families have different words for "take images of any size", and refuse those of the others.
ANY_SIZE: list[dict[str, bool]] = [
    {"dynamic_img_size": True, "dynamic_img_pad": True},
    {"strict_img_size": False},
    {},
]


def _configuration(name: str) -> Any:
    import timm  # takes seconds

    # Names also come from model files, and timm reads a prefix such as "hf-hub:" as a place to load from.
    if re.fullmatch(r"[\w.-]+", name) and timm.is_model(name):
        with suppress(RuntimeError):  # an unknown tag
            return timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    raise ModelError(f"timm has no model '{name}': give one of its names, as in timm:resnet18.a1_in1k")


def _create(name: str, **options: Any) -> Any:
    import timm

    for any_size in ANY_SIZE:
        with suppress(TypeError, RuntimeError, AssertionError):
            return timm.create_model(name, features_only=True, **cast(Any, any_size), **options)
    raise ModelError(f"timm cannot make feature maps with '{name}' and its weights: choose another backbone")


class TimmBackbone(nn.Module):
    """Gives maps at strides 8, 16 and 32. One that the network lacks is resampled from the nearest."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name
        configuration = _configuration(name)
        self.register_buffer("mean", torch.tensor(configuration.mean).view(-1, 1, 1))
        self.register_buffer("deviation", torch.tensor(configuration.std).view(-1, 1, 1))
        self.network = _create(name)
        self.reductions = self.network.feature_info.reduction()
        deepest_first = range(len(self.reductions))[::-1]
        self.taps = [
            min(deepest_first, key=lambda index: abs(math.log(self.reductions[index] / stride)))
            for stride in STRIDES
        ]
        self.channels = [self.network.feature_info.channels()[tap] for tap in self.taps]

    def load_pretrained(self) -> None:
        try:
            with torch.no_grad():
                self.eval()(torch.zeros(1, 3, 96, 160))
        except (RuntimeError, AssertionError, ValueError) as error:
            raise ModelError(f"timm's '{self.name}' takes one image size only: choose another") from error
        repo = _configuration(self.name).hf_hub_id
        if not repo:
            raise ModelError(f"timm has no pretrained weights for '{self.name}': choose another backbone")
        file: Path = fetch(repo.rstrip("/"), "model.safetensors")
        logging.getLogger("timm").setLevel(logging.ERROR)  # it lists the classifier's weights as unexpected
        source = {"file": str(file), "custom_load": False}
        self.network = _create(self.name, pretrained=True, pretrained_cfg_overlay=source)

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = self.network((images - self.mean) / self.deviation)
        if getattr(self.network, "output_fmt", None) == "NHWC":
            maps = [level.permute(0, 3, 1, 2) for level in maps]
        return [
            maps[tap]
            if self.reductions[tap] == stride
            else F.interpolate(maps[tap], [side // stride for side in images.shape[2:]], mode="bilinear")
            for tap, stride in zip(self.taps, STRIDES, strict=True)
        ]
