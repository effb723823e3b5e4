"""A folder of photos that is being labelled, and the model that learns from each box. The web page calls this."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import growdet
from growdet.data.dataset import Sample
from growdet.data.writing import DatasetFormat
from growdet.files import PathLike
from growdet.inference.stored import open_model
from growdet.models.locating import MEMORY_FOLDER, locate
from growdet.workspace.learning import LearningFolder
from growdet.workspace.marks import Edit, Mark, Record
from growdet.workspace.saving import Scope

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

    def save_polygons(
        self, out: PathLike, format: DatasetFormat = "coco", scope: Scope = "done", conf: float | None = None
    ) -> None:
        """As `save_labels`, and a model outlines each object that has only a box. The set is marked model-labelled."""
        device, precision = self.device_options
        with tempfile.TemporaryDirectory(prefix="growdet-") as scratch:
            # In the folder's own format, the polygons that it came with are kept.
            self.save_labels(boxes := Path(scratch, "boxes"), self.own_format or "coco", scope, conf)
            growdet.convert(boxes, format=format, out=out, masks=True, device=device, precision=precision)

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
