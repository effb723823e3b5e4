"""The whitening that tells enrolled classes apart."""

from collections.abc import Sequence
from dataclasses import fields

import torch
from torch import Tensor

from growdet.prototypes.prototype import Prototype, reliability
from growdet.prototypes.support import fingerprint
from growdet.prototypes.tables import Tables, flattened, rounded
from growdet.prototypes.whitening import Whitening, whiten

MOST_REWHITENED = 1_500  # exemplars of all enrolled classes, in fitting the second whitening
SECOND_LAYOUT, SECOND_SCALE = 2.0, 15.0


class SecondWhitening(Tables):
    """Under a whitening that was made for other things, enrolled classes may all look alike.

    It is fitted to their exemplars alone, and follows from the set of classes, in any order.
    """

    centre: Tensor
    emphasis: Tensor
    basis: Tensor
    shrink: Tensor
    calibration: Tensor
    vectors: Tensor  # (C, D)
    scales: Tensor  # (C,) from a cosine to a logit; 0 for a class that takes no part

    def fit(self, first: Whitening, prototypes: Sequence[Prototype]) -> None:
        """It will see embeddings after the whitening `first`. With under two enrolled classes it is empty."""
        members = [label for label, each in enumerate(prototypes) if each.enrolled and len(each.exemplars)]
        if len(members) < 2:
            self.clear()
            return
        members.sort(key=lambda label: fingerprint(prototypes[label].exemplars[0]))
        exemplars, owners = flattened([prototypes[label].exemplars for label in members])
        units, counts = first(exemplars.float()), owners.bincount()
        rank_in_class = torch.arange(len(owners)) - (counts.cumsum(0) - counts)[owners]
        fitted = rank_in_class <= MOST_REWHITENED // len(members)
        second = whiten(units[fitted], owners[fitted], SECOND_LAYOUT)
        for part in fields(Whitening):
            setattr(self, part.name, getattr(second, part.name))
        means = units.new_zeros(len(members), units.shape[1]).index_add_(0, owners, units) / counts[:, None]
        self.vectors = torch.zeros(len(prototypes), units.shape[1], dtype=torch.float16)
        self.vectors[members] = rounded(second(means), 2**11).half()
        self.scales = torch.zeros(len(prototypes))
        self.scales[members] = SECOND_SCALE / reliability(counts)

    def forward(self, units: Tensor) -> Tensor:
        """(K, D) -> (K, C) logits."""
        second = Whitening(*(getattr(self, part.name) for part in fields(Whitening)))
        return rounded(second(units), 2**12) @ self.vectors.float().T * self.scales
