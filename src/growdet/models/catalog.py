"""The table of model names, and what each family can do. It loads without PyTorch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

from growdet.data.views import InputRule
from growdet.errors import ModelError
from growdet.models.card import Card
from growdet.structures import Task

if TYPE_CHECKING:
    from growdet.models.detector import Detector

DEFAULT, POINTS, MOBILE, TIMM = "grow-s", "grow-points", "yolov9-mobile", "timm:"
MOBILE_BACKBONE = "mobilenetv4_conv_small.e2400_r224_in1k"  # timm's name
LOCATOR_VERSION = 2  # the first had no refiner, and bins that were a stride apart


@dataclass(frozen=True)
class EncoderSpec:
    """A frozen DINOv2 on the Hugging Face hub."""

    repo: str
    sha256: str  # of its model.safetensors
    width: int
    heads: int
    patch: int  # pixels
    taps: tuple[int, int, int]  # the blocks whose features are used, counted from 1
    parameters: int

    @property
    def name(self) -> str:
        return f"{self.repo}@{self.sha256}"


DINOV2_S = EncoderSpec(
    "facebook/dinov2-small",
    "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
    width=384,
    heads=6,
    patch=14,
    taps=(6, 9, 12),
    parameters=22_056_192,
)


@dataclass(frozen=True)
class Family:
    network: Literal["locator", "matcher", "yolov9", "dense", "centernet", "classifier"]
    input: InputRule
    task: Task = "boxes"
    learns: tuple[Task, ...] = ("boxes",)  # by training
    recipe: Literal["cached", "augmented", "classifying"] = "augmented"
    enrols_by: Literal["prototypes", "generator"] | None = None
    encoder: EncoderSpec | None = None
    proposes: bool = False  # it finds boxes before it names them, so they can be cached and named again
    pretrained_backbone: bool = False  # from timm, even in a model that has no training of its own
    frozen_backbone: bool = False  # training leaves its weights and statistics alone
    pgi: bool = False  # it trains with an auxiliary branch
    turns_cosine: bool = False  # `learn` swaps its linear class layers for cosine ones
    traceable: bool = False  # `predict` may compile it with no check; `export` checks every graph


def grow_family(encoder: EncoderSpec) -> Family:
    rule = InputRule(28 * encoder.patch, "stretch", 2 * encoder.patch)
    return Family(
        "locator",
        rule,
        recipe="cached",
        enrols_by="prototypes",
        encoder=encoder,
        proposes=True,
        traceable=True,
    )


_GROW_S, _LETTERBOX = grow_family(DINOV2_S), InputRule(640, "letterbox", 32)
_YOLOV9 = Family("yolov9", _LETTERBOX, pgi=True, turns_cosine=True, traceable=True)
_CENTERNET = Family(
    "centernet",
    replace(_LETTERBOX, size=512),
    learns=("boxes", "landmarks"),
    enrols_by="generator",
    pretrained_backbone=True,
)

# A name that ends in a colon takes any text after it.
FAMILIES: dict[str, Family] = {
    DEFAULT: _GROW_S,
    POINTS: replace(
        _GROW_S,
        network="matcher",
        input=replace(_GROW_S.input, size=448),
        task="landmarks",
        learns=(),
        proposes=False,
    ),
    **{f"yolov9-{size}": _YOLOV9 for size in "tsmce"},
    MOBILE: replace(_YOLOV9, pretrained_backbone=True, frozen_backbone=True),
    TIMM: replace(_YOLOV9, pretrained_backbone=True, traceable=False),
    **dict.fromkeys(["dense-r18", "dense-r50"], Family("dense", _LETTERBOX, pretrained_backbone=True)),
    **dict.fromkeys(["centernet-r18", "centernet-r50"], _CENTERNET),
    "resnet32": Family(
        "classifier", InputRule(32, "square", 4), "classification", ("classification",), "classifying"
    ),
}


def is_model_name(name: str) -> bool:
    return "".join(name.partition(":")[:2]) in FAMILIES


def family_of(name: str) -> Family:
    if not is_model_name(name):
        known = ", ".join(key + "NAME" * key.endswith(":") for key in FAMILIES)
        raise ModelError(f"unknown model name '{name}': choose from {known}")
    return FAMILIES["".join(name.partition(":")[:2])]


def build(card: Card) -> Detector:
    """With random weights, and with no download."""
    from growdet.models import grow, resnets, yolov9

    if not card.classes:
        raise ModelError("a model needs at least one class")
    builders = {
        "locator": grow.build_locator,
        "matcher": grow.build_matcher,
        "yolov9": yolov9.build,
        "dense": resnets.build_dense,
        "centernet": resnets.build_centernet,
        "classifier": resnets.build_classifier,
    }
    return builders[family_of(card.architecture).network](card)


def build_named(name: str, classes: Sequence[str], **options: int) -> Detector:
    family = family_of(name)
    options = ({"locator": LOCATOR_VERSION} if family.proposes else {}) | options
    backbone = family.encoder.name if family.encoder else None
    card = Card(architecture=name, classes=list(classes), input=family.input, backbone=backbone)
    return build(card.but(options=options, task=family.task))
