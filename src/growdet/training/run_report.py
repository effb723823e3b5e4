"""What a run puts into its report."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from statistics import median

from growdet.data.dataset import Dataset
from growdet.evaluation.advice import Effort, advise
from growdet.evaluation.estimate import Unseen
from growdet.evaluation.metrics import Metrics
from growdet.evaluation.report import Section, write_report
from growdet.models.card import Card
from growdet.models.detector import Detector
from growdet.training.augmented import AugmentedRecipe
from growdet.training.recipe import Recipe
from growdet.training.run import REPORT_FILE


def with_advice(
    metrics: Metrics, unseen: Unseen, classes: Sequence[str], card: Card, recipe: Recipe
) -> Metrics:
    settings = recipe.settings
    effort = Effort(recipe.run.history, settings.minutes, settings.epochs, _useful_minutes(recipe))
    return replace(metrics, advice=advise(unseen, metrics, classes, card.input, card.task, effort))


def _useful_minutes(recipe: Recipe) -> float:
    minutes, history = recipe.settings.minutes, recipe.run.history
    if not (minutes and history):
        return 0.0
    if isinstance(recipe, AugmentedRecipe):  # by the run's own pace: timing a large network takes seconds
        paces = [
            (later["seconds"] - row["seconds"]) / max(1, later["step"] - row["step"])
            for row, later in pairwise(history)
        ]
        views = recipe.usual_epochs * len(recipe.dataset.labelled)
        return median(paces or [0]) * views / (recipe.views_a_step * recipe.run.group.size) / 60
    return recipe.useful_seconds() / 60


def write_run_report(
    model: Detector,
    recipe: Recipe,
    training: Dataset,
    unseen: Unseen | None,
    metrics: Metrics | None,
    sections: Sequence[Section],
) -> None:
    """`unseen` has calibrated scores, and `metrics` are its own. Both are None if too few photos could be tested."""
    run, card = recipe.run, model.card
    facts = {
        "Model": card.architecture,
        "Input size": str(card.input.size),
        "Training images": str(len(training.labelled)),
        "Device": str(run.device),
        "Time": f"{run.plan.elapsed:.0f} s",
        "Seed": str(run.seed),
    }
    write_report(
        run.folder / REPORT_FILE,
        title=run.folder.resolve().name,
        facts=facts,
        card=card,
        unseen=unseen,
        metrics=metrics,
        problems=training.problems,
        history=run.history,
        sections=sections,
    )
