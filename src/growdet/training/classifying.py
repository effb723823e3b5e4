"""The recipe for the classifier: small squares, shifted and mirrored as in LUCIR's CIFAR experiments."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import cast

import numpy as np

from growdet.data.dataset import Sample
from growdet.data.handedness import handed_classes
from growdet.data.views import View
from growdet.models.heads.classifier import ClassifierHead
from growdet.structures import Affine
from growdet.training.augmented import AugmentedBatches, AugmentedRecipe
from growdet.training.batches import Batch, BatchSource
from growdet.training.loop import Schedule
from growdet.training.plan import Budget

MOST_SHIFT = 1 / 8  # of the side
RATE = 1e-2
USUAL_VIEWS, MOST_EPOCHS = 200_000, 160


class ShiftedBatches(AugmentedBatches):
    @cached_property
    def handed(self) -> set[int]:
        """Judged on these images, since the data set lacks the classes of a memory."""
        dataset = replace(self.recipe.dataset, samples=list(self.samples))
        return set(handed_classes(dataset, self.recipe.images.__getitem__))

    def __call__(self, step: int, progress: float) -> Batch:
        turn, rule = self.recipe.run.turn(step), self.recipe.rule
        rng, reach = np.random.default_rng([*self.seed, 1, turn]), round(MOST_SHIFT * rule.size)
        views = []
        for sample in self.first_images(turn):
            size, affine = rule.frame(sample.width, sample.height)
            affine = affine.then(Affine(1, 1, *rng.integers(-reach, reach + 1, 2).tolist()))
            if rng.random() < 0.5 and self.handed.isdisjoint(sample.boxes.labels.tolist()):
                affine = affine.then(Affine(-1, 1, size[0]))
            views.append(View.of(size, (sample, affine, None)))
        return self.recipe.loader.load(views)


class ClassifyingRecipe(AugmentedRecipe):
    usual_batch = 64
    seconds_a_memory = 0.01

    def choose_input(self) -> tuple[int, int | None]:
        return self.settings.imgsz or self.rule.size, None

    def start(self, samples: Sequence[Sample]) -> BatchSource:
        cast(ClassifierHead, self.model.head).side = self.rule.size
        return self.batches(samples, Budget(), stream=0)

    def batches(self, samples: Sequence[Sample], budget: Budget, stream: int) -> BatchSource:
        return ShiftedBatches(self, samples, stream)

    @property
    def usual_epochs(self) -> int:
        return min(MOST_EPOCHS, max(10, math.ceil(USUAL_VIEWS / len(self.dataset.labelled))))

    def schedule(self, budget: Budget) -> Schedule:
        return Schedule(RATE, self.steps() * budget.work, budget.until)
