"""How `train` and `learn` begin: their options, their data and their run folder."""

import itertools
import json
import os
import shutil
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from growdet.api.data import DataOptions, introduce
from growdet.api.scoring import numbered_as
from growdet.data.dataset import Dataset, Sample
from growdet.data.pool import Pool
from growdet.data.reading import read_dataset, read_validation
from growdet.errors import DataError, GrowdetError
from growdet.files import PathLike, refuse_existing, write_atomic
from growdet.methods.enrolment import refuse_near_names
from growdet.methods.semi_supervised import ALONE_FILE, POOLED_FILE, hold_out
from growdet.models import catalog
from growdet.models.card import Card
from growdet.models.device import Device
from growdet.progress import SILENT, Follower, Watcher
from growdet.training.run import CHECKPOINTS, LOG_FILE, PLAN_FILE, REPORT_FILE, SETTINGS_FILE, Run
from growdet.training.settings import Settings
from growdet.training.team import Team

LEAST_OWN_POOL = 0.5  # images with no label file make a pool alone if there are so many for each labelled one


class RunOptions(DataOptions, total=False):
    val: PathLike | None
    unlabeled: PathLike | Sequence[PathLike] | None
    memory: int
    memory_total: int | None
    landmarks: bool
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
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def plan_run(out: PathLike | None, options: dict[str, Any]) -> tuple[Settings, Run]:
    """Check the options and start the clock. Nothing is written yet."""
    started, team = options.pop("started", time.monotonic()), Team.join()
    watcher, stop = options.pop("watcher", SILENT), options.pop("stop", threading.Event())
    device = Device.choose(options.pop("device", None), options.pop("precision", None))
    resume, overwrite = options.pop("resume", False), options.pop("overwrite", False)
    given = {name: _as_text(value) for name, value in options.items() if value not in (None, [])}
    if isinstance(given.get("unlabeled"), str):
        given["unlabeled"] = [given["unlabeled"]]

    def look() -> tuple[Path, Settings, bool, float]:
        """The folder, the settings, whether the run has begun, and the seconds that it has spent."""
        numbered = (Path("runs", f"{options['verb']}-{number}") for number in itertools.count(1))
        folder = Path(out) if out else next(path for path in numbered if not path.exists())
        if resume and (folder / SETTINGS_FILE).is_file():
            rows = (folder / LOG_FILE).read_bytes().splitlines() if (folder / LOG_FILE).exists() else []
            spent = json.loads(rows[-1])["seconds"] if rows else 0
            return folder, Settings.resumed(folder / SETTINGS_FILE, given), True, spent
        settings = Settings.checked(**given)
        if folder.is_file():
            raise GrowdetError(f"{folder} is a file, and a run needs a folder: choose another --out")
        refuse_existing(folder, overwrite)
        return folder, settings, False, 0

    folder, settings, resumed, spent = team.agree(look)
    torch.manual_seed(settings.seed)
    deadline = started - spent + 60 * settings.minutes if settings.minutes else None
    watcher = watcher if team.leads else Follower()
    return settings, Run(
        folder, device, settings.seed, watcher, stop, started - spent, deadline, resumed, team
    )


@dataclass(frozen=True)
class Data:
    """All that a run reads, numbered by the classes that its model will have."""

    training: Dataset
    validation: Dataset | None
    pool: Pool | None

    def without_pool(self) -> Data:
        return replace(self, pool=None)

    def split(self, seed: int) -> tuple[Dataset, list[Sample]]:
        """The images to start on, and those held out to judge the pool if nothing else can."""
        return hold_out(self.training, seed) if self.pool and not self.validation else (self.training, [])


def read_data(settings: Settings, run: Run, earlier: Sequence[str], any_pool: bool = False) -> Data:
    """`earlier` are the classes of a model that teaches or learns. They come first, and DATA may lack them."""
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


def check_task(card: Card, settings: Settings, read: Data) -> None:
    """Refuse data that the model cannot learn from."""
    if card.task == "classification" and not read.training.crops:
        raise DataError(f"a {card.architecture} names whole images: give it a folder for each class")
    if card.architecture == catalog.POINTS or (
        settings.landmarks and not card.architecture.startswith("centernet")
    ):
        raise GrowdetError(
            f"a {card.architecture} cannot train on landmarks: use growdet enroll, or train --model centernet-r18"
        )
    if card.task == "landmarks" and not settings.landmarks:
        raise GrowdetError("the model to start from finds landmarks: add --landmarks")
    if card.task != "boxes" and read.pool:
        raise GrowdetError("--unlabeled is for models that find boxes: leave it out")


def open_run(settings: Settings, run: Run, dataset: Dataset) -> None:
    """Make the folder. Of an earlier run in it only what a run writes is removed, and its model goes last."""
    if run.team.leads and not run.resumed:
        (run.folder / SETTINGS_FILE).unlink(
            missing_ok=True
        )  # first, so that a half-cleared run never resumes
        shutil.rmtree(run.folder / CHECKPOINTS, ignore_errors=True)
        for name in (PLAN_FILE, LOG_FILE, REPORT_FILE, ALONE_FILE, POOLED_FILE):
            (run.folder / name).unlink(missing_ok=True)
        write_atomic(run.folder / SETTINGS_FILE, settings.model_dump_json(indent=2) + "\n")
    summary = {"images": len(dataset.labelled), "boxes": dataset.box_counts()}
    if run.decide("data", lambda: summary) != summary:
        raise DataError(f"{settings.data} has changed since {run.folder} began: start again with --overwrite")
