"""What the formats share in which one file lists many images, each with its boxes."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from growdet.data.dataset import Problem
from growdet.data.formats.locating import LABEL_FOLDERS, ImageIndex, portable, split_index
from growdet.data.formats.parsing import FileFault
from growdet.data.formats.source import WHOLE, Entry, Row, Source, split_role, split_word


@dataclass(slots=True)
class Record:
    """One image, as a file lists it."""

    image: str  # a name, a path or an address
    rows: list[Row] | None  # None: nobody has labelled it
    size: tuple[float, float] | None = None
    relative: bool = False
    split: str | None = None  # if the file says


class Listing(Source):
    suffixes: tuple[str, ...]
    omits_empty = False  # an image with no boxes is not listed

    def __init__(self, files: Sequence[Path], images: Path | None) -> None:
        self.image_root = images
        self._names: dict[str, None] = {}  # of the classes, if the files declare them
        self._noted: dict[Path, list[Problem]] = {}
        self._records: dict[str, dict[Path, list[Record]]] = defaultdict(lambda: defaultdict(list))
        for file in files:
            noted = self._noted[file] = []
            records = list(self.records(file, noted))
            named = _split_of(file, records)
            if not records:
                self._records[named][file] = []
                noted.append(Problem("no_images", str(file), "lists no images"))
            for record in records:
                self._records[record.split or named][file].append(record)
        self.splits = list(self._records)

    @staticmethod
    @abstractmethod
    def recognises(file: Path) -> bool:
        """From a look at a file with one of `suffixes`. Never raises."""

    @abstractmethod
    def records(self, file: Path, problems: list[Problem]) -> Iterator[Record]:
        """Adds to `problems` whatever it repairs or cannot parse."""

    def classes(self, split: str) -> list[str]:
        return list(self._names)

    def entries(self, split: str, problems: list[Problem]) -> Iterator[Entry]:
        listed_in: dict[Path, Path] = {}
        folders: dict[Path, tuple[ImageIndex, Path]] = {}  # by the folder of label files
        for file, records in self._records[split].items():
            problems += self._noted[file]
            if file.parent not in folders:
                folders[file.parent] = split_index(file, split, self.image_root), file
            paths = folders[file.parent][0].match((record.image for record in records), file, problems)
            for record in records:
                if image := paths.get(record.image):
                    if (first := listed_in.setdefault(image, file)) != file:
                        raise FileFault(file, f"labels {image.name}, as {first} does", "name the one to use")
                    yield Entry(image, str(file), record.rows, record.size, record.relative)
        if self.omits_empty and listed_in:
            for index, file in folders.values():
                # In a folder that splits share, an image that is not listed may be another split's.
                if self.splits == [WHOLE] or _is_folder_of(split, index.folders[0]):
                    unlisted = [image for image in index.images if image not in listed_in]
                    listed_in |= dict.fromkeys(unlisted, file)
                    yield from (Entry(image, str(file), None) for image in unlisted)


def _split_of(file: Path, records: Sequence[Record]) -> str:
    folder = file.parent.parent if file.parent.name.lower() in LABEL_FOLDERS else file.parent
    # LabelImg writes a file for each image, and test_1.json is then no split.
    is_sidecar = len(records) == 1 and portable(records[0].image).stem == file.stem
    word = None if is_sidecar else split_word(file.stem)
    return word or (folder.name if split_role(folder.name) else WHOLE)


def _is_folder_of(split: str, folder: Path) -> bool:
    role = split_role(split)
    return role is not None and role in (split_role(folder.name), split_role(folder.parent.name))
