"""The one detector: a backbone, a neck and a head."""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from growdet.models.card import MAX_DETECTIONS, Card
from growdet.models.catalog import Family, family_of
from growdet.models.guided import guided_locator
from growdet.models.heads import Candidates, Head, PrototypeHead
from growdet.models.heads.locator import LocatorHead, Proposals
from growdet.models.ops import best, suppress
from growdet.prototypes.classifier import PrototypeClassifier
from growdet.structures import Boxes, Target


class Found(NamedTuple):
    """One image's detections, best first, in pixels of the network's input."""

    boxes: Tensor  # (N, 4)
    scores: Tensor  # (N,)
    labels: Tensor  # (N,)

    def to_boxes(self) -> Boxes:
        return Boxes.of(self.boxes.cpu().numpy(), self.labels.cpu().numpy(), self.scores.cpu().numpy())


class Pass(NamedTuple):
    """All that the network makes of a batch."""

    images: Tensor
    features: list[Tensor]  # the backbone's
    levels: list[Tensor]  # the neck's
    outputs: Any  # the head's


def _logit(scores: Tensor) -> Tensor:
    scores = scores.clamp(1e-7, 1 - 1e-7)
    return (scores / (1 - scores)).log()


class Detector(nn.Module):
    """Images are (B, 3, H, W) RGB from 0 to 1. Cached `features` stand in for a frozen backbone's pass."""

    def __init__(self, card: Card, backbone: nn.Module, neck: nn.Module, head: Head) -> None:
        super().__init__()
        self.card = card
        self.backbone, self.neck, self.head = backbone, neck, head
        # A branch for training alone, called as (images, features, targets) -> named losses. Never saved.
        self.auxiliary: nn.Module | None = None
        self.generator: nn.Module | None = None  # of ONCE's class codes, for enrolment alone

    @property
    def family(self) -> Family:
        return family_of(self.card.architecture)

    @property
    def classifier(self) -> PrototypeClassifier:
        """Of a family that enrols by prototypes."""
        assert isinstance(self.head, PrototypeHead)
        return self.head.classifier

    @property
    def patch(self) -> int:
        """The stride of its frozen encoder, in pixels."""
        assert isinstance(self.head, PrototypeHead)
        return self.head.patch

    def set_classifier(self, classifier: PrototypeClassifier) -> None:
        self.head.classifier = classifier.to(self.classifier.means.device)

    @property
    def locator(self) -> LocatorHead:
        """The head of a family that proposes."""
        assert isinstance(self.head, LocatorHead)
        return self.head

    def forward(self, images: Tensor, features: list[Tensor] | None = None) -> Pass:
        features = features or self.backbone(images)
        levels = self.neck(images, features)
        return Pass(images, features, levels, self.head.with_images(self.head(levels), images))

    def losses(self, passed: Pass, targets: Sequence[Target]) -> dict[str, Tensor]:
        extra = self.auxiliary(passed.images, passed.features, targets) if self.auxiliary else {}
        with torch.autocast(passed.images.device.type, enabled=False):
            return self.head.loss(passed.outputs, targets) | extra

    @torch.no_grad()
    def detect(
        self,
        images: Tensor,
        conf: Tensor | float,
        limit: Tensor | int = MAX_DETECTIONS,
        features: list[Tensor] | None = None,
    ) -> list[Found]:
        """At most `limit` detections per image that score over `conf`. All of it can be traced for export."""
        passed, least = self(images, features), self.least_raw(conf)
        proposals = self.propose(passed, least, limit) if self.is_guided else None
        with torch.autocast(images.device.type, enabled=False):
            candidates = (
                map(self.locator.name, proposals)
                if proposals
                else self.head.decode(passed.outputs, passed.features, least, limit)
            )
            return [self.select(each, conf, limit) for each in candidates]

    @property
    def is_guided(self) -> bool:
        """Whether the guided locator searches for some of its classes."""
        return isinstance(self.head, LocatorHead) and len(self.classifier.guides) > 0

    def propose(self, passed: Pass, conf: Tensor | float, limit: Tensor | int) -> list[Proposals]:
        """Of a family that proposes: each image's boxes from its own locator, and then from the guided one."""
        images, features, _, outputs = passed
        with torch.autocast(images.device.type, enabled=False):
            own = self.locator.propose(outputs, features, conf, limit)
        if not self.is_guided:
            return own
        guided = guided_locator(images.device)(images, features, self.classifier.guides, conf, limit)
        return [Proposals.join(pair) for pair in zip(own, guided, strict=True)]

    def _calibrated(self, scores: Tensor) -> Tensor:
        """(N, C). A score of 0 stays 0."""
        if not (calibration := self.card.calibration):
            return scores
        logits = calibration.slope * _logit(scores) + scores.new_tensor(calibration.biases(self.card.classes))
        return logits.sigmoid() * (scores > 0)

    def least_raw(self, conf: Tensor | float) -> Tensor | float:
        """No score of the head's that is under this reaches `conf` once it is calibrated."""
        if not (calibration := self.card.calibration):
            return conf
        bias = max(calibration.biases(self.card.classes))
        conf = conf if isinstance(conf, Tensor) else torch.tensor(conf)
        return 0.999 * ((_logit(conf) - bias) / calibration.slope).sigmoid()

    def select(self, candidates: Candidates, conf: Tensor | float, limit: Tensor | int) -> Found:
        """Calibration, the threshold, per-class NMS and the cap."""
        classes = candidates.scores.shape[1]
        scores = self._calibrated(candidates.scores).flatten()
        pairs = best(scores, conf, limit * 20)
        found = Found(candidates.boxes[pairs // classes], scores[pairs], pairs % classes)
        kept = suppress(found.boxes, found.scores, self.head.nms_iou, limit, found.labels)
        return Found(*(field[kept] for field in found))


def with_nms_iou(detector: Detector, iou: float) -> Detector:
    """A copy for prediction. The option is in its card so that no graph traced for another is taken for it."""
    detector = copy.deepcopy(detector)
    detector.head.nms_iou = float(iou)
    detector.card = detector.card.with_options(nms_iou=round(1e6 * iou))
    return detector
