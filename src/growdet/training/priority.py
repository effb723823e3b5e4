"""Which views come first, when there may not be time to encode them all."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import zip_longest

import numpy as np

from growdet.data.dataset import Sample
from growdet.data.views import View


def shows_objects(view: View) -> bool:
    return len(view.target().boxes.objects) > 0


def rare_classes_first(views: list[View], rng: np.random.Generator) -> tuple[list[View], int]:
    """Shuffled so that any first part holds every class, and some views with no objects, about equally.

    Also gives how many of the first it takes to show every class.
    """
    labels = [np.unique(view.target().boxes.objects.labels) for view in views]
    frequency = np.bincount(np.concatenate(labels))
    groups = defaultdict(list)
    for index in rng.permutation(len(views)):
        present = labels[index]
        groups[present[frequency[present].argmin()] if len(present) else -1].append(views[index])
    ordered = [view for row in zip_longest(*groups.values()) for view in row if view]
    firsts = _shows_a_further_class(ordered)
    return [ordered[index] for index in np.argsort(~firsts, kind="stable")], int(firsts.sum())


def _shows_a_further_class(views: list[View]) -> np.ndarray:
    """For each view, whether it shows a class that none before it does."""
    firsts: dict[int, int] = {}
    for position, view in enumerate(views):
        for label in view.target().boxes.objects.labels.tolist():
            firsts.setdefault(label, position)
    return np.isin(np.arange(len(views)), list(firsts.values()))


def drawing_odds(samples: Sequence[Sample]) -> np.ndarray:
    """How often each image is drawn for a varied view: more if it has a rare class or many objects."""
    labels = [sample.boxes.objects.labels for sample in samples]
    frequency = np.bincount(np.concatenate(labels))
    odds = np.array([np.sqrt((1 / frequency[each]).sum()) for each in labels])
    return np.where(odds > 0, odds, odds.mean() / 2 or 1.0)
