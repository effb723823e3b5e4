"""The classes and marks of a folder: its own label files, with the stored edits laid over them."""

import math
import os
import threading
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice

from growdet.data.dataset import Sample
from growdet.data.naming import plain_text
from growdet.errors import DataError
from growdet.workspace.existing import Existing
from growdet.workspace.marks import Edit, Mark, Record
from growdet.workspace.photos import Photos, name_of
from growdet.workspace.store import Class, Store

LONGEST_NAME = 100  # characters
UNTOUCHED = Record()


def _folded(name: str) -> str:
    return "".join(name.casefold().split())


class Labels:
    """Safe for many threads. Memory changes only after the disk has."""

    def __init__(self, photos: Photos, store: Store, existing: Existing) -> None:
        self.photos, self.store, self.lock = photos, store, threading.RLock()
        self._classes = store.classes()
        self._records: dict[str, Record] = {}
        self._shown: dict[int, dict[str, list[Mark]]] = defaultdict(dict)  # confirmed, by class and photo
        edited = store.records()
        for name, record in (self._from_files(existing) | edited).items():
            if name in photos.paths:
                self._hold(name, record)
        self.revision = max((record.revision for record in edited.values()), default=0)

    def _from_files(self, existing: Existing) -> dict[str, Record]:
        """A label file speaks for its whole photo, unless a model wrote it."""
        records, start = {}, os.path.join(self.photos.folder, "")  # noqa: PTH118
        for dataset in existing.splits:
            ids = self.adopt(dataset.classes)
            for sample in dataset.samples:
                boxes = sample.boxes
                rows = enumerate(
                    zip(boxes.labels.tolist(), boxes.xyxy.tolist(), boxes.kinds.tolist(), strict=True)
                )
                marks = tuple(
                    Mark(
                        f"file-{row}",
                        ids[label],
                        tuple(box),
                        "draft" if existing.by_model else "confirmed",
                        kind,
                    )
                    for row, (label, box, kind) in rows
                )
                records[name_of(str(sample.path).removeprefix(start))] = Record(marks, not existing.by_model)
        return records

    def adopt(self, names: Iterable[str]) -> list[int]:
        """The ids of classes as a file spells them, which hold through renaming and forgetting."""
        with self.lock:
            known = {each.name: each.id for each in self.classes()}
            known |= {each.first_name: each.id for each in reversed(self._classes.values())}
            names = list(names)
            fresh = [name for name in dict.fromkeys(names) if name not in known]
            added = [Class(id, name, name) for id, name in enumerate(fresh, len(self._classes))]
            self._put_classes(*added)
            known |= {each.name: each.id for each in added}
            return [known[name] for name in names]

    def _put_classes(self, *classes: Class) -> None:
        self.store.put_classes(*classes)
        self._classes = self._classes | {each.id: each for each in classes}

    def _hold(self, name: str, record: Record) -> None:
        for mark in self._records.pop(name, UNTOUCHED).marks:
            self._shown[mark.label].pop(name, None)
        self._records[name] = record
        for mark in record.having("confirmed"):
            self._shown[mark.label].setdefault(name, []).append(mark)

    def classes(self) -> list[Class]:
        return [each for each in self._classes.values() if not each.forgotten]

    def _class(self, label: int, even_forgotten: bool = False) -> Class:
        if label not in self._classes or (self._classes[label].forgotten and not even_forgotten):
            raise DataError("that class has been forgotten: choose another")
        return self._classes[label]

    def _namesake(self, name: str) -> Class | None:
        """Names that differ only by case or spacing are far more often a slip than two classes."""
        if not name or len(name) > LONGEST_NAME or plain_text(name) != name:
            raise DataError(f"a class name is one line of 1 to {LONGEST_NAME} characters")
        alike = [each for each in self.classes() if _folded(each.name) == _folded(name)]
        return min(alike, key=lambda each: each.name != name, default=None)

    def add_class(self, name: str) -> int:
        """The id of the class with this name, which is made if there is none."""
        with self.lock:
            name = name.strip()
            if twin := self._namesake(name):
                return twin.id
            self._put_classes(Class(len(self._classes), name, name))
            return len(self._classes) - 1

    def rename_class(self, label: int, name: str) -> None:
        with self.lock:
            self._change_class(self._class(label)._replace(name=name.strip()))

    def forget_class(self, label: int) -> None:
        """Its boxes leave the page, the model and the labels. `restore_class` brings them back."""
        with self.lock:
            self._put_classes(self._class(label, even_forgotten=True)._replace(forgotten=True))

    def restore_class(self, label: int) -> None:
        with self.lock:
            self._change_class(self._class(label, even_forgotten=True)._replace(forgotten=False))

    def _change_class(self, changed: Class) -> None:
        if (twin := self._namesake(changed.name)) and twin.id != changed.id:
            raise DataError(f"there is already a class '{twin.name}'")
        self._put_classes(changed)

    def count(self, label: int) -> int:
        """Of the confirmed boxes of a class."""
        with self.lock:
            return sum(map(len, self._shown[label].values()))

    def examples(self, label: int, most: int) -> list[tuple[str, Mark]]:
        """Confirmed boxes with their photos, from the photos that were edited last."""
        with self.lock:
            every = ((name, mark) for name, marks in reversed(self._shown[label].items()) for mark in marks)
            return list(islice(every, most))

    def stored(self, name: str) -> Record:
        """With the marks of forgotten classes."""
        with self.lock:
            return self._records.get(name, UNTOUCHED)

    def record(self, name: str) -> Record:
        record = self.stored(name)
        return record._replace(marks=tuple(m for m in record.marks if not self._classes[m.label].forgotten))

    def touched(self, after: int = -1) -> list[str]:
        """The photos with a label file or an edit; with `after`, only those edited since that revision."""
        with self.lock:
            return [name for name, record in self._records.items() if record.revision > after]

    def edit(self, name: str, edit: Edit) -> Record:
        sample = self.photos.sample(name)
        with self.lock:
            edit = replace(edit, put=[self._checked(mark, sample) for mark in edit.put])
            record = edit.applied(self.stored(name), self.revision + 1)
            self.store.put_record(name, record)
            self._hold(name, record)
            self.revision += 1
            return self.record(name)

    def _checked(self, mark: Mark, sample: Sample) -> Mark:
        self._class(mark.label)
        sides = (sample.width, sample.height) * 2
        x1, y1, x2, y2 = (round(min(max(v, 0.0), side), 2) for v, side in zip(mark.box, sides, strict=True))
        if not all(map(math.isfinite, mark.box)) or x2 <= x1 or y2 <= y1:
            raise DataError("a box needs some area inside the photo")
        return mark._replace(box=(x1, y1, x2, y2))
