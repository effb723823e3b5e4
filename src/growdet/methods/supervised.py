"""Learning from labels."""

from torch import Tensor

from growdet.models.detector import Detector
from growdet.training.loop import Method
from growdet.training.recipe import Feed


class Supervised(Method):
    def __init__(self, model: Detector, feed: Feed, name: str = "training") -> None:
        super().__init__(model)
        self.feed, self.name = feed, name

    def losses(self, step: int, progress: float) -> dict[str, Tensor]:
        batch = self.feed(step, progress)
        return self.model.losses(self.model.see(batch.images, batch.features), batch.targets())
