"""The labels that a folder of photos came with."""

import os
import re
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

from growdet.data.cleaning import clean
from growdet.data.dataset import Dataset, Problem
from growdet.data.formats.listing import Listing
from growdet.data.formats.locating import IMAGE_FOLDERS
from growdet.data.formats.parsing import MAX_LABEL_BYTES, peek, read_json, read_text
from growdet.data.formats.recognising import open_source
from growdet.data.formats.source import MODEL_LABELLED, Entry, Source, SplitFolders
from growdet.data.formats.unread import LABEL_SUFFIXES
from growdet.data.formats.yolo_layouts import YAML_SUFFIXES
from growdet.data.images import find_images
from growdet.data.walking import walk_files
from growdet.data.writing import DatasetFormat
from growdet.errors import DataError

_LABEL_SUFFIXES = ".txt", *YAML_SUFFIXES, *LABEL_SUFFIXES


@dataclass
class Existing:
    splits: list[Dataset] = field(default_factory=list)  # of the labelled images alone
    entries: dict[str, list[Entry]] = field(default_factory=dict)  # of all images, by split
    faults: list[str] = field(default_factory=list)  # why some labels could not be read
    flawed: dict[Path, str] = field(default_factory=dict)  # the images that lack labels for such a reason
    by_model: bool = False
    format: str = ""
    numbered: bool = False  # its classes are YOLO's ids, with no names
    readers: dict[Path, tuple[Source, str]] = field(default_factory=dict)  # with a split, by folder of labels

    @property
    def own_format(self) -> DatasetFormat | None:
        """The format in which a download is these very files, with the edits patched in."""
        labelled = any(dataset.samples for dataset in self.splits)
        patchable: tuple[DatasetFormat, ...] = (
            ("coco", "yolo", "voc") if labelled and not self.by_model else ()
        )
        return next((each for each in patchable if each == self.format), None)

    @property
    def class_slots(self) -> list[str]:
        """The classes, in the order of YOLO's ids."""
        names = list(dict.fromkeys(name for dataset in self.splits for name in dataset.classes))
        return list(map(str, range(max(map(int, names), default=-1) + 1))) if self.numbered else names

    @property
    def label_files(self) -> list[Path]:
        return list(map(Path, dict.fromkeys(entry.file for own in self.entries.values() for entry in own)))


def read_existing(folder: Path) -> Existing:
    """Whatever can be read, down to the sound rows of a faulty file. Photos with no labels are never opened."""
    existing = Existing()
    has_files = any(names for _, names in walk_files(folder, _LABEL_SUFFIXES))
    if not has_files and {folder.name.lower(), folder.parent.name.lower()}.isdisjoint(IMAGE_FOLDERS):
        return existing  # only a data set's folder of images has its labels beside it
    try:
        source = open_source(folder)
    except DataError as error:
        return Existing(faults=[str(error)] if has_files else [])
    if source.format == "crops":  # only photos, sorted into folders
        return existing
    existing.format = source.format
    for split in source.splits:
        try:
            _read_split(source, split, existing)
        except DataError as error:
            existing.faults += [str(error)] if has_files else []
    existing.faults = list(dict.fromkeys(existing.faults))
    existing.by_model = any(MODEL_LABELLED.encode() in peek(file) for file in _descriptions(folder, existing))
    return existing


def _read_split(source: Source, split: str, existing: Existing) -> None:
    problems: list[Problem] = []
    entries = existing.entries[split] = list(source.entries(split, problems))
    part = source.parts[split] if isinstance(source, SplitFolders) else source
    folders = {os.path.dirname(entry.file) for entry in entries}  # noqa: PTH120
    existing.readers |= dict.fromkeys(map(Path, folders), (part, split if part is source else part.splits[0]))
    existing.numbered = source.nameless(split) and (existing.numbered or not existing.splits)
    faults = [problem for problem in problems if problem.fatal]
    existing.faults += map(str, faults)
    if isinstance(part, Listing):
        existing.flawed |= _flawed_in_listings(entries, faults, source)
    else:
        existing.flawed |= _flawed(entries, faults, source.format)
    dataset = clean(
        (entry for entry in entries if entry.rows is not None), source.classes(split), problems, False
    )
    existing.splits.append(replace(dataset, split=split, category_ids=source.category_ids(split)))


def _flawed(entries: list[Entry], faults: list[Problem], format: str) -> dict[Path, str]:
    first = {problem.file: str(problem) for problem in reversed(faults)}
    flawed = [entry for entry in entries if entry.file in first]
    if format == "coco":  # one file holds many photos, and a fault names none
        written = Counter(
            (file, str(annotation.get("image_id")).removesuffix(".0"))
            for file in {entry.file for entry in flawed}
            for annotation in read_json(Path(file)).get("annotations", [])
            if isinstance(annotation, dict)
        )
        flawed = [
            entry for entry in flawed if len(entry.rows or []) < written[entry.file, str(entry.image_id)]
        ]
    return {entry.image: first[entry.file] for entry in flawed}


def _flawed_in_listings(entries: list[Entry], faults: list[Problem], source: Source) -> dict[Path, str]:
    """A fault names no photo. A CSV loses the faulty row, and the other formats the photo's whole record."""
    flawed: dict[Path, str] = {}
    texts = {file: read_text(Path(file), MAX_LABEL_BYTES) for file in {fault.file for fault in faults}}
    listed = [entry.image for entry in entries if entry.rows is not None]
    others = set(find_images(source.place)).difference(listed) if faults and source.place else set()
    for fault in faults:
        text = texts[fault.file].split("\n")[fault.line - 1] if fault.line else texts[fault.file]
        candidates = [*others, *listed] if source.format == "csv" else others
        named = [image for image in candidates if _mentions(text, image)]
        for image in named or (listed if source.format == "csv" else []):
            flawed.setdefault(image, str(fault))
    return flawed


def _mentions(text: str, image: Path) -> bool:
    return image.name in text and bool(re.search(rf"(?<!\w){re.escape(image.name)}", text))


def _descriptions(folder: Path, existing: Existing) -> list[Path]:
    """Where each format that growdet writes says who made its labels."""
    if existing.format == "yolo":
        return [file for suffix in YAML_SUFFIXES for file in folder.glob(f"*{suffix}")]
    return existing.label_files if existing.format in ("coco", "voc") else []
