"""The verb `learn`."""

import copy
import threading
from collections.abc import Sequence
from pathlib import Path

from growdet.api.model import Model, ModelLike, keywords, load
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
from growdet.methods.continual import learn_after
from growdet.methods.enrolment import respelt
from growdet.methods.memory import Memory
from growdet.methods.self_test import announce_worse_than_enrolled
from growdet.models.starting import with_classes
from growdet.progress import SILENT, Watcher
from growdet.training.recipes import recipe_for
from growdet.training.run import Run


def learn(
    model: ModelLike,
    data: PathLike,
    *,
    out: PathLike | None = None,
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
    """Train the classes of `data` into a model and keep its others, in the new run folder `out`.

    `data` need not label the earlier classes. The options are those of `growdet.train`.
    """
    options = keywords(locals(), "model", "out")
    source = load(model)
    given = {
        "verb": "learn",
        "start": str(source.path or "a model in memory"),
        "pgi": False,
        "landmarks": source.card.task == "landmarks",
    }
    needed = [path.resolve() for path in (source.path, source.ancestor) if path]
    if out and Path(out).resolve() in [path.parent for path in needed]:
        raise GrowdetError(
            f"{out} holds the model to learn from or its memory, which must stay whole: choose another --out"
        )
    settings, run = plan_run(out, options | given, needed)
    with run:
        if finished := finished_model(run):
            return finished
        read = read_data(settings, run, source.classes, learner=source.detector)
        earlier = run.device.place(copy.deepcopy(respelt(source.detector, read.training.classes)))
        check_task(source.detector, settings, read)
        before = _announced_memory(source, read.training.classes, run)
        open_run(settings, run, read.training)
        detector = as_begun(with_classes(copy.deepcopy(earlier), read.training.classes), run)
        recipe = recipe_for(detector, read.training, settings, run)
        taught, after = learn_after(earlier, before, recipe, read)
        learnt = close_run(taught, recipe, read, after)
        announce_worse_than_enrolled(earlier, learnt.detector, run.watcher)
        return learnt


def _announced_memory(source: Model, classes: list[str], run: Run) -> Memory:
    (memory, folder), old = memory_of(source, classes), f"the {len(source.classes)} earlier classes"
    if folder:
        run.say(f"Memory: {len(memory.samples)} images of {old}, in {folder}")
    elif source.card.memory:
        run.warn(
            f"the model's memory of {old} cannot be found, or has been changed, so more of them will be forgotten: "
            "put the model file in the folder of the run that it came from"
        )
    else:
        run.say(f"Memory: none was found for {old}")
    return memory
