"""The five sizes of YOLOv9, and its neck and head on a timm backbone."""

from dataclasses import dataclass

from growdet.errors import ModelError
from growdet.models.backbones.gelan import Gelan, GelanShape, TwinGelan
from growdet.models.backbones.timm_model import TimmBackbone
from growdet.models.blocks import AConv, ADown
from growdet.models.card import Card
from growdet.models.catalog import MOBILE, MOBILE_BACKBONE, TIMM
from growdet.models.detector import Detector
from growdet.models.heads.yolo import COSINE, YoloHead
from growdet.models.necks.gelan import GelanNeck, NeckShape, TopDown
from growdet.models.pgi import Pgi, SecondBackbone

TIMM_NECK = NeckShape((64, 96, 128), (48, 64), AConv, 1)
MOBILE_CLASS_GAIN = 2.0  # its pretrained head has learnt boxes, and nothing of classes


@dataclass(frozen=True)
class Size:
    backbone: GelanShape
    neck: NeckShape
    twin: bool = False  # two backbones, at inference too
    second_backbone: bool = False  # is its PGI branch, in place of a second top-down neck


SIZES = {
    "yolov9-t": Size(
        GelanShape((16, 32, 64, 96, 128), ((32, 32), (64, 64), (96, 96), (128, 128)), AConv, 3, True),
        NeckShape((64, 96, 128), (48, 64), AConv, 3),
    ),
    "yolov9-s": Size(
        GelanShape((32, 64, 128, 192, 256), ((64, 64), (128, 128), (192, 192), (256, 256)), AConv, 3, True),
        NeckShape((128, 192, 256), (96, 128), AConv, 3),
    ),
    "yolov9-m": Size(
        GelanShape((32, 64, 240, 360, 480), ((128, 128), (240, 240), (360, 360), (480, 480)), AConv, 1),
        NeckShape((240, 360, 480), (184, 240), AConv, 1),
        second_backbone=True,
    ),
    "yolov9-c": Size(
        GelanShape((64, 128, 256, 512, 512), ((256, 128), (512, 256), (512, 512), (512, 512)), ADown, 1),
        NeckShape((256, 512, 512), (256, 512), ADown, 1),
        second_backbone=True,
    ),
    "yolov9-e": Size(
        GelanShape((64, 128, 256, 512, 1024), ((256, 128), (512, 256), (1024, 512), (1024, 512)), ADown, 2),
        NeckShape((256, 512, 512), (256, 512), ADown, 2, last_inner=1024),
        twin=True,
    ),
}


def build(card: Card) -> Detector:
    """The class towers' width goes on the card, since it must outlast a change of classes."""
    width = card.options.get("class_width")
    if not (width is None or 0 < width <= 2048):
        raise ModelError(f"a {card.architecture} needs a class width from 1 to 2048")
    backbone: Gelan | TwinGelan | TimmBackbone
    if size := SIZES.get(card.architecture):
        backbone, shape = (TwinGelan if size.twin else Gelan)(size.backbone), size.neck
    else:
        name, shape = card.architecture, TIMM_NECK
        backbone = TimmBackbone(MOBILE_BACKBONE if name == MOBILE else name.removeprefix(TIMM))
    neck = GelanNeck(backbone.channels, shape)
    head = YoloHead(neck.channels, len(card.classes), width)
    if card.architecture == MOBILE:
        head.class_gain = MOBILE_CLASS_GAIN
    if card.options.get(COSINE):
        head.make_cosine()
    return Detector(card.with_options(class_width=head.class_width), backbone, neck, head)


def make_cosine(model: Detector) -> None:
    assert isinstance(model.head, YoloHead)
    model.head.make_cosine()
    model.card = model.card.with_options(**{COSINE: 1})


def build_pgi(model: Detector) -> Pgi:
    """A new auxiliary branch for `model`."""
    assert isinstance(model.backbone, Gelan | TwinGelan | TimmBackbone)
    size = SIZES.get(model.card.architecture)
    branch: SecondBackbone | TopDown
    if size and size.second_backbone:
        branch = SecondBackbone(size.backbone)
    else:
        branch = TopDown(model.backbone.channels, size.neck if size else TIMM_NECK)
    width = max(branch.channels[0], model.card.options["class_width"])
    return Pgi(branch, YoloHead(branch.channels, len(model.card.classes), width))
