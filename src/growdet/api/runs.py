"""What `train` and `learn` share: opening a run folder, and closing it with a threshold and a report."""

import itertools
import json
import math
import shutil
import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from growdet.api.data import DataOptions, introduce
from growdet.api.model import Model
from growdet.api.scoring import detection_limit
from growdet.data.dataset import Dataset
from growdet.data.reading import read_dataset, read_validation
from growdet.errors import DataError, GrowdetError
from growdet.evaluation.metrics import best_threshold, evaluate
from growdet.evaluation.report import Section, write_report
from growdet.files import PathLike, refuse_existing, write_atomic
from growdet.models.card import LEAST_CONFIDENCE
from growdet.models.detector import Detector
from growdet.models.device import Device
from growdet.models.locating import MODEL_FILE
from growdet.progress import SILENT, Watcher
from growdet.training.recipe import Recipe
from growdet.training.run import CHECKPOINTS, LOG_FILE, PLAN_FILE, Run
from growdet.training.settings import Settings

SETTINGS_FILE = "settings.json"
REPORT_FILE = "report.html"
MOST_SCORED = {True: 500, False: 150}  # images, by whether they were held out


class RunOptions(DataOptions, total=False):
    val: PathLike | None
    minutes: float | None
    epochs: int | None
    imgsz: int | None
    batch: int | None
    seed: int
    resume: bool
    overwrite: bool
    device: str | None
    precision: str | None
    watcher: Watcher
    stop: threading.Event  # set it from another thread to end the run as Ctrl-C would
    started: float  # by time.monotonic, if `minutes` began before this call


def _as_text(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_as_text(each) for each in value]
    return str(value) if isinstance(value, Path) else value


def plan_run(out: PathLike | None, options: dict[str, Any]) -> tuple[Settings, Run]:
    """Check the options and start the clock. Nothing is written yet."""
    numbered = (Path("runs", f"{options['verb']}-{number}") for number in itertools.count(1))
    folder = Path(out) if out else next(path for path in numbered if not path.exists())
    started = options.pop("started", time.monotonic())
    watcher, stop = options.pop("watcher", SILENT), options.pop("stop", threading.Event())
    device = Device.choose(options.pop("device", None), options.pop("precision", None))
    resume, overwrite = options.pop("resume", False), options.pop("overwrite", False)
    given = {name: _as_text(value) for name, value in options.items() if value not in (None, [])}
    resumed = resume and (folder / SETTINGS_FILE).is_file()
    if resumed:
        settings = Settings.resumed(folder / SETTINGS_FILE, given)
        if (folder / LOG_FILE).exists() and (rows := (folder / LOG_FILE).read_bytes().splitlines()):
            started -= json.loads(rows[-1])["seconds"]
    else:
        settings = Settings.checked(**given)
        if folder.is_file():
            raise GrowdetError(f"{folder} is a file, and a run needs a folder: choose another --out")
        refuse_existing(folder, overwrite)
    torch.manual_seed(settings.seed)
    deadline = started + 60 * settings.minutes if settings.minutes else None
    return settings, Run(folder, device, settings.seed, watcher, stop, started, deadline, resumed)


def read_training_data(settings: Settings, run: Run) -> tuple[Dataset, Dataset | None]:
    """The training split, and the validation split if there is one."""
    shared: DataOptions = {
        "classes": settings.classes,
        "images": settings.images,
        "stored_frame": settings.stored_frame,
    }
    dataset = read_dataset(settings.data, **(shared | {"split": settings.split}))
    introduce("Training", dataset, run.watcher)
    counts = dataset.box_counts()
    if not any(counts.values()):
        raise DataError(f"{settings.data} has no boxes to learn from")
    if missing := [name for name, count in counts.items() if not count]:
        run.watcher.warn(
            f"no training box shows {', '.join(missing)}: the model cannot learn it from this data"
        )
    if settings.val:
        validation: Dataset | None = read_dataset(
            settings.val, purpose="eval", stored_frame=settings.stored_frame
        )
    else:
        validation = read_validation(settings.data, **(shared | {"split": settings.split}))
    if validation:
        introduce("Validation", validation, run.watcher)
    return dataset, validation


def open_run(settings: Settings, run: Run, dataset: Dataset) -> None:
    """Make the folder. Of an earlier run in it only what a run writes is removed, and its model goes last."""
    if not run.resumed:
        shutil.rmtree(run.folder / CHECKPOINTS, ignore_errors=True)
        for name in (PLAN_FILE, LOG_FILE, REPORT_FILE):
            (run.folder / name).unlink(missing_ok=True)
        write_atomic(run.folder / SETTINGS_FILE, settings.model_dump_json(indent=2) + "\n")
    summary = {"images": len(dataset.labelled), "boxes": dataset.box_counts()}
    if run.decide("data", lambda: summary) != summary:
        raise DataError(f"{settings.data} has changed since {run.folder} began: start again with --overwrite")


def training_share(run: Run, validation: Dataset | None) -> float:
    """The share of the time left that is not needed for `close_run`."""
    if run.deadline is None:
        return 1.0
    kept = (0.09 if validation else 0.04) * (run.deadline - run.started) + 1
    return max(0.0, 1 - kept / max(run.deadline - time.monotonic(), 1e-3))


def close_run(
    model: Detector, recipe: Recipe, validation: Dataset | None, sections: Sequence[Section] = ()
) -> Model:
    """Score the model for as long as time allows, store its threshold, and write the report.

    `validation` must be numbered by the model's classes.
    """
    run, held_out = recipe.run, validation is not None
    dataset = validation or recipe.dataset
    order = np.random.default_rng(0).permutation(len(dataset.labelled))[: MOST_SCORED[held_out]]
    labelled, limit = dataset.labelled, detection_limit(dataset)
    until = math.inf if run.deadline is None else run.deadline - 1
    samples, found = [], []
    for sample in (labelled[index] for index in order):
        run.advance("scoring", len(samples) / len(order))
        try:
            found.append(recipe.detect(model, sample, LEAST_CONFIDENCE, limit))
            samples.append(sample)
        except DataError as error:
            run.watcher.warn(f"skipped: {error}")
        if samples and time.monotonic() > until:
            break

    truths = [sample.boxes for sample in samples]
    # A model is surer of the images that it was trained on than it will be of new ones.
    threshold = best_threshold(truths, found, 0.25) * (1.0 if held_out else 0.75)
    card = model.card.after(
        recipe.settings.verb, images=len(recipe.dataset.labelled), boxes=recipe.dataset.box_counts()
    )
    model.card = card.but(threshold=round(float(np.clip(threshold, 0.1, 0.7)), 3))
    run.save(model)

    part = f"{len(samples)} of the {len(labelled)}" if len(samples) < len(labelled) else str(len(samples))
    scored_on = (
        f"{part} validation images" if held_out else f"{part} training images, which flatters the model"
    )
    metrics = evaluate(truths, found, dataset.classes, model.card.threshold)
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
        found=found,
        metrics=metrics,
        threshold=model.card.threshold,
        scored_on=scored_on,
        sections=sections,
    )
    run.say(f"Scored on {scored_on}.")
    result = Model(model.cpu(), run.folder / MODEL_FILE, str(run.device.torch_device), run.device.precision)
    result.metrics = metrics
    return result
