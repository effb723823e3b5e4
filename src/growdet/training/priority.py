"""Which views come first, when there may not be time to encode them all."""

from collections import defaultdict
from collections.abc import Container, Sequence
from itertools import zip_longest

import numpy as np

from growdet.data.dataset import Sample
from growdet.data.views import View


def shows_objects(view: View) -> bool:
    return len(view.target().boxes.objects) > 0


def rare_classes_first(
    views: list[View], rng: np.random.Generator, known: Container[int]
) -> tuple[list[View], int]:
    """Shuffled so that any first part holds every class, and some views with no objects, about equally.

    Also gives how many of the first it takes to show every class that is not `known`, which is at least one.
    """
    labels = [np.unique(view.target().boxes.objects.labels) for view in views]
    frequency = np.bincount(np.concatenate(labels))
    groups = defaultdict(list)
    for index in rng.permutation(len(views)):
        present = labels[index]
        groups[present[frequency[present].argmin()] if len(present) else -1].append(index)
    order = [index for row in zip_longest(*groups.values()) for index in row if index is not None]
    first_places: dict[int, int] = {}  # by class
    for place, index in enumerate(order):
        for label in labels[index].tolist():
            first_places.setdefault(label, place)
    is_first = np.isin(np.arange(len(order)), list(first_places.values()))
    last_needed = max((place for label, place in first_places.items() if label not in known), default=0)
    ordered = [views[order[place]] for place in np.argsort(~is_first, kind="stable")]
    return ordered, max(1, int(is_first[: last_needed + 1].sum()))


def drawing_odds(samples: Sequence[Sample]) -> np.ndarray:
    """How often each image is drawn for a varied view: more if it has a rare class or many objects."""
    labels = [sample.boxes.objects.labels for sample in samples]
    frequency = np.bincount(np.concatenate(labels))
    odds = np.array([np.sqrt((1 / frequency[each]).sum()) for each in labels])
    return np.where(odds > 0, odds, odds.mean() / 2 or 1.0)
