"""The verb `train`."""

import threading
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from growdet.api.model import Model, keywords, load
from growdet.api.runs import (
    as_begun,
    check_task,
    close_run,
    finished_model,
    memory_of,
    open_run,
    plan_run,
    read_data,
)
from growdet.errors import GrowdetError
from growdet.files import PathLike
from growdet.methods.distillation import MOST_POOL, taught_by
from growdet.methods.memory import Memory
from growdet.methods.semi_supervised import draw_pool
from growdet.methods.supervised import Supervised
from growdet.methods.teaching import teach
from growdet.models.locating import locate
from growdet.models.starting import SCRATCH, starting_model
from growdet.progress import SILENT, Watcher
from growdet.training.recipes import recipe_for

LANDMARK_MODEL = "centernet-r18"


def train(
    data: PathLike,
    *,
    out: PathLike | None = None,
    model: str | None = None,
    start: PathLike | None = None,
    teacher: PathLike | None = None,
    pgi: bool | None = None,
    landmarks: bool | None = None,
    val: PathLike | None = None,
    unlabeled: PathLike | Sequence[PathLike] | None = None,
    split: str | None = None,
    classes: Sequence[str] | None = None,
    images: PathLike | None = None,
    stored_frame: bool | None = None,
    memory: int | None = None,
    memory_total: int | None = None,
    minutes: float | None = None,
    epochs: int | None = None,
    imgsz: int | None = None,
    batch: int | None = None,
    seed: int | None = None,
    resume: bool = False,
    overwrite: bool = False,
    device: str | None = None,
    precision: str | None = None,
    watcher: Watcher = SILENT,
    stop: threading.Event | None = None,
    started: float | None = None,
) -> Model:
    """Train a detector, and leave it with its report in a run folder.

    An option that is None gets its default or, with `resume`, the value that the run began with.

    Args:
        data: Labelled images, in any format that `check` reads.
        out: The run folder. By default, a new one under runs/.
        model: A model name, such as "grow-s" (the default) or "yolov9-t".
        start: The model to start from, or "scratch". The command calls it --from.
        teacher: A model whose detections the new one also learns from.
        pgi: False trains a YOLOv9 without its auxiliary branch.
        landmarks: Learn the keypoints in place of the boxes.
        val: Validation data. By default, the validation split of `data`, if it has one.
        unlabeled: Images with no labels: folders, lists, videos or data sets.
        split: The split of `data` to train on.
        classes: Learn only these.
        images: The folder of images, for labels that are kept apart from them.
        stored_frame: The YOLO labels were drawn before the EXIF rotation.
        memory: Images kept in the run for each class, for a later `learn`. By default 20.
        memory_total: Images kept for all classes together, in place of `memory`.
        minutes: End the whole call in this time.
        epochs: Passes over the labelled images.
        imgsz: The input size in pixels. By default, it is chosen from the data.
        batch: Images per step.
        seed: By default 0.
        resume: Go on with the run at `out`.
        overwrite: Replace an earlier run at `out`.
        device: "cpu", "cuda", "cuda:N" or "mps".
        precision: "float32" or "bfloat16".
        watcher: Gets messages, warnings and progress.
        stop: Set it from another thread to end the run as Ctrl-C would.
        started: When `minutes` began, by time.monotonic, if that was before this call.
    """
    return train_with(out, keywords(locals(), "out") | {"verb": "train"})


def train_with(
    out: PathLike | None, options: dict[str, Any], guide: Model | None = None, reads: Sequence[Path] = ()
) -> Model:
    """`options` are those of `Settings` and of the run. `guide` is a teacher that is already loaded."""
    named = [options.get("start"), options.get("teacher"), guide and guide.path]
    settings, run = plan_run(
        out, options, [*reads, *(locate(each) for each in named if each and Path(each).exists())]
    )
    with run:
        if finished := finished_model(run):
            return finished
        device = run.device
        if settings.teacher:
            guide = load(settings.teacher, device=str(device.torch_device), precision=device.precision)
        read = read_data(settings, run, guide.classes if guide else [], any_pool=bool(guide))
        name = settings.model or (
            LANDMARK_MODEL if settings.landmarks and settings.start in (None, SCRATCH) else None
        )
        detector = as_begun(starting_model(name, settings.start, read.training.classes), run)
        detector.card = detector.card.but(memory=None)
        if settings.landmarks and "landmarks" in detector.family.learns:
            detector.card = detector.card.but(task="landmarks")
        check_task(detector, settings, read)
        if guide and (guide.card.task, detector.card.task) != ("boxes", "boxes"):
            raise GrowdetError("--teacher is for models that find boxes: leave it out")
        open_run(settings, run, read.training)
        dataset = read.training
        if guide:
            pool = draw_pool(read.pool, MOST_POOL, run, guide.card.input.levels) if read.pool else []
            dataset = taught_by(guide.engine, dataset, pool, memory_of(guide, dataset.classes)[0], run)
            read = replace(read, pool=None)
        recipe = recipe_for(detector, dataset, settings, run)
        taught = teach(recipe, Supervised, read)
        memory = Memory(dataset.classes).with_exemplars(taught.model, recipe, read.training.labelled)
        return close_run(taught, recipe, read, memory)
