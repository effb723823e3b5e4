"""The verb `train`."""

from collections.abc import Sequence
from typing import Unpack

from growdet.api.closing import close_run, remember, training_part
from growdet.api.model import Model, load
from growdet.api.runs import Data, RunOptions, check_task, open_run, plan_run, read_data
from growdet.data.dataset import Sample
from growdet.errors import GrowdetError
from growdet.evaluation.report import Section
from growdet.files import PathLike
from growdet.methods.distillation import MOST_POOL, taught_by
from growdet.methods.episodes import drop_generator, train_generator
from growdet.methods.memory import Memory
from growdet.methods.semi_supervised import PooledRun, draw_pool
from growdet.methods.supervised import Objective, Supervised
from growdet.models.detector import Detector
from growdet.models.heads.centres import CentreHead
from growdet.models.starting import SCRATCH, starting_model
from growdet.training.loop import Loop
from growdet.training.recipe import Recipe
from growdet.training.recipes import recipe_for

LANDMARK_MODEL = "centernet-r18"
FIRST_STAGE = 0.7  # of the time, for a model with a second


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
    settings, run = plan_run(out, given | dict(options))
    with run.stopping_on_ctrl_c():
        device = run.device
        guide = settings.teacher and load(
            settings.teacher, device=str(device.torch_device), precision=device.precision
        )
        read = read_data(settings, run, guide.classes if guide else [], any_pool=bool(guide))
        name = settings.model or (
            LANDMARK_MODEL if settings.landmarks and settings.start in (None, SCRATCH) else None
        )
        detector = device.place(starting_model(name, settings.start, read.training.classes))
        if settings.landmarks and isinstance(detector.head, CentreHead):
            detector.card = detector.card.but(task="landmarks")
        check_task(detector.card, settings, read)
        if guide and (guide.card.task, detector.card.task) != ("boxes", "boxes"):
            raise GrowdetError("--teacher is for models that find boxes: leave it out")
        open_run(settings, run, read.training)
        held: list[Sample] = []
        if guide:
            pool = draw_pool(read.pool, MOST_POOL, run) if read.pool else []
            dataset = taught_by(guide.engine, read.training, pool, run)
            read = read.without_pool()
        else:
            dataset, held = read.split(run.seed)
        recipe = recipe_for(detector, dataset, settings, run)
        trained, sections = teach(recipe, Supervised, read, held)
        recipe.dataset = read.training
        memory = remember(trained, recipe, Memory(dataset.classes))
        return close_run(trained, recipe, read.validation, memory, sections)


def teach(
    recipe: Recipe, objective: Objective, read: Data, held: Sequence[Sample], spare: float = 0.0
) -> tuple[Detector, list[Section]]:
    """Train the recipe's model, with the pool if there is one, and leave a `spare` share of the time.

    Also gives what the report should add.
    """
    run, card = recipe.run, recipe.model.card
    run.say(f"Model: {card.architecture} at {card.input.size} px, on {run.device}")
    part = training_part(recipe, read.validation) - spare
    if not isinstance(recipe.model.head, CentreHead):
        return _fit(recipe, objective, read, held, part)
    drop_generator(recipe.model)
    model, sections = _fit(recipe, objective, read, held, FIRST_STAGE * part)
    return train_generator(model, recipe, run.by(part)), sections


def _fit(
    recipe: Recipe, objective: Objective, read: Data, held: Sequence[Sample], part: float
) -> tuple[Detector, list[Section]]:
    run = recipe.run
    judges = read.validation.labelled if read.validation else []
    if read.pool and not (held or judges):
        run.warn("the unlabelled images are not used: too few are labelled to test whether they help")
    elif read.pool:
        model, section = PooledRun(recipe, objective, held, judges).fit(read.pool, part)
        return model, [section]
    feed = recipe.start(run.share_until(run.by(part)))
    return Loop(objective(recipe.model, feed, "training"), recipe.schedule(run.by(part)), run).fit(), []
