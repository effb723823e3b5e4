"""The classes and marks of a folder: its own label files, with the stored edits laid over them."""

import math
import threading
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Literal

from growdet.data.dataset import Sample
from growdet.data.formats.source import plain_name
from growdet.data.naming import plain_text
from growdet.errors import DataError
from growdet.workspace.effects import Effect, parts_of, record_of
from growdet.workspace.existing import Existing
from growdet.workspace.marks import FROM_FILE, Class, Edit, Mark, Record
from growdet.workspace.photos import Photos
from growdet.workspace.splits import Role, Splits
from growdet.workspace.store import Store

LONGEST_NAME = 100  # characters
UNTOUCHED = Record()
CHANGED_SINCE = "Another tab has changed that since, and its change stays."


def _folded(name: str) -> str:
    return "".join(name.casefold().split())


class Labels:
    """Safe for many threads. Memory changes only after the disk has.

    A method that changes something takes the `change`'s id, if it has one. Its `Effect` is then stored with
    it, for `undo`.
    """

    def __init__(self, photos: Photos, store: Store, existing: Existing) -> None:
        self.photos, self.store, self.lock = photos, store, threading.RLock()
        self._classes = store.classes()
        self._records: dict[str, Record] = {}
        self._confirmed: dict[int, dict[str, list[Mark]]] = defaultdict(dict)  # by class and photo
        self.revision = 0
        self.load(existing)

    def load(self, existing: Existing) -> None:
        """Take the label files as they are now, for the photos that have not been edited."""
        with self.lock:
            name = self.photos.name
            listed = {split: [name(e.image) for e in own] for split, own in existing.entries.items()}
            self.splits = Splits(self.photos.paths, listed)
            self.flaws = {name(image): fault for image, fault in existing.flawed.items()}  # by photo
            self._name_numbers(existing)
            edited = self.store.records()
            records = self._from_files(existing) | edited
            self._records, self._confirmed = {}, defaultdict(dict)
            for photo, record in records.items():
                if photo in self.photos.paths:
                    self._index(photo, record)
            self.revision = max((record.revision for record in edited.values()), default=0)

    def _name_numbers(self, existing: Existing) -> None:
        """Classes that were bare YOLO ids take the names that the files have been given since."""
        slots = existing.class_slots if existing.format == "yolo" else []
        known = {each.first_name for each in self._classes.values()}
        names = {str(id): name for id, name in enumerate(slots) if name not in known and str(id) not in slots}
        self._put(
            [
                each._replace(first_name=name, name=name if each.name == each.first_name else each.name)
                for each in self._classes.values()
                if (name := names.get(each.first_name))
            ]
        )

    def _from_files(self, existing: Existing) -> dict[str, Record]:
        """A photo with a label file is done, unless a model wrote the file or a part of it is unreadable."""
        records = {}
        state: Literal["draft", "confirmed"] = "draft" if existing.by_model else "confirmed"
        for dataset in existing.splits:
            ids = self.adopt(dataset.classes)
            for sample in dataset.samples:
                name, boxes = self.photos.name(sample.path), sample.boxes
                rows = zip(boxes.labels.tolist(), boxes.xyxy.tolist(), boxes.kinds.tolist(), strict=True)
                marks = tuple(
                    Mark(f"{FROM_FILE}{number}", ids[label], tuple(box), state, kind)
                    for number, (label, box, kind) in enumerate(rows)
                )
                records[name] = Record(marks, not existing.by_model and name not in self.flaws)
        return records

    def ids_by_name(self) -> dict[str, int]:
        """Class ids by the names that files use for them, even after a class is renamed or forgotten."""
        with self.lock:
            known = {each.name: each.id for each in self.classes()}
            for each in reversed(self._classes.values()):
                known[plain_name(each.first_name)] = known[each.first_name] = each.id
            return known

    def adopt(self, names: Iterable[str]) -> list[int]:
        """The ids of classes as a file spells them. Those that are new are made."""
        with self.lock:
            names, known = list(names), self.ids_by_name()
            fresh = [name for name in dict.fromkeys(names) if name not in known]
            added = [Class(id, name, name) for id, name in enumerate(fresh, len(self._classes))]
            self._put(added)
            known |= {each.name: each.id for each in added}
            return [known[name] for name in names]

    def _put(
        self,
        classes: Sequence[Class] = (),
        records: Mapping[str, Record] = {},
        change: str | None = None,
        effect: Effect | None = None,
    ) -> None:
        self.store.put(classes, records, {change: effect} if change and effect else {})
        self._classes = self._classes | {each.id: each for each in classes}
        for name, record in records.items():
            self._index(name, record)
            self.revision = record.revision

    def _index(self, name: str, record: Record) -> None:
        for mark in self._records.pop(name, UNTOUCHED).marks:
            self._confirmed[mark.label].pop(name, None)
        self._records[name] = record
        for mark in record.having("confirmed"):
            self._confirmed[mark.label].setdefault(name, []).append(mark)

    def classes(self, even_forgotten: bool = False) -> list[Class]:
        return [each for each in self._classes.values() if even_forgotten or not each.forgotten]

    def _class(self, label: int) -> Class:
        if label not in self._classes:
            raise DataError("there is no such class: choose another")
        return self._classes[label]

    def _namesake(self, name: str) -> Class | None:
        """The class with this name, whatever its case and spacing. An invalid name is refused."""
        if not name or len(name) > LONGEST_NAME or plain_text(name) != name:
            raise DataError(f"a class name is one line of 1 to {LONGEST_NAME} characters")
        alike = [each for each in self.classes() if _folded(each.name) == _folded(name)]
        return min(alike, key=lambda each: each.name != name, default=None)

    def add_class(self, name: str, change: str | None = None) -> int:
        """The id of the class with this name, which is made if there is none."""
        with self.lock:
            name = name.strip()
            made = self._namesake(name) or Class(len(self._classes), name, name)
            self._put([made], change=change, effect=Effect(label=made.id))
            return made.id

    def rename_class(self, label: int, name: str, change: str | None = None) -> None:
        with self.lock:
            self._change_class(self._class(label)._replace(name=name.strip()), change)

    def forget_class(self, label: int, change: str | None = None) -> None:
        """Its boxes leave the page, the model and the labels. `restore_class` brings them back."""
        with self.lock:
            self._change_class(self._class(label)._replace(forgotten=True), change)

    def restore_class(self, label: int, change: str | None = None) -> None:
        with self.lock:
            self._change_class(self._class(label)._replace(forgotten=False), change)

    def _change_class(self, changed: Class, change: str | None, note: str = "") -> None:
        before = self._classes[changed.id]
        visible = changed != before and not changed.forgotten
        if visible and (twin := self._namesake(changed.name)) and twin.id != changed.id:
            raise DataError(f"there is already a class '{twin.name}'")
        effect = Effect.between(parts_of(before), parts_of(changed), label=changed.id, note=note)
        self._put([changed], change=change, effect=effect)

    def count(self, label: int) -> int:
        """Of the confirmed boxes of a class."""
        with self.lock:
            return sum(map(len, self._confirmed[label].values()))

    def examples(self, label: int, most: int) -> list[tuple[str, Mark]]:
        """Confirmed boxes with their photos, from the photos that were edited last."""
        with self.lock:
            every = (
                (name, mark) for name, marks in reversed(self._confirmed[label].items()) for mark in marks
            )
            return list(islice(every, most))

    def stored(self, name: str) -> Record:
        """With the marks of forgotten classes."""
        with self.lock:
            return self._records.get(name, UNTOUCHED)._replace(role=self.splits.role(name))

    def record(self, name: str) -> Record:
        record = self.stored(name)
        return record._replace(marks=tuple(m for m in record.marks if not self._classes[m.label].forgotten))

    def touched(self, after: int = -1) -> list[str]:
        """The photos with a label file or an edit; with `after`, only those edited since that revision."""
        with self.lock:
            return [name for name, record in self._records.items() if record.revision > after]

    def done(self, role: Role | None = None) -> list[str]:
        """The photos with this role, or any, that are marked done. The one that was edited last comes first."""
        with self.lock:
            names = [
                n
                for n, record in self._records.items()
                if record.done and role in (None, self.splits.role(n))
            ]
            return sorted(names, key=lambda name: -self._records[name].revision)

    def edit(self, name: str, edit: Edit, change: str | None = None) -> Record:
        """A box of a forgotten class is kept out of sight, with the others of that class."""
        sample = self.photos.sample(name)
        with self.lock:
            edit = replace(edit, put=[self._checked(mark, sample) for mark in edit.put])
            gone = next((each for mark in edit.put if (each := self._classes[mark.label]).forgotten), None)
            note = f"“{gone.name}” has been forgotten. Restore it to see your new boxes." if gone else ""
            self._change_record(name, edit.applied(self.stored(name), self.revision + 1), change, note)
            return self.record(name)

    def _change_record(self, name: str, record: Record, change: str | None, note: str) -> None:
        effect = Effect.between(parts_of(self.stored(name)), parts_of(record), photo=name, note=note)
        self._put(records={name: record}, change=change, effect=effect)

    def undo(self, earlier: str, change: str) -> None:
        """Take back what the `earlier` change did, where no other has changed it since. Undo that to redo."""
        with self.lock:
            effect = self.store.effect(earlier)
            if effect and effect.photo:
                record = self.stored(effect.photo)
                parts, whole = effect.reverted(parts_of(record))
                record = record_of(parts, record, self.revision + 1)
                self._change_record(effect.photo, record, change, "" if whole else CHANGED_SINCE)
            elif effect and effect.label is not None:
                now = self._classes[effect.label]
                parts, whole = effect.reverted(parts_of(now))
                self._change_class(now._replace(**parts["class"]), change, "" if whole else CHANGED_SINCE)
            else:
                self._put(
                    change=change, effect=Effect(note="That change is not stored, so nothing was undone.")
                )

    def _checked(self, mark: Mark, sample: Sample) -> Mark:
        self._class(mark.label)
        sides = (sample.width, sample.height) * 2
        x1, y1, x2, y2 = (round(min(max(v, 0.0), side), 2) for v, side in zip(mark.box, sides, strict=True))
        if not all(map(math.isfinite, mark.box)) or x2 <= x1 or y2 <= y1:
            raise DataError("a box needs some area inside the photo")
        return mark._replace(box=(x1, y1, x2, y2))
