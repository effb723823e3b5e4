"""Efficient Teacher: the model's EMA labels the pool, and the student learns those labels beside the true ones."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from growdet.data.dataset import Sample
from growdet.errors import DataError
from growdet.inference.view_prediction import predict_sample
from growdet.methods import pseudo
from growdet.methods.domain import DomainClassifier
from growdet.methods.supervised import Supervised
from growdet.structures import Boxes, Kind, Target
from growdet.training.batches import BatchSource
from growdet.training.loop import Method, batch_norms
from growdet.training.recipe import Recipe

BURN_IN, DOMAIN_WEIGHT = 0.1, 0.1  # share of the phase in which the pool feeds only the domain classifier
LEAST_EPOCH_STEPS = 40
PASSES_AN_EPOCH = 3  # over the pool, so that labelling it takes a small part of the time
LAST_LABELLING = 0.7  # share of the phase after which new labels would come too late to pay for themselves


@contextmanager
def _keeping_statistics(model: nn.Module) -> Iterator[None]:
    """Batch norm remembers labelled images alone, so a pool from another domain cannot shift it."""
    momenta = {norm: norm.momentum for norm in batch_norms(model)}
    for norm in momenta:
        norm.momentum = 0.0
    try:
        yield
    finally:
        for norm, momentum in momenta.items():
            norm.momentum = momentum


class TeacherStudent(Method):
    """Adds batches of the pool to those of `lesson`, whose EMA is the teacher."""

    publishes = False  # the labels-only model stays in place until this one has proved better

    def __init__(
        self, lesson: Supervised, recipe: Recipe, pool: Sequence[Sample], batches: BatchSource, burn_in: bool
    ) -> None:
        self.lesson, self.recipe, self.pool, self.batches = lesson, recipe, pool, batches
        self.name, self.pace, self.model, self.ema = (
            lesson.name,
            lesson.pace,
            lesson.model,
            lesson.ema,
        )
        per_step = recipe.batch_size((recipe.rule.size, recipe.rule.size)) * recipe.run.group.size
        self.epoch_steps = max(
            LEAST_EPOCH_STEPS, PASSES_AN_EPOCH * math.ceil(len(pool) * len(recipe.teacher_tta) / per_step)
        )
        self.thresholds = pseudo.Thresholds.by_rank([], np.zeros(len(self.model.card.classes)))
        self.labels: dict[Sample, Target] = {}
        self.labelled_at = -self.epoch_steps  # the step
        self.domain = nn.ModuleList()  # a frozen backbone cannot answer it, and then there is none
        if burn_in and recipe.trains_backbone:
            widths = cast(list[int], self.model.neck.channels)
            with torch.random.fork_rng([]):
                torch.manual_seed(recipe.run.seed)
                self.domain.append(recipe.run.device.place(DomainClassifier(widths)))

    def parameters(self) -> list[nn.Parameter]:
        return [*self.lesson.parameters(), *self.domain.parameters()]

    def begin(self) -> None:
        self.lesson.begin()

    def losses(self, step: int, progress: float) -> dict[str, Tensor]:
        burning_in = len(self.domain) and progress < BURN_IN
        due = step >= self.labelled_at + self.epoch_steps and (progress < LAST_LABELLING or not self.labels)
        if due:  # the first labels are those of the finished labels-only model, which training soon unsettles
            with torch.autocast(self.recipe.run.device.kind, enabled=False):
                self._relabel()
            self.labelled_at = step
        batch = self.batches(step, progress)
        with _keeping_statistics(self.model):
            passed = self.model(batch.images, batch.features)
            if not burning_in:
                terms = self.model.losses(passed, batch.targets(self.labels.get))
        turn, pool_alone = divmod(step, self.recipe.pool_batches)
        losses = {} if pool_alone else self.lesson.losses(turn, progress)
        if burning_in:
            return losses | {
                "domain": DOMAIN_WEIGHT * self.domain[0](self.lesson.passed.levels, passed.levels)
            }
        return losses | {"pool": torch.stack(list(terms.values())).sum()}

    def _ask(self, sample: Sample) -> Boxes:
        recipe, engine = self.recipe, self.recipe.loader.engine(self.ema)
        found = [predict_sample(engine, sample, pseudo.LEAST_LOW / 2, tta=tta) for tta in recipe.teacher_tta]
        return pseudo.agreed(found, [tta.mirrored for tta in recipe.teacher_tta])

    def sort_out(self, found: Sequence[Boxes]) -> list[Boxes]:
        """The teacher's detections as labels. Counts are compared on whole images, so mosaics cannot skew them."""
        dataset = self.recipe.dataset
        expected = np.array(list(dataset.box_counts().values())) * len(found) / len(dataset.labelled)
        found = pseudo.discounted(found, expected)
        self.thresholds = pseudo.Thresholds.by_rank(found, expected).capped()
        return [self.thresholds.assign(boxes) for boxes in found]

    def _relabel(self) -> None:
        recipe, found = self.recipe, {}
        for sample in self.pool:
            try:
                found[sample] = self._ask(sample)
            except DataError as error:
                recipe.run.warn(f"skipped: {error}")
        self.labels = dict(zip(found, map(Target, self.sort_out(list(found.values()))), strict=True))
        sure = [replace(s, target=target) for s, target in self.labels.items() if len(target.boxes.objects)]
        if not sure:
            recipe.run.warn("the teacher is sure of nothing in the pool: is it like the labelled images?")
        if recipe.support:
            recipe.support.refit(self.ema, sure)

    def measures(self) -> dict[str, float]:
        if not self.labels:
            return {}
        boxes, classes = (
            Boxes.join([target.boxes for target in self.labels.values()]),
            self.model.card.classes,
        )
        reliable = np.bincount(boxes.objects.labels, minlength=len(classes))
        values = {
            "pseudo-labels an image/reliable": reliable.sum() / len(self.labels),
            "pseudo-labels an image/uncertain": (boxes.kinds == Kind.UNCERTAIN).sum() / len(self.labels),
        }
        tables = {
            "reliable labels": reliable,
            "reliable from": self.thresholds.high,
            "uncertain from": self.thresholds.low,
        }
        for title, table in tables.items():
            values |= {f"{title}/{name}": value for name, value in zip(classes, table, strict=True)}
        return {name: round(float(value), 3) for name, value in values.items()}

    def state(self) -> dict[str, Tensor]:
        rows = [pseudo.to_rows(target.boxes) for target in self.labels.values()]
        places = {sample: place for place, sample in enumerate(self.pool)}
        return self.domain.state_dict(prefix="domain.") | {
            "labelled_at": torch.tensor(self.labelled_at),
            "thresholds": torch.tensor(np.stack([self.thresholds.low, self.thresholds.high])),
            "images": torch.tensor([places[sample] for sample in self.labels], dtype=torch.int64),
            "counts": torch.tensor([len(each) for each in rows], dtype=torch.int64),
            "labels": torch.tensor(np.concatenate([np.zeros((0, 7), np.float32), *rows])),
        }

    def restore(self, state: dict[str, Tensor]) -> None:
        self.domain.load_state_dict({name: state[f"domain.{name}"] for name in self.domain.state_dict()})
        self.labelled_at = int(state["labelled_at"])
        self.thresholds = pseudo.Thresholds(*state["thresholds"].numpy())
        counts = state["counts"].tolist()
        rows = zip(state["images"].tolist(), state["labels"].split(counts) if counts else [], strict=True)
        self.labels = {self.pool[place]: Target(pseudo.from_rows(each.numpy())) for place, each in rows}
