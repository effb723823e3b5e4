"""The verb `predict`."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from growdet.api.model import Model, ModelLike, load
from growdet.data.images import IN_MEMORY, Encoded
from growdet.data.inputs import Inputs
from growdet.data.live import live_source
from growdet.data.sources import Pictures, find_media, is_encoded
from growdet.errors import DataError, GrowdetError, ModelError
from growdet.files import PathLike
from growdet.inference import predictor, tracking
from growdet.inference.counting import Counting, Line, Zone
from growdet.inference.masks.outliner import outliner_for
from growdet.inference.overlap import overlapped
from growdet.inference.prediction import Prediction
from growdet.inference.results import Predictions as Predictions
from growdet.inference.results import Unreadable, alone
from growdet.inference.tracking import Tracker as Tracker
from growdet.models.card import MAX_DETECTIONS
from growdet.progress import SILENT, Follower, Watcher
from growdet.structures import Boxes, Result, duplicates
from growdet.structures.results import UNKNOWN

PEAKS_PER_LANDMARK = 4  # kept for each object, so that weak matches do not crowd out the right ones


def check_conf(conf: float | None) -> None:
    if conf is not None and not 0 <= conf <= 1:
        raise GrowdetError(f"--conf is {conf}, and must be from 0 to 1")


def _check_numbers(conf: float | None, iou: float | None, reconnect: float, **counts: int | None) -> None:
    check_conf(conf)
    if iou is not None and not 0 <= iou <= 1:
        raise GrowdetError(f"--iou is {iou}, and must be from 0 to 1")
    if not reconnect >= 0:
        raise GrowdetError(f"--reconnect is {reconnect}, and must be 0 or more")
    for name, count in counts.items():
        if count is not None and not 1 <= count <= 10**9:
            raise GrowdetError(f"--{name.replace('_', '-')} is {count}, and must be from 1 to a billion")


class PointFinder:
    """Runs the model of `--points` beside `objects`, on the same device."""

    def __init__(self, points: ModelLike, objects: Model, tile: bool, tile_size: int | None) -> None:
        if objects.card.task != "boxes":
            raise ModelError(
                f"--points adds landmarks to boxes, and this is a model for {objects.card.task}: "
                "give one that finds the objects first"
            )
        device, precision = objects.device_options
        self.model = (
            points
            if isinstance(points, Model)
            else load(points, device=device, precision=precision, engine=objects.engine_option)
        )
        if self.model.card.task != "landmarks":
            raise ModelError("--points needs a model of landmarks: make one with growdet enroll --landmarks")
        self.rule, self.engine = predictor.tiled(self.model.card.input, tile, tile_size), self.model.engine

    def __call__(self, image: predictor.ImageLike, objects: int) -> Result:
        """The landmarks in an image that shows so many `objects`."""
        card = self.model.card
        if not objects:
            return Result("", 0, 0, Boxes.of(), card.classes, task=card.task)
        limit = MAX_DETECTIONS + PEAKS_PER_LANDMARK * objects * len(card.classes)
        found = predictor.run(self.engine, predictor.prepare(image, self.rule), card.threshold, limit)
        return Result(found.image, found.width, found.height, found.boxes, card.classes, task=card.task)


def predict(
    model: ModelLike,
    *sources: Any,
    conf: float | None = None,
    iou: float | None = None,
    imgsz: int | None = None,
    classes: Sequence[str] | None = None,
    unknown: bool = False,
    masks: bool = False,
    points: ModelLike | None = None,
    max_detections: int = MAX_DETECTIONS,
    tile: bool = False,
    tile_size: int | None = None,
    track: bool | Tracker = False,
    line: ArrayLike | None = None,
    zone: ArrayLike | None = None,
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
    """A Prediction for each image or frame, in order. An unreadable one is named and skipped.

    In a list or a generator it keeps its place, as a result with no boxes and an `error`.
    `Model.predict` describes the sources and the options.
    With `distributed`, torchrun's processes must all make this call. They share the work, and each gets all results.
    """
    _check_numbers(conf, iou, reconnect, max_detections=max_detections, stride=stride, max_frames=max_frames)
    counted_line, counted_zone = None if line is None else Line(line), None if zone is None else Zone(zone)
    tracker = track if isinstance(track, Tracker) else Tracker() if track or counted_line else None
    group = None
    if distributed and int(os.environ.get("WORLD_SIZE", 1)) > 1:
        from growdet.api import sharing

        group = sharing.ProcessGroup.join()
    agree = group.agree if group else alone
    media = agree(partial(find_media, sources))
    if group and not all(isinstance(each, Path) for each in media):
        raise GrowdetError("torchrun shares files among its processes: predict a camera or stream without it")
    loaded = load(model, device=device, precision=precision, engine=engine, nearest_mean=nearest_mean)
    if missing := [name for name in classes or () if name not in loaded.classes]:
        raise GrowdetError(f"the model has no class '{missing[0]}': growdet info lists its classes")
    if (
        imgsz not in (None, loaded.card.input.size)
        and loaded.exported
        and loaded.exported.facts.get("layout") == "yolo"
    ):
        raise GrowdetError("an export in the yolo layout has one input size: leave out --imgsz")
    rule = predictor.tiled(predictor.resized(loaded.card.input, imgsz), tile, tile_size)
    threshold = loaded.card.threshold if conf is None else conf
    if unknown:
        loaded, classes = loaded.with_unknown(threshold), classes and [*classes, UNKNOWN]
    if iou is not None and iou > duplicates.SAME_OBJECT and not loaded.exported:
        loaded = loaded.with_iou(iou)  # or the network's own NMS would drop boxes that are wanted
    scoring = conf is not None and conf <= duplicates.SCORING
    merges = iou is not None or (loaded.card.task == "boxes" and not scoring)
    outliner = outliner_for(loaded.card, *loaded.device_options) if masks else None
    finder = None if points is None else PointFinder(points, loaded, tile, tile_size)
    watcher = watcher if not group or group.is_rank_zero else Follower()
    pictures = Pictures(media, stride, reconnect, rule.levels, watcher)
    runner = loaded.engine.for_many() if pictures.many else loaded.engine
    threads = runner.workers + 1 if pictures.many else 0  # the extra one decodes the next image
    least = threshold * (tracking.WEAK if tracker else 1)
    labels = [*map(loaded.classes.index, classes or ())]
    # Merging and --classes drop boxes, so the engine is asked for more than are kept.
    asked = max(max_detections, MAX_DETECTIONS) if merges or labels else max_detections

    def find(image: predictor.ImageLike) -> Prediction | DataError:
        try:
            found = predictor.run(runner, predictor.prepare(image, rule), least, asked)
            boxes = (
                duplicates.one_each(found.boxes, iou, loaded.card.nested_labels) if merges else found.boxes
            )
            boxes = boxes[np.isin(boxes.labels, labels)] if labels else boxes
            capped, boxes = found.capped or len(boxes) > max_detections, boxes[:max_detections]
            if outliner:  # weaker boxes serve the tracker alone
                boxes = outliner(found.picture(), boxes, boxes.scores > threshold)
            landmarks = finder(image, len(boxes)) if finder else None
        except DataError as error:  # returned, so that the work on the images after it goes on
            return error
        return replace(found, boxes=boxes, capped=capped, landmarks=landmarks)

    pending: deque[str] = deque()  # the names of the images that have been handed out

    def noted(image: Any) -> Any:
        pending.append(str(image) if isinstance(image, Path | Encoded) else IN_MEMORY)
        return image

    def outcomes() -> Iterator[Prediction]:
        with closing(pictures.read()) as images:
            chosen = map(noted, islice(images, max_frames))
            if group:
                found = sharing.shared(group, find, chosen, threads, loaded.card)
            else:
                found = overlapped(find, chosen, threads)
            with closing(found):  # type: ignore[type-var]
                for outcome in found:
                    name = pending.popleft()
                    yield (
                        _unreadable(name, outcome, loaded.classes)
                        if isinstance(outcome, DataError)
                        else outcome
                    )

    keeps_places = any(
        isinstance(source, list | tuple | Iterator) and not is_encoded(source) for source in sources
    )
    stream = _readable(outcomes(), pictures.single, keeps_places, watcher)
    if tracker:
        stream = _counted(
            stream, partial(tracker.update, conf=threshold, line=counted_line, zone=counted_zone)
        )
    elif counted_zone:
        stream = _counted(stream, partial(Counting().update, zone=counted_zone))
    stream = _warning_of_the_cap(stream, watcher)
    inputs = Inputs(
        models=[loaded.path, finder.model.path if finder else None],
        sources=list(_named_paths(sources)),
        files=pictures.open_files,
    )
    return Predictions(stream, pictures, inputs, watcher, masks, not group or group.is_rank_zero, agree)


def _named_paths(sources: Iterable[Any]) -> Iterator[PathLike]:
    for source in sources:
        if isinstance(source, list | tuple):
            yield from _named_paths(source)
        elif isinstance(source, os.PathLike) or (isinstance(source, str) and not live_source(source)):
            yield source


def _unreadable(image: str, error: DataError, classes: Sequence[str]) -> Unreadable:
    def picture() -> NoReturn:
        raise error

    return Unreadable(image, 0, 0, Boxes.of(), classes, picture=picture, error=error)


def _readable(
    outcomes: Iterable[Prediction], single: bool, keeps_places: bool, watcher: Watcher
) -> Iterator[Prediction]:
    any_read = False
    for outcome in outcomes:
        if isinstance(outcome, Unreadable):
            if single:
                raise outcome.error
            watcher.warn(f"skipped: {outcome.error}")
        else:
            any_read = True
        if keeps_places or not isinstance(outcome, Unreadable):
            yield outcome
    if not any_read:
        raise DataError("no image of the source can be read")


def _counted(
    predictions: Iterable[Prediction], count: Callable[[Prediction], Prediction]
) -> Iterator[Prediction]:
    for each in predictions:
        yield each if isinstance(each, Unreadable) else count(each)


def _warning_of_the_cap(predictions: Iterable[Prediction], watcher: Watcher) -> Iterator[Prediction]:
    said = False
    for prediction in predictions:
        if prediction.capped and not said:
            said = True
            watcher.warn(
                f"{prediction.name} has more objects than are kept, and so may others: raise --max-detections"
            )
        yield prediction
