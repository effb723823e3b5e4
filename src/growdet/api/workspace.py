"""A folder of photos that is being labelled, and the model that learns from each box. The web page calls this."""

from typing import TYPE_CHECKING, Any

import growdet
from growdet.data.dataset import Sample
from growdet.inference.stored import open_model
from growdet.models.locating import MEMORY_FOLDER, locate
from growdet.workspace.learning import LearningFolder
from growdet.workspace.marks import Edit, Mark, Record

if TYPE_CHECKING:
    from growdet.api.model import Model

__all__ = ["Edit", "Mark", "Record", "Workspace"]


class Workspace(LearningFolder):
    """Its methods may be called from many threads. Use it in a `with` block."""

    def model(self, conf: float | None = None) -> Model:
        """The model that makes the suggestions, with the folder's classes and no others.

        `conf` becomes its default confidence.
        """
        detector = self.assistant.detector()
        detector.card = detector.card.but(estimate=self.estimate or detector.card.estimate)
        if conf is not None:
            detector.card = detector.card.but(threshold=conf)
        return growdet.Model(detector, None, *self.device_options)

    def run_training(self, start: str, **options: Any) -> None:
        if start == "base":
            growdet.train(**options)
        else:
            growdet.learn(start, **options)

    def memory_of(self, start: str) -> list[Sample]:
        from growdet.api import ancestry
        from growdet.methods.memory import Memory

        if not (ancestor := ancestry.trace(file := locate(start))):
            return []
        card = open_model(file).card
        return Memory.read(ancestor.parent / MEMORY_FOLDER, card, card.classes).samples
