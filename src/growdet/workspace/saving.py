"""A folder's labels as a data set: its own files with the edits patched in, or new files in another format."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal

from growdet.data.dataset import Dataset, Sample
from growdet.data.writing import DatasetFormat, write_dataset
from growdet.errors import DataError
from growdet.structures import Boxes, Target
from growdet.workspace.existing import Existing
from growdet.workspace.labels import Labels
from growdet.workspace.marks import Mark, Record, as_boxes
from growdet.workspace.patching import write_patched
from growdet.workspace.photos import Photos

Scope = Literal["done", "boxed", "all"]


def samples_of(
    photos: Photos, marks: Mapping[str, Sequence[Mark]], order: Sequence[int]
) -> dict[str, Sample]:
    """Those of the photos that can be read, with their boxes numbered by this `order` of class ids."""
    numbers, samples = {label: number for number, label in enumerate(order)}, {}
    for name, own in marks.items():
        with suppress(DataError):
            samples[name] = replace(photos.sample(name), target=Target(as_boxes(own, numbers)))
    return samples


def _in_scope(record: Record, scope: Scope) -> bool:
    return scope == "all" or record.done or (scope == "boxed" and bool(record.having("confirmed")))


def save_labels(
    labels: Labels,
    existing: Existing,
    out: Path,
    format: DatasetFormat,
    scope: Scope,
    guessed: Mapping[str, Boxes],
) -> None:
    """`guessed` are the model's boxes to add, labelled by class id."""
    with labels.lock:
        classes = {each.id: each.name for each in labels.classes()}
        records = {name: labels.record(name) for name in labels.photos.paths}
    chosen = {name: record for name, record in records.items() if _in_scope(record, scope)}
    if format == existing.own_format:
        write_patched(labels, existing, out, chosen, guessed if scope == "all" else None)
        return
    confirmed = {name: record.having("confirmed") for name, record in chosen.items()}
    samples = samples_of(labels.photos, confirmed, list(classes))
    if not samples or not classes:
        raise DataError("there are no labels yet: draw the boxes of a photo, and mark it done")
    numbers = {label: number for number, label in enumerate(classes)}
    table = [numbers.get(label, -1) for label in range(max(classes) + 1)]
    image_ids = {
        labels.photos.name(sample.path): sample.image_id
        for split in existing.splits
        for sample in split.samples
    }
    members = defaultdict(list)
    for name, sample in samples.items():
        boxes = Boxes.join([sample.boxes, guessed.get(name, Boxes.of()).relabelled(table)])
        for split in labels.splits.of(name):
            members[split].append(replace(sample, target=Target(boxes), image_id=image_ids.get(name)))
    given = {name: number for split in existing.splits for name, number in split.category_ids.items()}
    category_ids = {
        classes[label]: number
        for label, number in zip(labels.adopt(given), given.values(), strict=True)
        if label in classes
    }
    splits = {
        split: Dataset(list(classes.values()), own, category_ids=category_ids)
        for split, own in members.items()
    }
    write_dataset(splits, format, out, model_labelled=scope == "all")
