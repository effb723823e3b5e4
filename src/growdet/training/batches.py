"""Batches, their sources, and the loaders that turn views into them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor

from growdet.data.dataset import Sample
from growdet.data.decoded import DecodedImages
from growdet.data.views import View
from growdet.errors import DataError
from growdet.inference.feature_cache import FeatureCache
from growdet.inference.view_prediction import ViewEngine
from growdet.models.detector import Detector
from growdet.structures import Target
from growdet.training.run import Run


@dataclass(frozen=True)
class Batch:
    views: list[View]
    images: Tensor  # (B, 3, H, W)
    features: list[Tensor] | None = None  # of a frozen encoder

    def targets(
        self, lookup: Callable[[Sample], Target | None] = lambda sample: sample.target
    ) -> list[Target]:
        return [view.target(lookup) for view in self.views]


# (step, progress from 0 to 1) -> an augmented batch. The same step always gives the same batch.
BatchSource = Callable[[int, float], Batch]


def interleaved(main: BatchSource, other: BatchSource, every: int) -> BatchSource:
    """One step in `every` comes from `other`."""

    def batches(step: int, progress: float) -> Batch:
        rounds, position = divmod(step, every)
        return other(rounds, progress) if position == every - 1 else main(step - rounds, progress)

    return batches


@dataclass
class BatchLoader(ABC):
    run: Run

    @abstractmethod
    def inputs(self, views: Sequence[View]) -> tuple[Tensor, list[Tensor] | None]:
        """The images of views of one size, and their features if the encoder is frozen."""

    def can_read(self, view: View) -> bool:
        """Damage in the middle of a file shows only when it is decoded."""
        try:
            self.inputs([view])
        except DataError as error:
            self.run.warn(f"skipped: {error}")
            return False
        return True

    def load(self, views: list[View]) -> Batch:
        """A view that cannot be read becomes a blank one, with no labels."""
        try:
            return Batch(views, *self.inputs(views))
        except DataError:
            views = [view if self.can_read(view) else View(view.size, ()) for view in views]
            return Batch(views, *self.inputs(views))

    def engine(self, model: Detector) -> ViewEngine:
        return ViewEngine(model, self.run.device, self.inputs)


@dataclass
class FeatureLoader(BatchLoader):
    cache: FeatureCache

    def inputs(self, views: Sequence[View]) -> tuple[Tensor, list[Tensor]]:
        return self.cache.inputs(views)


@dataclass
class PixelLoader(BatchLoader):
    images: DecodedImages

    def inputs(self, views: Sequence[View]) -> tuple[Tensor, None]:
        return self.run.device.images(
            [view.render(lambda piece: self.images[piece.sample]) for view in views]
        ), None
