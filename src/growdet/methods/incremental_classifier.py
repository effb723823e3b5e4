"""LUCIR as published: a classifier learns new classes from their images and a few of each old class."""

from collections.abc import Sequence

import torch
from torch import Tensor

from growdet.methods import lucir
from growdet.methods.incremental import Incremental, Past
from growdet.models.detector import Detector
from growdet.models.heads.classifier import ClassOutputs
from growdet.structures import Target
from growdet.training.recipe import Feed

LESS_FORGET, MARGIN = 5.0, 0.5


class ClassifierPast(Past):
    def with_replay(self, feed: Feed) -> Feed:
        """Each batch is drawn evenly from the new images and the memory."""
        return self.recipe.feed([*self.recipe.dataset.labelled, *self.memory], 0, stream=3)

    def lesson(self, model: Detector, feed: Feed, name: str) -> Incremental:
        return IncrementalClassifier(model, feed, name, self)


class IncrementalClassifier(Incremental):
    def begin(self) -> None:
        self.model.train()

    def losses(self, step: int, progress: float) -> dict[str, Tensor]:
        batch = self.feed(step, progress)
        targets, self.seen = batch.targets(), self.model.see(batch.images)
        with torch.no_grad():
            earlier, _ = self.past.earlier(batch.images)
        return self.model.losses(self.seen, targets) | self.holding(targets, earlier)

    def holding(self, targets: Sequence[Target], earlier: ClassOutputs) -> dict[str, Tensor]:
        """The terms that keep the old classes."""
        past, outputs = self.past, self.seen.outputs
        weight = lucir.adaptive_weight(LESS_FORGET, past.old, past.new)
        found = self.model.head.at_objects(outputs, targets)
        return {
            "less-forget": weight * lucir.less_forget(outputs.features, earlier.features),
            "ranking": lucir.ranking_loss(self.model, found, past.old, MARGIN),
        }
