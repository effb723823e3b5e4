"""ONCE's second stage: with the detector frozen, a generator learns to make class codes from crops."""

import copy
from collections import defaultdict

import numpy as np
import torch
from torch import Tensor, nn

from growdet.data.dataset import Sample
from growdet.data.mosaic import Composer, usual_frame
from growdet.data.views import View
from growdet.models.detector import Detector
from growdet.models.resnets import code_table, set_generator
from growdet.structures import LANDMARK_SHARE, Affine, Floats, Target, Task
from growdet.training.loop import Loop, Method
from growdet.training.plan import GENERATOR_TRAINING
from growdet.training.recipe import Recipe

SUPPORT_SIDE, MARGIN = 96, 1.2
LEAST_SUPPORT = 20  # pixels; a smaller box is a support only if its class has no other
SHOTS, LEAST_WAYS = 5, 3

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
        batch = recipe.loader.load(queries)
        table = [ways.index(label) if label in ways else -1 for label in range(len(self.model.card.classes))]
        targets = [Target(target.boxes.relabelled(table)) for target in batch.targets()]
        with torch.no_grad():
            (level,) = self.model.neck(batch.images, self.model.backbone(batch.images))
        return level, targets, recipe.loader.load(crops).images

    def losses(self, step: int, progress: float) -> dict[str, Tensor]:
        assert self.model.generator is not None
        level, targets, crops = self.episode(step)
        codes = self.model.generator(crops).unflatten(0, (-1, SHOTS)).mean(1)
        terms = self.model.head.loss(self.model.head([level], codes), targets)
        return {f"episode {name}": terms[name] for name in ("heat", "size")}


def _too_small(box: Floats, task: Task) -> bool:
    return task == "boxes" and bool((box[2:] - box[:2]).min() < LEAST_SUPPORT)


def train_generator(model: Detector, recipe: Recipe) -> Detector:
    """`model` with a generator. Its codes fit one extractor, so it is made anew whenever that trains."""
    model = copy.deepcopy(model)
    code_table(model).shots.zero_()  # the first stage has trained every code
    set_generator(model, True)
    schedule = recipe.schedule(recipe.run.plan.budget(GENERATOR_TRAINING))
    return Loop(Episodes(recipe.run.device.place(model), recipe), schedule, recipe.run).fit()
