"""The verb `predict`."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from growdet.api.model import ModelLike, load
from growdet.data.live import Live
from growdet.data.predictions import write_results
from growdet.data.sources import Media, Pictures, find_media, is_video
from growdet.errors import DataError, GrowdetError
from growdet.files import PathLike, refuse_existing
from growdet.inference import predictor, tracking
from growdet.inference.overlap import overlapped
from growdet.inference.pictures import PICTURE_SUFFIXES, THREADS, names_a_file, write_pictures
from growdet.inference.prediction import Prediction
from growdet.models.card import MAX_DETECTIONS
from growdet.progress import SILENT, Follower, Progress, Watcher

FORMAT_OF_SUFFIX = {".jsonl": "jsonl", ".json": "coco", ".csv": "csv"}


def _alone[T](compute: Callable[[], T]) -> T:
    return compute()


@dataclass
class Predictions(Iterator[Prediction]):
    """Predictions as they are ready. They can be gone through once, or saved."""

    _stream: Iterator[Prediction]
    _pictures: Pictures
    _watcher: Watcher
    leads: bool = True  # under torchrun, whether this is the process that writes
    _agree: Callable[[Callable[[], Any]], Any] = _alone

    def __next__(self) -> Prediction:
        return next(self._stream)

    def __repr__(self) -> str:
        return "<growdet predictions: iterate over them, or save them>"

    def save(self, out: PathLike | None, format: Any = None, overwrite: bool = False) -> int:
        """Write them as they come, and count them. With no `format`, the suffix of `out` chooses it."""
        path = None if out is None else Path(out)
        format = format or (FORMAT_OF_SUFFIX.get(path.suffix.lower(), "images") if path else "jsonl")
        self._agree(partial(_check_destination, path, format, self._pictures.media, overwrite))
        count = 0

        def counted() -> Iterator[Prediction]:
            nonlocal count
            for prediction in self:
                if path and self.leads:
                    self._watcher.advance(Progress(f"predicting ({count} done)", self._pictures.done))
                count += 1
                yield prediction

        if not self.leads:
            return sum(1 for _ in self)
        if format == "images" and path:
            write_pictures(counted(), path, THREADS if self._pictures.many else 0)
        else:
            write_results(counted(), format, path)
        return count


def _check_destination(out: Path | None, format: str, media: list[Media], overwrite: bool) -> None:
    if out is None:
        if format == "images":
            raise GrowdetError("images need a folder: name one with --out")
        return
    if out.is_file() or out.is_dir():  # a pipe or a device is there to be written to
        files = [each for each in media if isinstance(each, Path)]
        folders = {file.parent for file in files} if format == "images" else set()
        if any(each.exists() and out.samefile(each) for each in (folders if out.is_dir() else files)):
            raise GrowdetError(f"writing to {out} could replace what is being read: choose another --out")
        refuse_existing(out, overwrite)
    if format == "images" and names_a_file(out):
        moving = isinstance(media[0], Live) or (isinstance(media[0], Path) and is_video(media[0]))
        if (
            len(media) > 1
            or isinstance(media[0], Iterator)
            or moving == (out.suffix.lower() in PICTURE_SUFFIXES)
        ):
            kind = "image" if out.suffix.lower() in PICTURE_SUFFIXES else "video"
            raise GrowdetError(f"{out} can hold one {kind} alone: name a folder with --out")
    elif format == "images" and out.is_file():
        raise GrowdetError(f"{out} is a file, and images need a folder: choose another --out")


def check_conf(conf: float | None) -> None:
    if conf is not None and not 0 <= conf <= 1:
        raise GrowdetError(f"--conf is {conf}, and must be from 0 to 1")


def _check_numbers(conf: float | None, reconnect: float, **counts: int | None) -> None:
    check_conf(conf)
    if not reconnect >= 0:
        raise GrowdetError(f"--reconnect is {reconnect}, and must be 0 or more")
    for name, count in counts.items():
        if count is not None and not 1 <= count <= 10**9:
            raise GrowdetError(f"--{name.replace('_', '-')} is {count}, and must be from 1 to a billion")


def predict(
    model: ModelLike,
    *sources: Any,
    conf: float | None = None,
    max_detections: int = MAX_DETECTIONS,
    tile: bool = False,
    tile_size: int | None = None,
    track: bool = False,
    stride: int = 1,
    max_frames: int | None = None,
    reconnect: float = 30.0,
    nearest_mean: bool = False,
    distributed: bool = False,
    device: str | None = None,
    precision: str | None = None,
    engine: str | None = None,
    watcher: Watcher = SILENT,
) -> Predictions:
    """A Prediction for each image or frame, in order. An unreadable one is skipped and named.

    With `distributed`, torchrun's processes must all make this call. They share the work, and each gets all results.
    """
    _check_numbers(conf, reconnect, max_detections=max_detections, stride=stride, max_frames=max_frames)
    team = None
    if distributed and int(os.environ.get("WORLD_SIZE", 1)) > 1:
        from growdet.api import sharing

        team = sharing.Team.join()
    agree = team.agree if team else _alone
    media = agree(partial(find_media, sources))
    if team and not all(isinstance(each, Path) for each in media):
        raise GrowdetError("torchrun shares files among its processes: predict a camera or stream without it")
    loaded = load(model, device=device, precision=precision, engine=engine, nearest_mean=nearest_mean)
    rule = predictor.tiled(loaded.card.input, tile, tile_size)
    threshold = loaded.card.threshold if conf is None else conf
    watcher = watcher if not team or team.leads else Follower()
    pictures = Pictures(media, stride, reconnect, rule.levels, watcher)
    runner = loaded.engine.for_many() if pictures.many else loaded.engine
    threads = runner.workers + 1 if pictures.many else 0  # one more, to decode while the others wait on it
    find = partial(
        predictor.attempt, runner, rule, threshold * (tracking.WEAK if track else 1), max_detections
    )

    def outcomes() -> Iterator[Prediction | DataError]:
        with closing(pictures.read()) as images:
            chosen = islice(images, max_frames)
            if team:
                yield from sharing.shared(team, find, chosen, threads, loaded.card)
            else:
                yield from overlapped(find, chosen, threads)

    stream = _readable(outcomes(), pictures.single, watcher)
    stream = _naming_the_cap(tracking.tracked(stream, threshold) if track else stream, watcher)
    return Predictions(stream, pictures, watcher, not team or team.leads, agree)


def _readable(
    outcomes: Iterable[Prediction | DataError], single: bool, watcher: Watcher
) -> Iterator[Prediction]:
    any_read = False
    for outcome in outcomes:
        if isinstance(outcome, Prediction):
            any_read = True
            yield outcome
        elif single:
            raise outcome
        else:
            watcher.warn(f"skipped: {outcome}")
    if not any_read:
        raise DataError("no image of the source can be read")


def _naming_the_cap(predictions: Iterable[Prediction], watcher: Watcher) -> Iterator[Prediction]:
    said = False
    for prediction in predictions:
        if prediction.capped and not said:
            said = True
            watcher.warn(
                f"{prediction.name} has more objects than are kept, and so may others: raise --max-detections"
            )
        yield prediction
