"""The verb `learn`."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Unpack

from growdet.api.closing import SCORING_SHARE, close_run, remember
from growdet.api.model import Model, ModelLike, load
from growdet.api.runs import RunOptions, check_task, open_run, plan_run, read_data
from growdet.api.training import teach
from growdet.data.dataset import Sample
from growdet.errors import GrowdetError
from growdet.evaluation.metrics import evaluate
from growdet.evaluation.report import Section
from growdet.files import PathLike
from growdet.methods import lucir
from growdet.methods.incremental import Past
from growdet.methods.incremental_classifier import ClassifierPast
from growdet.methods.memory import Memory
from growdet.models.card import LEAST_CONFIDENCE
from growdet.models.cosine import cosine_layers
from growdet.models.detector import Detector
from growdet.models.starting import with_classes
from growdet.training.loop import Loop
from growdet.training.recipe import Recipe
from growdet.training.recipes import recipe_for

MOST_COMPARED = 150  # images
COMPARING_SHARE, BALANCING_SHARE = 0.04, 0.08  # of the time
BALANCING_LENGTH = 0.2  # times the steps of learning


def learn(
    model: ModelLike, data: PathLike, *, out: PathLike | None = None, **options: Unpack[RunOptions]
) -> Model:
    """Train DATA's classes into a model and keep its others, in a new run. DATA need not label the old classes."""
    source = load(model)
    name = str(source.path or "a model in memory")
    given = {
        "verb": "learn",
        "data": data,
        "start": name,
        "pgi": False,
        "landmarks": source.card.task == "landmarks",
    }
    settings, run = plan_run(out, given | dict(options))
    if source.path and source.path.resolve().parent == run.folder.resolve():
        raise GrowdetError(
            f"{run.folder} holds the model to learn from, which must stay whole: choose another --out"
        )
    with run.stopping_on_ctrl_c():
        earlier = run.device.place(copy.deepcopy(source.detector))
        read = read_data(settings, run, source.classes)
        check_task(source.card, settings, read)
        before = Memory.beside(source.ancestor, source.classes, read.training.classes)
        place = f", in {before.samples[0].path.parent}" if before.samples else ""
        run.say(f"Memory: {len(before.samples)} images of the {len(source.classes)} earlier classes{place}")
        open_run(settings, run, read.training)
        detector = run.device.place(with_classes(copy.deepcopy(earlier), read.training.classes))
        dataset, held = read.split(run.seed)
        recipe = recipe_for(detector, dataset, settings, run)
        past = (ClassifierPast if source.card.task == "classification" else Past)(
            earlier, before.samples, recipe
        )
        lucir.imprint(recipe, past.old)
        balancing = bool(
            cosine_layers(detector) and before.samples and settings.exemplars(len(before.classes))
        )
        spare = COMPARING_SHARE + balancing * BALANCING_SHARE
        trained, sections = teach(recipe, past.objective, read, held, spare)
        memory = remember(trained, recipe, before)
        if balancing and memory.samples:
            trained = _balanced(trained, past, memory, run.until(BALANCING_SHARE / (spare + SCORING_SHARE)))
        validation = read.validation.labelled if read.validation else []
        sections.append(_before_and_after(earlier, trained, recipe, validation, before.samples))
        return close_run(trained, recipe, read.validation, memory, sections)


def _balanced(model: Detector, past: Past, memory: Memory, until: float) -> Detector:
    recipe = past.recipe
    lesson = past.lesson(copy.deepcopy(model), recipe.feed(memory.samples, 0, stream=4), "balancing")
    schedule = recipe.schedule(until)
    return Loop(
        lucir.Balancing(lesson), replace(schedule, steps=schedule.steps * BALANCING_LENGTH), recipe.run
    ).fit()


def _before_and_after(
    earlier: Detector,
    trained: Detector,
    recipe: Recipe,
    validation: Sequence[Sample],
    memory: Sequence[Sample],
) -> Section:
    old, run = earlier.card.classes, recipe.run
    showing = [sample for sample in validation if (sample.boxes.objects.labels < len(old)).any()]
    samples = showing or memory
    if not samples:
        verdict = "There is no labelled image of the earlier classes to score: give some with --val."
        run.say(verdict)
        return Section("Earlier classes", verdict)
    samples, tables = samples[:: len(samples) // MOST_COMPARED + 1], []
    for model, until in (earlier, run.until(0.3)), (trained, float("inf")):
        samples, found = recipe.detect_all(model, samples, LEAST_CONFIDENCE, "comparing", until)
        truths = [sample.boxes[sample.boxes.labels < len(old)] for sample in samples]
        tables.append(
            evaluate(truths, [boxes[boxes.labels < len(old)] for boxes in found], old, 0.5, model.card.task)
        )
    before, after = tables
    judges = "validation images" if showing else "images of the memory, which both models trained on"
    change = f"AP {100 * before.ap:.1f} before and {100 * after.ap:.1f} after"
    verdict = f"Earlier classes: {change}, on {len(samples)} {judges}."
    run.say(verdict)
    rows = [
        [name, f"{100 * ap:.1f}", f"{100 * after.per_class[name]:.1f}"]
        for name, ap in before.per_class.items()
    ]
    return Section("Earlier classes", verdict, [["Class", "AP before", "AP after"], *rows])
