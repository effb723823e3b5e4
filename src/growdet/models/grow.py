"""The models on a frozen encoder, whose classes are prototypes."""

import copy

from growdet.errors import ModelError
from growdet.models.backbones.dino import DinoV2
from growdet.models.card import Card
from growdet.models.catalog import family_of
from growdet.models.detector import Detector
from growdet.models.heads.locator import LocatorHead
from growdet.models.heads.matcher import MatcherHead
from growdet.models.necks.patch import PatchNeck
from growdet.models.necks.plain import NoNeck
from growdet.structures.results import UNKNOWN


def _encoder(card: Card) -> DinoV2:
    spec = family_of(card.architecture).encoder
    assert spec
    return DinoV2(spec)


def build_locator(card: Card) -> Detector:
    encoder = _encoder(card)
    neck = PatchNeck(encoder.channels, encoder.spec.patch)
    version = card.options.get("locator", 1)
    return Detector(
        card, encoder, neck, LocatorHead(neck.channels, neck.strides, encoder.spec.patch, version)
    )


def build_matcher(card: Card) -> Detector:
    encoder = _encoder(card)
    return Detector(card, encoder, NoNeck(), MatcherHead(encoder.spec.patch))


def with_unknown(model: Detector, conf: float) -> Detector:
    """A copy for prediction, with one more class: objects that get no name at confidence `conf`."""
    if not model.family.proposes:
        raise ModelError(f"--unknown needs a grow-s, and this is a {model.card.architecture}: leave it out")
    model = copy.deepcopy(model)
    model.locator.named_from = conf and float(model.least_raw(conf))
    # The option is in the card so that a graph which was traced for another threshold is not taken for this one.
    model.card = model.card.but(classes=[*model.card.classes, UNKNOWN]).with_options(
        unknown=round(1e6 * conf)
    )
    return model
