"""The end of a run: its memory, its threshold and its report."""

import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from growdet.api.model import Model
from growdet.api.scoring import detection_limit
from growdet.data.dataset import Dataset
from growdet.errors import DataError
from growdet.evaluation.matching import comparable
from growdet.evaluation.metrics import Metrics, best_threshold, evaluate
from growdet.evaluation.report import Section, write_report
from growdet.methods import lucir
from growdet.methods.memory import Memory
from growdet.models.card import LEAST_CONFIDENCE, Card
from growdet.models.detector import Detector
from growdet.models.heads.classifier import ClassifierHead
from growdet.models.locating import MODEL_FILE
from growdet.training.recipe import Recipe
from growdet.training.run import REPORT_FILE

MOST_SCORED = {True: 500, False: 150}  # images, by whether they were held out
MOST_TILES = 1_000  # scored
SCORING_SHARE = 0.08  # of the time


def training_part(recipe: Recipe, validation: Dataset | None) -> float:
    """The share of the whole time after which `close_run` must begin."""
    run, dataset = recipe.run, recipe.dataset
    if run.deadline is None:
        return 1.0
    classes = len(dataset.classes)
    remembered = min(len(dataset.labelled), recipe.settings.exemplars(classes) * classes)
    fixed = (2 + recipe.seconds_a_memory * remembered) / (run.deadline - run.started)
    return 1 - min(0.3, fixed + (SCORING_SHARE if validation or recipe.rule.tile else 0.03))


def remember(model: Detector, recipe: Recipe, before: Memory) -> Memory:
    """The run's memory: what was remembered `before`, and exemplars of the recipe's images."""
    count, until = recipe.settings.exemplars(len(before.classes)), recipe.run.until(0.3)
    return recipe.run.team.agree(lambda: before.with_exemplars(model, recipe, count, until))


def close_run(
    model: Detector,
    recipe: Recipe,
    validation: Dataset | None,
    memory: Memory,
    sections: Sequence[Section] = (),
) -> Model:
    """`validation` must be numbered by the model's classes."""
    run = recipe.run
    if isinstance(model.head, ClassifierHead):
        model.head.exemplar_means.zero_()
        for found in lucir.features_at_objects(model, recipe, memory.samples):
            model.head.exemplar_means.copy_(lucir.unit_means(found, len(memory.classes)))

    def close() -> tuple[Card, Metrics]:
        memory.write(run.folder, recipe.rule)
        metrics = _score(model, recipe, validation, sections)
        return model.card, metrics

    model.card, metrics = run.team.agree(close)
    result = Model(model.cpu(), run.folder / MODEL_FILE, str(run.device.torch_device), run.device.precision)
    result.metrics = metrics
    return result


def _score(
    model: Detector, recipe: Recipe, validation: Dataset | None, sections: Sequence[Section]
) -> Metrics:
    """Score the model for as long as time allows, store it with its threshold, and write the report."""
    run, held_out = recipe.run, validation is not None
    dataset = validation or recipe.dataset
    labelled = dataset.labelled
    tiles = len(recipe.rule.windows(labelled[0].width, labelled[0].height))
    count = min(MOST_SCORED[held_out], MOST_TILES // tiles + 1)
    chosen = [labelled[index] for index in np.random.default_rng(0).permutation(len(labelled))[:count]]
    until = run.by(1.0) - 1
    samples, found = recipe.detect_all(
        model, chosen, LEAST_CONFIDENCE, "scoring", until, detection_limit(dataset)
    )
    if not samples:
        raise DataError(f"no image can be read for scoring; the model is in {run.folder}")

    task = model.card.task
    truths, counts = [sample.boxes for sample in samples], recipe.dataset.box_counts()
    threshold = best_threshold(truths, found, 0.25, task)
    if not held_out:  # a model is surer of the images that it was trained on than it will be of new ones
        threshold = min(0.6 * threshold, 0.25)
    if recipe.settings.verb == "learn":  # the classes that were not taught keep their say
        taught = np.mean([count > 0 for count in counts.values()])
        threshold = taught * threshold + (1 - taught) * model.card.threshold
    card = model.card.after(recipe.settings.verb, images=len(recipe.dataset.labelled), boxes=counts)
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
        "Training images": str(len(recipe.dataset.labelled)),
        "Device": str(run.device),
        "Time": f"{time.monotonic() - run.started:.0f} s",
        "Seed": str(run.seed),
    }
    problems = recipe.dataset.problems + (validation.problems if validation else [])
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
