"""The ResNet models of the papers: the Dense Detector, ONCE's CenterNet with its generator, and LUCIR's classifier."""

import copy

import torch.nn.functional as F
from torch import Tensor, nn

from growdet.errors import ModelError
from growdet.models.backbones.resnet32 import ResNet32
from growdet.models.backbones.timm_model import TimmBackbone
from growdet.models.card import Card
from growdet.models.detector import Detector
from growdet.models.heads.anchors import AnchorHead
from growdet.models.heads.centres import CentreHead, CodeTable
from growdet.models.heads.classifier import ClassifierHead
from growdet.models.necks.plain import Decoder, Fpn, NoNeck

BACKBONES = {"r18": "resnet18.a1_in1k", "r50": "resnet50.a1_in1k"}
PYRAMID_WIDTHS = {"r18": 128, "r50": 256}
DECODER_WIDTHS = {"r18": (256, 128, 64), "r50": (256, 256, 256)}
GENERATOR = "generator"  # the card's option that says that the file holds one


class CodeGenerator(nn.Module):
    """Turns crops of objects (N, 3, side, side) into codes (N, 3, width). A class's code is their mean."""

    def __init__(self, encoder: TimmBackbone, width: int) -> None:
        super().__init__()
        self.encoder = encoder
        self.linear = nn.Linear(encoder.channels[-1], 3 * width, bias=False)
        nn.init.zeros_(self.linear.weight)

    def forward(self, crops: Tensor) -> Tensor:
        pooled = F.normalize(self.encoder(crops)[-1].float().mean((2, 3)))
        return self.linear(pooled).float().unflatten(1, (3, -1))


def _depth(card: Card) -> str:
    return card.architecture.rpartition("-")[2]


def build_dense(card: Card) -> Detector:
    """The option `width` narrows the pyramid and the head."""
    width = card.options.get("width", PYRAMID_WIDTHS[_depth(card)])
    if not 0 < width <= 1024:
        raise ModelError(f"a {card.architecture} needs a width from 1 to 1024")
    backbone = TimmBackbone(BACKBONES[_depth(card)])
    return Detector(card, backbone, Fpn(backbone.channels, width), AnchorHead(width, len(card.classes)))


def build_centernet(card: Card) -> Detector:
    name, widths = BACKBONES[_depth(card)], DECODER_WIDTHS[_depth(card)]
    backbone = TimmBackbone(name)
    model = Detector(
        card, backbone, Decoder(backbone.channels[-1], widths), CentreHead(widths[-1], len(card.classes))
    )
    if card.options.get(GENERATOR):
        model.generator = CodeGenerator(TimmBackbone(name), widths[-1])
    return model


def code_table(model: Detector) -> CodeTable:
    assert isinstance(model.head, CentreHead)
    return model.head.table


def set_generator(model: Detector, wanted: bool) -> None:
    """Give a CenterNet a new generator, whose encoder is a copy of its own, or take its generator away."""
    assert isinstance(model.backbone, TimmBackbone)
    width = code_table(model).codes.shape[2]
    model.generator = CodeGenerator(copy.deepcopy(model.backbone), width) if wanted else None
    model.card = model.card.with_options(**{GENERATOR: int(wanted)})


def build_classifier(card: Card) -> Detector:
    backbone = ResNet32()
    return Detector(
        card, backbone, NoNeck(), ClassifierHead(backbone.channels[0], len(card.classes), card.input.size)
    )


def set_exemplar_means(model: Detector, means: Tensor) -> None:
    model.head.get_buffer("exemplar_means").copy_(means)


def by_nearest_mean(model: Detector) -> Detector:
    """A copy of a classifier whose class vectors are the means of its exemplars."""
    model = copy.deepcopy(model)
    if not isinstance(model.head, ClassifierHead) or not model.head.exemplar_means.any(1).all():
        raise ModelError(
            "--nearest-mean needs a resnet32 whose runs kept a memory of every class: leave it out"
        )
    model.head.class_layers[0].get_parameter("vectors").data = model.head.exemplar_means.clone()
    return model
