"""Cross-validation whose work is not lost: the folds' locators are averaged, and training goes on from there."""

import copy
from collections.abc import Sequence
from pathlib import Path

import torch
import torch.nn.functional as F

from growdet.data.dataset import Sample
from growdet.data.views import View
from growdet.evaluation.estimate import Unseen
from growdet.evaluation.metrics import detection_limit
from growdet.methods.supervised import Objective
from growdet.models.detector import Detector
from growdet.prototypes.support import Examples
from growdet.structures import Floats
from growdet.training import plan
from growdet.training.cached import CachedBatches, CachedRecipe
from growdet.training.distractors import Scored, Trial
from growdet.training.loop import Loop, averaged_tensors
from growdet.training.validation import TESTING, propose_all


def _trained_without(
    hidden: set[Path],
    index: int,
    recipe: CachedRecipe,
    objective: Objective,
    views: list[View],
    stage: plan.Stage,
) -> Detector:
    """A model whose locator and prototypes have seen only the other photos, which `views` show."""
    model = copy.deepcopy(recipe.model)
    model.set_classifier(recipe.support.classifier(recipe.support.without(hidden), tuned=model.classifier))
    method = objective(model, CachedBatches(recipe, views, 10 + index), f"fold {index + 1}")
    method.publishes = False
    return Loop(method, recipe.schedule(recipe.run.plan.budget(stage)), recipe.run).fit()


def cross_validate(
    recipe: CachedRecipe,
    objective: Objective,
    batches: CachedBatches,
    folds: Sequence[Sequence[Sample]],
    shares: plan.Folds,
    trusts_labels: bool = True,
) -> tuple[Unseen | None, list[Scored]]:
    """Test each photo of the folds, and leave the recipe's model at the mean of the folds' models.

    Also gives the distractors that the final model should get. Unless it `trusts_labels`, they may be objects.
    """
    examples, limit = recipe.support.examples.examples, detection_limit(recipe.dataset)
    hidden = [{sample.path for sample in fold} for fold in folds]
    shown = [
        [view for view in batches.views if not any(piece.sample.path in paths for piece in view.pieces)]
        for paths in hidden
    ]
    if any(examples.keys() <= paths for paths in hidden) or not all(shown):
        return None, []  # there was time to read only one fold's objects
    trials = []
    for index, (fold, paths, views) in enumerate(zip(folds, hidden, shown, strict=True)):
        training, scoring = shares.stages(index, len(folds))
        model = _trained_without(paths, index, recipe, objective, views, training)
        budget = recipe.run.plan.budget(scoring)
        photos = propose_all(model, recipe.loader, fold, TESTING, budget, limit, len(folds))
        trials.append(Trial(model.cpu(), photos))
    models = [trial.model for trial in trials]
    with torch.no_grad():
        for mean, *parts in zip(*map(averaged_tensors, [recipe.model, *models]), strict=True):
            mean.copy_(torch.stack(parts).mean(0))

    scored = [(trial.model, photo.sample) for trial in trials for photo in trial.photos]
    untested = {
        label for model in models for label in (model.classifier.counts == 0).nonzero()[:, 0].tolist()
    }
    posteriors = [_posteriors(model, sample, examples.get(sample.path)) for model, sample in scored]
    distractors = [trial.distractors() for trial in trials if trusts_labels and recipe.support.is_new]
    found = [
        boxes
        for at, trial in enumerate(trials)
        for boxes in trial.found(distractors[:at] + distractors[at + 1 :], limit)
    ]
    samples = [sample for _, sample in scored]
    unseen = Unseen(samples, found, "cross-validation", frozenset(untested), posteriors, of_folds=True)
    return unseen, distractors


def _posteriors(model: Detector, sample: Sample, examples: Examples | None) -> Floats:
    """(objects, C) how `model` names the labelled boxes, over all their views. A box in none keeps its label."""
    classifier, labels = model.classifier, torch.from_numpy(sample.boxes.objects.labels)
    table = 50.0 * F.one_hot(labels, len(classifier.counts))
    if examples:
        logits = classifier.logits(examples.embeddings.to(classifier.means)) + classifier.priors
        rows = examples.objects[:, None].expand_as(logits)
        table.scatter_reduce_(0, rows, logits.cpu(), "mean", include_self=False)
    return table.softmax(1).numpy()
