"""The verb `learn`."""

import copy
from pathlib import Path
from typing import Unpack

from growdet.api import ancestry
from growdet.api.model import Model, ModelLike, load
from growdet.api.runs import RunOptions, check_task, close_run, finished_model, open_run, plan_run, read_data
from growdet.errors import GrowdetError
from growdet.files import PathLike
from growdet.methods.continual import learn_after
from growdet.methods.memory import Memory
from growdet.models.locating import MEMORY_FOLDER
from growdet.models.starting import with_classes
from growdet.training.recipes import recipe_for
from growdet.training.run import Run


def learn(
    model: ModelLike, data: PathLike, *, out: PathLike | None = None, **options: Unpack[RunOptions]
) -> Model:
    """Train DATA's classes into a model and keep its others, in a new run. DATA need not label the old classes."""
    source = load(model)
    given = {
        "verb": "learn",
        "data": data,
        "start": str(source.path or "a model in memory"),
        "pgi": False,
        "landmarks": source.card.task == "landmarks",
    }
    needed = [path.resolve() for path in (source.path, source.ancestor) if path]
    if out and Path(out).resolve() in [path.parent for path in needed]:
        raise GrowdetError(
            f"{out} holds the model to learn from or its memory, which must stay whole: choose another --out"
        )
    settings, run = plan_run(out, given | dict(options), needed)
    with run:
        if finished := finished_model(run):
            return finished
        earlier = run.device.place(copy.deepcopy(source.detector))
        read = read_data(settings, run, source.classes)
        check_task(source.detector, settings, read)
        before = _memory_of(source, read.training.classes, run)
        open_run(settings, run, read.training)
        detector = run.device.place(with_classes(copy.deepcopy(earlier), read.training.classes))
        recipe = recipe_for(detector, read.training, settings, run)
        taught, memory = learn_after(earlier, before, recipe, read)
        return close_run(taught, recipe, read, memory)


def _memory_of(source: Model, classes: list[str], run: Run) -> Memory:
    ancestor, old = source.ancestor, f"the {len(source.classes)} earlier classes"
    if ancestor and ancestry.holds_memory_of(source.detector, ancestor.parent):
        memory = Memory.read(folder := ancestor.parent / MEMORY_FOLDER, source.card, classes)
        run.say(f"Memory: {len(memory.samples)} images of {old}, in {folder}")
        return memory
    if source.card.memory:
        run.warn(
            f"the model's memory of {old} cannot be found, or has been changed, so more of them will be forgotten: "
            "put the model file in the folder of the run that it came from"
        )
    else:
        run.say(f"Memory: none was found for {old}")
    return Memory(classes)
