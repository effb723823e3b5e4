"""A run with an unlabelled pool: labels alone, then the pool too, and the better of the two is kept."""

import copy
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from growdet.data.dataset import Dataset, Sample
from growdet.data.drawing import draw_boxes
from growdet.data.images import read_image
from growdet.data.pool import Pool
from growdet.errors import TrainingError
from growdet.evaluation.metrics import evaluate
from growdet.evaluation.report import Section
from growdet.methods.supervised import Objective
from growdet.methods.teacher_student import TeacherStudent
from growdet.models.card import LEAST_CONFIDENCE
from growdet.models.detector import Detector
from growdet.structures import Affine, Kind, Target
from growdet.training.loop import Loop, Method, averaged_tensors
from growdet.training.recipe import Feed, Recipe, interleaved
from growdet.training.run import CHECKPOINTS, Run

ALONE_FILE, POOLED_FILE = "labels-only.safetensors", "with-pool.safetensors"
LEAST_ALONE, MOST_ALONE, JUDGED_FROM = 0.15, 0.65, 0.9  # shares of the time for training
ENCODING_SHARE = 0.6  # of the time that is left after the labels alone
UNTIMED_POOL = 2.0  # with no deadline, times the work of training on the labels
KEPT_SHARE = 0.3  # of the labels-only weights in a locator that has learnt from a small pool
SMALL_POOL = 200  # images; a larger one is trusted more
HELD_SHARE, MOST_JUDGED = 0.2, 100
LEAST_IMAGES = 3  # to hold one out
FINISH_PACE, FINISH_LENGTH = 0.3, 0.15


def hold_out(dataset: Dataset, seed: int) -> tuple[Dataset, list[Sample]]:
    """The data set without some labelled images, and those. Every class keeps at least half of its images."""
    samples = dataset.labelled
    if len(samples) < LEAST_IMAGES:
        return dataset, []
    shown = [set(sample.boxes.objects.labels.tolist()) for sample in samples]
    spare = Counter(
        {label: count // 2 for label, count in Counter(c for each in shown for c in each).items()}
    )
    held: list[Sample] = []
    for index in np.random.default_rng(seed).permutation(len(samples)):
        if len(held) < min(math.ceil(HELD_SHARE * len(samples)), MOST_JUDGED) and all(
            spare[c] for c in shown[index]
        ):
            spare.subtract(shown[index])
            held.append(samples[index])
    if not any(len(sample.boxes.objects) for sample in held):
        return dataset, []
    taken = set(held)
    return replace(dataset, samples=[sample for sample in dataset.samples if sample not in taken]), held


def draw_pool(pool: Pool, count: int, run: Run) -> list[Sample]:
    """At most `count` of the pool's images, the same again after a resume."""

    def take() -> dict:
        samples = pool.take(count, run.seed, run.folder / CHECKPOINTS / "frames", run.until(0.1))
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
    """`recipe` lacks the `held` images, which rejoin once they have judged. Otherwise `validation` judges."""

    def __init__(
        self, recipe: Recipe, objective: Objective, held: Sequence[Sample], validation: Sequence[Sample]
    ) -> None:
        self.recipe, self.run, self.objective, self.held = recipe, recipe.run, objective, held
        self.judges = held or validation[:: len(validation) // MOST_JUDGED + 1]

    def fit(self, pool: Pool, part: float) -> tuple[Detector, Section]:
        """`part` is the share of the run's whole time by which training must end."""
        recipe, run = self.recipe, self.run
        alone_until = part * run.decide("share for labels alone", self._alone_share)
        labelled = recipe.start(run.share_until(run.by(alone_until)))
        alone = self._train(self.objective(recipe.model, labelled, "labels alone"), alone_until)
        run.save(alone, ALONE_FILE)
        before = self._judge(alone, "labels alone")

        pooled_until = part * (JUDGED_FROM if self.held else 0.98)
        share = ENCODING_SHARE * run.share_until(run.by(pooled_until)) if run.deadline else UNTIMED_POOL
        samples: Sequence[Sample] = []
        drawn = draw_pool(pool, recipe.pool_size(share), run)
        pooled, after, pictures = alone, None, []
        try:
            samples, unlabelled = recipe.pool_feed(drawn, share, self.judges) if drawn else ([], labelled)
            if not samples:
                raise TrainingError("none of its images can be used")

            def with_pool(model: Detector, feed: Feed, name: str, burn_in: bool) -> TeacherStudent:
                lesson = self.objective(copy.deepcopy(model), feed, name)
                return TeacherStudent(lesson, recipe, samples, unlabelled, burn_in)

            method = with_pool(alone, labelled, "with the pool", burn_in=True)
            pooled = self._train(method, pooled_until)
            if not recipe.trains_backbone:
                _blend(pooled, alone, KEPT_SHARE * min(1, SMALL_POOL / len(samples)))
            run.save(pooled, POOLED_FILE)
            after, pictures = self._judge(pooled, "with the pool"), _pictures(method.labels, pooled)
        except TrainingError as error:
            run.warn(f"the pool taught nothing, so the labels-only model is kept: {error}")

        helped = after is not None and after > before
        kept = pooled if helped else alone
        run.save(kept)
        if self.held:
            feed = self._with_held(labelled, kept)
            finish: Method = self.objective(copy.deepcopy(kept), feed, "all labels")
            if helped:
                finish = with_pool(kept, feed, "all labels", burn_in=False)
            finish.pace *= FINISH_PACE
            kept = self._train(finish, part, FINISH_LENGTH)
        return kept, self._section(before, after, len(samples), pictures)

    def _alone_share(self) -> float:
        """A pool cannot make up for labels that there was no time to learn, so they get what they need first."""
        left = self.run.seconds_left()
        if left is None:
            return LEAST_ALONE
        useful = self.recipe.useful_seconds()
        wanted = useful / max(left, 1)
        if wanted > MOST_ALONE and not self.recipe.settings.epochs:
            minutes = math.ceil(2 * useful / 60)
            self.run.warn(
                f"the labels alone can use this time, so the pool may not pay: try --minutes {minutes}"
            )
        return min(max(wanted, LEAST_ALONE), MOST_ALONE)

    def _train(self, method: Method, part: float, length: float = 1.0) -> Detector:
        schedule = self.recipe.schedule(self.run.by(part))
        return Loop(method, replace(schedule, steps=schedule.steps * length), self.run).fit()

    def _judge(self, model: Detector, name: str) -> float:
        def score() -> float:
            seen, found = self.recipe.detect_all(
                model, self.judges, LEAST_CONFIDENCE, stage=f"scoring {name}"
            )
            return evaluate([sample.boxes for sample in seen], found, model.card.classes, 0.5).ap

        return self.run.decide(f"AP {name}", score)

    def _with_held(self, labelled: Feed, model: Detector) -> Feed:
        recipe = self.recipe
        recipe.dataset = replace(recipe.dataset, samples=[*recipe.dataset.samples, *self.held])
        feed = recipe.feed(self.held, 0.25 if self.run.deadline else 0.1, stream=2)
        recipe.recode(model)
        return interleaved(labelled, feed, 3)

    def _section(
        self, before: float, after: float | None, used: int, pictures: list[tuple[Image.Image, str]]
    ) -> Section:
        judges = f"{len(self.judges)} {'held-out training' if self.held else 'validation'} images"
        table = [["", "AP"], ["Labels alone", f"{100 * before:.1f}"]]
        verdict = f"On {judges}, AP is {100 * before:.1f} with labels alone"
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
