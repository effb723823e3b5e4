"""A folder being labelled. It opens without PyTorch, so photos can be shown and edited while the model loads."""

import itertools
import os
import shutil
import tempfile
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from growdet.data.dataset import Dataset, Sample
from growdet.data.formats.source import WHOLE
from growdet.data.writing import DatasetFormat, write_dataset
from growdet.errors import DataError, GrowdetError, ModelError
from growdet.files import PathLike
from growdet.models.locating import locate
from growdet.progress import SILENT, Watcher
from growdet.structures import Boxes, Target
from growdet.workspace.existing import read_existing
from growdet.workspace.job import Job
from growdet.workspace.labels import Labels
from growdet.workspace.marks import as_boxes, unanswered
from growdet.workspace.origin import CONFIDENCE, Origin
from growdet.workspace.photos import Photos
from growdet.workspace.store import Store

if TYPE_CHECKING:
    from growdet.workspace.assistant import Assistant

Scope = Literal["done", "boxed", "all"]
RANKED = 100  # photos that `what_next` puts in order


class LabelledFolder(ABC):
    """Safe for many threads. `api.workspace.Workspace` adds what needs the verbs."""

    def __init__(
        self,
        folder: PathLike,
        model: PathLike | None = None,
        *,
        device: str | None = None,
        precision: str | None = None,
        watcher: Watcher = SILENT,
    ) -> None:
        self.photos = Photos(folder)
        given = None if model is None else "base" if model == "base" else str(locate(model).resolve())
        existing = read_existing(self.photos.folder)
        self.faults = existing.faults  # in the folder's own label files
        if self.faults:
            watcher.warn(f"some labels were not loaded: {self.faults[0]}; growdet check lists every problem")
        self.store = Store(self.photos.folder, self.photos.key)
        self.labels = Labels(self.photos, self.store, existing)
        self.origin = Origin.of(self.store, given)
        self.training: Job | None = None
        self.device_options = device, precision
        self._assistant: Assistant | None = None
        self._starting = threading.Lock()
        self._watched: Sequence[str] = ()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self.training:
            self.training.cancel()
            self.training.wait()
        if self._assistant:
            self._assistant.close()
        with self.labels.lock:
            self.store.close()

    def load_model(self) -> None:
        """Start looking at the photos in the background. Until then nothing is suggested."""
        self._take(self.origin)

    def _take(self, origin: Origin) -> None:
        from growdet.workspace.assistant import Assistant

        assistant = Assistant(self.labels, origin, *self.device_options)
        if self._assistant:
            self._assistant.close()
        self.origin, self._assistant = origin, assistant
        assistant.watch(self._watched)
        assistant.begin()

    @property
    def assistant(self) -> Assistant:
        if self._assistant is None:
            raise ModelError("the model is still loading")
        return self._assistant

    @property
    def ready(self) -> int | None:
        """How many photos have been looked at; None until the model has loaded."""
        return len(self._assistant.seen) if self._assistant else None

    @property
    def confidence(self) -> float:
        """The default for showing a suggestion."""
        taught = self._assistant and self.origin.model != "base"
        return self.assistant.start.card.threshold if taught else CONFIDENCE

    @property
    def report(self) -> Path | None:
        """Of the training that made the model in use."""
        return Path(self.origin.model, "report.html") if self.origin.classes else None

    def watch(self, names: Sequence[str]) -> None:
        """Look at these photos before the others. The first is the one being edited."""
        self._watched = [name for name in names if name in self.photos.paths]
        if self._assistant:
            self._assistant.watch(self._watched)

    def wait(self, names: Sequence[str] | None = None) -> None:
        """Return when these photos, or all, are ready."""
        for name in self.photos.paths if names is None else names:
            self.assistant.visit(name)

    def suggestions(self, names: Sequence[str]) -> dict[str, Boxes]:
        """For each photo that is ready, what the model finds and the user has not yet answered, best first.

        Labels are class ids. Every edit that has returned has been learnt.
        """
        if not self._assistant:
            return {}
        records = {name: self.labels.record(name) for name in names}
        found = self._assistant.found([name for name, record in records.items() if not record.done])
        closed = {name: Boxes.of() for name, record in records.items() if record.done}
        return closed | {name: unanswered(boxes, records[name]) for name, boxes in found.items()}

    def _open_photos(self) -> list[str]:
        return [name for name in self.photos.paths if not self.labels.stored(name).done]

    def what_next(self, count: int = RANKED) -> list[str]:
        """Of the photos that are ready and not done, those whose labels would help the most, best first."""
        return self.assistant.most_useful(self._open_photos(), count)

    def matches(self, label: int | None, conf: float) -> list[str]:
        """The photos with a suggestion of this class, or of any, surest first."""
        best = {
            name: (boxes if label is None else boxes[boxes.labels == label]).scores.max(initial=-1)
            for name, boxes in self.suggestions(self._open_photos()).items()
        }
        return sorted((name for name in best if best[name] >= conf), key=lambda name: -best[name])

    @abstractmethod
    def run_training(self, data: PathLike, **options: Any) -> None:
        """The verb `train`."""

    def _readable(self, names: Sequence[str]) -> dict[str, Sample]:
        samples = {}
        for name in names:
            with suppress(DataError):
                samples[name] = self.photos.sample(name)
        return samples

    def _labelled(self, scope: Scope) -> tuple[dict[int, str], dict[str, Sample]]:
        """The class names by id, and the photos with their confirmed boxes, numbered by those classes."""
        with self.labels.lock:
            classes = {each.id: each.name for each in self.labels.classes()}
            records = {name: self.labels.record(name) for name in self.photos.paths}
        numbers = {label: number for number, label in enumerate(classes)}
        names = [
            name
            for name, record in records.items()
            if scope == "all" or record.done or (scope == "boxed" and record.having("confirmed"))
        ]
        return classes, {
            name: replace(sample, target=Target(as_boxes(records[name].having("confirmed"), numbers)))
            for name, sample in self._readable(names).items()
        }

    def save_labels(
        self, out: PathLike, format: DatasetFormat = "coco", scope: Scope = "done", conf: float | None = None
    ) -> None:
        """Write a data set, with copies of its photos.

        "done" takes the photos marked done, and "boxed" also those with a confirmed box. "all" takes every
        photo, adds the suggestions from `conf` up, and is marked as model-labelled.
        """
        classes, samples = self._labelled(scope)
        if not samples or not classes:
            raise DataError("there are no labels yet: draw the boxes of a photo, and mark it done")
        if scope == "all":
            self.wait()
            numbers = {label: number for number, label in enumerate(classes)}
            table = [numbers.get(label, -1) for label in range(max(classes) + 1)]
            for name, found in self.suggestions(list(samples)).items():
                record = self.labels.record(name)
                sure = found[found.scores >= (self.confidence if conf is None else conf)]
                guessed = Boxes.join([as_boxes([] if record.done else record.having("draft")), sure])
                boxes = Boxes.join([samples[name].boxes, guessed.relabelled(table)])
                samples[name] = replace(samples[name], target=Target(boxes))
        dataset = Dataset(list(classes.values()), list(samples.values()))
        write_dataset({WHOLE: dataset}, format, Path(out), model_labelled=scope == "all")

    def train(self, minutes: float = 2.0) -> Job:
        """Train in the background on the photos marked done, with the others as the unlabelled pool.

        When the job has finished, its model makes the suggestions. A cancelled job changes nothing.
        """
        if not 0 < minutes <= 24 * 60:
            raise GrowdetError("training takes more than 0 minutes, and at most a day")
        assistant = self.assistant
        with self._starting:
            if self.training and self.training.state == "running":
                raise GrowdetError("training is already running")
            with self.labels.lock:
                revision, (classes, samples) = self.labels.revision, self._labelled("done")
            dataset = Dataset(list(classes.values()), list(samples.values()))
            counts = dataset.box_counts()
            shown = {label: name for label, name in classes.items() if counts[name]}
            if not shown:
                raise DataError("training needs a photo that has a box and is marked done")
            origin = Origin("", self.origin.start, shown, frozenset(samples), revision)

            def work(job: Job) -> str:
                assistant.rest(True)
                try:
                    return self._train(job, dataset.with_classes(list(shown.values())), origin, minutes)
                finally:
                    assistant.rest(False)

            self.training = Job(work)
            return self.training

    def _train(self, job: Job, dataset: Dataset, origin: Origin, minutes: float) -> str:
        started = time.monotonic()  # copying thousands of photos is part of the minutes
        runs = (f"runs/{number}" for number in itertools.count(1))
        run = next(run for run in runs if not (self.store.home / run).exists())
        out = self.store.home / run
        pool = self._readable([name for name in self.photos.paths if name not in origin.photos])
        try:
            with tempfile.TemporaryDirectory(prefix="growdet-") as scratch:
                data, listing = Path(scratch, "done"), Path(scratch, "pool.txt")
                write_dataset({WHOLE: dataset}, "coco", data)
                listing.write_bytes(b"\n".join(os.fsencode(sample.path) for sample in pool.values()))
                self.run_training(
                    data,
                    out=out,
                    start=None if origin.start == "base" else origin.start,
                    unlabeled=[listing] if pool else [],
                    minutes=minutes,
                    started=started,
                    device=self.device_options[0],
                    precision=self.device_options[1],
                    watcher=job,
                    stop=job.stop,
                )
        except BaseException:
            shutil.rmtree(out, ignore_errors=True)
            raise
        with self.labels.lock:
            origin.keep(self.store, run)
        self._take(replace(origin, model=str(out)))
        return f"Trained on {len(origin.photos)} done and {len(pool)} unlabelled photos."
