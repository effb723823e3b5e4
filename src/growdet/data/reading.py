"""Opening DATA: choosing the split, and refusing what cannot be used."""

import os
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from growdet.data.cleaning import clean
from growdet.data.dataset import Dataset, Problem
from growdet.data.formats.recognising import open_source
from growdet.data.formats.source import PAGE_FOLDER, Source, plain_name, split_role
from growdet.data.formats.unread import CONVERT, find_foreign_rows, possible_label_files
from growdet.data.images import levels_of
from growdet.errors import DataError
from growdet.files import PathLike
from growdet.structures import Boxes, Target

Purpose = Literal["train", "eval"]


def read_dataset(
    path: PathLike,
    *,
    purpose: Purpose = "train",
    split: str | None = None,
    classes: Sequence[str] | None = None,
    images: PathLike | None = None,
    stored_frame: bool = False,
    landmarks: bool = False,
    outlines: bool = False,
) -> Dataset:
    """One split of DATA, in any format.

    An image with no label file is unlabelled for "train", and has no objects for "eval". `classes` keeps
    only those classes, in that order. `stored_frame` says that labels which declare no image size were
    drawn before the EXIF rotation. `landmarks` reads the keypoints in place of their objects.
    `outlines` keeps the polygons and masks, beside the boxes.
    """
    source = open_source(path, images, landmarks)
    if outlines:
        source.read_outlines()
    chosen = _choose_split(source, split, purpose)
    return _usable(read_split(source, chosen, purpose, stored_frame), source, classes)


def read_validation(
    path: PathLike,
    *,
    split: str | None = None,
    classes: Sequence[str] | None = None,
    images: PathLike | None = None,
    stored_frame: bool = False,
    landmarks: bool = False,
) -> Dataset | None:
    """DATA's validation split, if it shares no image with the training `split`. Never a test split."""
    source = open_source(path, images, landmarks)
    validation = _with_role(source, "val")
    if validation is None or _overlap(source, validation, _choose_split(source, split, "train")):
        return None
    return _usable(read_split(source, validation, "eval", stored_frame), source, classes, strict=False)


def read_splits(
    path: PathLike,
    *,
    split: str | None = None,
    classes: Sequence[str] | None = None,
    images: PathLike | None = None,
    stored_frame: bool = False,
    outlines: bool = False,
) -> dict[str, Dataset]:
    """Every split, or only `split`, numbered by one list of classes. Unlabelled images stay unlabelled."""
    source = open_source(path, images)
    if outlines:
        source.read_outlines()
    splits = {name: read_split(source, name, "train", stored_frame) for name in choose_splits(source, split)}
    problems = dict.fromkeys(problem for dataset in splits.values() for problem in dataset.problems)
    labelled = any(dataset.labelled for dataset in splits.values())  # a test split often has no labels
    _raise_fatal([problem for problem in problems if not (labelled and problem.kind == "no_labels")])
    return share_classes(splits, source, classes)


def split_names(path: PathLike) -> list[str]:
    return open_source(path).splits


def dataset_images(path: PathLike, split: str | None = None) -> list[Path]:
    """The images of a split, by default the training one. Label files kept apart are never opened."""
    source = open_source(path)
    return source.images(_choose_split(source, split, "train"))


def read_split(source: Source, split: str, purpose: Purpose, stored_frame: bool) -> Dataset:
    """One split, with even its fatal problems only noted."""
    problems = [
        Problem("missing_split", f"split {name}", f"left out: {reason}")
        for name, reason in source.absent.items()
    ]
    dataset = clean(
        source.entries(split, problems), source.classes(split), problems, stored_frame, source.outlines
    )
    if source.nameless(split):  # ids with no names: keep their places
        count = max(map(int, dataset.classes), default=-1) + 1
        dataset = dataset.with_classes([str(number) for number in range(count)])
    for name in dataset.classes:
        if name.encode(errors="replace").decode() != name:  # a model file could not store it
            fault = Problem(
                "bad_label", f"class {name!a}", "its name is not Unicode text", "rename it", fatal=True
            )
            dataset.problems.append(fault)
    dataset.problems.extend(_respelt(dataset.classes))
    folders = {str(sample.path).rpartition(os.sep)[0] for sample in dataset.samples}
    dataset = replace(
        dataset,
        category_ids=source.category_ids(split),
        format=source.format,
        split=split,
        image_folder=Path(os.path.commonpath(list(folders))) if folders else None,
        crops=source.format == "crops",
    )
    return _settle_missing_labels(dataset, source, purpose)


def share_classes(
    splits: dict[str, Dataset], source: Source, wanted: Sequence[str] | None
) -> dict[str, Dataset]:
    """Number every split by the same classes, matched by name: all that occur, or those `wanted`."""
    names = list(dict.fromkeys(name for dataset in splits.values() for name in dataset.classes))
    if wanted:
        splits = {name: _named(dataset, source, wanted) for name, dataset in splits.items()}
        _refuse_unknown(wanted, [name for dataset in splits.values() for name in dataset.classes])
        names = list(dict.fromkeys(wanted))
    return {name: d if d.classes == names else d.with_classes(names) for name, d in splits.items()}


def choose_splits(source: Source, split: str | None) -> list[str]:
    return [_choose_split(source, split, "train")] if split else source.splits


def _with_role(source: Source, *roles: str) -> str | None:
    return next((name for role in roles for name in source.splits if split_role(name) == role), None)


def _overlap(source: Source, first: str, second: str) -> bool:
    return first == second or not set(source.images(first)).isdisjoint(source.images(second))


def _choose_split(source: Source, asked: str | None, purpose: Purpose) -> str:
    training = _with_role(source, "trainval", "train")
    if asked:
        chosen = asked if asked in source.splits else _with_role(source, split_role(asked) or "none")
    elif len(source.splits) == 1:
        chosen = source.splits[0]
    elif purpose == "train":
        chosen = training
    else:
        chosen, test = _with_role(source, "val"), _with_role(source, "test")
        if test and (not chosen or (training and set(source.images(chosen)) <= set(source.images(training)))):
            chosen = test
    role = split_role(asked) if asked else "val" if purpose == "eval" else None
    for name, reason in source.absent.items():
        if name == asked or (role and split_role(name) == role != split_role(chosen or "")):
            raise DataError(f"{reason}, or pass --split with one of {', '.join(source.splits)}")
    if chosen is None:
        wanted = asked or ("training" if purpose == "train" else "validation")
        raise DataError(
            f"the data set has no {wanted} split: pass --split with one of {', '.join(source.splits)}"
        )
    return chosen


def _respelt(classes: Sequence[str]) -> Iterator[Problem]:
    """Names such as `NUT` or `nut.` beside `nut`, which are seldom meant as two classes. Single letters often are."""
    first: dict[str, str] = {}
    for name in classes:
        key = unicodedata.normalize("NFKC", name).casefold().strip(". \0")
        if len(key) > 1 and first.setdefault(key, name) != name:
            message = f"is spelt almost like {first[key]!r}, and is taught as another class"
            yield Problem("similar_class", f"class {name!r}", message, "if they are one, give them one name")


def _unread(source: Source, lack: Problem) -> Problem:
    """Where no image has a YOLO label file, the labels may be in some other file, or not yet made."""
    if source.format != "yolo" or source.place is None:
        return lack
    if foreign := find_foreign_rows(source.place):
        return replace(foreign, kind=lack.kind)
    if file := next(possible_label_files(source.place), None):
        return replace(lack, remedy=f"{lack.remedy}; if they are in {file}, name that file or {CONVERT}")
    if (source.place / PAGE_FOLDER).is_dir():
        return replace(
            lack, remedy="to use the labels made in growdet ui, download them there and name the zip"
        )
    return replace(lack, remedy=f"{lack.remedy}, or label the photos with growdet ui")


def _settle_missing_labels(dataset: Dataset, source: Source, purpose: Purpose) -> Dataset:
    problems = dataset.problems
    missing = [problem for problem in problems if problem.kind == "no_label_file"]
    empty = "a row with its name alone" if source.format == "csv" else "an empty label file"
    place = str(dataset.image_folder or f"split {dataset.split}")
    if not dataset.samples:
        cause = f" ({problems[0]})" if problems else ""
        lack = Problem("no_labels", place, f"no usable images{cause}", fatal=True)
        return replace(dataset, problems=[*problems, lack])
    if len(missing) == len(dataset.samples) or (
        purpose == "eval" and 2 * len(missing) > len(dataset.samples)
    ):
        message = (
            f"{len(missing)} of {len(dataset.samples)} images have no labels: the first {missing[0].message}"
        )
        remedy = f"put the labels there, with {empty} for an image with no objects"
        lack = Problem("no_labels", place, message, remedy, fatal=True)
        problems = [*problems, lack if dataset.labelled else _unread(source, lack)]
    remedy = f"it counts as unlabelled; if it has no objects, give it {empty}"
    samples = dataset.samples
    if purpose == "eval" and missing:
        remedy = "it counts as having no objects; label it if it has some"
        samples = [
            sample if sample.target else replace(sample, target=Target(Boxes.of())) for sample in samples
        ]
    problems = [replace(p, remedy=remedy) if p.kind == "no_label_file" else p for p in problems]
    return replace(dataset, samples=samples, problems=problems)


def _raise_fatal(problems: Sequence[Problem]) -> None:
    if fatal := [problem for problem in problems if problem.fatal]:
        more = f" ({len(fatal) - 1} more: growdet check lists them)" if len(fatal) > 1 else ""
        raise DataError(f"{fatal[0]}{more}")


def _named(dataset: Dataset, source: Source, wanted: Sequence[str]) -> Dataset:
    """The classes as `wanted` spells them. Where ids have no names, it gives them."""
    if not source.nameless(dataset.split) or all(name.isdigit() for name in wanted):
        spelt = {plain_name(name): name for name in wanted}
        return replace(dataset, classes=[spelt.get(name, name) for name in dataset.classes])
    if len(dataset.classes) > len(wanted) or len(set(wanted)) < len(wanted):
        raise DataError(
            f"the class ids have no names and run to {len(dataset.classes) - 1}: name each once in --classes"
        )
    return replace(dataset, classes=list(wanted))


def _refuse_unknown(wanted: Sequence[str], present: Sequence[str]) -> None:
    if unknown := [name for name in wanted if name not in present]:
        raise DataError(
            f"the data set has no class {', '.join(unknown)}: it has {', '.join(dict.fromkeys(present))}"
        )


def _usable(
    dataset: Dataset, source: Source, wanted: Sequence[str] | None, *, strict: bool = True
) -> Dataset:
    _raise_fatal(dataset.problems)
    dataset = replace(dataset, levels=levels_of(s.path for s in dataset.samples if s.deep))
    if not wanted:
        return dataset
    dataset = _named(dataset, source, wanted)
    if strict:
        _refuse_unknown(wanted, dataset.classes)
    dataset = dataset.with_classes(list(dict.fromkeys(wanted)))
    # Crops of the other classes are left out, since they do not show background.
    return (
        replace(dataset, samples=[s for s in dataset.samples if len(s.boxes)]) if dataset.crops else dataset
    )
