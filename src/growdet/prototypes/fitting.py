"""From a support set to a classifier. `train`, `learn`, `enroll`, `forget` and the page all call `fit`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from growdet.prototypes.classifier import PrototypeClassifier
from growdet.prototypes.head_start import set_head_starts
from growdet.prototypes.prototype import Prototype, reliability
from growdet.prototypes.support import MOST_NEGATIVES, Examples, SupportSet
from growdet.prototypes.whitening import Whitening, whiten

MOST_COMPARED = 3_000  # examples, in each trial of a cross-validation
USUAL_LAYOUT, MIRRORED_LAYOUT = 0.5, 1.5  # its weights; left and right arrows need the second
FOLDS = 4
NEW_WHITENING_COST = 1.25  # scores compare best within one whitening, so a new one must be clearly better
GENERAL_EXAMPLES = (
    10  # what a general model's prototype counts as, so that a user's "mouse" becomes their own
)
# A general whitening is centred on everyday photos, from where all that is in a user's photos looks alike. So a
# class is centred on its own photos: not quite, so that an object which fills them keeps a direction.
CENTRING = 0.9


def fit(
    support: SupportSet,
    earlier: PrototypeClassifier,
    rows: Mapping[int, int | None],
    *,
    box_counts: Sequence[int] | None = None,
    general: bool = False,
    tuned: PrototypeClassifier | None = None,
) -> PrototypeClassifier:
    """A classifier with a class for each label in `rows`, which also gives its row in `earlier`, if it has one.

    With `box_counts`, of each class in the data, the locator is trained on these examples too. Without, they are
    enrolled. `general` says that the trained classes of `earlier` are everyday ones, and not the user's.
    `tuned` is a fit to nearly the same examples, whose choices are taken over to save time.
    """
    whitenings, known = earlier.whitenings(), earlier.prototypes()
    inherited = [None if row is None else known[row] for row in rows.values()]
    if box_counts is None:
        empty = Prototype.empty(earlier.centre.shape[1], len(whitenings) - 1, enrolled=True)
        pairs = zip(rows, inherited, strict=True)
        enrolled = [
            _enrolled(support, label, start or empty, whitenings[-1].centre.cpu() if general else None)
            for label, start in pairs
        ]
        return set_head_starts(PrototypeClassifier.of(whitenings, enrolled))
    if known:
        return set_head_starts(
            _learnt(support, earlier, inherited, [count > 0 for count in box_counts], tuned)
        )
    whitening = _fit_whitening(support, len(rows), tuned)
    empty = Prototype.empty(len(whitening.centre), 0, enrolled=False)
    prototypes = [
        replace(empty, prior=prior).with_examples(support.summary(label))
        for label, prior in zip(rows, _log_priors(box_counts), strict=True)
    ]
    return PrototypeClassifier.of([whitening], prototypes)


def _enrolled(support: SupportSet, label: int, start: Prototype, general_centre: Tensor | None) -> Prototype:
    summary, shift = support.summary(label), torch.zeros_like(start.shift)
    if summary and general_centre is not None:
        if not start.enrolled:
            start = replace(start, count=min(start.count, GENERAL_EXAMPLES), enrolled=True, prior=0.0)
        if summary.context is not None:
            size = len(summary.context)
            shift[:size] = CENTRING * (summary.context - general_centre[:size])
    negatives = torch.cat([start.negatives, *support.negatives(label)])[-MOST_NEGATIVES:]
    return replace(start.with_examples(summary, shift), negatives=negatives)


def _log_priors(counts: Sequence[int]) -> list[float]:
    """Without them a broad and common class, such as "person", loses most of its boxes to narrow ones."""
    logs, present = np.log1p(counts), np.greater(counts, 0)
    return np.where(present, logs - logs[present].mean(), 0).tolist()


def _learnt(
    support: SupportSet,
    earlier: PrototypeClassifier,
    inherited: Sequence[Prototype | None],
    taught: Sequence[bool],
    tuned: PrototypeClassifier | None,
) -> PrototypeClassifier:
    """Only the `taught` classes change. New ones take the whitening under which held-out examples are named best."""
    old = earlier.whitenings()

    def grown(index: int, support: SupportSet) -> PrototypeClassifier:
        prototypes = []
        for label, start in enumerate(inherited):
            own = start or Prototype.empty(earlier.centre.shape[1], index, enrolled=False)
            if taught[label]:
                own = replace(own.with_examples(support.summary(label)), enrolled=False)
                own = replace(own, distractors=own.distractors[:0])  # they may show what it now is
            if start is None:  # a new class meets its nearest old one on even terms
                nearest = earlier.logits(own.mean[None].to(earlier.means)).argmax()
                own = replace(own, prior=max(0.0, float(earlier.priors[nearest])))
            prototypes.append(own)
        fresh = [_fit_whitening(support, len(taught), tuned)] if index == len(old) else []
        return PrototypeClassifier.of(old + fresh, prototypes)

    def loss(index: int) -> float:
        trial = grown(index, rest)
        named = held[trial.counts[held.labels] > 0]
        logits = F.pad(trial.logits(named.embeddings.float()), (0, 1))  # the last is the background
        return _balanced_loss(logits, named.labels) * (NEW_WHITENING_COST if index == len(old) else 1)

    if tuned:
        return grown(int(tuned.whitening_of[-1]), support)
    if None in inherited and (folds := photo_folds(support.thinned(MOST_COMPARED))):
        held, rest = folds[0]
        return grown(min(range(len(old) + 1), key=loss), support)
    return grown(len(old) - 1, support)


def photo_folds(support: SupportSet) -> list[tuple[Examples, SupportSet]]:
    """The examples of some photos, and the support set of the others."""
    photos = list(support.examples)
    parts = [photos[start::FOLDS] for start in range(min(FOLDS, len(photos)))] if len(photos) > 1 else []
    return [(support.of(part).joined(), support.of(p for p in photos if p not in part)) for part in parts]


def _class_losses(logits: Tensor, labels: Tensor) -> Tensor:
    """The mean cross-entropy of each class that has examples."""
    _, rows, counts = labels.unique(return_inverse=True, return_counts=True)
    return rows.bincount(F.cross_entropy(logits, labels, reduction="none")) / counts


def _balanced_loss(logits: Tensor, labels: Tensor) -> float:
    return float(_class_losses(logits, labels).mean()) if len(labels) else 0.0


def _whitened(support: SupportSet, layout: float) -> Whitening:
    examples = support.joined()
    return whiten(examples.embeddings.float(), examples.labels, layout)


def _held_out_cosines(
    folds: Sequence[tuple[Examples, SupportSet]], classes: int, layout: float
) -> tuple[Tensor, Tensor]:
    """Cosines (M, C) of examples to prototypes from other photos, and their labels. -1 where a class has none."""
    cosines, labels = [torch.zeros(0, classes)], [torch.zeros(0, dtype=torch.int64)]
    for held, rest in folds:
        whitening = _whitened(rest, layout)
        empty = Prototype.empty(len(whitening.centre), 0, enrolled=False)
        prototypes = [empty.with_examples(rest.summary(label)) for label in range(classes)]
        counts = torch.tensor([each.count for each in prototypes])
        held = held[counts[held.labels] > 0]
        table = whitening(held.embeddings.float()) @ whitening(torch.stack([p.mean for p in prototypes])).T
        cosines.append(torch.where(counts > 0, table / reliability(counts), -1.0))
        labels.append(held.labels)
    return torch.cat(cosines), torch.cat(labels)


def _calibrate(cosines: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """(2,) the scale that best tells the classes apart and a bias that lets nearly all pass, and each class's loss."""
    own = cosines.gather(1, labels[:, None])[:, 0]
    typical = float(own.median().clamp(min=0.1))
    scales = [spread / typical for spread in (4, 5, 6.5, 8, 10, 12)]
    scale = min(scales, key=lambda scale: _balanced_loss(cosines * scale, labels))
    bias = 1.0 - scale * min(float(own.quantile(0.05)), 0.6 * typical)
    return torch.tensor([scale, bias]), _class_losses(cosines * scale, labels)


def _fit_whitening(support: SupportSet, classes: int, tuned: PrototypeClassifier | None) -> Whitening:
    """How much layout counts, and what a cosine is worth, are both settled on held-out photos.

    More layout must gain more than its standard error over the classes: on a few photos, less is chance.
    """
    if tuned:
        whitening = _whitened(support, float(tuned.emphasis[-1, -1]))
        return replace(whitening, calibration=tuned.calibration[-1].cpu())
    folds = photo_folds(support.thinned(MOST_COMPARED))
    trials = [_held_out_cosines(folds, classes, layout) for layout in (USUAL_LAYOUT, MIRRORED_LAYOUT)]
    if not len(trials[0][1]):
        return _whitened(support, USUAL_LAYOUT)
    (usual, usual_losses), (mirrored, mirrored_losses) = (_calibrate(*trial) for trial in trials)
    gains = usual_losses - mirrored_losses
    if len(gains) > 1 and gains.mean() > gains.std() / len(gains) ** 0.5:
        return replace(_whitened(support, MIRRORED_LAYOUT), calibration=mirrored)
    return replace(_whitened(support, USUAL_LAYOUT), calibration=usual)
