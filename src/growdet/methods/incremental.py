"""LUCIR for detectors: new labels are learnt while the earlier model and a memory hold the old classes in place."""

import copy
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from growdet.data.dataset import Sample
from growdet.errors import DataError
from growdet.inference.view_prediction import predict_sample
from growdet.methods import lucir, pseudo
from growdet.methods.supervised import Supervised
from growdet.models.assigner import BatchBoxes
from growdet.models.cosine import cosine_layers
from growdet.models.detector import Detector
from growdet.models.ops import cell_grid
from growdet.structures import Kind, Target
from growdet.training.batches import BatchSource, interleaved
from growdet.training.loop import batch_norms
from growdet.training.plan import MEMORY_ENCODING
from growdet.training.recipe import Recipe

LESS_FORGET = 0.5  # its weight with as many new classes as old ones
MARGIN = 0.2  # a cosine near 0 is an even chance here, and the background lies near -0.5
BACKGROUND_WEIGHT = 0.1  # of places outside old objects, in the less-forget loss
MAYBE_NEW = 0.3  # times the threshold: a remembered image may well show a new class with no label


class Past:
    """What `learn` keeps of before: the earlier model, and the images that its run remembered."""

    def __init__(self, earlier: Detector, memory: Sequence[Sample], recipe: Recipe) -> None:
        self.recipe, self.memory = recipe, memory
        self.earlier = earlier.eval().requires_grad_(False)
        self.old = len(earlier.card.classes)
        self.taught = [count > 0 for count in recipe.dataset.box_counts().values()]
        self.new = sum(self.taught)
        self.replay = (
            recipe.batches(memory, recipe.run.plan.budget(MEMORY_ENCODING), stream=3) if memory else None
        )
        self.targets: dict[Sample, Target | None] = {}
        self.imprinted: Detector | None = None

    def objective(self, model: Detector, batches: BatchSource, name: str) -> Incremental:
        if self.imprinted is None and model.family.proposes:
            self.imprinted = copy.deepcopy(model).eval()
            self.imprinted.classifier.enrolled[self.old :] = True
        lesson = self.lesson(model, self.with_replay(batches), name)
        lucir.hold_vectors(lesson.model, free=self.taught)
        return lesson

    def with_replay(self, batches: BatchSource) -> BatchSource:
        """The more there is to remember, the more often."""
        return (
            interleaved(batches, self.replay, 2 if self.old >= 2 * self.new else 3)
            if self.replay
            else batches
        )

    def lesson(self, model: Detector, batches: BatchSource, name: str) -> Incremental:
        return Incremental(model, batches, name, self)

    def complete(self, sample: Sample) -> Target | None:
        """The image's labels, with the classes that they leave out filled in, so that none is background."""
        if sample not in self.targets:
            try:
                self.targets[sample] = sample.target and self._filled(sample, sample.target)
            except DataError:
                self.targets[sample] = None
        return self.targets[sample]

    def _filled(self, sample: Sample, target: Target) -> Target:
        if target.known is None:
            return target
        classes, known = len(self.recipe.dataset.classes), target.known
        if not known.issuperset(range(self.old)):
            threshold = self.earlier.card.threshold
            found = predict_sample(self.recipe.loader.engine(self.earlier), sample, pseudo.FAINT * threshold)
            guesses = pseudo.soft_labels(found[~np.isin(found.labels, list(known))], threshold)
            target, known = pseudo.filled_in(target, guesses), known.union(range(self.old))
        if len(known) < classes and self.imprinted:
            # One objectness serves all classes, so what may be a new object is left out of it.
            found = predict_sample(
                self.recipe.loader.engine(self.imprinted), sample, MAYBE_NEW * self.imprinted.card.threshold
            )
            found = found[~np.isin(found.labels, list(known))]
            unsure = replace(found, kinds=np.full_like(found.kinds, Kind.DIFFICULT))
            return pseudo.filled_in(replace(target, known=known), unsure)
        return replace(target, known=known if len(known) < classes else None)


class Incremental(Supervised):
    def __init__(self, model: Detector, batches: BatchSource, name: str, past: Past) -> None:
        super().__init__(model, batches, name)
        self.past = past

    def begin(self) -> None:
        """A batch holds old images or new ones, so its statistics would serve only one of them."""
        super().begin()
        for norm in batch_norms(self.model):
            norm.eval()

    def losses(self, step: int, progress: float) -> dict[str, Tensor]:
        past, batch = self.past, self.batches(step, progress)
        targets = batch.targets(past.complete)
        self.passed = self.model(batch.images, batch.features)
        with torch.no_grad():
            earlier = past.earlier.neck(batch.images, batch.features or past.earlier.backbone(batch.images))
        old = [Target(target.boxes[target.boxes.labels < past.old]) for target in targets]
        new = [Target(target.boxes[target.boxes.labels >= past.old]) for target in targets]
        held = BatchBoxes.of(old, [Kind.OBJECT], batch.images.device)
        free = BatchBoxes.of(new, list(Kind), batch.images.device)
        drift = [
            lucir.less_forget(level, before, _weights(held, free, level, batch.images.shape[-1]))
            for level, before in zip(self.passed.levels, earlier, strict=True)
        ]
        weight = lucir.adaptive_weight(LESS_FORGET, past.old, past.new)
        losses = self.model.losses(self.passed, targets) | {"less-forget": weight * torch.stack(drift).mean()}
        if cosine_layers(self.model):
            with torch.autocast(batch.images.device.type, enabled=False):
                found = self.model.head.at_objects(self.passed.outputs, old)
            losses["ranking"] = lucir.ranking_loss(self.model, found, past.old, MARGIN)
        return losses


def _weights(held: BatchBoxes, free: BatchBoxes, level: Tensor, image_width: int) -> Tensor:
    """(B, h, w) 1 on old objects, and 0 on new ones. A plain mean would be nearly all background."""
    batch, _, rows, columns = level.shape
    cells = cell_grid(rows, columns, level.device).flatten(0, 1)

    def within(boxes: BatchBoxes) -> Tensor:
        inside = boxes.contain((cells + 0.5) * image_width / columns).float()
        return inside.new_zeros(batch, rows * columns).index_add_(0, boxes.image, inside) > 0

    return torch.where(within(held), 1.0, BACKGROUND_WEIGHT * ~within(free)).view(batch, rows, columns)
