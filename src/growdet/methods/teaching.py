"""The phases of a run that train, in order: the labels, any pool, and any generator."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from growdet.data.dataset import Dataset, Sample
from growdet.data.pool import Pool
from growdet.evaluation.report import Section
from growdet.methods.episodes import train_generator
from growdet.methods.semi_supervised import PooledRun, hold_out
from growdet.methods.supervised import Objective
from growdet.models.detector import Detector
from growdet.models.resnets import set_generator
from growdet.training.loop import Loop
from growdet.training.plan import MOST_ALONE, TRAINING, Phase
from growdet.training.recipe import Recipe


@dataclass(frozen=True)
class Data:
    """All that a run reads, numbered by the classes that its model will have."""

    training: Dataset
    validation: Dataset | None
    pool: Pool | None


def teach(
    recipe: Recipe, objective: Objective, data: Data, later: Sequence[Phase] = ()
) -> tuple[Detector, list[Section]]:
    """Train the recipe's model, and leave time for the `later` phases. Also gives what the report should add."""
    run, model, pool = recipe.run, recipe.model, data.pool
    run.say(f"Model: {model.card.architecture} at {model.card.input.size} px, on {run.device}")
    validation = data.validation.labelled if data.validation else []
    held = hold_out(data.training.labelled, run.seed) if pool and not validation else []
    if pool and not (held or validation):
        run.warn("the unlabelled images are not used: too few are labelled to test whether they help")
        pool = None
    if generates := model.family.enrols_by == "generator":
        set_generator(model, False)
    _lay_out(recipe, data, {*later, *[Phase.GENERATOR] * generates}, held, bool(pool))

    sections = []
    if pool:
        model, section = PooledRun(recipe, objective, held, validation).fit(pool)
        sections.append(section)
    else:
        method = objective(model, recipe.start(recipe.dataset.labelled), "training")
        model = Loop(method, recipe.schedule(run.plan.budget(TRAINING)), run).fit()
    return train_generator(model, recipe) if generates else model, sections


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
