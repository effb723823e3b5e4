"""All that a command reads, so that none of it is ever replaced or deleted."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from growdet.data.formats.recognising import open_source
from growdet.data.sources import media_paths
from growdet.errors import DataError, GrowdetError
from growdet.files import PathLike, expand_home, files_under, refuse_existing

# Settings, class names and lists of images.
_DESCRIPTIONS = ".yaml", ".yml", ".data", ".names", ".txt", ".csv", ".md"

type Paths = Sequence[PathLike | None]


class InTheWay(GrowdetError):
    """An output would take the place of something that must stay."""


def _identity(path: PathLike) -> tuple[int, int] | None:
    """The same for every name of a file: a link, a hard link, or another spelling."""
    try:
        status = os.stat(path)  # noqa: PTH116 - no Path is made for each of many files
    except OSError, ValueError:
        return None
    return status.st_dev, status.st_ino


@dataclass(frozen=True)
class Inputs:
    """A command's arguments by kind; None is passed over. They are looked into only if an output exists."""

    models: Paths = ()  # model files and exports
    data: Paths = ()  # DATA, with all its splits
    images: PathLike | None = None  # DATA's images, if they are kept apart
    sources: Paths = ()  # SOURCE
    files: Paths = ()  # a folder stands for all that is in it

    def protect(self, outputs: Iterable[PathLike]) -> None:
        """Refuse to go on if one of these files, which are to be replaced or deleted, is read."""
        for output in outputs:
            if (identity := _identity(output)) and identity in self._identities:
                raise InTheWay(f"writing to {output} could replace what is being read: choose another --out")

    def claim_file(self, out: PathLike, overwrite: bool) -> None:
        """Stop before work starts unless the one file `out` may be written."""
        if Path(out).is_dir():
            raise InTheWay(f"{out} is a folder: name a file with --out")
        self.protect([out])
        refuse_existing(Path(out), overwrite)

    @cached_property
    def _identities(self) -> set[tuple[int, int] | None]:
        return set(map(_identity, set(self._paths())))

    def _paths(self) -> Iterator[PathLike]:
        for model in map(Path, filter(None, self.models)):
            yield from (model, model.with_suffix(".bin")) if model.suffix.lower() == ".xml" else [model]
        for path in filter(None, self.files):
            yield from files_under(Path(path).resolve()) if os.path.isdir(path) else [path]  # noqa: PTH112
        for source in filter(None, self.sources):
            yield from (expand_home(source), *media_paths(source))
        for data in filter(None, self.data):
            for images in {None, self.images}:
                with suppress(DataError):  # whoever reads it reports the fault
                    yield from _data_files(expand_home(data), images)


def _data_files(data: Path, images: PathLike | None) -> Iterator[PathLike]:
    yield data
    labels = set()
    source = open_source(data, images)
    for split in source.splits:
        for entry in source.entries(split, []):
            labels.add(entry.file)
            yield entry.image
    yield from labels
    root = data if data.is_dir() else data.parent
    folders = set(map(Path, {label.rpartition(os.sep)[0] for label in labels}))
    for folder in {root, root / "ImageSets" / "Main", *(folder.parent for folder in folders)}:
        with suppress(OSError):
            yield from (path for path in folder.iterdir() if path.suffix.lower() in _DESCRIPTIONS)
    yield from (folder / "classes.txt" for folder in folders)
