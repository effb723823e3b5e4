"""The training behind an audit of labels, for `check --audit` and the page. No model is kept."""

import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path

from growdet.data.dataset import Dataset, Sample
from growdet.evaluation.estimate import Unseen
from growdet.methods.cross_validation import cross_validate
from growdet.methods.supervised import Supervised
from growdet.models.card import Card
from growdet.models.device import Device
from growdet.models.starting import starting_model
from growdet.progress import Watcher
from growdet.training.cached import CachedRecipe
from growdet.training.plan import AUDIT_FOLDS, Plan
from growdet.training.run import Run
from growdet.training.settings import Settings


def out_of_fold(
    dataset: Dataset,
    folds: Sequence[Sequence[Sample]],
    settings: Settings,
    plan: Plan,
    device: Device,
    watcher: Watcher,
    stop: threading.Event,
) -> tuple[Card, Unseen | None]:
    """The card of the folds' models, and their raw predictions, which are None if too few photos could be read."""
    plan.lay_out(set(), memory_seconds=0, encodes_to_score=False)
    with tempfile.TemporaryDirectory(prefix="growdet-") as folder:
        run = Run(Path(folder), device, settings.seed, watcher, stop, plan)
        model = device.place(starting_model(None, None, dataset.classes))
        recipe = CachedRecipe(model, dataset, settings, run)
        unseen, _ = cross_validate(
            recipe, Supervised, recipe.start(dataset.samples, folds), folds, AUDIT_FOLDS
        )
    return model.card, unseen
