"""Which recipe trains which model."""

from growdet.data.dataset import Dataset
from growdet.models.detector import Detector
from growdet.training.augmented import AugmentedRecipe
from growdet.training.cached import CachedRecipe
from growdet.training.classifying import ClassifyingRecipe
from growdet.training.recipe import Recipe
from growdet.training.run import Run
from growdet.training.settings import Settings

RECIPES: dict[str, type[Recipe]] = {
    "cached": CachedRecipe,
    "augmented": AugmentedRecipe,
    "classifying": ClassifyingRecipe,
}


def recipe_for(model: Detector, dataset: Dataset, settings: Settings, run: Run) -> Recipe:
    return RECIPES[model.family.recipe](model, dataset, settings, run)
