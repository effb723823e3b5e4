"""The end of a run: the model is scored, given its threshold and stored, and the report is written."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from growdet.data.dataset import Dataset
from growdet.errors import DataError
from growdet.evaluation.matching import comparable
from growdet.evaluation.metrics import Metrics, best_threshold, detection_limit, evaluate
from growdet.evaluation.report import Section, write_report
from growdet.models.detector import Detector
from growdet.training.plan import SCORING
from growdet.training.recipe import Recipe
from growdet.training.run import REPORT_FILE
from growdet.training.validation import detect_all

MOST_SCORED = {True: 500, False: 150}  # images, by whether they were held out
MOST_TILES = 1_000  # scored


def score_and_report(
    model: Detector,
    recipe: Recipe,
    training: Dataset,
    validation: Dataset | None,
    sections: Sequence[Section],
) -> Metrics:
    """It scores for as long as time allows. `validation` must be numbered by the model's classes."""
    run, held_out = recipe.run, validation is not None
    dataset = validation or training
    labelled = dataset.labelled
    tiles = len(recipe.rule.windows(labelled[0].width, labelled[0].height))
    count = min(MOST_SCORED[held_out], MOST_TILES // tiles + 1)
    chosen = [labelled[index] for index in np.random.default_rng(0).permutation(len(labelled))[:count]]
    budget = run.plan.budget(SCORING)
    samples, found = detect_all(model, recipe.loader, chosen, "scoring", budget, detection_limit(dataset))
    if not samples:
        raise DataError(f"no image can be read for scoring; the model is in {run.folder}")

    task = model.card.task
    truths, counts = [sample.boxes for sample in samples], training.box_counts()
    threshold = best_threshold(truths, found, 0.25, task)
    if not held_out:  # a model is surer of the images that it was trained on than it will be of new ones
        threshold = min(0.6 * threshold, 0.25)
    if recipe.settings.verb == "learn":  # the classes that were not taught keep their say
        taught = np.mean([count > 0 for count in counts.values()])
        threshold = taught * threshold + (1 - taught) * model.card.threshold
    card = model.card.after(recipe.settings.verb, images=len(training.labelled), boxes=counts)
    # A classifier always answers.
    model.card = card.but(
        threshold=0.0 if task == "classification" else round(float(np.clip(threshold, 0.1, 0.7)), 3)
    )
    run.save(model)

    part = f"{len(samples)} of the {len(labelled)}" if len(samples) < len(labelled) else str(len(samples))
    scored_on = (
        f"{part} validation images" if held_out else f"{part} training images, which flatters the model"
    )
    metrics = evaluate(truths, found, dataset.classes, model.card.threshold, task)
    facts = {
        "Model": model.card.architecture,
        "Input size": str(model.card.input.size),
        "Training images": str(len(training.labelled)),
        "Device": str(run.device),
        "Time": f"{run.plan.elapsed:.0f} s",
        "Seed": str(run.seed),
    }
    problems = training.problems + (validation.problems if validation else [])
    write_report(
        run.folder / REPORT_FILE,
        title=run.folder.resolve().name,
        facts=facts,
        history=run.history,
        dataset=replace(dataset, samples=samples, problems=problems),
        found=comparable(truths, found, task),
        metrics=metrics,
        threshold=model.card.threshold,
        scored_on=scored_on,
        sections=sections,
    )
    run.say(f"Scored on {scored_on}.")
    return metrics
