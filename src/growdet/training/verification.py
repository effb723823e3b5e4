"""Testing a model that proposes: its proposals are named with and without a verifier, and the better way is kept."""

import copy
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from growdet.evaluation.estimate import Unseen
from growdet.inference.proposals import PhotoProposals, detect
from growdet.models.card import LEAST_CONFIDENCE
from growdet.models.detector import Detector
from growdet.prototypes.verifier import MOST_MISTAKES, MOST_OBJECTS, fit_verifier
from growdet.structures import box_cover, box_iou
from growdet.training.support import RunSupport
from growdet.training.validation import labelled_classes

POWERS = 0.0, 0.5, 1.0  # of the verifier's answer in a score
APART_IOU = 0.1  # a proposal that overlaps no label more is a mistake


@dataclass(frozen=True)
class Trial:
    """A model, and its proposals in some labelled photos."""

    model: Detector
    photos: Sequence[PhotoProposals]

    @torch.no_grad()
    def mistakes(self) -> tuple[Tensor, Tensor]:
        """The embeddings and scores of the surest proposals that lie on no label."""
        embeddings, scores = [torch.zeros(0, self.model.classifier.means.shape[1])], [torch.zeros(0)]
        for view, proposals in (each for photo in self.photos for each in photo.tiles.items()):
            (piece,) = view.pieces
            if (
                piece.sample.target and piece.sample.target.known is None
            ):  # or an unlabelled class may be there
                labels, boxes = piece.place(piece.sample.boxes)[0], proposals.boxes.numpy()
                in_crowd = box_cover(boxes, labels.xyxy[labels.kinds != 0]).max(1, initial=0) > 0.5
                apart = torch.from_numpy(
                    (box_iou(boxes, labels.xyxy).max(1, initial=0) < APART_IOU) & ~in_crowd
                )
                embeddings.append(proposals.embeddings[apart].float())
                scores.append(proposals.objectness[apart] * self.model.classifier(embeddings[-1]).amax(1))
        every = torch.cat(scores)
        surest = every.argsort(descending=True, stable=True)[:MOST_MISTAKES]
        return torch.cat(embeddings)[surest], every[surest]


@dataclass(frozen=True)
class Verification:
    """What it takes to give a verifier to any model of a run. Only a new set of classes gets one."""

    support: RunSupport
    mistakes: Sequence[tuple[Tensor, Tensor]]
    power: float = 0.0

    def fitted(self, model: Detector, hidden: Collection[Path] = ()) -> Tensor | None:
        embeddings, scores = (torch.cat(parts) for parts in zip(*self.mistakes, strict=True))
        if len(self.support.earlier.counts) or not len(scores):
            return None
        examples = self.support.without(hidden).thinned(MOST_OBJECTS).joined()
        surest = scores.argsort(descending=True, stable=True)[:MOST_MISTAKES]
        whitening = copy.deepcopy(model.classifier).cpu().whitenings()[0]
        weights = (10 * scores[surest]).clamp(0.05, 1)  # a faint proposal is hardly a mistake
        return fit_verifier(whitening(examples.embeddings.float()), whitening(embeddings[surest]), weights)

    def apply(self, model: Detector) -> None:
        if self.power and (verifier := self.fitted(model)) is not None:
            model.set_classifier(model.classifier.with_verifier(verifier, self.power))


def best_naming(
    tests: Sequence[tuple[Trial, Verification]], unseen: Unseen, classes: Sequence[str], limit: int
) -> tuple[Unseen, float]:
    """`unseen` with what is found at the power that gives the best AP, and that power.

    Each trial comes with the mistakes that were made in other photos than its own.
    """
    verifiers = [way.fitted(trial.model, {each.sample.path for each in trial.photos}) for trial, way in tests]
    outcomes = {}
    for power in POWERS[: 1 if any(each is None for each in verifiers) else None]:
        found = []
        for (trial, _), verifier in zip(tests, verifiers, strict=True):
            if verifier is not None:
                trial.model.set_classifier(trial.model.classifier.with_verifier(verifier, power))
            named = detect(trial.model, trial.photos, LEAST_CONFIDENCE, limit)
            found += [
                labelled_classes(photo.sample, boxes)
                for photo, boxes in zip(trial.photos, named, strict=True)
            ]
        outcomes[power] = replace(unseen, found=found)
    power = max(outcomes, key=lambda power: outcomes[power].metrics(classes, 0.5, "boxes").ap)
    return outcomes[power], power
