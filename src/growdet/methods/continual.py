"""LUCIR's phases: imprint the new classes, train, choose exemplars, balance, and compare with the earlier model."""

import copy
from collections.abc import Sequence
from itertools import chain, zip_longest

from growdet.data.dataset import Sample, by_class
from growdet.evaluation.metrics import evaluate
from growdet.evaluation.report import Section
from growdet.methods import lucir
from growdet.methods.incremental import Past
from growdet.methods.incremental_classifier import ClassifierPast
from growdet.methods.memory import Memory
from growdet.methods.self_test import Retention, announce, of_stored_examples
from growdet.methods.teaching import Data, Taught, teach
from growdet.models.cosine import cosine_layers
from growdet.models.detector import Detector
from growdet.training import plan
from growdet.training.loop import Loop
from growdet.training.plan import Budget, Phase
from growdet.training.recipe import Recipe
from growdet.training.validation import detect_all

MOST_COMPARED = 150  # images


def learn_after(earlier: Detector, before: Memory, recipe: Recipe, data: Data) -> tuple[Taught, Memory]:
    """Train the recipe's model, which is `earlier` with room for the new classes."""
    run = recipe.run
    past = (ClassifierPast if earlier.card.task == "classification" else Past)(
        earlier, before.samples, recipe
    )
    lucir.imprint(recipe, past.old)
    balances = bool(
        cosine_layers(recipe.model) and before.samples and recipe.settings.exemplars(len(before.classes))
    )
    taught = teach(recipe, past.objective, data, [Phase.COMPARING, *[Phase.BALANCING] * balances])
    model = taught.model
    memory = before.with_exemplars(model, recipe, data.training.labelled)
    if balances and memory.samples:
        lesson = past.lesson(
            copy.deepcopy(model), recipe.batches(memory.samples, Budget(), stream=4), "balancing"
        )
        model = Loop(lucir.Balancing(lesson), recipe.schedule(run.plan.budget(plan.BALANCING)), run).fit()
    validation = data.validation.labelled if data.validation else []
    section = _before_and_after(earlier, model, recipe, validation, before.samples)
    return Taught(model, taught.unseen, [*taught.sections, section]), memory


def _before_and_after(
    earlier: Detector,
    trained: Detector,
    recipe: Recipe,
    validation: Sequence[Sample],
    memory: Sequence[Sample],
) -> Section:
    """Each earlier class is tested on the best evidence that there is for it."""
    old, run = earlier.card.classes, recipe.run
    validated = {label: each for label, each in by_class(validation).items() if label < len(old)}
    remembered = {label: each for label, each in by_class(memory).items() if label < len(old)}
    showing = remembered | validated
    samples = [sample for sample in dict.fromkeys(chain(*zip_longest(*showing.values()))) if sample]
    budget, sightings = run.plan.budget(plan.COMPARING), []
    first = {each[0] for each in showing.values()}  # these show every class, and are never skipped
    for model in earlier, trained:
        seen, found = detect_all(
            model, recipe.loader, samples[:MOST_COMPARED], "comparing", budget, least=len(first)
        )
        samples, budget = seen, Budget()
        sightings.append(dict(zip(seen, found, strict=True)))

    by_name = (
        {each.name: each for each in of_stored_examples(earlier, trained)} if earlier.family.proposes else {}
    )
    for labels, kind in (
        (remembered, "objects in the memory"),
        (validated, "objects in the validation photos"),
    ):
        tested = [sample for sample in samples if (sample in validation) == (labels is validated)]
        before, after = (
            evaluate(
                [s.boxes for s in tested],
                [found[s] for s in tested],
                _names(tested, trained),
                card.threshold,
                card.task,
            )
            for found, card in zip(sightings, (earlier.card, trained.card), strict=True)
        )
        for name in (old[label] for label in labels if old[label] in before.per_class):
            recalls = before.per_class_recall[name], after.per_class_recall[name]
            on_photos = Retention(name, *recalls, before.per_class_counts[name].objects, kind)
            if labels is validated or not (name in by_name and by_name[name].suffers):
                by_name[name] = on_photos
    results = [by_name[name] for name in old if name in by_name]
    verdict = announce(results, "add photos of it to the data, and learn again", run.watcher)
    if untested := [name for name in old if name not in by_name]:
        run.say(note := f"No photo shows {', '.join(untested)}: give some with --val to test them.")
        verdict += f" {note}"
    rows = [
        [each.name, f"{each.objects} {each.tested_on}", f"{100 * (each.after - each.before):+.0f}"]
        for each in results
    ]
    text = f"{verdict} Both models were taught the memory, so it shows only a gross loss."
    return Section("Earlier classes", text, [["Class", "Tested on", "Change in recall, in points"], *rows])


def _names(samples: Sequence[Sample], model: Detector) -> list[str]:
    """The model's classes, and a place for any more that validation labels."""
    count = 1 + max((int(sample.boxes.labels.max(initial=0)) for sample in samples), default=0)
    return [*model.card.classes, *map(str, range(len(model.card.classes), count))]
