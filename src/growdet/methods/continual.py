"""LUCIR's phases: imprint the new classes, train, choose exemplars, balance, and compare with the earlier model."""

import copy
from collections.abc import Sequence

from growdet.data.dataset import Sample
from growdet.evaluation.metrics import evaluate
from growdet.evaluation.report import Section
from growdet.methods import lucir
from growdet.methods.incremental import Past
from growdet.methods.incremental_classifier import ClassifierPast
from growdet.methods.memory import Memory
from growdet.methods.teaching import Data, teach
from growdet.models.cosine import cosine_layers
from growdet.models.detector import Detector
from growdet.training import plan
from growdet.training.loop import Loop
from growdet.training.plan import Budget, Phase
from growdet.training.recipe import Recipe
from growdet.training.validation import detect_all

MOST_COMPARED = 150  # images


def learn_after(
    earlier: Detector, before: Memory, recipe: Recipe, data: Data
) -> tuple[Detector, Memory, list[Section]]:
    """Train the recipe's model, which is `earlier` with room for the new classes."""
    run = recipe.run
    past = (ClassifierPast if earlier.card.task == "classification" else Past)(
        earlier, before.samples, recipe
    )
    lucir.imprint(recipe, past.old)
    balances = bool(
        cosine_layers(recipe.model) and before.samples and recipe.settings.exemplars(len(before.classes))
    )
    model, sections = teach(recipe, past.objective, data, [Phase.COMPARING, *[Phase.BALANCING] * balances])
    memory = before.with_exemplars(model, recipe, data.training.labelled)
    if balances and memory.samples:
        lesson = past.lesson(
            copy.deepcopy(model), recipe.batches(memory.samples, Budget(), stream=4), "balancing"
        )
        model = Loop(lucir.Balancing(lesson), recipe.schedule(run.plan.budget(plan.BALANCING)), run).fit()
    validation = data.validation.labelled if data.validation else []
    return model, memory, [*sections, _before_and_after(earlier, model, recipe, validation, before.samples)]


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
    for model, budget in (earlier, run.plan.budget(plan.COMPARING)), (trained, None):
        samples, found = detect_all(model, recipe.loader, samples, "comparing", budget)
        truths = [sample.boxes[sample.boxes.labels < len(old)] for sample in samples]
        tables.append(
            evaluate(truths, [boxes[boxes.labels < len(old)] for boxes in found], old, 0.5, model.card.task)
        )
    before, after = tables
    images = "validation images" if showing else "images of the memory, which both models trained on"
    change = f"AP {100 * before.ap:.1f} before and {100 * after.ap:.1f} after"
    verdict = f"Earlier classes: {change}, on {len(samples)} {images}."
    run.say(verdict)
    rows = [
        [name, f"{100 * ap:.1f}", f"{100 * after.per_class[name]:.1f}"]
        for name, ap in before.per_class.items()
    ]
    return Section("Earlier classes", verdict, [["Class", "AP before", "AP after"], *rows])
