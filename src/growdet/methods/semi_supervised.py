"""A run with an unlabelled pool: labels alone, then the pool too, and the better of the two is kept."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from PIL import Image

from growdet.data.dataset import Sample
from growdet.data.drawing import draw_boxes
from growdet.data.images import Levels, read_image
from growdet.data.pool import Pool
from growdet.errors import TrainingError
from growdet.evaluation.metrics import evaluate
from growdet.evaluation.report import Section
from growdet.methods.supervised import Objective
from growdet.methods.teacher_student import TeacherStudent
from growdet.models.detector import Detector
from growdet.structures import Affine, Kind, Target
from growdet.training import plan
from growdet.training.batches import BatchSource
from growdet.training.loop import Loop, Method, averaged_tensors
from growdet.training.recipe import Recipe
from growdet.training.run import CHECKPOINTS, Run
from growdet.training.validation import detect_all

ALONE_FILE, POOLED_FILE = "labels-only.safetensors", "with-pool.safetensors"
KEPT_SHARE = 0.3  # of the labels-only weights in a locator that has learnt from a small pool
SMALL_POOL = 200  # images; a larger one is trusted more
MOST_VALIDATED = 100


def draw_pool(pool: Pool, count: int, run: Run, levels: Levels) -> list[Sample]:
    """At most `count` of the pool's images, the same again after a resume."""

    def take() -> dict:
        samples = pool.take(
            count,
            run.seed,
            run.folder / CHECKPOINTS / "frames",
            run.plan.budget(plan.POOL_DRAW).until,
            levels,
        )
        for fault in pool.faults[:3]:
            run.warn(f"skipped: {fault}")
        images = [(str(sample.path.absolute()), sample.width, sample.height) for sample in samples]
        return {"images": images, "copies": pool.copies, "unreadable": len(pool.faults)}

    drawn = run.decide("pool", take, file=f"{CHECKPOINTS}/pool.json")
    run.say(
        f"Pool: drew {len(drawn['images'])} images from {len(pool.files)} files; left out {drawn['copies']} "
        f"copies of labelled or validation images, and {drawn['unreadable']} unreadable"
    )
    return [Sample(Path(path), width, height) for path, width, height in drawn["images"]]


class PooledRun:
    """`validation` tests the pool. `held` says that it is a part of the training images."""

    def __init__(
        self, recipe: Recipe, objective: Objective, validation: Sequence[Sample], held: bool
    ) -> None:
        self.recipe, self.run, self.objective, self.held = recipe, recipe.run, objective, held
        self.validation = validation[:: len(validation) // MOST_VALIDATED + 1]

    def fit(
        self, alone: Detector, labelled: BatchSource, pool: Pool
    ) -> tuple[Detector, Callable[..., Method], Section]:
        """The better model, and the objective that made it."""
        recipe, run = self.recipe, self.run
        run.save(alone, ALONE_FILE)
        before = self._score(alone, "labels alone")

        samples: Sequence[Sample] = []
        drawn = draw_pool(
            pool, recipe.pool_size(run.plan.budget(plan.POOL_ENCODING)), run, recipe.rule.levels
        )
        pooled, after, pictures = alone, None, []

        def with_pool(
            model: Detector, batches: BatchSource, name: str, burn_in: bool = False
        ) -> TeacherStudent:
            return TeacherStudent(self.objective(model, batches, name), recipe, samples, unlabelled, burn_in)

        try:
            if drawn:
                budget = run.plan.budget(plan.POOL_ENCODING)
                samples, unlabelled = recipe.pool_source(drawn, budget, self.validation)
            if not samples:
                raise TrainingError("none of its images can be used")
            method = with_pool(copy.deepcopy(alone), labelled, "with the pool", burn_in=True)
            pooled = Loop(method, recipe.schedule(run.plan.budget(plan.POOL_TRAINING)), run).fit()
            if not recipe.trains_backbone:
                _blend(pooled, alone, KEPT_SHARE * min(1, SMALL_POOL / len(samples)))
            run.save(pooled, POOLED_FILE)
            after, pictures = self._score(pooled, "with the pool"), _pictures(method.labels, pooled)
        except TrainingError as error:
            run.warn(f"the pool taught nothing, so the labels-only model is kept: {error}")

        helped = after is not None and after > before
        kept = pooled if helped else alone
        run.save(kept)
        section = self._section(before, after, len(samples), pictures)
        return kept, with_pool if helped else self.objective, section

    def _score(self, model: Detector, name: str) -> float:
        def score() -> float:
            seen, found = detect_all(model, self.recipe.loader, self.validation, f"scoring {name}")
            classes = model.card.classes  # validation may have more, which neither model can find
            return evaluate([s.boxes[s.boxes.labels < len(classes)] for s in seen], found, classes, 0.5).ap

        return self.run.decide(f"AP {name}", score)

    def _section(
        self, before: float, after: float | None, used: int, pictures: list[tuple[Image.Image, str]]
    ) -> Section:
        images = f"{len(self.validation)} {'held-out training' if self.held else 'validation'} images"
        table = [["", "AP"], ["Labels alone", f"{100 * before:.1f}"]]
        verdict = f"On {images}, AP is {100 * before:.1f} with labels alone"
        if after is None:
            verdict += ". The pool taught nothing."
        else:
            table.append(["With the pool", f"{100 * after:.1f}"])
            kept = "with the pool" if after > before else "from labels alone"
            verdict += f" and {100 * after:.1f} with {used} unlabelled images, so the model {kept} is kept."
        self.run.say(verdict)
        return Section("Unlabelled images", verdict, table, pictures)


def _blend(pooled: Detector, alone: Detector, share: float) -> None:
    """The two err differently, and a point between them is better than either."""
    for mixed, earlier in zip(averaged_tensors(pooled), averaged_tensors(alone), strict=True):
        mixed.lerp_(earlier, share)


def _pictures(labels: dict[Sample, Target], model: Detector) -> list[tuple[Image.Image, str]]:
    classes = model.card.classes
    names = [*classes, *(f"{name}?" for name in classes)]
    pictures = []
    for sample, target in [pair for pair in labels.items() if len(pair[1].boxes)][:6]:
        image = read_image(sample.path, at_least=(560, 560), levels=model.card.input.levels)
        image.thumbnail((560, 560))
        boxes = target.boxes.moved(Affine(image.width / sample.width, image.height / sample.height))
        boxes = replace(boxes, labels=boxes.labels + len(classes) * (boxes.kinds == Kind.UNCERTAIN))
        caption = f"{sample.path.name}, model-labelled; ? marks an uncertain label"
        pictures.append((draw_boxes(image, boxes, names, scores=False), caption))
    return pictures
