"""The verb `eval`."""

from collections.abc import Sequence
from functools import partial
from typing import Unpack

from growdet.api.data import DataOptions, introduce
from growdet.api.model import ModelLike, load
from growdet.data.dataset import Dataset
from growdet.data.reading import read_dataset
from growdet.errors import DataError
from growdet.evaluation import metrics
from growdet.files import PathLike
from growdet.inference import predictor
from growdet.inference.overlap import overlapped
from growdet.models.card import LEAST_CONFIDENCE
from growdet.progress import SILENT, Progress, Watcher


def numbered_as(dataset: Dataset, classes: Sequence[str], watcher: Watcher) -> Dataset:
    """`dataset` numbered by a model's classes. Its other classes follow, so that they count as missed."""
    present = [name for name, count in dataset.box_counts().items() if count]
    unknown = [name for name in present if name not in classes]
    if unknown and unknown == present:
        raise DataError(f"the model knows none of these classes: {', '.join(unknown[:10])}")
    if unknown:
        watcher.warn(
            f"the model does not know {', '.join(unknown)}, which score 0: --classes leaves them out"
        )
    return dataset.with_classes([*classes, *unknown])


def evaluate(
    model: ModelLike,
    data: PathLike,
    *,
    tile: bool = False,
    tile_size: int | None = None,
    nearest_mean: bool = False,
    engine: str | None = None,
    device: str | None = None,
    precision: str | None = None,
    watcher: Watcher = SILENT,
    **options: Unpack[DataOptions],
) -> metrics.Metrics:
    """COCO's AP on DATA's validation split, and precision and recall at the model's threshold."""
    loaded = load(model, device=device, precision=precision, engine=engine, nearest_mean=nearest_mean)
    task = loaded.card.task
    read = read_dataset(data, purpose="eval", landmarks=task == "landmarks", **options)
    if task == "classification" and not read.crops:
        raise DataError(
            f"a {loaded.card.architecture} names whole images: score it on a folder for each class"
        )
    rule = predictor.tiled(loaded.card.input, tile, tile_size)
    introduce(f"Split {read.split}", read, watcher)
    dataset = numbered_as(read, loaded.card.classes, watcher)
    # A model's class that DATA does not label is neither right nor wrong.
    scored = [index if name in read.classes else -1 for index, name in enumerate(dataset.classes)]
    runner, limit, truths, found = loaded.engine.for_many(), metrics.detection_limit(dataset), [], []
    find = partial(predictor.attempt, runner, rule, LEAST_CONFIDENCE, limit)
    outcomes = overlapped(find, (sample.path for sample in dataset.samples), runner.workers + 1)
    for position, (sample, outcome) in enumerate(zip(dataset.samples, outcomes, strict=True)):
        watcher.advance(Progress("scoring", position / len(dataset.samples)))
        if isinstance(outcome, DataError):
            watcher.warn(f"skipped: {outcome}")
        else:
            truths.append(sample.boxes)
            found.append(outcome.boxes.relabelled(scored))
    if not found:
        raise DataError(f"no image of {data} can be read")
    return metrics.evaluate(truths, found, dataset.classes, loaded.card.threshold, task)
