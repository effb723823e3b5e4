"""A folder for each class. Every image in it is one object, so its box is the whole image."""

from collections.abc import Iterator
from pathlib import Path

from growdet.data.dataset import Problem
from growdet.data.formats.locating import children
from growdet.data.formats.source import WHOLE, Entry, Source, plain_name
from growdet.data.images import find_images
from growdet.structures import Kind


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
