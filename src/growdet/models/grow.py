"""The models on a frozen encoder, whose classes are prototypes."""

from growdet.models.backbones.dino import DinoV2
from growdet.models.card import Card
from growdet.models.catalog import family_of
from growdet.models.detector import Detector
from growdet.models.heads.locator import LocatorHead
from growdet.models.heads.matcher import MatcherHead
from growdet.models.necks.patch import PatchNeck
from growdet.models.necks.plain import NoNeck


def _encoder(card: Card) -> DinoV2:
    spec = family_of(card.architecture).encoder
    assert spec
    return DinoV2(spec)


def build_locator(card: Card) -> Detector:
    encoder = _encoder(card)
    neck = PatchNeck(encoder.channels, encoder.spec.patch)
    return Detector(card, encoder, neck, LocatorHead(neck.channels, neck.strides, encoder.spec.patch))


def build_matcher(card: Card) -> Detector:
    encoder = _encoder(card)
    return Detector(card, encoder, NoNeck(), MatcherHead(encoder.spec.patch))
