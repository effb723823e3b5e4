"""The training behind an audit of labels, for `check --audit` and the page. No model is kept."""

import tempfile
import threading
from pathlib import Path

import torch

from growdet.data.dataset import Dataset
from growdet.data.folds import FOLDS, near_copies, split_folds
from growdet.errors import DataError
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
    dataset: Dataset, plan: Plan, device: Device, watcher: Watcher, stop: threading.Event
) -> tuple[Card, Unseen]:
    """The card of the folds' models, and their raw predictions."""
    settings = Settings.checked(verb="train", data="", minutes=plan.seconds and plan.seconds / 60)
    folds = (
        split_folds(near_copies(dataset.samples, dataset.crops), FOLDS, settings.seed)
        if dataset.samples
        else []
    )
    if not folds:
        raise DataError(f"an audit needs {FOLDS} different photos that have boxes and are fully labelled")
    torch.manual_seed(settings.seed)
    plan.lay_out(set(), memory_seconds=0, encodes_to_score=False)
    with tempfile.TemporaryDirectory(prefix="growdet-") as folder:
        run = Run(Path(folder), device, settings.seed, watcher, stop, plan)
        model = device.place(starting_model(None, None, dataset.classes))
        recipe = CachedRecipe(model, dataset, settings, run)
        unseen, _ = cross_validate(
            recipe, Supervised, recipe.start(dataset.samples, folds), folds, AUDIT_FOLDS, trusts_labels=False
        )
    if not (unseen and unseen.suffices):
        raise DataError("too few photos could be read for an audit: give it more --minutes")
    return model.card, unseen
