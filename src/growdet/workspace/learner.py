"""Enrolment that keeps up with an editor: any example can be added, changed or taken back."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from safetensors.torch import load, save

from growdet.data.dataset import Sample
from growdet.disk_cache import DiskCache
from growdet.inference.feature_cache import FeatureCache
from growdet.inference.proposals import ProposalExtractor
from growdet.methods.enrolment import with_support
from growdet.models.detector import Detector
from growdet.prototypes.support import Examples, SupportSet
from growdet.structures import Target
from growdet.workspace.marks import Mark, as_boxes

_PARTS = "embeddings", "labels", "objects"


class Taught(NamedTuple):
    """A class that the model should have."""

    label: int
    name: str
    inherits: str | None = None  # the class of the starting model whose prototype it goes on from


class Learner:
    """`detector` is the starting model with the classes of the last `refit`. Each is new, and never changes."""

    def __init__(self, start: Detector, extractor: ProposalExtractor) -> None:
        self.start = self.detector = start
        self.extractor = extractor
        self.support = SupportSet()  # labelled by class id
        self._taught: dict[str, tuple[Examples, Examples]] = {}
        self.labels: list[int] = []  # the class id of each of the detector's classes
        self._features = FeatureCache(start, extractor.device, memory_bytes=0)
        self._disk = DiskCache("proposals")

    def prepare(self, sample: Sample) -> None:
        """Have the photo's features ready for a box."""
        for view in self._features.rule.views(sample):
            self._features[view]

    def embed(self, sample: Sample, marks: Sequence[Mark]) -> tuple[Examples, Examples]:
        """The examples and the negatives among a photo's marks. Its latest are kept on disk, in one entry."""
        features = self._features
        general = self.start.card.is_general  # only then does a context count, which follows the locator
        salt = self.extractor.salt if general else (features.salt, features.rule)
        key = repr((salt, features.photo_key(sample)))
        asked = torch.tensor([[mark.label, mark.state == "rejected", *mark.box] for mark in marks])
        stored = load(self._disk.get(key) or save({}))
        if "asked" not in stored or not stored["asked"].equal(asked):
            stored = {"asked": asked}
            for kind, rejected in ("examples", False), ("negatives", True):
                boxes = as_boxes([mark for mark in marks if (mark.state == "rejected") == rejected])
                placed = replace(sample, target=Target(boxes))
                found = features.examples(placed, features.rule.views(placed))
                stored |= {f"{kind} {part}": getattr(found, part).clone() for part in _PARTS}
            if general:  # last, since the extractor keeps no features and would encode the photo again
                stored["context"] = self.extractor.context(sample, features.rule)
            self._disk.put(key, save(stored))
        examples, negatives = (
            Examples(stored[f"{kind} embeddings"], stored[f"{kind} labels"], stored[f"{kind} objects"])
            for kind in ("examples", "negatives")
        )
        return replace(examples, context=stored.get("context")), negatives

    def teach(self, photo: str, examples: tuple[Examples, Examples] | None) -> None:
        """Replace all that a photo teaches: its examples and its negatives."""
        self._taught.pop(photo, None)
        self.support.remove(photo)
        if examples:
            self._taught[photo] = examples
            self.support.add(photo, *examples)

    def refit(self, classes: Sequence[Taught]) -> None:
        self.detector, self.labels = self.fitted(classes)

    def fitted(self, classes: Sequence[Taught], without: Iterable[str] = ()) -> tuple[Detector, list[int]]:
        """A detector of those classes that have an example, and their ids. With none, it is the starting model."""
        hidden = {photo: self._taught[photo] for photo in without if photo in self._taught}
        for photo in hidden:
            self.teach(photo, None)
        try:
            counts = dict(zip(self.start.card.classes, self.start.classifier.counts.tolist(), strict=True))
            kept = {
                each.label: (each.name, each.inherits)
                for each in classes
                if self.support.rows[each.label] or counts.get(each.inherits or "")
            }
            return with_support(self.start, self.support, kept) if kept else self.start, list(kept)
        finally:
            for photo, examples in hidden.items():
                self.teach(photo, examples)
