"""The phases of a run that train, in order: the labels, any pool, and any generator."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from growdet.data.dataset import Dataset, Sample
from growdet.data.folds import FOLDS, LEAST_PHOTOS, checksums, hold_out, near_copies, split_folds
from growdet.data.pool import Pool
from growdet.evaluation.estimate import Unseen, enough_to_test
from growdet.evaluation.report import Section
from growdet.methods.cross_validation import cross_validate
from growdet.methods.episodes import train_generator
from growdet.methods.semi_supervised import PooledRun
from growdet.methods.supervised import Objective
from growdet.models.detector import Detector
from growdet.models.resnets import set_generator
from growdet.training import plan
from growdet.training.batches import BatchSource, interleaved
from growdet.training.cached import CachedRecipe
from growdet.training.distractors import Scored, give_distractors
from growdet.training.loop import Loop, Method
from growdet.training.plan import MOST_ALONE, Phase
from growdet.training.recipe import Recipe
from growdet.training.testing import tested

MOST_CROSSED = 200  # labelled images; of more, one held-out part says enough
HELD_SHARE, MOST_HELD = 0.2, 100
FINISH_PACE = 0.3


@dataclass(frozen=True)
class Data:
    """All that a run reads, numbered by the classes that its model will have."""

    training: Dataset
    validation: Dataset | None
    pool: Pool | None


@dataclass(frozen=True)
class Taught:
    model: Detector
    unseen: Unseen | None  # its test on training images, if validation has too few
    sections: list[Section]  # for the report


def teach(recipe: Recipe, objective: Objective, data: Data, later: Sequence[Phase] = ()) -> Taught:
    """Train the recipe's model, and leave time for the `later` phases."""
    run, model, pool = recipe.run, recipe.model, data.pool
    run.say(f"Model: {model.card.architecture} at {model.card.input.size} px, on {run.device}")
    validation = data.validation.labelled if data.validation else []
    held, folds = (
        ([], []) if enough_to_test(sample.boxes for sample in validation) else _test_parts(recipe, data)
    )
    if pool and not (held or validation):
        run.warn("the unlabelled images are not used: too few are labelled to test whether they help")
        pool = None
    if generates := model.family.enrols_by == "generator":
        set_generator(model, False)
    _lay_out(recipe, data, {*later, *[Phase.GENERATOR] * generates}, held, bool(pool))

    unseen, sections, stage = None, [], plan.TRAINING
    distractors: list[Scored] = []
    batches: BatchSource
    hidden = {sample.path for sample in held}
    samples = [sample for sample in recipe.dataset.labelled if sample.path not in hidden]
    if folds and isinstance(recipe, CachedRecipe):
        batches = recipe.start(samples, folds)
        unseen, distractors = cross_validate(recipe, objective, batches, folds, plan.RUN_FOLDS)
        stage = plan.TRAINING_AFTER_FOLDS if unseen else stage
    else:
        batches = recipe.start(samples)
    model = _train(objective(model, batches, "labels alone" if pool else "training"), recipe, stage)

    finishing: Callable[..., Method] = objective
    if pool:
        pooled = PooledRun(recipe, objective, held or validation, bool(held))
        model, finishing, section = pooled.fit(model, batches, pool)
        sections.append(section)
    if held:
        if not (unseen or _already_taught(held, recipe)):
            part = replace(data.training, samples=held)
            unseen, distractors = tested(model, recipe, part, "held-out", plan.HELD_SCORING)
        rejoined = recipe.batches(held, run.plan.budget(plan.HELD_ENCODING), stream=2)
        if recipe.support:
            recipe.support.refit(model)
        method = finishing(copy.deepcopy(model), interleaved(batches, rejoined, 3), "all labels")
        method.pace *= FINISH_PACE
        model = _train(method, recipe, plan.ALL_LABELS_TRAINING)
    give_distractors(model, distractors)
    return Taught(train_generator(model, recipe) if generates else model, unseen, sections)


def _train(method: Method, recipe: Recipe, stage: plan.Stage) -> Detector:
    return Loop(method, recipe.schedule(recipe.run.plan.budget(stage)), recipe.run).fit()


def _already_taught(samples: Sequence[Sample], recipe: Recipe) -> bool:
    """Whether the model that the run starts from was trained on any of them."""
    taught = recipe.model.card.training_checksums
    return bool(taught) and any(taught & checksums(sample, recipe.dataset.classes) for sample in samples)


def _test_parts(recipe: Recipe, data: Data) -> tuple[list[Sample], list[list[Sample]]]:
    """The training images that are held out until the last phase, and the folds of the others. Either may be empty.

    Where a fit is quick, every image is tested by cross-validation. A pool is always tested on held-out images.
    """
    run, samples = recipe.run, data.training.labelled
    crosses = (
        isinstance(recipe, CachedRecipe) and recipe.dataset is data.training and len(samples) <= MOST_CROSSED
    )
    every = near_copies(samples, data.training.crops)
    groups, held = [group for group in every if not _already_taught(group, recipe)], []
    if data.pool or not crosses:
        count = min(max(math.ceil(HELD_SHARE * len(samples)), 0 if crosses else LEAST_PHOTOS), MOST_HELD)
        # Photos that both models have been taught give no estimate, but can still show that a pool does harm.
        held = hold_out(groups, count, run.seed) or hold_out(every if data.pool else [], count, run.seed)
    if not (data.pool or enough_to_test(sample.boxes for sample in held)):
        held = []
    if not run.decide("tests on training images", lambda: not (run.resumed and run.has_checkpoints)):
        return held if data.pool else [], []  # a run that an earlier release began has seen them all
    hidden = set(held)
    return held, split_folds([g for g in groups if g[0] not in hidden], FOLDS, run.seed) if crosses else []


def _lay_out(recipe: Recipe, data: Data, phases: set[Phase], held: Sequence[Sample], pooled: bool) -> None:
    run, classes = recipe.run, len(recipe.dataset.classes)

    def labels_share() -> float:
        useful = recipe.useful_seconds() if run.plan.seconds else 0.0
        share = run.plan.labels_share(useful)
        if share == MOST_ALONE and not recipe.settings.epochs:
            minutes = math.ceil(2 * useful / 60)
            run.warn(f"the labels alone can use this time, so the pool may not pay: try --minutes {minutes}")
        return share

    remembered = min(len(recipe.dataset.labelled), recipe.settings.exemplars(classes) * classes)
    run.plan.lay_out(
        phases | ({Phase.ALL_LABELS} if held else set()),
        memory_seconds=recipe.seconds_a_memory * remembered,
        encodes_to_score=bool(data.validation or recipe.rule.tile),
        labels_share=run.decide("share for labels alone", labels_share) if pooled else 1.0,
    )
