"""Which class is taken for which."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from growdet.evaluation.matching import Match, pair_up

_BACKGROUND = -1
_MOST_CLASSES = 20  # a larger matrix cannot be read


@dataclass(frozen=True, eq=False)
class Confusion:
    """Rows are the truth and columns what was found. The last of each is the background."""

    names: list[str]
    counts: NDArray[np.int64]
    merged: int  # so many classes, those with the fewest mistakes, share the last row and column but one


def confusion_matrix(matches: Sequence[Match], classes: Sequence[str]) -> Confusion:
    """A false alarm that lies on a missed object of another class is one confusion, not two mistakes."""
    pairs = Counter(pair for match in matches for pair in _label_pairs(match))
    mistakes: Counter[int] = Counter()
    for (true, found), count in pairs.items():
        mistakes.update(dict.fromkeys({true, found} - {_BACKGROUND}, count * (true != found)))
    shown = sorted(label for label, _ in mistakes.most_common(_MOST_CLASSES))
    merged = len(mistakes) - len(shown)
    names = [classes[label] for label in shown] + [f"{merged} more"] * bool(merged) + ["background"]
    place = {label: index for index, label in enumerate(shown)} | {_BACKGROUND: -1}
    counts = np.zeros((len(names), len(names)), np.int64)
    for (true, found), count in pairs.items():
        counts[place.get(true, -2), place.get(found, -2)] += count
    return Confusion(names, counts, merged)


def _label_pairs(match: Match) -> list[tuple[int, int]]:
    partners = pair_up(match.false_alarms, match.misses, same_class=False)
    beneath = np.append(match.misses.labels, _BACKGROUND)[partners]  # no partner is -1, the appended one
    unseen = np.delete(match.misses.labels, partners[partners >= 0])
    return [
        *((label, label) for label in match.hits.labels.tolist()),
        *zip(beneath.tolist(), match.false_alarms.labels.tolist(), strict=True),
        *((label, _BACKGROUND) for label in unseen.tolist()),
    ]
