"""How one family of models is fed and optimised. Methods are written against this, and so work for all."""

import math
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from torch import Tensor

from growdet.data.dataset import Dataset, Sample
from growdet.data.views import InputRule, Size, View
from growdet.errors import DataError
from growdet.inference.tiling import join_tiles
from growdet.models.card import MAX_DETECTIONS
from growdet.models.detector import Detector
from growdet.structures import Boxes, Target
from growdet.training.loop import Schedule
from growdet.training.run import Run
from growdet.training.settings import Settings

LEAST_SEEN = 8  # views that are scored even when the time is up, since fewer would say nothing


class Look(NamedTuple):
    """How a teacher looks at an image."""

    zoom: float  # times the input size
    mirrored: bool

    def views(self, sample: Sample, rule: InputRule) -> list[View]:
        views = replace(rule, size=round(rule.size * self.zoom)).views(sample)
        return [view.mirrored() for view in views] if self.mirrored else views


PLAIN = Look(1.0, False)  # as prediction sees it


@dataclass(frozen=True)
class Batch:
    views: list[View]
    images: Tensor  # (B, 3, H, W)
    features: list[Tensor] | None = None  # of a frozen backbone

    def targets(
        self, lookup: Callable[[Sample], Target | None] = lambda sample: sample.target
    ) -> list[Target]:
        return [view.target(lookup) for view in self.views]


# (step, progress from 0 to 1) -> an augmented batch. The same step always gives the same batch.
Feed = Callable[[int, float], Batch]
Feeding = tuple[Sequence[Sample], Feed]  # some images, and a feed of them


def interleaved(main: Feed, other: Feed, every: int) -> Feed:
    """One step in `every` comes from `other`."""

    def feed(step: int, progress: float) -> Batch:
        rounds, position = divmod(step, every)
        return other(rounds, progress) if position == every - 1 else main(step - rounds, progress)

    return feed


class Recipe(ABC):
    """Making one settles the model's input rule. `share` is always a part of the time that is left."""

    trains_backbone = True
    # A model errs differently at another size. The mean of several looks makes a teacher better than its student.
    looks = PLAIN, Look(1.2, True), Look(0.72, True)
    pool_batches = 1  # for each batch of labelled images
    seconds_a_memory = 0.02  # to choose and store one image of it

    def __init__(self, model: Detector, dataset: Dataset, settings: Settings, run: Run) -> None:
        self.model, self.dataset, self.settings, self.run = model, dataset, settings, run
        rule = model.card.input
        if settings.verb == "train" or settings.imgsz:
            size, tile = run.decide("input size and tile", self.choose_input)
            rule = replace(rule, size=size, tile=tile)
        model.card = model.card.but(input=rule.with_levels(dataset.levels))

    @property
    def rule(self) -> InputRule:
        return self.model.card.input

    @abstractmethod
    def choose_input(self) -> tuple[int, int | None]:
        """The input size, and the side of tiles if the objects call for them."""

    @abstractmethod
    def batch_size(self, size: Size) -> int: ...

    @abstractmethod
    def useful_seconds(self) -> float:
        """About how long the labels alone can put to good use, on this machine."""

    @abstractmethod
    def pool_size(self, share: float) -> int:
        """How many unlabelled images are worth taking, if getting them ready may spend `share`."""

    @abstractmethod
    def start(self, share: float) -> Feed:
        """Ready the model for the data set, and return the feed of its labelled images.

        `share` is for this and the training that follows.
        """

    @abstractmethod
    def feed(self, samples: Sequence[Sample], share: float, stream: int) -> Feed:
        """A feed of other images, which may spend `share` on getting ready. Each `stream` has its own draws."""

    @abstractmethod
    def pool_feed(self, pool: Sequence[Sample], share: float, judges: Sequence[Sample] = ()) -> Feeding:
        """The unlabelled images that could be got ready in `share`. The `judges` will test what they teach."""

    @abstractmethod
    def schedule(self, until: float) -> Schedule:
        """For training that must end at `until`, which is infinite if the run has no deadline."""

    @abstractmethod
    def load(self, views: list[View]) -> Batch:
        """Views of one size, just as they are."""

    @abstractmethod
    def class_map(self, model: Detector, view: View) -> Tensor:
        """(1, C, h, w) features from which `model` tells classes apart."""

    def studied(self) -> list[Sample]:
        """The images with objects that training had time for."""
        return [sample for sample in self.dataset.labelled if len(sample.boxes.objects)]

    def recode(self, model: Detector, more: Sequence[Sample] = ()) -> None:  # noqa: B027
        """Make again whatever `model` takes from labels without gradients, now from `more` images too."""

    def can_read(self, view: View) -> bool:
        """Damage in the middle of a file shows only when it is decoded."""
        try:
            self.load([view])
        except DataError as error:
            self.run.warn(f"skipped: {error}")
            return False
        return True

    def load_readable(self, views: list[View]) -> Batch:
        """A view that cannot be read becomes a blank one, with no labels."""
        try:
            return self.load(views)
        except DataError:
            return self.load([view if self.can_read(view) else View(view.size, ()) for view in views])

    def plain_batches(self, samples: Sequence[Sample]) -> Iterator[Batch]:
        """The images as prediction sees them. Of tiles, only those that show an object."""
        by_size = defaultdict(list)
        for view in (view for sample in samples for view in self.rule.views(sample)):
            if not self.rule.tile or len(view.target().boxes.objects):
                by_size[view.size].append(view)
        for size, views in by_size.items():
            for start in range(0, len(views), count := self.batch_size(size)):
                yield self.load_readable(views[start : start + count])

    def detect(
        self, model: Detector, sample: Sample, conf: float, limit: int = MAX_DETECTIONS, look: Look = PLAIN
    ) -> Boxes:
        """What `predict` would find, by way of any cache. `model` must be in evaluation mode."""
        rule, found = model.card.input, []
        for view in look.views(sample, rule):
            batch = self.load([view])
            with self.run.device.autocast():
                boxes = model.detect(batch.images, conf, limit, batch.features)[0].to_boxes()
            found.append(boxes.moved(view.pieces[0].affine.inverse()))
        size = sample.width, sample.height
        return join_tiles(found, rule.windows(*size), size)

    def detect_all(
        self,
        model: Detector,
        samples: Sequence[Sample],
        conf: float,
        stage: str | None,
        until: float = math.inf,
        limit: int = MAX_DETECTIONS,
    ) -> tuple[list[Sample], list[Boxes]]:
        """The images that could be read in time, and what is found in each of the classes that it labels."""
        seen, found, views = [], [], 0
        for position, sample in enumerate(samples):
            if stage:
                self.run.advance(stage, position / len(samples))
            try:
                boxes = self.detect(model, sample, conf, limit)
            except DataError as error:
                self.run.warn(f"skipped: {error}")
                continue
            known = sample.target.known if sample.target else None
            seen.append(sample)
            found.append(boxes if known is None else boxes[np.isin(boxes.labels, list(known))])
            views += len(self.rule.windows(sample.width, sample.height))
            if time.monotonic() > until and views >= LEAST_SEEN:
                break
        return seen, found
