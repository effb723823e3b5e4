"""The verb `train`."""

from typing import Unpack

from growdet.api.model import Model
from growdet.api.runs import RunOptions, close_run, open_run, plan_run, read_training_data, training_share
from growdet.api.scoring import numbered_as
from growdet.files import PathLike
from growdet.methods.supervised import Supervised
from growdet.models.starting import starting_model
from growdet.training.loop import Loop
from growdet.training.recipes import recipe_for


def train(
    data: PathLike,
    *,
    out: PathLike | None = None,
    model: str | None = None,
    start: PathLike | None = None,
    pgi: bool | None = None,
    **options: Unpack[RunOptions],
) -> Model:
    """Train a detector on DATA, and leave it with its report in the run folder `out`.

    `model` is a model name. `start` is the CLI's --from: a model, or "scratch". With no `out`, the run goes
    to a new folder under runs/.
    """
    settings, run = plan_run(
        out, {"verb": "train", "data": data, "model": model, "start": start, "pgi": pgi, **options}
    )
    with run.stopping_on_ctrl_c():
        dataset, validation = read_training_data(settings, run)
        validation = validation and numbered_as(validation, dataset.classes, run.watcher)
        detector = run.device.place(starting_model(settings.model, settings.start, dataset.classes))
        open_run(settings, run, dataset)
        recipe = recipe_for(detector, dataset, settings, run)
        run.say(f"Model: {detector.card.architecture} at {detector.card.input.size} px, on {run.device}")
        until = run.until(training_share(run, validation))
        feed = recipe.start(training_share(run, validation))
        trained = Loop(Supervised(detector, feed), recipe.schedule(until), run).fit()
        return close_run(trained, recipe, validation)
