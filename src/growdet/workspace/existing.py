"""The labels that a folder of photos came with."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path

from growdet.data.cleaning import clean
from growdet.data.dataset import Dataset, Problem
from growdet.data.formats.locating import IMAGE_FOLDERS
from growdet.data.formats.parsing import peek
from growdet.data.formats.recognising import open_source
from growdet.data.formats.source import MODEL_LABELLED
from growdet.data.images import walk_files
from growdet.errors import DataError

_LABEL_SUFFIXES = ".txt", ".json", ".xml", ".yaml", ".yml"


@dataclass
class Existing:
    splits: list[Dataset] = field(default_factory=list)  # of the labelled images alone
    faults: list[str] = field(default_factory=list)  # why some labels could not be read
    by_model: bool = False


def read_existing(folder: Path) -> Existing:
    """Whatever can be read. Photos with no labels are never opened, and a label file with a fault is left out."""
    existing = Existing()
    has_files = any(names for _, names in walk_files(folder, _LABEL_SUFFIXES))
    if not has_files and {folder.name.lower(), folder.parent.name.lower()}.isdisjoint(IMAGE_FOLDERS):
        return existing  # only a data set's folder of images has its labels beside it
    try:
        source = open_source(folder)
        if source.format == "crops":  # only photos, sorted into folders
            return existing
        for split in source.splits:
            problems: list[Problem] = []
            entries = [entry for entry in source.entries(split, problems) if entry.rows is not None]
            faults = [problem for problem in problems if problem.fatal]
            faulty = {problem.file for problem in faults}
            sound = (entry for entry in entries if entry.file not in faulty)
            existing.splits.append(clean(sound, source.classes(split), problems, False))
            existing.faults += map(str, faults)
    except DataError as error:
        if has_files:
            existing.faults.append(str(error))
    existing.by_model = any(MODEL_LABELLED.encode() in peek(file) for file in _descriptions(folder))
    return existing


def _descriptions(folder: Path) -> Iterable[Path]:
    """Where each format that growdet writes says who made its labels."""
    return chain(
        [folder / "annotations.json", folder / "data.yaml"], islice(folder.glob("Annotations/*.xml"), 1)
    )
