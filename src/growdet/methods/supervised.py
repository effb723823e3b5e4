"""Learning from labels."""

from collections.abc import Callable

from torch import Tensor

from growdet.models.detector import Detector, Pass
from growdet.training.batches import BatchSource
from growdet.training.loop import Method


class Supervised(Method):
    passed: Pass  # of the latest step, for a method that builds on this one

    def __init__(self, model: Detector, batches: BatchSource, name: str = "training") -> None:
        super().__init__(model)
        self.batches, self.name = batches, name

    def losses(self, step: int, progress: float) -> dict[str, Tensor]:
        batch = self.batches(step, progress)
        self.passed = self.model(batch.images, batch.features)
        return self.model.losses(self.passed, batch.targets())


# (model, batches of labelled images, name of the phase) -> how those labels are learnt
Objective = Callable[[Detector, BatchSource, str], Supervised]
