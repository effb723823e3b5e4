"""Which class is taken for which."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from growdet.evaluation.matching import Match

_BACKGROUND = -1


@dataclass(frozen=True, eq=False)
class Confusion:
    """Rows are the truth and columns what was found. The last of each is the background."""

    names: list[str]
    counts: NDArray[np.int64]
    merged: int = 0  # so many classes share the last row and column but one

    def at_most(self, classes: int) -> Confusion:
        """Small enough to read: the classes with the fewest mistakes are merged."""
        if (merged := len(self.names) - 1 - classes) <= 1:
            return self
        mistakes = self.counts.sum(0) + self.counts.sum(1) - 2 * self.counts.diagonal()
        shown = np.sort(np.argsort(-mistakes[:-1], kind="stable")[:classes])
        places = np.full(len(self.names), classes)
        places[shown], places[-1] = range(classes), classes + 1
        counts = np.zeros((classes + 2, classes + 2), np.int64)
        np.add.at(counts, np.ix_(places, places), self.counts)
        return Confusion([*(self.names[i] for i in shown), f"{merged} more", self.names[-1]], counts, merged)


def confusion_matrix(matches: Sequence[Match], classes: Sequence[str]) -> Confusion:
    """Of the classes with an object or a detection."""
    pairs = np.array([pair for match in matches for pair in _label_pairs(match)], np.int64).reshape(-1, 2)
    labels = np.setdiff1d(pairs, _BACKGROUND)
    places = np.where(pairs == _BACKGROUND, len(labels), np.searchsorted(labels, pairs))
    counts = np.zeros((len(labels) + 1, len(labels) + 1), np.int64)
    np.add.at(counts, tuple(places.T), 1)
    return Confusion([*(classes[label] for label in labels), "background"], counts)


def _label_pairs(match: Match) -> list[tuple[int, int]]:
    confused = match.confusions()
    return [
        *((label, label) for label in match.hits.labels.tolist()),
        *zip(confused.objects.labels.tolist(), confused.found.labels.tolist(), strict=True),
        *((_BACKGROUND, label) for label in confused.other_found.labels.tolist()),
        *((label, _BACKGROUND) for label in confused.other_objects.labels.tolist()),
    ]
