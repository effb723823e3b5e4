"""A model at work on a folder: it reads the photos in the background, and learns each mark as it is made."""

import copy
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice

import numpy as np
import torch

from growdet.data.dataset import Sample
from growdet.data.folds import checksums
from growdet.errors import DataError, ModelError
from growdet.inference import proposals
from growdet.methods import selection, survey
from growdet.models.card import Card
from growdet.models.detector import Detector
from growdet.models.device import Device
from growdet.models.file import load_detector
from growdet.models.locating import locate
from growdet.structures import Boxes, Target
from growdet.structures.duplicates import one_each
from growdet.workspace.labels import Labels
from growdet.workspace.learner import Learner, Taught
from growdet.workspace.marks import Finding, Mark, Record, teaching
from growdet.workspace.version import ModelVersion

AT_ONCE = 32  # photos named in one matrix product, and so the longest that another request waits
AHEAD = 3  # watched photos that a new model reads again while the next one trains
FOLDS = 8  # of photos that are tested, each of which costs a fit
ENOUGH_EXAMPLES = 30  # of a class; `detector` waits for no more from label files that are still unread


def _with_card(detector: Detector, **changes: object) -> Detector:
    """A shallow copy with these changes to its card."""
    twin = copy.copy(detector)
    twin.card = detector.card.but(**changes)
    return twin


class Assistant:
    def __init__(
        self, labels: Labels, version: ModelVersion, device: str | None, precision: str | None
    ) -> None:
        self.labels, self.photos, self.version = labels, labels.photos, version
        self.start, self.device = load_detector(locate(version.model)), Device.choose(device, precision)
        if not self.start.family.proposes:
            raise ModelError(
                f"the page teaches a grow-s, not a {self.start.card.architecture}: leave out --model"
            )
        self.extractor = proposals.ProposalExtractor(self.start, self.device)
        with self.device.autocast():  # fetches the encoder and loads NMS now, so that no box waits for them
            blank = torch.zeros(4 * self.start.patch, 4 * self.start.patch, 3, dtype=torch.uint8)
            self.extractor.detector.detect(self.device.images([blank]), proposals.LEAST_SCORE)
        self._inherits, names = version.classes, self.start.card.classes
        if version.model != "base" and not version.classes:
            self._inherits = dict(zip(labels.adopt(names), names, strict=True))

        self._lock = threading.RLock()  # over the learner and what it found
        self._learner = Learner(self.start, self.extractor)
        self._fitted: list[Taught] | None = None  # None: the prototypes lag behind the examples
        self._enrolled: dict[str, int] = {}  # each photo's revision
        self._revision = labels.revision  # later edits are enrolled on request, others in the background
        self._found: dict[str, Boxes] = {}

        self.seen: dict[str, str | None] = {}  # the stamp of each photo that was read; None if it cannot be
        self._older: dict[str, proposals.ProposalExtractor] = {}  # stand-ins, until a photo is read again
        self._contents: dict[str, str] = {}  # the hash of each photo that was enrolled
        self._queue = deque(dict.fromkeys(chain(labels.touched(), self.photos.paths)))
        self._wanted: Sequence[str] = ()
        self._prepared, self._visiting = "", threading.Lock()
        self._wake, self._closed, self._resting = threading.Event(), False, False
        self._worker = threading.Thread(target=self._work, name="growdet-proposals", daemon=True)

    def take_over(self, earlier: Assistant, first: Sequence[str]) -> None:
        """Read the `first` photos now. The others keep the earlier model's proposals until they are read again."""
        for name in self.labels.touched():
            if not self.labels.stored(name).done:
                self._enrol(name)
        for name in first:
            self.visit(name)
        stored = proposals.ProposalExtractor(earlier.start, earlier.device, held=0)
        with earlier._lock:
            older = earlier._older | {name: stored for name, stamp in earlier.seen.items() if stamp}
        self._older = {name: each for name, each in older.items() if name not in self.seen}
        self._resting = earlier._resting

    @property
    def ready(self) -> int:
        """How many photos have suggestions, or cannot be read."""
        return len(self.seen) + len(self._older)

    def begin(self) -> None:
        self._worker.start()

    def close(self) -> None:
        self._closed = True
        self._wake.set()
        if self._worker.is_alive():
            self._worker.join()

    def watch(self, names: Sequence[str]) -> None:
        """These photos go first. The first of them is the one being edited."""
        self._wanted = names
        self._wake.set()

    def rest(self, resting: bool) -> None:
        """While it rests, it reads only the watched photos."""
        self._resting = resting
        self._wake.set()

    def _work(self) -> None:
        while not self._closed:
            self._wake.clear()
            wanted = self._wanted
            if wanted and wanted[0] != self._prepared:
                self._prepared = wanted[0]
                self._guarded(wanted[0], self._learner.prepare)
            elif name := next(self._unread(wanted), None):
                self.visit(name)
            elif self._queue and not self._resting:
                self.visit(self._queue.popleft())
            else:
                self._wake.wait()

    def _unread(self, wanted: Sequence[str]) -> Iterator[str]:
        """During training, only the first few are read again for a new model: all would take a whole round."""
        for place, name in enumerate(wanted):
            if name not in self.seen and not (self._resting and place >= AHEAD and name in self._older):
                yield name

    def _guarded[T](self, name: str, act: Callable[[Sample], T]) -> T | None:
        """What `act` gives for the photo, or None if it cannot be read; `photos` then knows why."""
        if sample := self.photos.readable(name):
            try:
                return act(sample)
            except DataError as error:
                with suppress(DataError):  # the file has gone
                    self.photos.note_unreadable(name, error)
        return None

    def _stamp(self, name: str) -> str | None:
        return self._guarded(name, lambda _: self.photos.stamp(name))

    def visit(self, name: str, keep_features: bool = False) -> None:
        """Enrol the photo's marks and compute its proposals, unless that is done."""
        with self._visiting:
            if name not in self.seen:
                if keep_features:
                    self._guarded(name, self._learner.prepare)
                self._enrol(name)
                stamp = self._stamp(name)
                stamp = stamp if self._guarded(name, self.extractor) else None
                with self._lock:
                    self.seen[name] = stamp
                    self._older.pop(name, None)
                    self._found.pop(name, None)

    def _to_enrol(self, name: str, record: Record) -> list[Mark]:
        return [mark for mark in teaching(record) if self.version.enrols(name, mark, record.done)]

    def _enrol(self, name: str) -> None:
        marks = self._to_enrol(name, record := self.labels.stored(name))
        if self._enrolled.get(name) == record.revision or (not marks and name not in self._enrolled):
            return
        examples = self._guarded(name, lambda sample: self._learner.embed(sample, marks))
        content = self._content(name)
        with self._lock:
            if examples and record.revision > self._enrolled.get(name, -1):
                self._learner.teach(name, examples)
                self._enrolled[name], self._contents[name], self._fitted = record.revision, content, None

    def _content(self, name: str) -> str:
        return self._guarded(name, self.extractor.features.photo_key) or name

    def _catch_up(self) -> None:
        """Learn the latest edits. The caller holds the lock."""
        revision = self.labels.revision
        if revision != self._revision:
            for name in self.labels.touched(after=self._revision):
                self._enrol(name)
            self._revision = revision
        taught = [
            Taught(
                each.id, each.name, each.name if self.version.model == "base" else self._inherits.get(each.id)
            )
            for each in self.labels.classes()
        ]
        if taught != self._fitted:
            self._learner.refit(taught)
            self._fitted, self._found = taught, {}

    def _proposals(self, names: Iterable[str]) -> dict[str, proposals.PhotoProposals]:
        """Of those that are ready. A file that has changed waits for its turn again."""

        def of(name: str) -> proposals.PhotoProposals | None:
            if older := self._older.get(name):
                return self._guarded(name, older)
            if self._stamp(name) != self.seen.get(name):
                self.seen.pop(name, None)
                self._found.pop(name, None)
                self._queue.append(name)
                self._wake.set()
            return self._guarded(name, self.extractor) if self.seen.get(name) else None

        return {
            name: ready
            for name in names
            if (name in self.seen or name in self._older) and (ready := of(name))
        }

    def found(self, names: Sequence[str]) -> dict[str, Boxes]:
        """What the model now finds in those of the photos that are ready, labelled by class id."""
        result: dict[str, Boxes] = {}
        for start in range(0, len(names), AT_ONCE):
            with self._lock:
                self._catch_up()
                ready, labels = self._proposals(names[start : start + AT_ONCE]), self._learner.labels
                new = [name for name in ready if labels and name not in self._found]
                for extractor in {self._older.get(name, self.extractor) for name in new}:
                    own = [name for name in new if self._older.get(name, self.extractor) is extractor]
                    detector = _with_card(self._learner.detector, input=extractor.detector.card.input)
                    for name, boxes in zip(
                        own, proposals.detect(detector, [ready[n] for n in own]), strict=True
                    ):
                        self._found[name] = one_each(boxes, nested=detector.card.nested_labels).relabelled(
                            labels
                        )
                result |= {name: self._found.get(name, Boxes.of()) for name in ready}
        return result

    def untaught(self, names: Iterable[str], most: int) -> list[str]:
        """The first of these photos that the model was not trained on, under this name or another."""
        card, taught = self.start.card, self.version.taught
        noted, count = card.training_checksums, len(card.classes)
        every_class = Target(Boxes.of(np.zeros((count, 4)), np.arange(count)))

        def is_new(sample: Sample) -> bool:
            return not noted or noted.isdisjoint(checksums(replace(sample, target=every_class), card.classes))

        return list(
            islice((name for name in names if name not in taught and self._guarded(name, is_new)), most)
        )

    def findings(self, names: Sequence[str]) -> dict[str, Finding]:
        """What the model finds in each photo that it has read, without the marks of that photo and its copies."""
        names, result = [name for name in names if name in self.seen], {}
        for fold in filter(None, (names[start::FOLDS] for start in range(FOLDS))):
            contents = set(map(self._content, fold))
            with self._lock:
                self._catch_up()
                hidden = [name for name, content in self._contents.items() if content in contents]
                detector, labels = self._learner.detector, self._learner.labels
                if hidden:
                    detector, labels = self._learner.fitted(self._fitted or [], hidden)
            raw = _with_card(detector, calibration=None)
            for name in fold if labels else ():
                with self._lock:
                    ready = self._proposals([name])
                for boxes in proposals.detect(raw, [*ready.values()]):
                    result[name] = Finding(boxes.relabelled(labels), labels)
        return {name: result[name] for name in names if name in result}

    def card(self) -> Card:
        """With the classes as they are now."""
        with self._lock:
            self._catch_up()
            return self._learner.detector.card

    def most_useful(self, names: Sequence[str], count: int) -> list[str]:
        """Of those of the photos that are ready, the best to label."""
        with self._lock:
            self._catch_up()
            detector = self._learner.detector
        surveys: dict[str, selection.Objects] = {}
        for start in range(0, len(names), AT_ONCE):
            with self._lock:
                ready = self._proposals(names[start : start + AT_ONCE])
            surveys |= zip(ready, survey.likely_objects(detector, [*ready.values()]), strict=True)
        ready_names = list(surveys)
        chosen = selection.most_useful([*surveys.values()], count, survey.known_classes(detector))
        return [ready_names[index] for index in chosen]

    def detector(self) -> Detector:
        """A copy that has learnt every edit, and enough examples of each class from the label files."""
        rows = self._learner.support.rows
        for name in self.labels.touched():
            record = self.labels.record(name)
            if record.revision or name in self.seen:
                self._enrol(name)
            elif any(rows[mark.label] < ENOUGH_EXAMPLES for mark in self._to_enrol(name, record)):
                self.visit(name)  # takes turns with the background, so that no photo is encoded twice
        with self._lock:
            self._catch_up()
            if not self._learner.labels:
                raise DataError("there is no model yet: draw a box and name it")
            return copy.deepcopy(self._learner.detector)
