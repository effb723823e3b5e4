"""The verb `train`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from growdet.api.model import Model, load
from growdet.api.runs import RunOptions, check_task, close_run, finished_model, open_run, plan_run, read_data
from growdet.errors import GrowdetError
from growdet.files import PathLike
from growdet.methods.distillation import MOST_POOL, taught_by
from growdet.methods.memory import Memory
from growdet.methods.semi_supervised import draw_pool
from growdet.methods.supervised import Supervised
from growdet.methods.teaching import teach
from growdet.models.locating import locate
from growdet.models.starting import SCRATCH, starting_model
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
    **options: Unpack[RunOptions],
) -> Model:
    """Train a detector on DATA, and leave it with its report in the run folder `out`.

    `model` is a model name. `start` is the CLI's --from: a model, or "scratch". With no `out`, the run goes
    to a new folder under runs/.
    """
    given = {"verb": "train", "data": data, "model": model, "start": start, "teacher": teacher, "pgi": pgi}
    return train_with(out, given | dict(options))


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
        detector = device.place(starting_model(name, settings.start, read.training.classes))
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
            dataset, read = taught_by(guide.engine, dataset, pool, run), replace(read, pool=None)
        recipe = recipe_for(detector, dataset, settings, run)
        taught = teach(recipe, Supervised, read)
        memory = Memory(dataset.classes).with_exemplars(taught.model, recipe, read.training.labelled)
        return close_run(taught, recipe, read, memory)
