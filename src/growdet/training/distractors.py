"""Distractors: what the locator takes for objects in labelled photos, where no label is.

A prototype knows only its own examples, so it accepts whatever is nearer to them than to the other classes. These
boxes show what else comes close, such as a kind of object that was not taught.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from growdet.inference.proposals import PhotoProposals, detect
from growdet.models.card import LEAST_CONFIDENCE
from growdet.models.detector import Detector
from growdet.structures import Boxes, box_cover, box_iou
from growdet.training.validation import labelled_classes

MOST_DISTRACTORS, LEAST_SCORE = 200, 0.005
APART_IOU = 0.1  # a proposal that overlaps no label more is a distractor

type Scored = tuple[Tensor, Tensor]  # embeddings (M, D), and their scores (M,)


def _surest(parts: Sequence[Scored]) -> Scored:
    embeddings, scores = map(torch.cat, zip((torch.zeros(0), torch.zeros(0)), *parts, strict=True))
    rows = scores.argsort(descending=True, stable=True)[:MOST_DISTRACTORS]
    rows = rows[scores[rows] > LEAST_SCORE]
    return embeddings[rows], scores[rows]


def give_distractors(model: Detector, distractors: Sequence[Scored]) -> None:
    if len(embeddings := _surest(distractors)[0]):
        model.set_classifier(model.classifier.with_distractors(embeddings))


@dataclass(frozen=True)
class Trial:
    """A model, and its proposals in some labelled photos."""

    model: Detector
    photos: Sequence[PhotoProposals]

    @torch.no_grad()
    def distractors(self) -> Scored:
        parts = []
        for view, proposals in (each for photo in self.photos for each in photo.tiles.items()):
            (piece,) = view.pieces
            if not piece.sample.target or piece.sample.target.known is not None:
                continue  # a class that its labels leave out may be there
            labels, boxes = piece.place(piece.sample.boxes)[0], proposals.boxes.numpy()
            in_crowd = box_cover(boxes, labels.xyxy[labels.kinds != 0]).max(1, initial=0) > 0.5
            apart = torch.from_numpy((box_iou(boxes, labels.xyxy).max(1, initial=0) < APART_IOU) & ~in_crowd)
            embeddings = proposals.embeddings[apart].float()
            scores = proposals.objectness[apart] * self.model.classifier(embeddings).amax(1)
            parts.append((embeddings, scores))
        return _surest(parts)

    def found(self, distractors: Sequence[Scored], limit: int) -> list[Boxes]:
        """With `distractors`, which must come from other photos."""
        give_distractors(self.model, distractors)
        named = zip(self.photos, detect(self.model, self.photos, LEAST_CONFIDENCE, limit), strict=True)
        return [labelled_classes(photo.sample, boxes) for photo, boxes in named]
