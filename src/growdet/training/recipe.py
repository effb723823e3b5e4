"""How one family of models is fed and optimised. Methods are written against this, and so work for all."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor

from growdet.data.dataset import Dataset, Sample
from growdet.data.views import View
from growdet.inference.tiling import join_tiles
from growdet.models.card import MAX_DETECTIONS
from growdet.models.detector import Detector
from growdet.structures import Boxes, Target
from growdet.training.loop import Schedule
from growdet.training.run import Run
from growdet.training.settings import Settings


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


class Recipe(ABC):
    """Making one settles the model's input rule. `share` is always a part of the time that is left."""

    def __init__(self, model: Detector, dataset: Dataset, settings: Settings, run: Run) -> None:
        self.model, self.dataset, self.settings, self.run = model, dataset, settings, run

    @abstractmethod
    def start(self, share: float) -> Feed:
        """Ready the model for the data set, and return the feed of its labelled images.

        `share` is for this and the training that follows.
        """

    @abstractmethod
    def feed(self, samples: Sequence[Sample], share: float, stream: int) -> Feed:
        """A feed of other images, which may spend `share` on getting ready. Each `stream` has its own draws."""

    @abstractmethod
    def schedule(self, until: float) -> Schedule:
        """For training that must end at `until`, which is infinite if the run has no deadline."""

    @abstractmethod
    def load(self, views: list[View]) -> Batch:
        """Views of one size, just as they are."""

    def detect(self, model: Detector, sample: Sample, conf: float, limit: int = MAX_DETECTIONS) -> Boxes:
        """What `predict` would find, by way of any cache. `model` must be in evaluation mode."""
        rule, found = model.card.input, []
        for view in rule.views(sample):
            batch = self.load([view])
            with self.run.device.autocast():
                boxes = model.detect(batch.images, conf, limit, batch.features)[0].to_boxes()
            found.append(boxes.moved(view.pieces[0].affine.inverse()))
        size = sample.width, sample.height
        return join_tiles(found, rule.windows(*size), size)
