"""What `selection` needs to know of photos and classes, from a model that proposes."""

from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor

from growdet.inference.proposals import PhotoProposals
from growdet.methods.selection import MOST_OBJECTS, Objects
from growdet.models.detector import Detector
from growdet.models.heads.locator import Proposals
from growdet.structures import Floats

SHORT_SIZE = 768  # values by which objects are compared
UNLIKE = 0.005  # the least share of its odds that an object keeps, as it may be of a class still to come


def _own_classes(detector: Detector) -> Tensor:
    """(C,) True for the classes that the user taught."""
    classifier = detector.classifier
    return (classifier.enrolled if detector.card.is_general else classifier.counts > 0).cpu()


@cache
def _projection(size: int) -> Tensor:
    return torch.randn(size, SHORT_SIZE, generator=torch.Generator().manual_seed(0))


def _shortened(detector: Detector, embeddings: Tensor) -> Floats:
    """Whitened, and made short enough to hold for a large folder."""
    whitened = detector.classifier.whitenings()[-1](embeddings)
    return (whitened @ _projection(embeddings.shape[1])).half().numpy()


def known_classes(detector: Detector) -> Objects:
    classifier, own = detector.classifier, _own_classes(detector)
    return Objects(_shortened(detector, classifier.means[own]), classifier.counts[own].numpy())


@torch.no_grad()
def likely_objects(detector: Detector, photos: Sequence[PhotoProposals]) -> list[Objects]:
    """Of each photo. Those that are like none of the user's classes count for little."""
    own, surveyed = _own_classes(detector), []
    for photo in photos:
        proposals = Proposals.join([*photo.tiles.values()])
        odds, rows = (proposals.objectness * proposals.iou_score).topk(
            min(MOST_OBJECTS, len(proposals.boxes))
        )
        wanted = detector.classifier(proposals.embeddings[rows])[:, own].sum(1)
        weights = odds * (wanted.square() + UNLIKE)
        surveyed.append(Objects(_shortened(detector, proposals.embeddings[rows]), weights.numpy()))
    return surveyed
