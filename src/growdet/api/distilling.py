"""The verb `distill`."""

import json
import math
import statistics
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from PIL import Image

from growdet.api.labelling import label
from growdet.api.model import Model, ModelLike, keywords, load
from growdet.api.runs import plan_run
from growdet.api.training import train_with
from growdet.data.folds import checksums
from growdet.data.reading import read_dataset
from growdet.data.sources import media_paths
from growdet.errors import GrowdetError
from growdet.files import PathLike
from growdet.models import catalog
from growdet.models.starting import starting_model
from growdet.progress import SILENT, Watcher
from growdet.training.run import SETTINGS_FILE

LEAST_SIZE, TIMED_SIZE = 96, 320  # pixels
TIMING_SECONDS, TIMING_SHARE = 8, 0.1  # kept from training, to compile and time the student
MOST_TIMINGS, ENOUGH_SECONDS = 5, 0.5  # for one model


def distill(
    model: ModelLike,
    *sources: PathLike,
    out: PathLike | None = None,
    fps: float | None = None,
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
    """Train a small, fast model that finds what `model` finds, in the run folder `out`.

    It learns from the photos that `model` was trained on, if they are still there, and from the photos and videos
    of `sources`, which need no labels. `fps` asks for so many frames a second on this machine.
    The other options are those of `growdet.train`.
    """
    given = keywords(locals(), "model", "sources", "out", "fps")
    started = started or time.monotonic()
    if fps is not None and not 0 < fps < math.inf:
        raise GrowdetError(f"--fps is {fps}, and must be more than 0")
    teacher = load(model, device=device, precision=precision)
    if teacher.card.task != "boxes":
        raise GrowdetError("distill is for models that find boxes")
    own = _training_data(teacher)
    if not (own or sources):
        raise GrowdetError(
            "the photos that this model was trained on cannot be found: give some photos or a video"
        )
    reserved = min(TIMING_SECONDS, TIMING_SHARE * 60 * (minutes or 0))
    given |= {"verb": "train", "model": catalog.MOBILE, "pgi": False}
    given["started"] = started - reserved
    reads = [path for source in sources for path in (Path(source), *media_paths(source))]
    with tempfile.TemporaryDirectory(prefix="growdet-") as folder:
        labelled = Path(folder, "labelled")
        given |= own | {"unlabeled": list(sources)} if own else {"data": labelled, "model_labelled": True}
        # It writes nothing, and refuses a bad option or --out before the slow steps.
        _, run = plan_run(out, dict(given), [*reads, *filter(None, [teacher.path])])
        teacher_ms = _milliseconds(teacher)
        if fps and not run.resumed:  # a second timing may give another size
            given["most_imgsz"] = _size_for(fps, teacher)
        if not own:
            watcher.say(
                "The teacher's own photos were not found, so the student has only the teacher's labels."
            )
            label(teacher, *sources, out=labelled, watcher=watcher)
        student = train_with(out, given, teacher, reads)
    student_ms = _milliseconds(student)
    watcher.say(f"Teacher: {_summary(teacher, teacher_ms)}")
    watcher.say(f"Student: {_summary(student, student_ms)}")
    if fps and (reached := 1000 / student_ms) < fps:
        watcher.warn(
            f"the student does {reached:.0f} frames a second, not {fps:g}: ask for more, or export --int8"
        )
    return student


def _training_data(teacher: Model) -> dict[str, Any]:
    """The options that read the data of the teacher's run, or none if it is gone or is now other data."""
    if not (ancestor := teacher.ancestor):
        return {}
    run = ancestor.absolute().parent
    with suppress(OSError, ValueError, KeyError):
        settings = json.loads((run / SETTINGS_FILE).read_bytes())
        taught = teacher.card.training_checksums
        # A relative path most likely starts at a folder above the run.
        for start in [Path.cwd(), *run.parents]:
            paths = {key: start / settings[key] for key in ("data", "val", "images") if settings[key]}
            reading = {"split": settings["split"], "stored_frame": settings["stored_frame"]}
            with suppress(GrowdetError):
                dataset = read_dataset(paths["data"], images=paths.get("images"), **reading)
                kept = set(teacher.classes) - teacher.card.forgotten_since_training
                classes = [name for name in dataset.classes if name in kept]
                if classes and any(
                    not taught or taught & checksums(s, dataset.classes) for s in dataset.labelled[:20]
                ):
                    return paths | reading | {"classes": classes}
    return {}


def _milliseconds(model: Model) -> float:
    """The median time of a prediction on a frame of video."""
    frame, times = Image.linear_gradient("L").resize((640, 480)).convert("RGB"), list[float]()
    model.predict(frame)  # the first one compiles
    while len(times) < MOST_TIMINGS and sum(times) < ENOUGH_SECONDS:
        began = time.perf_counter()
        model.predict(frame)
        times.append(time.perf_counter() - began)
    return 1000 * statistics.median(times)


def _size_for(fps: float, teacher: Model) -> int:
    """The largest input at which a student is that fast. Its time goes with the input's area."""
    blank = starting_model(catalog.MOBILE, None, teacher.classes).eval()
    blank.card = blank.card.but(input=replace(blank.card.input, size=TIMED_SIZE))
    fastest = 1000 / _milliseconds(Model(blank, None, *teacher.device_options))
    size = int(TIMED_SIZE * math.sqrt(fastest / fps) // 32 * 32)
    if size < LEAST_SIZE:
        most = fastest * (TIMED_SIZE / LEAST_SIZE) ** 2
        raise GrowdetError(f"this machine can do at most about {most:.0f} frames a second: lower --fps")
    return size


def _summary(model: Model, milliseconds: float) -> str:
    estimate = model.card.estimate
    accuracy = f"{100 * estimate.ap:.0f} AP on {estimate.basis}" if estimate else "accuracy not tested"
    if estimate and len(estimate.per_class) < len(model.classes):
        accuracy += f", for {len(estimate.per_class)} of its {len(model.classes)} classes"
    return f"{model.card.architecture}, {milliseconds:.0f} ms a frame here; {accuracy}"
