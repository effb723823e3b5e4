"""The table of model names."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from growdet.data.views import InputRule
from growdet.errors import ModelError
from growdet.models import resnets, yolov9
from growdet.models.backbones import dino
from growdet.models.card import Card
from growdet.models.detector import Detector
from growdet.models.heads.locator import LocatorHead
from growdet.models.heads.matcher import MatcherHead
from growdet.models.necks.patch import PatchNeck
from growdet.models.necks.plain import NoNeck
from growdet.structures import Task

DEFAULT, POINTS = "grow-s", "grow-points"
DINO = f"{dino.REPO}@{dino.SHA256}"


@dataclass(frozen=True)
class Family:
    build: Callable[[Card], Detector]  # with random weights, and with no download
    input: InputRule
    backbone: str | None = None  # a frozen one's hub id and hash
    task: Task = "boxes"


def _grow(card: Card) -> Detector:
    backbone = dino.DinoV2()
    neck = PatchNeck(backbone.channels)
    return Detector(card, backbone, neck, LocatorHead(neck.channels, neck.strides))


def _grow_points(card: Card) -> Detector:
    return Detector(card, dino.DinoV2(), NoNeck(), MatcherHead())


# A name that ends in a colon takes any text after it.
FAMILIES: dict[str, Family] = {
    DEFAULT: Family(_grow, InputRule(392, "stretch", 2 * dino.PATCH), DINO),
    POINTS: Family(_grow_points, InputRule(448, "stretch", 2 * dino.PATCH), DINO, "landmarks"),
    **dict.fromkeys([*yolov9.SIZES, yolov9.TIMM], Family(yolov9.build, InputRule(640, "letterbox", 32))),
    **dict.fromkeys(["dense-r18", "dense-r50"], Family(resnets.build_dense, InputRule(640, "letterbox", 32))),
    **dict.fromkeys(
        ["centernet-r18", "centernet-r50"], Family(resnets.build_centernet, InputRule(512, "letterbox", 32))
    ),
    "resnet32": Family(resnets.build_classifier, InputRule(32, "square", 4), task="classification"),
}


def is_model_name(name: str) -> bool:
    return "".join(name.partition(":")[:2]) in FAMILIES


def family_of(name: str) -> Family:
    if not is_model_name(name):
        known = ", ".join(key + "NAME" * key.endswith(":") for key in FAMILIES)
        raise ModelError(f"unknown model name '{name}': choose from {known}")
    return FAMILIES["".join(name.partition(":")[:2])]


def build(card: Card) -> Detector:
    if not card.classes:
        raise ModelError("a model needs at least one class")
    return family_of(card.architecture).build(card)


def build_named(name: str, classes: Sequence[str], **options: int) -> Detector:
    family = family_of(name)
    card = Card(architecture=name, classes=list(classes), input=family.input, backbone=family.backbone)
    return build(card.but(options=options, task=family.task))
