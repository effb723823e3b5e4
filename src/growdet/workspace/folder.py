"""A folder being labelled. It opens without PyTorch, so photos can be shown and edited while the model loads."""

import math
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Self

from growdet.data.images import Levels
from growdet.data.writing import DatasetFormat
from growdet.errors import ModelError
from growdet.files import PathLike
from growdet.models.card import Card
from growdet.models.locating import locate
from growdet.progress import SILENT, Watcher
from growdet.structures import Boxes
from growdet.workspace.existing import Existing, read_existing
from growdet.workspace.history import History
from growdet.workspace.labels import Labels
from growdet.workspace.marks import as_boxes, unanswered
from growdet.workspace.photos import Photos
from growdet.workspace.saving import Scope, save_labels
from growdet.workspace.store import Store
from growdet.workspace.version import ModelVersion

if TYPE_CHECKING:
    from growdet.workspace.assistant import Assistant

USUAL_THRESHOLD = Card.model_fields["threshold"].default  # until the model has loaded
RANKED = 100  # photos that `what_next` puts in order
SCAN_SECONDS = 2.0  # the least time between scans for new photos
SCAN_SHARE = 0.02  # of the time, at most, is spent on them


class LabelledFolder:
    """Safe for many threads."""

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
        self.faults, self.own_format = existing.faults, existing.own_format  # of the folder's label files
        if self.faults:
            watcher.warn(f"some labels were not loaded: {self.faults[0]}; growdet check lists every problem")
        self.store = Store(self.photos.folder, self.photos.key)
        self.labels = Labels(self.photos, self.store, existing)
        self.history = History(self.store)
        self.version = self.history.in_use(given)
        self.device_options = device, precision
        self._assistant: Assistant | None = None
        self._changing_model, self._scanning = threading.Lock(), threading.Lock()
        self._watched: Sequence[str] = ()
        self._added: list[str] = []  # photos that came after the assistant was made
        self._next_scan, self._opened_at = time.monotonic() + SCAN_SECONDS, self.labels.revision

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._assistant:
            self._assistant.close()
        with self.labels.lock:
            self.store.close()

    def _reread(self) -> Existing:
        existing = read_existing(self.photos.folder)
        self.labels.load(existing)
        self.faults, self.own_format = existing.faults, existing.own_format
        return existing

    def scan(self) -> list[str]:
        """Take in the photos that have been added to the folder, with their labels. Returns their names."""
        with self._scanning:
            started = time.monotonic()
            self._next_scan = math.inf
            try:
                added = self.photos.scan()
            finally:
                self._next_scan = started + max(SCAN_SECONDS, (time.monotonic() - started) / SCAN_SHARE)
            if added:
                self._reread()
                self._added = [*self._added, *added]
                self.watch(self._watched)
            return added

    def scan_if_due(self) -> None:
        if time.monotonic() >= self._next_scan:
            self.scan()

    def load_model(self) -> None:
        """Start reading the photos in the background. Until then nothing is suggested."""
        self._take(self._assistant_for(self.version))

    def _assistant_for(self, version: ModelVersion) -> Assistant:
        from growdet.workspace.assistant import Assistant

        return Assistant(self.labels, version, *self.device_options)

    def _take(self, assistant: Assistant) -> None:
        if earlier := self._assistant:
            assistant.take_over(earlier, self._watched[:1])
        self.version, self._assistant = assistant.version, assistant
        self.watch(self._watched)
        assistant.begin()
        if earlier:
            earlier.close()

    @contextmanager
    def _resting(self) -> Iterator[None]:
        """Meanwhile only the watched photos are read, which leaves the processor to training."""
        self.assistant.rest(True)
        try:
            yield
        finally:
            self.assistant.rest(False)

    @property
    def assistant(self) -> Assistant:
        if self._assistant is None:
            raise ModelError("the model is still loading")
        return self._assistant

    @property
    def ready(self) -> int | None:
        """How many photos have been read; None until the model has loaded."""
        return self._assistant.ready if self._assistant else None

    @property
    def confidence(self) -> float:
        """The default for showing a suggestion: the model's own, as after `enroll`."""
        return self._assistant.start.card.threshold if self._assistant else USUAL_THRESHOLD

    @property
    def levels(self) -> Levels | None:
        """How the model brings photos of more than 8 bits to 8."""
        return self._assistant.start.card.input.levels if self._assistant else None

    def watch(self, names: Sequence[str]) -> None:
        """Read these photos before the others. The first is the one being edited."""
        self._watched = [name for name in names if name in self.photos.paths]
        if self._assistant:
            unseen = [name for name in self._added if name not in self._assistant.seen]
            self._assistant.watch([*self._watched, *unseen])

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

    def _guesses(self, names: Sequence[str], conf: float) -> dict[str, Boxes]:
        """The dashed boxes of each photo: those of a model-labelled set, and the suggestions from `conf` up."""
        suggested, guesses = self.suggestions(names), {}
        for name in names:
            record, found = self.labels.record(name), suggested.get(name, Boxes.of())
            drafts = as_boxes([] if record.done else record.having("draft"))
            guesses[name] = Boxes.join([drafts, found[found.scores >= conf]])
        return guesses

    def matches(self, label: int | None, conf: float) -> list[str]:
        """The photos with a suggestion of this class, or of any, surest first."""
        best = {
            name: (boxes if label is None else boxes[boxes.labels == label]).scores.max(initial=-1)
            for name, boxes in self._guesses(self._open_photos(), conf).items()
        }
        return sorted((name for name in best if best[name] >= 0), key=lambda name: -best[name])

    def save_labels(
        self, out: PathLike, format: DatasetFormat = "coco", scope: Scope = "done", conf: float | None = None
    ) -> None:
        """Write a data set, with copies of its photos and with the folder's splits.

        "done" takes the photos marked done, and "boxed" also those with a confirmed box. "all" takes every
        photo, adds the suggestions from `conf` up, and is marked as model-labelled. In `own_format` it is a
        copy of the whole folder, in which only the edits differ.
        """
        existing, guessed = self._reread(), {}
        if scope == "all":
            self.wait()
            guessed = self._guesses(self._open_photos(), self.confidence if conf is None else conf)
        save_labels(self.labels, existing, Path(out), format, scope, guessed)
