"""The verbs that need no model, and the options of every verb that takes DATA."""

import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

from growdet.data.checking import CheckReport, read_and_check
from growdet.data.dataset import Dataset
from growdet.data.inputs import Inputs
from growdet.data.reading import read_splits
from growdet.data.writing import DatasetFormat, check_format, claim_dataset_folder, write_dataset
from growdet.errors import GrowdetError
from growdet.files import PathLike
from growdet.progress import SILENT, Watcher

SHOWN_PER_KIND = 3


class DataOptions(TypedDict, total=False):
    split: str | None
    classes: Sequence[str] | None
    images: PathLike | None
    stored_frame: bool


def _counted(count: int, one: str, many: str) -> str:
    return f"{count} {one if count == 1 else many}"


def introduce(role: str, dataset: Dataset, watcher: Watcher) -> None:
    """Say what was read, and what had to be repaired or skipped."""
    unlabelled = len(dataset.samples) - len(dataset.labelled)
    empty = sum(not len(sample.boxes) for sample in dataset.labelled)
    boxes = sum(dataset.box_counts().values())
    watcher.say(
        f"{role}: {_counted(len(dataset.labelled), 'image', 'images')} ({empty} with no objects"
        + (f", and {unlabelled} more with no label file" if unlabelled else "")
        + f"), {_counted(boxes, 'box', 'boxes')}, {_counted(len(dataset.classes), 'class', 'classes')}, "
        + f"in {dataset.image_folder}"
    )
    seen: Counter[str] = Counter()
    for problem in dataset.problems:
        seen[problem.kind] += 1
        if seen[problem.kind] <= SHOWN_PER_KIND:
            watcher.warn(str(problem))
    if hidden := sum(max(0, count - SHOWN_PER_KIND) for count in seen.values()):
        watcher.warn(f"{hidden} more like these: growdet check lists them all")


def check(
    data: PathLike,
    *,
    split: str | None = None,
    classes: Sequence[str] | None = None,
    images: PathLike | None = None,
    stored_frame: bool = False,
    audit: bool = False,
    minutes: float | None = None,
    started: float | None = None,
    device: str | None = None,
    precision: str | None = None,
    watcher: Watcher = SILENT,
) -> CheckReport:
    """Count what a data set holds, and list every problem with its file, its line and what to do.

    Args:
        data: YOLO, COCO, VOC, CSV, a labelling tool's export, a folder for each class, or a zip of one of these.
        split: Check only this one.
        audit: Train on parts of the data, and give the likely mistakes in the labels of the rest as `suspects`.
        minutes: The most time for an audit.

    The other options are those of `growdet.train`.
    """
    started = started or time.monotonic()
    if minutes is not None and not audit:
        raise GrowdetError("--minutes is the time for an audit: add --audit")
    report, splits = read_and_check(
        data, split=split, classes=classes, images=images, stored_frame=stored_frame
    )
    if not (audit and report.usable):
        return report
    from growdet.api import auditing

    return auditing.audit(report, splits, minutes, started, device, precision, watcher)


def convert(
    data: PathLike,
    *,
    format: DatasetFormat,
    out: PathLike,
    masks: bool = False,
    split: str | None = None,
    classes: Sequence[str] | None = None,
    images: PathLike | None = None,
    stored_frame: bool = False,
    overwrite: bool = False,
    device: str | None = None,
    precision: str | None = None,
    watcher: Watcher = SILENT,
) -> Path:
    """Write a data set again in another format, with copies of its images. Returns the new folder.

    With `masks`, each object that has only a box gets an outline, and the set is marked as model-labelled.
    `split` converts only that one. The other options are those of `growdet.train`.
    """
    check_format(format, masks)
    claim_dataset_folder(out, Inputs(data=[data], images=images), overwrite)
    splits = read_splits(
        data, outlines=format != "voc", split=split, classes=classes, images=images, stored_frame=stored_frame
    )
    for name, dataset in splits.items():
        introduce(name, dataset, watcher)
    if masks:
        from growdet.inference.masks.outliner import load_outliner, outline_dataset

        outliner = load_outliner(device, precision)
        splits = {name: outline_dataset(dataset, outliner, watcher) for name, dataset in splits.items()}
    write_dataset(splits, format, Path(out), model_labelled=masks, overwrite=overwrite)
    return Path(out)
