"""Working out what differs from a user's data set, and writing the copy."""

import os
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import count
from pathlib import Path

from growdet.data.formats.class_lists import NAME_FILES
from growdet.data.formats.source import Entry, split_role
from growdet.data.walking import walk_files
from growdet.errors import DataError
from growdet.files import atomic, refuse_existing
from growdet.structures import Boxes
from growdet.workspace.existing import Existing
from growdet.workspace.labels import Labels
from growdet.workspace.marks import Mark, Record
from growdet.workspace.patching.coco import patch_coco
from growdet.workspace.patching.rows import Patch, RowChanges, class_changes, mark_changes
from growdet.workspace.patching.text import Texts
from growdet.workspace.patching.voc import patch_voc
from growdet.workspace.patching.yolo import patch_yolo

_PATCHERS = {"coco": patch_coco, "voc": patch_voc, "yolo": patch_yolo}


def write_patched(
    labels: Labels,
    existing: Existing,
    out: Path,
    chosen: Mapping[str, Record],
    guessed: Mapping[str, Boxes] | None,
) -> None:
    """Make the folder `out`, whole or not at all.

    A photo that came with labels always has its edits. One that came without gets labels if it is `chosen`.
    With `guessed`, the model's boxes by photo, the copy is marked as model-labelled.
    """
    refuse_existing(out, False)
    planner = _Planner(labels, existing)
    patch = planner.plan(chosen, guessed)
    texts = _PATCHERS[existing.format](patch, existing)
    with atomic(out) as folder:
        _copy(patch, texts, planner.moved, folder)


def _copy(patch: Patch, texts: Texts, moved: Mapping[Path, Path], folder: Path) -> None:
    for file in dict.fromkeys([*patch.files, *texts]):
        target = folder / moved.get(file, file).relative_to(patch.root)
        target.parent.mkdir(parents=True, exist_ok=True)
        if file in texts:
            target.write_bytes(bytes(texts[file]))
        else:
            shutil.copyfile(file, target)


class _Planner:
    def __init__(self, labels: Labels, existing: Existing) -> None:
        self.labels, self.photos, self.existing = labels, labels.photos, existing
        self.entries: dict[str, dict[object, Entry]] = {}  # by photo; splits that overlap repeat an entry
        for entries in existing.entries.values():
            for entry in entries:
                if (name := self.photos.name(entry.image)) in self.photos.paths:
                    self.entries.setdefault(name, {})[entry.file, entry.image_id] = entry
        self.moved: dict[Path, Path] = {}  # photos that lay outside every split, and their new places
        self._stems = {entry.image.with_suffix("") for own in self.entries.values() for entry in own.values()}

    def plan(self, chosen: Mapping[str, Record], guessed: Mapping[str, Boxes] | None) -> Patch:
        with self.labels.lock:
            names = {each.id: each.name for each in self.labels.classes()}
            records = {name: self.labels.record(name) for name in self.photos.paths}
            ids = self.labels.ids_by_name()  # an id that no row uses has no class
            now = {name: names.get(ids.get(name, -1)) for name in self.existing.class_slots}
        changes: list[RowChanges] = []
        for name, record in records.items():
            entries = list(self.entries.get(name, {}).values())
            labelled = any(entry.rows is not None for entry in entries)
            guesses = _as_marks((guessed or {}).get(name, Boxes.of()))
            if labelled and not record.revision and not guesses:
                changes += [each for entry in entries if (each := class_changes(entry, now)).changed]
            elif labelled or name in chosen:
                changes += self._edits(name, entries, record.having("confirmed") + guesses, names)
        # A forgotten class keeps its place, so that the others keep their ids.
        renamed = {
            name: new or (f"{name} (forgotten)" if name in now.values() else name)
            for name, new in now.items()
        }
        used = {row[0] for each in changes for row in (*each.added, *(new for _, new in each.changed)) if row}
        added = [name for name in names.values() if name in used and name not in renamed.values()]
        return Patch(changes, renamed, added, guessed is not None, *self._files())

    def _edits(
        self, name: str, entries: list[Entry], marks: list[Mark], names: Mapping[int, str]
    ) -> Iterator[RowChanges]:
        try:
            photo = self.photos.sample(name)
        except DataError:  # its labels stay as they are
            return
        for entry in entries:
            yield mark_changes(entry, photo, marks, names)
        if not entries:
            neighbour = self._neighbour(name)
            changes = mark_changes(self._beside(neighbour, name), photo, marks, names)
            yield replace(changes, neighbour=neighbour)

    def _neighbour(self, name: str) -> Entry:
        """A listed photo of the same split, in the same folder if there is one."""
        splits, folder = self.labels.splits, name.rpartition("/")[0]
        best = max(
            self.entries,
            key=lambda other: (
                splits.role(other) == splits.role(name),
                splits.of(name)[0] in splits.of(other),
                other.rpartition("/")[0] == folder,
            ),
        )
        if splits.role(best) != splits.role(name):
            raise DataError(f"the data set has no split that {name} could join: choose another format")
        return next(iter(self.entries[best].values()))

    def _beside(self, neighbour: Entry, name: str) -> Entry:
        """The entry of a photo that no label file lists. It joins its neighbour's folder."""
        path = Path(self.photos.paths[name])
        stems = (neighbour.image.with_name(f"{path.stem}-{n}" if n > 1 else path.stem) for n in count(1))
        stem = next(each for each in stems if each not in self._stems and self._is_free(each, path))
        self._stems.add(stem)
        image = self.moved[path] = stem.with_name(stem.name + path.suffix)
        own_file = self.existing.own_format != "coco"
        file = Path(neighbour.file).with_stem(stem.name) if own_file else neighbour.file
        return Entry(image, str(file), None, relative=neighbour.relative)

    @staticmethod
    def _is_free(stem: Path, photo: Path) -> bool:
        place = stem.with_name(stem.name + photo.suffix)
        return place == photo or not place.exists()

    def _files(self) -> tuple[Path, list[Path]]:
        """The data set's root, and its files. Of those outside the opened folder, only labels and names."""
        folder = self.photos.folder
        inside = (Path(parent, name) for parent, names in walk_files(folder, [""]) for name in names)
        files = [file for file in inside if file.is_file() and file.resolve().is_relative_to(folder)]
        own = {Path(entry.file) for entries in self.entries.values() for entry in entries.values()}
        root = Path(os.path.commonpath([folder, *{file.parent for file in own}]))
        if root != folder:
            places = [root, root / "labels", *([root.parent] if split_role(root.name) else [])]
            names = [place / name for place in places for name in (*NAME_FILES, "data.yaml", "dataset.yaml")]
            own |= {file for file in names if file.is_file()}
            root = Path(os.path.commonpath([root, *{file.parent for file in own}]))
        return root, list(dict.fromkeys([*files, *sorted(filter(Path.is_file, own))]))


def _as_marks(boxes: Boxes) -> list[Mark]:
    rows = enumerate(zip(boxes.labels.tolist(), boxes.xyxy.tolist(), strict=True))
    return [Mark(f"guess-{number}", label, tuple(box)) for number, (label, box) in rows]
