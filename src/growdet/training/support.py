"""The support set of a run: the objects in the views that were encoded, and any that a teacher labels."""

import copy
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from growdet.data.dataset import Dataset, Sample
from growdet.data.views import View
from growdet.errors import DataError
from growdet.inference.feature_cache import FeatureCache
from growdet.models.detector import Detector
from growdet.prototypes.classifier import PrototypeClassifier
from growdet.prototypes.fitting import fit, photo_folds
from growdet.prototypes.head_start import set_head_starts
from growdet.prototypes.probes import with_probes
from growdet.prototypes.support import SupportSet

MOST_EXAMPLES = 12_000  # held at once, over all classes
MOST_PROBED = 1_200  # examples in the fits that probes come from


class RunSupport:
    """`learn` keeps the classes of the model's classifier, and `train` starts with none."""

    def __init__(self, model: Detector, dataset: Dataset, cache: FeatureCache, learns: bool) -> None:
        self.rule, self.cache, self.examples = model.card.input, cache, SupportSet()
        self.earlier = copy.deepcopy(model.classifier).cpu() if learns else PrototypeClassifier()
        self.box_counts = list(dataset.box_counts().values())
        self.photos: set[Path] = set()  # the labelled ones that a view shows

    @property
    def is_new(self) -> bool:
        """Whether all its classes are. Only then do they share one whitening, and get distractors."""
        return not len(self.earlier.counts)

    @property
    def trained_classes(self) -> set[int]:
        """Those that have examples here, or were trained before."""
        shown = {label for label, rows in self.examples.rows.items() if rows}
        earlier = enumerate(self.earlier.prototypes())
        return shown | {label for label, each in earlier if each.count and not each.enrolled}

    def add(self, views: Iterable[View]) -> None:
        showing = defaultdict(list)
        for view in views:
            for sample in dict.fromkeys(piece.sample for piece in view.pieces):
                showing[sample].append(view)
        self.photos.update(sample.path for sample in showing)
        for sample, own in showing.items():
            self._add(sample, own)

    def _add(self, sample: Sample, views: Sequence[View]) -> None:
        most = max(30, MOST_EXAMPLES // len(self.box_counts))
        full = [label for label, rows in self.examples.rows.items() if rows >= most]
        self.examples.add(sample.path, self.cache.examples(sample, views, full))

    def refit(self, model: Detector, pseudo_labelled: Sequence[Sample] = ()) -> None:
        """Give `model` a classifier for all that was added, and for these images."""
        for sample in pseudo_labelled:
            self._add(sample, self.rule.views(sample))
        model.set_classifier(self.classifier(self.examples))
        for sample in pseudo_labelled:
            self.examples.remove(sample.path)

    def without(self, hidden: Collection[Path]) -> SupportSet:
        return self.examples.of(photo for photo in self.examples.examples if photo not in hidden)

    def add_probes(self, model: Detector) -> None:
        """For the classes that were taught, so that `enroll` and `learn` can test them later."""
        fitted = copy.deepcopy(model.classifier).cpu()
        folds = photo_folds(self.examples.thinned(MOST_PROBED))
        trials = [(self.classifier(rest, tuned=fitted), held) for held, rest in folds]
        model.set_classifier(set_head_starts(with_probes(fitted, trials)))

    def classifier(
        self, examples: SupportSet, tuned: PrototypeClassifier | None = None
    ) -> PrototypeClassifier:
        if not examples.rows.total():
            raise DataError("no image with a box can be read")
        known = len(self.earlier.counts)
        rows = {label: label if label < known else None for label in range(len(self.box_counts))}
        return fit(examples, self.earlier, rows, box_counts=self.box_counts, tuned=tuned)
