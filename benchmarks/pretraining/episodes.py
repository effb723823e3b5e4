"""Episodes: a view, some classes to find in it, and guides to them from photos of the same set."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from benchmarks.pretraining.corpus import EVERYDAY
from benchmarks.pretraining.store import Store
from growdet.methods.guiding import shown_objects
from growdet.models.catalog import DINOV2_S
from growdet.prototypes.guides import FilterFit
from growdet.structures import Boxes, Kind, Target

FOREIGN = 0.04  # share of episodes whose guides come from another set, so that nothing is to be found
WHOLE_SET, WHOLE_EVERYDAY = 0.55, 0.15  # shares that ask for every class in the view
PARTLY_BOXED, MOST_BOXED = 0.3, 3  # users may box only a few of a photo's objects
SAME_PHOTO = 0.3  # share of those in which they look for the rest in that very photo
PHOTOS = {False: (1, 2, 3, 4, 6, 8, 12), True: (1, 1, 2, 3, 5, 8)}  # of a class, by whether they do
ZOOM_SPREADS = 0.15, 0.3, 0.8  # between a view and its guides' photos, as logarithms


@dataclass(frozen=True)
class Entry:
    """What episodes need of a view."""

    source: int  # its set
    zoom: float  # the logarithm of its first photo's side in it
    photos: frozenset[Path]
    boxes: Boxes
    guides: dict[int, tuple[Tensor, Tensor]]  # by label: from all its objects, and from a few


class Episodes:
    def __init__(self, store: Store, indices: Sequence[int]) -> None:
        self.store = store
        self.source_of = {each.path: at for at, samples in enumerate(store.views.sets) for each in samples}
        self.entries = {index: self._entry(index) for index in indices}
        self.showing: dict[int, dict[int, list[Entry]]] = defaultdict(lambda: defaultdict(list))
        for entry in self.entries.values():
            for label in entry.guides:
                self.showing[entry.source][label].append(entry)

    def _entry(self, index: int) -> Entry:
        view, rng = self.store.views[index], np.random.default_rng(index)
        objects, first, guides = shown_objects(view), view.pieces[0], {}
        fit = FilterFit(self.store.encoded(index)[1], DINOV2_S.patch)
        for label in np.unique(objects.labels).tolist():
            boxes = torch.from_numpy(rng.permutation(objects.xyxy[objects.labels == label]))
            few = rng.integers(1, np.clip(len(boxes), 2, MOST_BOXED + 1))
            guides[label] = fit(boxes).half(), fit(boxes[:few]).half()
        area = abs(first.affine.scale_x * first.affine.scale_y) * first.sample.width * first.sample.height
        photos = frozenset(piece.sample.path for piece in view.pieces)
        return Entry(
            self.source_of[first.sample.path], math.log(area) / 2, photos, view.target().boxes, guides
        )

    def _classes(self, source: int, boxes: Boxes, rng: np.random.Generator) -> list[int]:
        """Some of those in the view, and some that are not."""
        present = rng.permutation(np.unique(boxes.labels)).tolist()
        absent = rng.permutation([label for label in self.showing[source] if label not in present]).tolist()
        if rng.random() < (WHOLE_EVERYDAY if source < len(EVERYDAY) else WHOLE_SET):
            return present + absent[: rng.integers(12)] or absent[:1]
        count = max(rng.random() < 0.92, rng.integers(len(present) * 2 // 3 + 1))
        return present[:count] + absent[: rng.integers(3)] or absent[:1] or present[:1]

    def draw(self, index: int, rng: np.random.Generator) -> tuple[Tensor, Target] | None:
        """(K, G) guides, and what they ask for in the view. None if no other photo shows the classes drawn."""
        own = self.entries[index]
        source, boxes = own.source, own.boxes
        if rng.random() < FOREIGN:
            others = [each for each in self.showing if each >= len(EVERYDAY) and each != source]
            source, boxes = int(rng.choice(others)), boxes[:0]
        classes, partly = self._classes(source, boxes, rng), bool(rng.random() < PARTLY_BOXED)
        count, spread, guides = rng.choice(PHOTOS[partly]), rng.choice(ZOOM_SPREADS), {}
        same_photo = partly and source == own.source and rng.random() < SAME_PHOTO
        for label in classes:
            if same_photo and label in own.guides:
                guides[label] = own.guides[label][partly].float()
                continue
            entries = [each for each in self.showing[source].get(label, ()) if not each.photos & own.photos]
            distances = np.square([(each.zoom - own.zoom) / spread for each in entries]) / 2
            drawn = np.argsort(distances - rng.gumbel(size=len(entries)))[:count]
            if len(drawn):
                guides[label] = sum(entries[at].guides[label][partly].float() for at in drawn)
        if not guides:
            return None
        boxes = boxes[np.isin(boxes.labels, classes)]
        kinds = np.where(np.isin(boxes.labels, list(guides)), boxes.kinds, np.int8(Kind.DIFFICULT))
        return torch.cat(list(guides.values())), Target(replace(boxes, kinds=kinds))
