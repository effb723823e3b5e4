"""Learning from labels."""

from collections.abc import Callable

from torch import Tensor

from growdet.models.detector import Detector, Pass
from growdet.training.loop import Method
from growdet.training.recipe import Feed


class Supervised(Method):
    seen: Pass  # of the latest step, for a method that builds on this one

    def __init__(self, model: Detector, feed: Feed, name: str = "training") -> None:
        super().__init__(model)
        self.feed, self.name = feed, name

    def losses(self, step: int, progress: float) -> dict[str, Tensor]:
        batch = self.feed(step, progress)
        self.seen = self.model.see(batch.images, batch.features)
        return self.model.losses(self.seen, batch.targets())


# (model, feed of labelled images, name of the phase) -> how those labels are learnt
Objective = Callable[[Detector, Feed, str], Supervised]
