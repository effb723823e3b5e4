"""Making a whitening and class codes from labelled boxes. No gradient reaches a network here."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from growdet.data.views import View
from growdet.models.codebook import Code, Codebook, reliability
from growdet.models.descriptors import DESCRIPTOR, Whitening, describe, whiten
from growdet.training.cache import FeatureCache

MOST_EXAMPLES = 12_000  # held at once, over all classes
MOST_FITTED = 3_000  # used in each trial of the cross-validation
LAYOUT_WEIGHTS = (0.5, 1.5)
FOLDS = 4
NEW_WHITENING_COST = 1.25  # scores compare best within one whitening, so a new one must be clearly better


@dataclass(frozen=True)
class Examples:
    descriptors: Tensor  # (N, D)
    labels: Tensor  # (N,)
    images: Tensor  # (N,) equal for the examples from one image
    objects: Tensor  # (N,) equal for the examples of one object

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: Tensor | slice) -> Examples:
        return Examples(self.descriptors[rows], self.labels[rows], self.images[rows], self.objects[rows])

    def thinned(self, most: int) -> Examples:
        return self[:: len(self) // most + 1]

    def added_to(self, codes: Sequence[Code]) -> list[Code]:
        groups = (self[self.labels == label] for label in range(len(codes)))
        return [
            code.with_examples(own.descriptors, len(own.objects.unique())).with_exemplars(own.descriptors)
            for code, own in zip(codes, groups, strict=True)
        ]


def gather(
    views: Iterable[View],
    cache: FeatureCache,
    most_per_class: float = math.inf,
    advance: Callable[[float], None] = lambda done: None,
) -> Examples:
    """Describe the objects that are mostly in sight. Mirrored ones are left out: left is not right."""
    described, rows = [], []
    images: dict[Path, int] = {}
    taken: Counter[int] = Counter()
    for view in views:
        groups = []
        for piece in (piece for piece in view.pieces if piece.affine.scale_x > 0):
            boxes, visible = piece.place(piece.sample.boxes.objects)
            image = images.setdefault(piece.sample.path, len(images))
            # Class by class, so that not even rounding depends on which other classes are labelled.
            for label in np.unique(boxes.labels[visible > 0.7]).tolist():
                if taken[label] < most_per_class:
                    chosen = np.flatnonzero((visible > 0.7) & (boxes.labels == label))
                    groups.append(torch.from_numpy(boxes.xyxy[chosen]))
                    rows += [(label, image, image << 20 | index) for index in chosen]
                    taken[label] += len(chosen)
        if groups:
            described.append((view, groups))

    # One table, made first: small results kept between large temporaries fragment the heap by gigabytes.
    descriptors, filled = torch.empty(len(rows), DESCRIPTOR), 0
    for position, (view, groups) in enumerate(described):
        advance(position / len(described))
        patches = cache[view].features[0].permute(2, 0, 1).float()
        for corners in groups:
            descriptors[filled : filled + len(corners)] = describe(patches, corners)
            filled += len(corners)
    return Examples(descriptors, *torch.tensor(np.array(rows, np.int64).reshape(-1, 3)).unbind(1))


def class_priors(counts: Sequence[int]) -> list[float]:
    """Without them a broad and common class, such as "person", loses most of its boxes to narrow ones."""
    logs, present = np.log1p(counts), np.greater(counts, 0)
    return np.where(present, logs - logs[present].mean(), 0).tolist()


def fit_codebook(examples: Examples, counts: Sequence[int]) -> tuple[list[Whitening], list[Code]]:
    """One whitening, and a code for each class. `counts` are those of the whole data set's boxes."""
    codes = [replace(Code.empty(0, enrolled=False), prior=prior) for prior in class_priors(counts)]
    return [fit_whitening(examples, len(counts))], examples.added_to(codes)


def grow_codebook(
    earlier: Codebook, examples: Examples, taught: Sequence[bool]
) -> tuple[list[Whitening], list[Code]]:
    """`earlier`, with the examples of the `taught` classes added. Its whitenings and other codes stay as they are.

    New classes take the whitening under which held-out examples are named best. That may be a new one.
    """
    old, known = earlier.whitenings(), earlier.codes()
    is_taught = torch.tensor(taught)

    def grown(index: int, examples: Examples) -> tuple[list[Whitening], list[Code]]:
        codes = known + [Code.empty(index, enrolled=False)] * (len(taught) - len(known))
        codes = examples[is_taught[examples.labels]].added_to(codes)
        for label in range(len(known), len(codes)):  # a new class meets its nearest old one on even terms
            nearest = known[int(earlier.logits(codes[label].mean[None]).argmax())]
            codes[label] = replace(codes[label], prior=max(0.0, nearest.prior))
        fresh = [fit_whitening(examples, len(taught))] if index == len(old) else []
        return old + fresh, [
            replace(c, enrolled=False) if t else c for c, t in zip(codes, taught, strict=True)
        ]

    def loss(index: int) -> float:
        trial = Codebook()
        trial.set(*grown(index, rest))
        named = held[trial.counts[held.labels] > 0]
        logits = F.pad(trial.logits(named.descriptors), (0, 1))  # the last is the background
        return _balanced_loss(logits, named.labels) * (NEW_WHITENING_COST if index == len(old) else 1)

    some = examples.thinned(MOST_FITTED)
    folds = _folds(some)
    held, rest = some[folds == 0], some[folds != 0]
    comparable = len(known) < len(taught) and len(rest)
    return grown(min(range(len(old) + 1), key=loss) if comparable else len(old) - 1, examples)


def _folds(examples: Examples) -> Tensor:
    return examples.images.unique(return_inverse=True)[1] % FOLDS


def _balanced_loss(logits: Tensor, labels: Tensor) -> float:
    weights = 1 / labels.bincount()[labels]
    return float(F.cross_entropy(logits, labels, reduction="none") @ weights / weights.sum().clamp(min=1))


def _held_out_cosines(examples: Examples, classes: int, layout: float) -> tuple[Tensor, Tensor]:
    """Cosines (M, C) of examples to codes made from other images, and their labels. -1 where there is no code."""
    cosines, labels = [torch.zeros(0, classes)], [examples.labels[:0]]
    folds = _folds(examples)
    for fold in folds.unique():
        held, rest = examples[folds == fold], examples[folds != fold]
        if not len(rest):
            continue
        whitening = whiten(rest.descriptors, rest.labels, layout)
        codes = rest.added_to([Code.empty(0, False)] * classes)
        counts = torch.tensor([code.count for code in codes])
        held = held[counts[held.labels] > 0]
        table = whitening(held.descriptors) @ whitening(torch.stack([code.mean for code in codes])).T
        cosines.append(torch.where(counts > 0, table / reliability(counts), -1.0))
        labels.append(held.labels)
    return torch.cat(cosines), torch.cat(labels)


def _calibrate(cosines: Tensor, labels: Tensor) -> tuple[float, float, float]:
    """The scale that best tells the classes apart, a bias that lets nearly all of them pass, and the loss."""
    own = cosines.gather(1, labels[:, None])[:, 0]
    typical = float(own.median().clamp(min=0.1))
    scales = [spread / typical for spread in (4, 5, 6.5, 8, 10, 12)]
    losses = [_balanced_loss(cosines * scale, labels) for scale in scales]
    scale = scales[int(np.argmin(losses))]
    return scale, 1.0 - scale * min(float(own.quantile(0.05)), 0.6 * typical), min(losses)


def fit_whitening(examples: Examples, classes: int) -> Whitening:
    """How much layout counts, and what a cosine is worth, are both settled on held-out images."""
    trials = {
        layout: _held_out_cosines(examples.thinned(MOST_FITTED), classes, layout) for layout in LAYOUT_WEIGHTS
    }
    fits = {layout: _calibrate(*trial) for layout, trial in trials.items() if len(trial[1])}
    if not fits:
        return whiten(examples.descriptors, examples.labels, LAYOUT_WEIGHTS[0])
    layout = min(fits, key=lambda weight: fits[weight][2])
    return replace(
        whiten(examples.descriptors, examples.labels, layout), calibration=torch.tensor(fits[layout][:2])
    )
