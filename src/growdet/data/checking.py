"""Looking over every split of a data set: what it holds, what is wrong with it, and what to do."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, fields, replace
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from growdet.data.dataset import Dataset, Problem
from growdet.data.formats.parsing import FileFault
from growdet.data.formats.recognising import open_source
from growdet.data.formats.source import split_role
from growdet.data.images import content_hash
from growdet.data.reading import Purpose, choose_splits, read_split, share_classes
from growdet.errors import DataError
from growdet.files import PathLike
from growdet.structures import Boxes, Kind

LISTED_ALIKE = 3  # more problems of one kind than this share a line


@dataclass(frozen=True)
class SplitSummary:
    images: int
    boxes: int
    classes: dict[str, int]
    no_objects: int  # images that are labelled as empty
    no_label_file: int
    image_folder: str | None


@dataclass(frozen=True)
class CheckReport:
    """The totals count an image once, however many splits list it."""

    format: str
    images: int
    boxes: int
    ignored_boxes: int  # of `boxes`, the crowd regions and difficult objects
    classes: dict[str, int]
    splits: dict[str, SplitSummary]
    box_sizes: dict[str, float]  # counts by COCO's bands, and sides (the root of the area) in pixels
    repeated: list[list[str]]  # groups of identical files that lie in different splits
    problems: list[Problem]  # the fatal ones first

    @property
    def usable(self) -> bool:
        return not any(problem.fatal for problem in self.problems)

    def problem_lines(self) -> Iterator[str]:
        """A line for each problem, or one with a count for many that have the same kind and remedy."""
        groups = defaultdict(list)
        for problem in self.problems:
            groups[problem.fatal, problem.kind, problem.remedy].append(problem)
        for (fatal, *_), alike in groups.items():
            level = "error" if fatal else "warning"
            if len(alike) <= LISTED_ALIKE:
                yield from (f"{level}: {problem}" for problem in alike)
            else:
                yield f"{level}: {len(alike)} like this (--json lists them all): {alike[0]}"

    def to_dict(self) -> dict[str, Any]:
        counts = dict(Counter(problem.kind for problem in self.problems))
        keys = [field.name for field in fields(Problem)]  # asdict is slow on very many problems
        problems = [{key: getattr(problem, key) for key in keys} for problem in self.problems]
        extra = {"problems": problems, "problem_counts": counts, "usable": self.usable}
        return asdict(replace(self, problems=[])) | extra


def read_and_check(
    path: PathLike,
    *,
    split: str | None = None,
    classes: Sequence[str] | None = None,
    images: PathLike | None = None,
    stored_frame: bool = False,
) -> tuple[CheckReport, list[Dataset]]:
    """Raises only if nothing can be read. Faults that would stop training are listed as fatal problems."""
    source = open_source(path, images)
    splits, faults = {}, {}
    for name in choose_splits(source, split):
        purpose: Purpose = "eval" if split_role(name) in ("val", "test") else "train"
        try:
            splits[name] = read_split(source, name, purpose, stored_frame)
        except DataError as error:
            faults[name] = error
    if not splits:
        raise next(iter(faults.values()))
    splits = share_classes(splits, source, classes)
    names = next(iter(splits.values())).classes
    samples = list({str(s.path): s for dataset in splits.values() for s in dataset.samples}.values())
    boxes = Boxes.join([sample.boxes for sample in samples])
    repeated, leaks = _repeats(splits)
    problems = [
        *(
            e.problem if isinstance(e, FileFault) else Problem("bad_split", name, str(e), fatal=True)
            for name, e in faults.items()
        ),
        *(problem for dataset in splits.values() for problem in dataset.problems),
        *leaks,
    ]
    summaries = {name: _summary(dataset) for name, dataset in splits.items()}
    problems += _untaught(summaries)
    report = CheckReport(
        format=source.format,
        images=len(samples),
        boxes=len(boxes),
        ignored_boxes=int((boxes.kinds != Kind.OBJECT).sum()),
        classes=_counts(boxes, names),
        splits=summaries,
        box_sizes=_sizes(boxes),
        repeated=repeated,
        problems=sorted(dict.fromkeys(problems), key=lambda problem: not problem.fatal),
    )
    return report, list(splits.values())


def _counts(boxes: Boxes, classes: Sequence[str]) -> dict[str, int]:
    return dict(zip(classes, np.bincount(boxes.labels, minlength=len(classes)).tolist(), strict=True))


def _summary(dataset: Dataset) -> SplitSummary:
    each = [sample.boxes for sample in dataset.samples]
    boxes = Boxes.join(each)
    missing = sum(problem.kind == "no_label_file" for problem in dataset.problems)
    empty = sum(not len(own) for own in each) - missing
    folder = str(dataset.image_folder) if dataset.image_folder else None
    return SplitSummary(len(each), len(boxes), _counts(boxes, dataset.classes), empty, missing, folder)


def _sizes(boxes: Boxes) -> dict[str, float]:
    sides = np.sqrt(boxes.sizes.prod(1))
    bands = np.bincount(np.digitize(sides, [32, 96]), minlength=3).tolist()
    spread = np.percentile(sides, [0, 50, 100]).astype(float).round(1).tolist() if len(sides) else [0.0] * 3
    keys = ("small", "medium", "large", "min_side", "median_side", "max_side")
    return dict(zip(keys, [*bands, *spread], strict=True))


def _untaught(splits: Mapping[str, SplitSummary]) -> list[Problem]:
    """Classes that would be scored but never taught."""
    training = [split for name, split in splits.items() if split_role(name) in ("train", "trainval")]
    return [
        Problem(
            "untaught_class",
            split.image_folder or name,
            f"{label} is in {name} but has no training box",
            "label some",
        )
        for name, split in splits.items()
        if training and split_role(name) in ("val", "test")
        for label, count in split.classes.items()
        if count and not any(other.classes[label] for other in training)
    ]


def _must_differ(first: str, second: str) -> bool:
    """`trainval` is meant to hold `train` and `val`, and a list such as `few` is meant to be a subset."""
    roles = {split_role(first), split_role(second)}
    return len(roles) == 2 and None not in roles and ("trainval" not in roles or "test" in roles)


def _repeats(splits: Mapping[str, Dataset]) -> tuple[list[list[str]], list[Problem]]:
    if not any(_must_differ(*pair) for pair in combinations(splits, 2)):
        return [], []
    # Only files of one shape and length can be equal, so most are never read.
    alike: dict[tuple[int, int, int], list[tuple[str, Path]]] = defaultdict(list)
    for name, dataset in splits.items():
        for sample in dataset.samples:
            alike[sample.width, sample.height, sample.path.stat().st_size].append((name, sample.path))
    equal: dict[str, list[tuple[str, Path]]] = defaultdict(list)
    for group in filter(_leaking_pair, alike.values()):
        for name, path in group:
            with suppress(DataError):
                equal[content_hash(path)].append((name, path))
    repeated, problems = [], []
    for group in equal.values():
        if pair := _leaking_pair(group):
            repeated.append(list(dict.fromkeys(str(path) for _, path in group)))
            first, second = (dict(group)[name] for name in pair)
            message = f"is in {pair[1]} and also in {pair[0]}" + ("" if first == second else f" as {first}")
            remedy = "keep it in one split, or scores will look better than they are"
            problems.append(Problem("repeated_image", str(second), message, remedy))
    return repeated, problems


def _leaking_pair(group: Sequence[tuple[str, Path]]) -> tuple[str, str] | None:
    return next((pair for pair in combinations(dict(group), 2) if _must_differ(*pair)), None)
