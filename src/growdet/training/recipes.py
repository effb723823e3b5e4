"""Which recipe trains which model."""

from growdet.data.dataset import Dataset
from growdet.models.detector import Detector
from growdet.models.heads.yolo import YoloHead
from growdet.training.augmented import AugmentedRecipe
from growdet.training.cached import CachedRecipe
from growdet.training.recipe import Recipe
from growdet.training.run import Run
from growdet.training.settings import Settings


def recipe_for(model: Detector, dataset: Dataset, settings: Settings, run: Run) -> Recipe:
    recipe = AugmentedRecipe if isinstance(model.head, YoloHead) else CachedRecipe
    return recipe(model, dataset, settings, run)
