"""What VOC and LabelMe share: a label file for each image, paired by stem or by the name inside it."""

import os
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from growdet.data.dataset import Problem
from growdet.data.formats.locating import (
    ImageIndex,
    exists,
    missing_image,
    portable,
    shared_image,
    shared_stem,
)
from growdet.data.formats.parsing import noting
from growdet.data.formats.source import WHOLE, Entry, Row, Source
from growdet.data.walking import find_files

Parsed = tuple[str, tuple[float, float], list[Row]]  # the image's name, its declared size, its rows


class Sidecars(Source):
    suffix: str

    def __init__(self, labels: Path, images: Path, lists: Mapping[str, Path] | None = None) -> None:
        """`lists` gives each split's file of stems. With none, the set is everything in the folders."""
        self.labels, self.index, self.lists = labels, ImageIndex([images]), lists or {}
        self.splits = list(self.lists) or [WHOLE]

    @abstractmethod
    def parse(self, file: Path, split: str, problems: list[Problem]) -> Parsed | None:
        """None for a file of some other kind."""

    def stems(self, split: str) -> Sequence[str]:
        found = find_files(self.labels, [self.suffix])
        return [file.relative_to(self.labels).as_posix()[: -len(self.suffix)] for file in found]

    def images(self, split: str) -> list[Path]:
        if not self.lists:
            return self.index.images
        return [image for stem in self.stems(split) for image in self.index.by_stem(stem)]

    def entries(self, split: str, problems: list[Problem]) -> Iterator[Entry]:
        taken: set[Path] = set()
        owners: dict[Path, Path] = {}
        for stem in self.stems(split):
            file, found = self._label_file(stem), self.index.by_stem(stem)
            name, size, rows = "", None, None
            if exists(file):
                parsed: Parsed | None = ("", (0, 0), [])
                with noting(problems):
                    parsed = self.parse(file, split, problems)
                if parsed is None:
                    continue
                name, size, rows = parsed
            # The stem comes first: people rename both files, and leave the old name inside.
            if len(found) != 1 and name:
                named = [image for image in found if image.name == portable(name).name]
                found = named or found or ImageIndex([file.parent]).existing(name) or self.index.by_name(name)
            found = [image for image in found if not self._has_other_labels(image, stem, file)]
            taken.update(found)
            if len(found) == 1 and owners.setdefault(found[0], file) != file:
                problems.append(shared_image(found[0], [owners[found[0]], file]))
            elif len(found) == 1:
                yield Entry(found[0], str(file), rows, size)
            elif found:
                problems.append(shared_stem(file, found))
            else:
                problems.append(missing_image(file, name or f"{stem}.*", self.index.folders))
        if not self.lists:
            for image in self.index.images:
                if image not in taken:
                    yield Entry(image, str(self.labels / f"{image.stem}{self.suffix}"), None)

    def _has_other_labels(self, image: Path, stem: str, file: Path) -> bool:
        """A copied label file still names the image of its original, and must not be given to it."""
        below = str(image).removeprefix(f"{self.index.folders[0]}{os.sep}").removesuffix(image.suffix)
        return (
            below != stem
            and not Path(below).is_absolute()
            and (own := self._label_file(below)) != file
            and exists(own)
        )

    def _label_file(self, stem: str) -> Path:
        usual, upper = (self.labels / f"{stem}{suffix}" for suffix in (self.suffix, self.suffix.upper()))
        return upper if not exists(usual) and exists(upper) else usual
