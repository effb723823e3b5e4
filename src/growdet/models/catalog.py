"""The table of model names."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from growdet.data.views import InputRule
from growdet.errors import ModelError
from growdet.models import yolov9
from growdet.models.backbones import dino
from growdet.models.card import Card
from growdet.models.detector import Detector
from growdet.models.heads.locator import LocatorHead
from growdet.models.necks.patch import PatchNeck

DEFAULT = "grow-s"


@dataclass(frozen=True)
class Family:
    build: Callable[[Card], Detector]  # with random weights, and with no download
    input: InputRule
    backbone: str | None = None  # a frozen one's hub id and hash


def _grow(card: Card) -> Detector:
    backbone = dino.DinoV2()
    neck = PatchNeck(backbone.channels)
    return Detector(card, backbone, neck, LocatorHead(neck.channels, neck.strides))


# A name that ends in a colon takes any text after it.
FAMILIES: dict[str, Family] = {
    "grow-s": Family(_grow, InputRule(392, "stretch", 2 * dino.PATCH), f"{dino.REPO}@{dino.SHA256}"),
    **dict.fromkeys([*yolov9.SIZES, yolov9.TIMM], Family(yolov9.build, InputRule(640, "letterbox", 32))),
}


def is_model_name(name: str) -> bool:
    return "".join(name.partition(":")[:2]) in FAMILIES


def family_of(name: str) -> Family:
    if not is_model_name(name):
        known = ", ".join(key + "NAME" * key.endswith(":") for key in FAMILIES)
        raise ModelError(f"unknown model name '{name}': choose from {known}")
    return FAMILIES["".join(name.partition(":")[:2])]


def build(card: Card) -> Detector:
    return family_of(card.architecture).build(card)


def build_named(name: str, classes: Sequence[str], **options: int) -> Detector:
    family = family_of(name)
    card = Card(architecture=name, classes=list(classes), input=family.input, backbone=family.backbone)
    return build(card.but(options=options))
