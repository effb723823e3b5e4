"""The ids that COCO results must carry to be scored against their data's own annotation file."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from growdet.data.formats.coco import Coco, find_coco_files
from growdet.errors import DataError

LEVELS_UP = 3  # an annotation file lies beside its images, or beside a folder above them


@dataclass(frozen=True)
class CocoIds:
    file: Path | None = None
    images: dict[str, int | str] = field(default_factory=dict)  # by real path
    categories: dict[str, int] = field(default_factory=dict)  # by name

    def of_image(self, path: Path | str) -> int | str | None:
        return self.images.get(os.path.realpath(path)) if self.images else None


def read_ids(file: Path, images: Path | None = None) -> CocoIds:
    source = Coco([file.absolute()], images)
    entries = (entry for split in source.splits for entry in source.entries(split, []))
    ids = {os.path.realpath(entry.image): entry.image_id for entry in entries if entry.image_id is not None}
    return CocoIds(file, ids, source.category_ids(source.splits[0]))


def find_ids(images: Sequence[Path], file: Path | None = None) -> CocoIds:
    """From `file`, or else from the annotation file near the images that lists the most of them."""
    folders = sorted({os.path.abspath(folder) for folder in {image.parent for image in images}})  # noqa: PTH100
    wanted = set(map(os.path.realpath, images))

    def listed(ids: CocoIds) -> int:
        return len(wanted & ids.images.keys())

    if file:
        best = read_ids(file)
        if listed(best) < len(wanted):  # the file may be kept apart from its images
            best = max(best, read_ids(file, Path(os.path.commonpath(folders))), key=listed)
        if wanted and not listed(best):
            raise DataError(f"{file} lists none of these images: name the COCO file that does")
        return best
    best = CocoIds()
    for candidate in _files_near(Path(folders[0])) if folders else ():
        with suppress(DataError):
            best = max(best, read_ids(candidate), key=listed)
        if listed(best) == len(wanted):
            break
    return best


def _files_near(folder: Path) -> Iterator[Path]:
    """Nearest first, and first those named after the folder, so that a large training file is not read."""
    for place in (folder, *folder.parents[:LEVELS_UP]):
        with suppress(OSError):
            yield from sorted(find_coco_files(place), key=lambda file: folder.name not in file.stem)
