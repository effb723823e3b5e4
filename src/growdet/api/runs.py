"""How `train` and `learn` begin and end: their options, their data and their run folder."""

import hashlib
import itertools
import json
import os
import shutil
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from growdet.api import ancestry
from growdet.api.data import introduce
from growdet.api.model import Model
from growdet.api.scoring import numbered_as
from growdet.data.dataset import Dataset
from growdet.data.folds import copy_test
from growdet.data.inputs import Inputs
from growdet.data.output_folder import OutputFolder
from growdet.data.pool import Pool
from growdet.data.reading import read_dataset, read_validation
from growdet.errors import DataError, GrowdetError
from growdet.evaluation.metrics import Metrics
from growdet.files import PathLike, files_under, write_atomic
from growdet.methods import lucir
from growdet.methods.enrolment import refuse_near_names, spelt_like
from growdet.methods.memory import Memory
from growdet.methods.semi_supervised import ALONE_FILE, POOLED_FILE
from growdet.methods.teaching import Data, Taught
from growdet.models.card import Card
from growdet.models.detector import Detector
from growdet.models.device import Device
from growdet.models.file import load_detector
from growdet.models.locating import MEMORY_FOLDER, MODEL_FILE
from growdet.models.resnets import set_exemplar_means
from growdet.progress import SILENT, Follower
from growdet.training.final_evaluation import evaluate_and_report
from growdet.training.plan import Plan
from growdet.training.process_group import ProcessGroup
from growdet.training.recipe import Recipe
from growdet.training.run import CHECKPOINTS, LOG_FILE, PLAN_FILE, REPORT_FILE, SETTINGS_FILE, Run, read_rows
from growdet.training.settings import Settings

RUN_FILES = (
    PLAN_FILE,
    LOG_FILE,
    REPORT_FILE,
    ALONE_FILE,
    POOLED_FILE,
    CHECKPOINTS,
    MEMORY_FOLDER,
    MODEL_FILE,
    SETTINGS_FILE,
)
LOCK_FILE = ".lock"
LEAST_OWN_POOL = 0.5  # images with no label file make a pool alone if there are so many for each labelled one


def _as_text(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_as_text(each) for each in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _run_files(folder: Path) -> list[str]:
    """Those that a run wrote. A run is known by its settings."""
    with suppress(OSError, ValueError, TypeError, KeyError):
        if json.loads((folder / SETTINGS_FILE).read_bytes())["verb"] in ("train", "learn"):
            return [file for name in RUN_FILES for file in files_under(folder / name)]
    return []


def plan_run(
    out: PathLike | None, options: dict[str, Any], models: Sequence[Path] = ()
) -> tuple[Settings, Run]:
    """Check the options and start the clock. Nothing is written yet. `models` are files that the run reads."""
    started, group = options.pop("started", None) or time.monotonic(), ProcessGroup.join()
    watcher, stop = options.pop("watcher", SILENT), options.pop("stop", None) or threading.Event()
    device = Device.choose(options.pop("device", None), options.pop("precision", None))
    resume, overwrite = options.pop("resume", False), options.pop("overwrite", False)
    given = {name: _as_text(value) for name, value in options.items() if value not in (None, [])}
    if isinstance(given.get("unlabeled"), str):
        given["unlabeled"] = [given["unlabeled"]]

    def inspect() -> tuple[Path, Settings, bool, float]:
        """The folder, the settings, whether the run has begun, and the seconds that it has spent."""
        numbered = (Path("runs", f"{options['verb']}-{number}") for number in itertools.count(1))
        folder = Path(out) if out else next(path for path in numbered if not path.exists())
        if resume and (folder / SETTINGS_FILE).is_file():
            read_rows(folder / PLAN_FILE)
            spent = max((row.get("seconds", 0) for row in read_rows(folder / LOG_FILE)), default=0)
            return folder, Settings.resumed(folder / SETTINGS_FILE, given), True, spent
        settings = Settings.checked(**given)
        data = [settings.data, settings.val, *settings.unlabeled]
        inputs = Inputs(models, data, settings.images, settings.unlabeled)
        OutputFolder(folder, inputs, _run_files).claim(RUN_FILES, overwrite)
        return folder, settings, False, 0

    folder, settings, resumed, spent = group.agree(inspect)
    torch.manual_seed(settings.seed)
    plan = Plan(started - spent, settings.minutes and 60 * settings.minutes)
    watcher = watcher if group.is_rank_zero else Follower()
    return settings, Run(folder, device, settings.seed, watcher, stop, plan, resumed, overwrite, group)


def finished_model(run: Run) -> Model | None:
    """The model of a resumed run that has nothing left to do. It stays as it is."""

    def is_finished() -> bool:
        if (run.folder / REPORT_FILE).exists() or any(
            "finished" in plan for plan in read_rows(run.folder / PLAN_FILE)
        ):
            return True
        if (run.folder / LOG_FILE).exists() and not run.has_checkpoints:
            raise GrowdetError(
                f"{run.folder} has lost its checkpoints, so it cannot go on: use its model as it is, or train again"
            )
        return False

    if not (run.resumed and run.group.agree(is_finished)):
        return None
    run.say(f"{run.folder} is finished, and stays as it is.")
    return _as_model(run.group.agree(lambda: load_detector(run.folder / MODEL_FILE)), run)


def as_begun(detector: Detector, run: Run) -> Detector:
    """`detector` on the run's device, with the locator that a resumed run began with: 0.1.0's base had another."""
    if run.resumed and detector.family.proposes:
        path = run.folder / MODEL_FILE
        begun = run.group.agree(
            lambda: load_detector(path) if run.has_checkpoints and path.exists() else None
        )
        if begun and begun.card.options != detector.card.options:
            begun.set_classifier(detector.classifier)
            begun.card, detector = detector.card.but(options=begun.card.options), begun
    return run.device.place(detector)


def _as_model(detector: Detector, run: Run) -> Model:
    return Model(detector.cpu(), run.folder / MODEL_FILE, str(run.device.torch_device), run.device.precision)


def read_data(
    settings: Settings,
    run: Run,
    earlier: Sequence[str],
    any_pool: bool = False,
    learner: Detector | None = None,
) -> Data:
    """`earlier` are the classes of a model that teaches or learns. They come first, and DATA may lack them.

    `learner` is the model that learns, if they are its classes.
    """
    shared: dict[str, Any] = {
        "landmarks": settings.landmarks,
        "split": settings.split,
        "classes": settings.classes,
        "images": settings.images,
        "stored_frame": settings.stored_frame,
    }
    dataset = read_dataset(settings.data, **shared)
    introduce("Training", dataset, run.watcher)
    counts = dataset.box_counts()
    if not any(counts.values()):
        raise DataError(f"{settings.data} has no boxes to learn from")
    shown = [name for name, count in counts.items() if count]
    earlier = spelt_like(learner, shown) if learner else earlier
    refuse_near_names(earlier, shown)
    if missing := [name for name in counts if name not in shown and name not in earlier]:
        run.warn(f"no training box shows {', '.join(missing)}: the model cannot learn it from this data")
    classes = list(dict.fromkeys([*earlier, *dataset.classes]))

    def labelling_only(dataset: Dataset) -> Dataset:
        """A list of names often runs on past what was labelled, so an earlier class with no box is unknown."""
        names = [name for name, count in dataset.box_counts().items() if count or name not in earlier]
        return dataset.with_known(names) if earlier and set(classes) - set(names) else dataset

    if settings.val:
        validation: Dataset | None = read_dataset(
            settings.val, purpose="eval", stored_frame=settings.stored_frame, landmarks=settings.landmarks
        )
    else:
        # --classes chooses what is taught. The earlier classes are scored too, to see whether they are kept.
        shared["classes"] = settings.classes and list(dict.fromkeys([*settings.classes, *earlier]))
        validation = read_validation(settings.data, **shared)
    validation = validation and _without_copies(validation, dataset, run)
    if validation:
        introduce("Validation", validation, run.watcher)
        validation = numbered_as(labelling_only(validation), classes, run.watcher)

    pool, own = None, [sample.path for sample in dataset.samples if sample.target is None]
    if settings.unlabeled or (
        own and not settings.landmarks and (any_pool or len(own) >= LEAST_OWN_POOL * len(dataset.labelled))
    ):
        pool = Pool(settings.unlabeled, own, dataset.labelled + (validation.samples if validation else []))
    if pool and settings.unlabeled:
        pool.check()
    return Data(labelling_only(dataset).with_classes(classes), validation, pool)


def _without_copies(validation: Dataset, training: Dataset, run: Run) -> Dataset | None:
    """A model scores far higher on its training photos than on new ones."""
    is_copy = copy_test(training.labelled)
    rest = replace(validation, samples=[sample for sample in validation.samples if not is_copy(sample.path)])
    if copies := len(validation.samples) - len(rest.samples):
        run.warn(
            f"{copies} of {len(validation.samples)} validation images are also training images: left out"
        )
    return rest if rest.labelled else None


def memory_of(model: Model, classes: list[str]) -> tuple[Memory, Path | None]:
    """Numbered by `classes`, and its folder. If it cannot be found, it is empty."""
    if (ancestor := model.ancestor) and ancestry.holds_memory_of(model.detector, ancestor.parent):
        folder = ancestor.parent / MEMORY_FOLDER
        return Memory.read(folder, model.card, classes), folder
    return Memory(classes), None


def check_task(model: Detector, settings: Settings, read: Data) -> None:
    """Refuse data that the model cannot learn from."""
    card, learns = model.card, model.family.learns
    if card.task == "classification" and not read.training.crops:
        raise DataError(f"a {card.architecture} names whole images: give it a folder for each class")
    if not learns or (settings.landmarks and "landmarks" not in learns):
        raise GrowdetError(
            f"a {card.architecture} cannot train on landmarks: use growdet enroll, or train --model centernet-r18"
        )
    if card.task == "landmarks" and not settings.landmarks:
        raise GrowdetError("the model to start from finds landmarks: add --landmarks")
    if card.task != "boxes" and read.pool:
        raise GrowdetError("--unlabeled is for models that find boxes: leave it out")


def open_run(settings: Settings, run: Run, dataset: Dataset) -> None:
    """Take the folder for this run alone, and check that a resumed run's data is what it began with."""
    run.group.agree(lambda: _take_folder(settings, run))
    facts = {
        "data": {"images": len(dataset.labelled), "boxes": dataset.box_counts()},
        "labels": _digest(dataset),
    }
    for name, fact in facts.items():
        if run.decide(name, lambda fact=fact: fact) != fact:  # type: ignore[misc]
            raise DataError(
                f"{settings.data} has changed since {run.folder} began: start again with --overwrite"
            )


def _take_folder(settings: Settings, run: Run) -> None:
    """Of an earlier run only what a run writes is removed. Its model stays until the new one replaces it."""
    try:
        run.held.enter_context(FileLock(run.folder / LOCK_FILE, thread_local=False).acquire(blocking=False))
    except Timeout as error:
        raise GrowdetError(
            f"another training is using {run.folder}: wait for it, or choose another --out"
        ) from error
    if run.resumed:
        return
    if (run.folder / SETTINGS_FILE).exists() and not run.overwrites:
        raise GrowdetError(f"another training has just used {run.folder}: choose another --out")
    for name in (CHECKPOINTS, MEMORY_FOLDER):
        shutil.rmtree(run.folder / name, ignore_errors=True)
    for name in (PLAN_FILE, LOG_FILE, REPORT_FILE, ALONE_FILE, POOLED_FILE):
        (run.folder / name).unlink(missing_ok=True)
    write_atomic(run.folder / SETTINGS_FILE, settings.model_dump_json(indent=2) + "\n")


def _digest(dataset: Dataset) -> str:
    """Of every box, and of each image's name and length. The data may move to another folder."""
    digest = hashlib.sha256()
    for sample in dataset.labelled:
        boxes, known = sample.boxes, sorted(sample.target.known or ()) if sample.target else []
        digest.update(repr((sample.path.name, sample.path.stat().st_size, known)).encode())
        digest.update(boxes.xyxy.tobytes() + boxes.labels.tobytes() + boxes.kinds.tobytes())
    return digest.hexdigest()


def close_run(taught: Taught, recipe: Recipe, read: Data, memory: Memory) -> Model:
    """Store the memory, the model and the report."""
    model, run = taught.model, recipe.run
    if model.card.task == "classification":
        found = lucir.features_at_objects(model, recipe, memory.samples)
        set_exemplar_means(
            model, lucir.unit_means(found[0], len(memory.classes)) if found else torch.zeros(())
        )

    def close() -> tuple[Card, Metrics | None]:
        model.card = model.card.but(memory=memory.write(run.folder, recipe.rule))
        metrics = evaluate_and_report(
            model, recipe, read.training, read.validation, taught.unseen, taught.sections
        )
        return model.card, metrics

    model.card, metrics = run.group.agree(close)
    run.decide("finished", lambda: True)
    result = _as_model(model, run)
    result.metrics = metrics
    return result
