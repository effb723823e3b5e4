"""A folder for each class. Every image in it is one object, so its box is the whole image."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from growdet.data.dataset import Problem
from growdet.data.formats.locating import IMAGE_FOLDERS, LABEL_FOLDERS, child, children
from growdet.data.formats.parsing import peek
from growdet.data.formats.source import WHOLE, Entry, Source, plain_name, split_role
from growdet.data.formats.unread import LABEL_SUFFIXES, possible_label_files, why_unread
from growdet.data.images import find_images
from growdet.errors import DataError
from growdet.structures import Kind

_SAMPLED = 50  # files beside the folder


class Crops(Source):
    format = "crops"

    def __init__(self, folder: Path) -> None:
        self.members: dict[str, list[Path]] = {}
        for path in children(folder):
            if found := find_images(path):
                self.members.setdefault(plain_name(path.name) or path.name, []).extend(found)
        self.splits = [WHOLE]

    def classes(self, split: str) -> list[str]:
        return list(self.members)

    def images(self, split: str) -> list[Path]:
        return [image for images in self.members.values() for image in images]

    def entries(self, split: str, problems: list[Problem]) -> Iterator[Entry]:
        for name, images in self.members.items():
            for image in images:
                yield Entry(image, str(image), [(name, 0, 0, 1, 1, Kind.OBJECT, None)], relative=True)


def are_splits(folders: Sequence[Path]) -> bool:
    """Whether they are named like splits. One folder such as `train` among other names is a class."""
    names = (re.sub(r"(?i)[-_ ]?(images?|imgs?|data|set)[-_ ]?", "", folder.name) for folder in folders)
    roles = set(map(split_role, names))
    return len(roles - {None}) > 1 or (bool(roles) and None not in roles)


def refuse_unread_labels(folder: Path, crops: Source) -> None:
    """Folders are taken for classes only if no file near them could hold labels."""
    unread = next(possible_label_files(folder), None)
    near = children(folder, ".txt")
    if split_role(folder.name) or folder.name.lower() in IMAGE_FOLDERS:  # perhaps a part of a larger set
        places = filter(None, [folder.parent, child(folder.parent, LABEL_FOLDERS)])
        near += (file for place in places for file in children(place, *LABEL_SUFFIXES))
    if near and not unread:
        names = {image.name for split in crops.splits for image in crops.images(split)}
        unread = next((file for file in near[:_SAMPLED] if _may_give_boxes(file, names)), None)
    if unread:
        raise DataError(
            f"{folder} is not read as a folder per class, as it comes with a label file. "
            f"If it is one, move that file away. {why_unread(unread)}"
        )


def _may_give_boxes(file: Path, images: set[str]) -> bool:
    """Whether it names one of the images, with at least four numbers for each that it names."""
    words = re.findall(r"""[^\s"',;:<>/\\[\]{}]+""", peek(file).decode(errors="replace"))
    named = sum(word in images for word in words)
    return named > 0 and sum(word.replace(".", "").isdigit() for word in words) >= 4 * named
