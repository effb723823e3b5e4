"""Testing one trained model on labelled photos that it has not seen."""

import copy
from collections.abc import Sequence

import numpy as np

from growdet.data.dataset import Dataset, Sample
from growdet.evaluation.estimate import Unseen
from growdet.evaluation.metrics import detection_limit
from growdet.models.detector import Detector
from growdet.models.estimate import Source
from growdet.training.distractors import Scored, Trial
from growdet.training.plan import Stage
from growdet.training.recipe import Recipe
from growdet.training.validation import TESTING, detect_all, propose_all

MOST_TILES, MOST_SEARCHED = 500, 150  # that are scored, and that are searched for distractors
SEARCH_SHARE = 0.35  # of the stage


def _some(samples: Sequence[Sample], recipe: Recipe, most_tiles: int) -> list[Sample]:
    tiles = len(recipe.rule.windows(samples[0].width, samples[0].height))
    order = np.random.default_rng(0).permutation(len(samples))
    return [samples[index] for index in order[: max(3, most_tiles // tiles)]]


def tested(
    model: Detector, recipe: Recipe, dataset: Dataset, source: Source, stage: Stage
) -> tuple[Unseen, list[Scored]]:
    """What it finds in as many of the images as there is time for, and any distractors that it should then get."""
    plan, samples = recipe.run.plan, _some(dataset.labelled, recipe, MOST_TILES)
    budget, limit = plan.budget(stage), detection_limit(dataset)
    if not (recipe.support and model.family.proposes):
        return Unseen(*detect_all(model, recipe.loader, samples, TESTING, budget, limit), source), []
    on_cpu, distractors = copy.deepcopy(model).cpu(), []
    if recipe.support.is_new:
        taught = [each for each in recipe.dataset.labelled if each.path in recipe.support.photos]
        search = plan.budget(stage._replace(share=SEARCH_SHARE * stage.share))
        photos = propose_all(
            model, recipe.loader, _some(taught, recipe, MOST_SEARCHED), "finding its mistakes", search, limit
        )
        distractors = [Trial(on_cpu, photos).distractors()]
    trial = Trial(on_cpu, propose_all(model, recipe.loader, samples, TESTING, budget, limit))
    found = trial.found(distractors, limit)
    return Unseen([each.sample for each in trial.photos], found, source), distractors
