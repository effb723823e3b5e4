"""The unlabelled images that a run may learn from. A pool holds paths, and takes no label from anywhere."""

import itertools
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from growdet.data.dataset import Sample
from growdet.data.folds import copy_test
from growdet.data.images import IMAGE_SUFFIXES, Levels, inspect_image
from growdet.data.reading import dataset_images, split_names
from growdet.data.sources import is_video, media_paths
from growdet.data.video import frames_apart
from growdet.errors import DataError
from growdet.files import PathLike, atomic, expand_home

FRAME_SECONDS = 0.5  # between the frames taken from a video
LEAST_CHANGE = 12  # grey levels, in some cell of a 24 x 24 thumbnail, for a frame to count as new
MOST_FRAMES = 3_000  # from all videos together


def _files(source: PathLike) -> list[Path]:
    """Of DATA with several splits, only the training one."""
    path = expand_home(source)
    media = [file for file in media_paths(path) if file.suffix.lower() in IMAGE_SUFFIXES or is_video(file)]
    if path.is_dir():
        with suppress(DataError):
            if len(split_names(path)) > 1:
                return dataset_images(path)
    elif path.is_file() and not media:
        with suppress(DataError):
            return dataset_images(path)
    return media


def _distinct_frames(video: Path, folder: Path, levels: Levels | None) -> Iterator[Path | None]:
    """Saves the frames worth having, and gives None for those passed over."""
    last = np.full((24, 24), np.inf)
    for frame in frames_apart(video, FRAME_SECONDS, levels=levels):
        thumbnail = np.asarray(frame.resized((96, 96)).convert("L").reduce(4), float)
        if np.abs(thumbnail - last).max() < LEAST_CHANGE:
            yield None
            continue
        last, path = thumbnail, folder / f"{frame.number}.jpg"
        with atomic(path, durable=False) as scratch:
            frame.image.save(scratch, quality=92)
        yield path


class Pool:
    """`others` are the labelled and validation images, whose copies are left out."""

    def __init__(self, sources: Sequence[PathLike], more: Sequence[Path], others: Sequence[Sample]) -> None:
        files = list(more)
        for source in sources:
            if not (found := _files(source)):
                raise DataError(f"the unlabelled pool is empty: there is no image or video at {source}")
            files += found
        self.files = list(dict.fromkeys(files))
        self.copies = 0
        self.faults: list[str] = []
        self._is_copy = copy_test(others)

    def check(self) -> None:
        """Refuse a pool with nothing to learn from. It opens files only until one will do."""
        if not any(is_video(path) or self._sample(path) for path in self.files):
            cause = self.faults[0] if self.faults else "every image is a labelled or validation one"
            raise DataError(f"the unlabelled pool is empty: {cause}")
        self.copies, self.faults = 0, []

    def take(
        self,
        count: int,
        seed: int,
        frames_folder: Path,
        until: float = math.inf,
        levels: Levels | None = None,
    ) -> list[Sample]:
        """At most `count` images, at random. Videos are read side by side, and not past the moment `until`."""
        moving = dict.fromkeys(filter(is_video, self.files))
        paths = [path for path in self.files if path not in moving]
        videos = [self._frames(path, frames_folder / str(n), levels) for n, path in enumerate(moving)]
        most = len(paths) + MOST_FRAMES
        for row in itertools.zip_longest(*videos):
            paths += filter(None, row)
            if len(paths) >= most or time.monotonic() > until:
                break
        shuffled = (paths[index] for index in np.random.default_rng(seed).permutation(len(paths)))
        return list(itertools.islice(filter(None, map(self._sample, shuffled)), count))

    def _frames(self, video: Path, folder: Path, levels: Levels | None) -> Iterator[Path | None]:
        try:
            yield from _distinct_frames(video, folder, levels)
        except DataError as error:
            self.faults.append(str(error))

    def _sample(self, path: Path) -> Sample | None:
        try:
            header = inspect_image(path)
            if self._is_copy(path):
                self.copies += 1
                return None
        except DataError as error:
            self.faults.append(str(error))
            return None
        return Sample(path, header.width, header.height, deep=header.deep)
