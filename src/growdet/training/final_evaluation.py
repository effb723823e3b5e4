"""The end of a run: the model gets its calibration, threshold and estimate from photos that it has not seen."""

from collections.abc import Sequence
from dataclasses import replace

from growdet.data.dataset import Dataset
from growdet.data.folds import checksums
from growdet.evaluation.estimate import Unseen, assess
from growdet.evaluation.metrics import Metrics
from growdet.evaluation.report import Section
from growdet.models.detector import Detector
from growdet.structures.duplicates import nested_classes
from growdet.training.distractors import give_distractors
from growdet.training.plan import SCORING
from growdet.training.recipe import Recipe
from growdet.training.run_report import with_advice, write_run_report
from growdet.training.testing import tested

MOST_NOTED = (
    1_000  # training photos that a card names; a model that was taught more gains little from any one
)


def evaluate_and_report(
    model: Detector,
    recipe: Recipe,
    training: Dataset,
    validation: Dataset | None,
    unseen: Unseen | None,
    sections: Sequence[Section],
) -> Metrics | None:
    """Store the model and its report. With no `unseen`, it is tested on `validation`, which has its numbering.

    Gives the scores, or None if too few photos could be tested.
    """
    noted = {
        each for sample in training.labelled[:MOST_NOTED] for each in checksums(sample, training.classes)
    }
    card = model.card.after(recipe.settings.verb, images=len(training.labelled), boxes=training.box_counts())
    model.card = card.also_trained_on(noted)
    model.card = model.card.also_nested(
        nested_classes(each.boxes.objects for each in training.labelled[:MOST_NOTED])
    )
    if validation and not unseen:
        unseen, distractors = tested(model, recipe, validation, "validation", SCORING)
        give_distractors(model, distractors)
    if recipe.support:
        recipe.support.add_probes(model)
    classes, metrics = (validation or training).classes, None
    if unseen and unseen.suffices:
        model.card, unseen, metrics = assess(model.card, unseen, classes)
        metrics = with_advice(metrics, unseen, classes, model.card, recipe)
    if recipe.settings.model_labelled:
        model.card, metrics = model.card.but(estimate=None), None
    if model.card.task == "classification":  # a classifier always answers
        model.card = model.card.but(threshold=0.0)
    recipe.run.save(model)
    problems = training.problems + (validation.problems if validation else [])
    whole = replace(training, classes=classes, problems=problems)
    write_run_report(model, recipe, whole, unseen if metrics else None, metrics, sections)
    return metrics
