"""A folder of photos that is being labelled, and the model that learns from each box. The web page calls this."""

from typing import TYPE_CHECKING, Any

import growdet
from growdet.workspace.folder import LabelledFolder
from growdet.workspace.marks import Edit, Mark, Record

if TYPE_CHECKING:
    from growdet.api.model import Model

__all__ = ["Edit", "Mark", "Record", "Workspace"]


class Workspace(LabelledFolder):
    """Its methods may be called from many threads. Use it in a `with` block."""

    def model(self, conf: float | None = None) -> Model:
        """The model that makes the suggestions, with the folder's classes and no others.

        `conf` becomes its default confidence.
        """
        detector = self.assistant.detector()
        if conf is not None:
            detector.card = detector.card.but(threshold=conf)
        return growdet.Model(detector, None, *self.device_options)

    def run_training(self, start: str, **options: Any) -> None:
        if start == "base":
            growdet.train(**options)
        else:
            growdet.learn(start, **options)
