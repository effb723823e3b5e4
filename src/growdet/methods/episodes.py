"""ONCE's second stage: with the detector frozen, a generator learns to make class codes from crops."""

import copy
from collections import defaultdict
from dataclasses import replace
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from growdet.data.dataset import Sample
from growdet.data.mosaic import Composer, usual_frame
from growdet.data.views import View
from growdet.models.backbones.timm_model import TimmBackbone
from growdet.models.detector import Detector
from growdet.models.heads.centres import CentreHead
from growdet.models.resnets import GENERATOR, CodeGenerator
from growdet.structures import LANDMARK_SHARE, Affine, Floats, Target, Task
from growdet.training.loop import Loop, Method
from growdet.training.recipe import Recipe

SUPPORT_SIDE, MARGIN = 96, 1.2
LEAST_SUPPORT = 20  # pixels; a smaller box is a support only if its class has no other
SHOTS, LEAST_WAYS = 5, 3
LENGTH = 0.5  # times the steps of the first stage

Support = tuple[Sample, Floats]  # an image and a box in it


def support_view(sample: Sample, box: Floats, task: Task) -> View:
    """The box with a margin, in its own shape. For a landmark, a quarter of its object around it."""
    side = float((box[2:] - box[:2]).max()) * (0.25 / LANDMARK_SHARE if task == "landmarks" else MARGIN)
    scale = SUPPORT_SIDE / side
    shift = SUPPORT_SIDE / 2 - scale * (box[:2] + box[2:]) / 2
    return View.of((SUPPORT_SIDE, SUPPORT_SIDE), (sample, Affine(scale, scale, *shift.tolist()), None))


class Episodes(Method):
    """Each step draws some classes, each with a query image and supports from other images."""

    name, pace = "code generator", 0.3

    def __init__(self, model: Detector, recipe: Recipe) -> None:
        super().__init__(model)
        self.recipe, samples = recipe, recipe.dataset.labelled
        size = usual_frame(samples, recipe.rule)
        self.composer = Composer(samples, recipe.rule, size, may_mirror=lambda sample: False)
        self.ways = max(LEAST_WAYS, recipe.batch_size(size) // 2)
        self.examples: dict[int, list[Support]] = defaultdict(list)
        for sample in samples:
            objects = sample.boxes.objects
            for box, label in zip(objects.xyxy, objects.labels.tolist(), strict=True):
                self.examples[label].append((sample, box))

    def parameters(self) -> list[nn.Parameter]:
        assert self.model.generator is not None
        return list(self.model.generator.parameters())

    def begin(self) -> None:
        self.model.eval().requires_grad_(False)
        assert self.model.generator is not None
        self.model.generator.train().requires_grad_()

    def episode(self, step: int) -> tuple[Tensor, list[Target], Tensor]:
        """The extractor's maps of the queries, their targets numbered by way, and SHOTS crops for each way."""
        recipe = self.recipe
        rng = np.random.default_rng([recipe.run.seed, recipe.run.turn(step)])
        ways = rng.permutation(list(self.examples))[: self.ways].tolist()
        queries, crops = [], []
        for label in ways:
            examples = self.examples[label]
            query, _ = examples[rng.integers(len(examples))]
            drawn = (examples[index] for index in rng.integers(len(examples), size=4 * SHOTS))
            fittest = sorted(
                drawn, key=lambda each: (each[0] == query, _too_small(each[1], self.model.card.task))
            )
            crops += [support_view(sample, box, self.model.card.task) for sample, box in fittest[:SHOTS]]
            queries.append(self.composer.single(query, rng))
        batch = recipe.load_readable(queries)
        table = [ways.index(label) if label in ways else -1 for label in range(len(self.model.card.classes))]
        targets = [Target(target.boxes.relabelled(table)) for target in batch.targets()]
        with torch.no_grad():
            (level,) = self.model.neck(batch.images, self.model.backbone(batch.images))
        return level, targets, recipe.load_readable(crops).images

    def losses(self, step: int, progress: float) -> dict[str, Tensor]:
        assert self.model.generator is not None
        level, targets, crops = self.episode(step)
        codes = self.model.generator(crops).unflatten(0, (-1, SHOTS)).mean(1)
        terms = self.model.head.loss(self.model.head([level], codes), targets)
        return {f"episode {name}": terms[name] for name in ("heat", "size")}


def _too_small(box: Floats, task: Task) -> bool:
    return task == "boxes" and bool((box[2:] - box[:2]).min() < LEAST_SUPPORT)


def drop_generator(model: Detector) -> None:
    """Its codes fit one extractor, so it is made anew whenever that trains."""
    model.generator, model.card = None, model.card.with_options(**{GENERATOR: 0})


def train_generator(model: Detector, recipe: Recipe, until: float) -> Detector:
    """`model` with a generator, whose encoder starts as a copy of its own."""
    model = copy.deepcopy(model)
    table = cast(CentreHead, model.head).table
    table.shots.zero_()  # the first stage has trained every code
    encoder = copy.deepcopy(cast(TimmBackbone, model.backbone))
    model.generator = recipe.run.device.place(CodeGenerator(encoder, table.codes.shape[2]))
    model.card = model.card.with_options(**{GENERATOR: 1})
    schedule = recipe.schedule(until)
    return Loop(Episodes(model, recipe), replace(schedule, steps=schedule.steps * LENGTH), recipe.run).fit()
