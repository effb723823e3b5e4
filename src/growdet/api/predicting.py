"""The verb `predict`."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from growdet.api.model import ModelLike, load
from growdet.data.drawing import draw_boxes
from growdet.data.images import find_images, read_image
from growdet.data.naming import UniqueStems
from growdet.data.predictions import write_results
from growdet.errors import DataError, GrowdetError
from growdet.files import PathLike, atomic, refuse_existing
from growdet.inference import predictor
from growdet.models.card import MAX_DETECTIONS
from growdet.progress import SILENT, Watcher
from growdet.structures import Result

FORMAT_OF_SUFFIX = {".jsonl": "jsonl", ".json": "coco", ".csv": "csv"}


def predict(
    model: ModelLike,
    *sources: Any,
    conf: float | None = None,
    max_detections: int = MAX_DETECTIONS,
    device: str | None = None,
    precision: str | None = None,
    watcher: Watcher = SILENT,
) -> Iterator[Result]:
    """A Result for each image, as it is ready. An unreadable one is skipped and named."""
    if conf is not None and not 0 <= conf <= 1:
        raise GrowdetError(f"--conf is {conf}, and must be from 0 to 1")
    images = list(_images(sources))
    engine = load(model, device=device, precision=precision).engine

    def results() -> Iterator[Result]:
        for image in images:
            try:
                prepared = predictor.prepare(image, engine.card.input)
            except DataError as error:
                if len(images) == 1:
                    raise
                watcher.warn(f"skipped: {error}")
                continue
            yield predictor.run(
                engine, prepared, engine.card.threshold if conf is None else conf, max_detections
            )

    return results()


def _images(sources: Iterable[Any]) -> Iterator[predictor.ImageLike]:
    for source in sources:
        if isinstance(source, list | tuple):
            yield from _images(source)
        elif not isinstance(source, str | Path):
            yield source
        elif Path(source).is_file():
            yield Path(source)
        elif found := find_images(source):
            yield from found
        else:
            raise DataError(f"there is no image at {source}")


def save_results(
    results: Iterable[Result], out: PathLike | None, format: Any = None, overwrite: bool = False
) -> int:
    """Write results as they come, and count them. With no `format`, the suffix of `out` chooses it."""
    path = None if out is None else Path(out)
    if path:
        refuse_existing(path, overwrite)
        format = format or FORMAT_OF_SUFFIX.get(path.suffix, "images")
    if format != "images":
        return write_results(results, format, path)
    if path is None:
        raise GrowdetError("images need a folder: name one with --out")
    stems, count = UniqueStems(), 0
    for result in results:
        with atomic(path / f"{stems.take(result.image)}.jpg", durable=False) as scratch:
            draw_boxes(read_image(result.image), result.boxes, result.classes).save(scratch, quality=90)
        count += 1
    return count
