"""A model at work on a folder: it looks at the photos in the background, and learns each mark as it is made."""

import shutil
import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from itertools import chain

from growdet.data.dataset import Sample
from growdet.data.images import content_hash
from growdet.errors import DataError
from growdet.files import cache_folder
from growdet.methods import selection
from growdet.models.detector import Detector
from growdet.models.device import Device
from growdet.models.file import load_detector
from growdet.models.locating import locate
from growdet.structures import Boxes
from growdet.workspace import sights
from growdet.workspace.labels import Labels
from growdet.workspace.learner import Learner, Taught
from growdet.workspace.marks import as_boxes, teaching
from growdet.workspace.origin import Origin

AT_ONCE = 32  # photos named in one matrix product, and so the longest that another request waits


class Assistant:
    def __init__(self, labels: Labels, origin: Origin, device: str | None, precision: str | None) -> None:
        self.labels, self.photos, self.origin = labels, labels.photos, origin
        self.start, self.device = load_detector(locate(origin.model)), Device.choose(device, precision)
        key = f"{sights.FORMAT}-{content_hash(locate(origin.model))[:16]}-{self.device.precision}"
        self._folder = cache_folder("sights") / self.photos.key / key
        self.eye = sights.Eye(self.start, self.device, self._folder)
        self._inherits = origin.classes
        if origin.model != "base" and not origin.classes:
            self._inherits = dict(
                zip(labels.adopt(self.start.card.classes), self.start.card.classes, strict=True)
            )

        self._lock = threading.RLock()  # over the learner and what it found
        self._learner = Learner(self.start, general=origin.model == "base")
        self._coded: list[Taught] | None = None  # None: the codes lag behind the examples
        self._studied: dict[str, int] = {}  # each photo's revision
        self._revision = labels.revision  # later edits are studied on request; earlier ones in the background
        self._found: dict[str, Boxes] = {}

        self.seen: dict[
            str, str | None
        ] = {}  # the stamp of each photo that is ready; None if it is unreadable
        self._queue = deque(dict.fromkeys(chain(labels.touched(), self.photos.paths)))
        self._wanted: Sequence[str] = ()
        self._prepared, self._visiting = "", threading.Lock()
        self._wake, self._closed, self._resting = threading.Event(), False, False
        self._worker = threading.Thread(target=self._work, name="growdet-sights", daemon=True)

    def begin(self) -> None:
        for other in self._folder.parent.glob("*"):  # of an earlier model
            if other != self._folder:
                shutil.rmtree(other, ignore_errors=True)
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
        """While it rests, it looks only at the watched photos."""
        self._resting = resting
        self._wake.set()

    def _work(self) -> None:
        while not self._closed:
            self._wake.clear()
            wanted = self._wanted
            if wanted and wanted[0] != self._prepared:
                self._prepared = wanted[0]
                self._guarded(wanted[0], lambda sample, _: self.eye.prepare(sample))
            elif name := next((name for name in wanted if name not in self.seen), None):
                self.visit(name)
            elif self._queue and not self._resting:
                self.visit(self._queue.popleft())
            else:
                self._wake.wait()

    def _guarded[T](self, name: str, act: Callable[[Sample, str], T]) -> T | None:
        """None if the photo cannot be read; `photos` then knows why."""
        try:
            sample, stamp = self.photos.sample(name), self.photos.stamp(name)
            try:
                return act(sample, stamp)
            except DataError as error:
                raise self.photos.condemn(name, error) from error
        except DataError:
            return None

    def visit(self, name: str) -> None:
        def look(sample: Sample, stamp: str) -> str:
            self._learner.notice(self.eye.look(sample, stamp))
            return stamp

        with self._visiting:
            if name in self.seen:
                return
            self._study(name)
            stamp, count = self._guarded(name, look), len(self.seen) + 1
            if count.bit_count() == 1 or count == len(self.photos.paths):  # seldom, as it moves every score
                with self._lock:
                    self._learner.recentre()
                    self._coded = None
            self.seen[name] = stamp

    def _study(self, name: str) -> None:
        record = self.labels.stored(name)
        if self._studied.get(name) == record.revision or (not record.marks and name not in self._studied):
            return
        marks = [mark for mark in teaching(record) if not self.origin.was_trained_on(name, mark)]
        boxes = as_boxes(marks).xyxy
        descriptors = self._guarded(name, lambda sample, stamp: self.eye.describe(sample, boxes, stamp))
        with self._lock:
            if descriptors is not None and record.revision > self._studied.get(name, -1):
                self._learner.study(name, marks, descriptors)
                self._studied[name], self._coded = record.revision, None

    def _catch_up(self) -> None:
        """Learn the latest edits. The caller holds the lock."""
        revision = self.labels.revision
        if revision != self._revision:
            for name in self.labels.touched(after=self._revision):
                self._study(name)
            self._revision = revision
        taught = [
            Taught(each.id, each.name, each.name if self._learner.general else self._inherits.get(each.id))
            for each in self.labels.classes()
        ]
        if taught != self._coded:
            self._learner.recode(taught)
            self._coded, self._found = taught, {}

    def _sights(self, names: Iterable[str]) -> dict[str, sights.Sight]:
        """Of those that are ready. A file that has changed waits for its turn again."""

        def sight(name: str) -> sights.Sight | None:
            if self._guarded(name, lambda _, stamp: stamp) != self.seen.get(name):
                self.seen.pop(name, None)
                self._found.pop(name, None)
                self._queue.append(name)
                self._wake.set()
            return self._guarded(name, self.eye.look) if self.seen.get(name) else None

        return {name: ready for name in names if name in self.seen and (ready := sight(name))}

    def found(self, names: Sequence[str]) -> dict[str, Boxes]:
        """What the model now finds in those of the photos that are ready, labelled by class id."""
        result: dict[str, Boxes] = {}
        for start in range(0, len(names), AT_ONCE):
            with self._lock:
                self._catch_up()
                ready, labels = self._sights(names[start : start + AT_ONCE]), self._learner.labels
                new = {name: sight for name, sight in ready.items() if labels and name not in self._found}
                for name, boxes in zip(
                    new, sights.detect(self._learner.detector, [*new.values()]), strict=True
                ):
                    self._found[name] = boxes.relabelled(labels)
                result |= {name: self._found.get(name, Boxes.of()) for name in ready}
        return result

    def most_useful(self, names: Sequence[str], count: int) -> list[str]:
        """Of those of the photos that are ready, the best to label."""
        with self._lock:
            self._catch_up()
            detector = self._learner.snapshot()
        surveys: dict[str, selection.Objects] = {}
        for start in range(0, len(names), AT_ONCE):
            with self._lock:
                ready = self._sights(names[start : start + AT_ONCE])
            surveys |= zip(ready, sights.survey(detector, [*ready.values()]), strict=True)
        ready_names = list(surveys)
        chosen = selection.most_useful([*surveys.values()], count, sights.known(detector))
        return [ready_names[index] for index in chosen]

    def detector(self) -> Detector:
        """With every mark learnt. It does not change afterwards."""
        for name in self.labels.touched():
            self._study(name)
        with self._lock:
            self._catch_up()
            if not self._learner.labels:
                raise DataError("there is no model yet: draw a box and name it")
            return self._learner.snapshot()
