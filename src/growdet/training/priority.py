"""Which views come first, when there may not be time to encode them all."""

from collections import defaultdict
from collections.abc import Container, Sequence
from itertools import zip_longest

import numpy as np

from growdet.data.dataset import Sample
from growdet.data.views import View


def shows_objects(view: View) -> bool:
    return len(view.target().boxes.objects) > 0


def rare_classes_first(views: list[View], rng: np.random.Generator) -> list[View]:
    """Shuffled so that any first part holds every class, and some views with no objects, about equally."""
    labels = [np.unique(view.target().boxes.objects.labels) for view in views]
    frequency = np.bincount(np.concatenate(labels))
    groups = defaultdict(list)
    for index in rng.permutation(len(views)):
        present = labels[index]
        groups[present[frequency[present].argmin()] if len(present) else -1].append(views[index])
    ordered = [view for row in zip_longest(*groups.values()) for view in row if view]
    firsts = np.isin(np.arange(len(ordered)), list(_first_showing(ordered).values()))
    return [ordered[index] for index in np.argsort(~firsts, kind="stable")]


def least_views(views: Sequence[View], known: Container[int]) -> int:
    """How many of the first it takes to show every class that is not `known`. It is at least one."""
    return 1 + max((place for label, place in _first_showing(views).items() if label not in known), default=0)


def _first_showing(views: Sequence[View]) -> dict[int, int]:
    """For each class, the place of the first view that shows it."""
    firsts: dict[int, int] = {}
    for place, view in enumerate(views):
        for label in view.target().boxes.objects.labels.tolist():
            firsts.setdefault(label, place)
    return firsts


def drawing_odds(samples: Sequence[Sample]) -> np.ndarray:
    """How often each image is drawn for a varied view: more if it has a rare class or many objects."""
    labels = [sample.boxes.objects.labels for sample in samples]
    frequency = np.bincount(np.concatenate(labels))
    odds = np.array([np.sqrt((1 / frequency[each]).sum()) for each in labels])
    return np.where(odds > 0, odds, odds.mean() / 2 or 1.0)
