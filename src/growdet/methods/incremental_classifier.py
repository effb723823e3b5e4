"""LUCIR as published: a classifier learns new classes from their images and a few of each old class."""

from collections.abc import Sequence

import torch
from torch import Tensor

from growdet.methods import lucir
from growdet.methods.incremental import Incremental, Past
from growdet.models.detector import Detector
from growdet.models.heads.classifier import ClassOutputs
from growdet.structures import Target
from growdet.training.batches import BatchSource
from growdet.training.plan import Budget

LESS_FORGET, MARGIN = 5.0, 0.5


class ClassifierPast(Past):
    def with_replay(self, batches: BatchSource) -> BatchSource:
        """Each batch is drawn evenly from the new images and the memory."""
        return self.recipe.batches([*self.recipe.dataset.labelled, *self.memory], Budget(), stream=3)

    def lesson(self, model: Detector, batches: BatchSource, name: str) -> Incremental:
        return IncrementalClassifier(model, batches, name, self)


class IncrementalClassifier(Incremental):
    def begin(self) -> None:
        self.model.train()

    def losses(self, step: int, progress: float) -> dict[str, Tensor]:
        batch = self.batches(step, progress)
        targets, self.passed = batch.targets(), self.model(batch.images)
        with torch.no_grad():
            earlier = self.past.earlier(batch.images).outputs
        return self.model.losses(self.passed, targets) | self.holding(targets, earlier)

    def holding(self, targets: Sequence[Target], earlier: ClassOutputs) -> dict[str, Tensor]:
        """The terms that keep the old classes."""
        past, outputs = self.past, self.passed.outputs
        weight = lucir.adaptive_weight(LESS_FORGET, past.old, past.new)
        found = self.model.head.at_objects(outputs, targets)
        return {
            "less-forget": weight * lucir.less_forget(outputs.features, earlier.features),
            "ranking": lucir.ranking_loss(self.model, found, past.old, MARGIN),
        }
