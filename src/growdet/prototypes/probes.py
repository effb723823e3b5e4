"""Probes: examples of a trained class, stored as they looked to a classifier that had not seen their photos.

A classifier is far too sure of its own examples, so they cannot show that a new class would take boxes from an old
one. A probe is an embedding, the direction in which the other classifier's whitening compared it, the offset of
that whitening's centre, and the logit that its own class got.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from growdet.prototypes.classifier import PrototypeClassifier
from growdet.prototypes.prototype import reliability
from growdet.prototypes.support import Examples, choose_exemplars

PROBES_A_FOLD = 8  # of each class


def with_probes(
    classifier: PrototypeClassifier, trials: Sequence[tuple[PrototypeClassifier, Examples]]
) -> PrototypeClassifier:
    """A copy with new probes for the classes that the trials show. Each is a fit, and examples that it left out."""
    whitenings, prototypes = classifier.whitenings(), classifier.prototypes()
    for label, prototype in enumerate(prototypes):
        parts = [
            _probes(
                trial,
                held.embeddings[held.labels == label],
                label,
                whitenings[prototype.whitening].centre.cpu(),
            )
            for trial, held in trials
            if not prototype.enrolled and label in held.labels and trial.counts[label]
        ]
        if parts:
            prototypes[label] = replace(prototype, probes=torch.cat(parts))
    return PrototypeClassifier.of(whitenings, prototypes)


def _probes(trial: PrototypeClassifier, examples: Tensor, label: int, centre: Tensor) -> Tensor:
    embeddings, whitening = (
        choose_exemplars(examples)[:PROBES_A_FOLD].float(),
        trial.whitenings()[trial.whitening_of[label]],
    )
    directions = whitening.linear(whitening(embeddings) / whitening.emphasis) * whitening.emphasis
    facts = directions @ (centre - whitening.centre), trial.logits(embeddings)[:, label]
    return torch.cat([embeddings, directions, torch.stack(facts, 1)], 1).half()


def leads(classifier: PrototypeClassifier, probes: Tensor, label: int) -> Tensor:
    """(P, C) by how much each class's raw score exceeds that of `label`, on its probes. `classifier` is on the CPU."""
    size, index = classifier.means.shape[1], int(classifier.whitening_of[label])
    embeddings, directions, offsets, own = probes.float().split([size, size, 1, 1], 1)
    whitening = classifier.whitenings()[index]
    means, (scale, bias) = classifier.means - whitening.centre, whitening.calibration
    cosines = (directions @ means.T + offsets) / whitening.linear(means).norm(dim=1)
    held_out = (
        cosines / reliability(classifier.counts.clamp(min=1)) * scale
        + bias
        - classifier.penalties(embeddings)
    )
    # Another whitening has not seen these examples in any case.
    comparable = (classifier.whitening_of == index) & (classifier.counts > 0)
    others = torch.where(comparable, held_out, classifier.logits(embeddings))
    own = own - classifier.penalties(embeddings)[:, label, None]
    return (others - own) * (1 - F.one_hot(torch.tensor(label), len(means)))
