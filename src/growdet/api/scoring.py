"""The verb `eval`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from growdet.api.data import DataOptions, introduce
from growdet.api.mask_scoring import MaskScorer
from growdet.api.model import Model, ModelLike, load
from growdet.api.point_scoring import PointScorer
from growdet.api.predicting import PointFinder, check_conf
from growdet.data.dataset import Dataset, Sample
from growdet.data.folds import checksums
from growdet.data.inputs import Inputs
from growdet.data.reading import read_dataset
from growdet.errors import DataError, GrowdetError
from growdet.evaluation import metrics
from growdet.evaluation.advice import advise
from growdet.evaluation.estimate import Unseen, estimate
from growdet.evaluation.report import write_report
from growdet.files import PathLike, expand_home
from growdet.inference import predictor
from growdet.inference.overlap import overlapped
from growdet.models.card import LEAST_CONFIDENCE, Card
from growdet.models.locating import MODEL_FILE
from growdet.progress import SILENT, Progress, Watcher
from growdet.structures import Boxes, Task

REPORT_SUFFIXES, MODEL_SUFFIX = (".html", ".htm"), ".safetensors"


@dataclass(frozen=True)
class _Scored(Unseen):
    """A test on data that may name only some of the model's classes."""

    unnamed: Sequence[int] = ()

    def metrics(self, classes: Sequence[str], threshold: float, task: Task) -> metrics.Metrics:
        return metrics.evaluate(self.truths, self.found, classes, threshold, task, self.unnamed, self.nested)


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
    conf: float | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    masks: bool = False,
    points: ModelLike | None = None,
    split: str | None = None,
    classes: Sequence[str] | None = None,
    images: PathLike | None = None,
    stored_frame: bool = False,
    tile: bool = False,
    tile_size: int | None = None,
    nearest_mean: bool = False,
    engine: str | None = None,
    device: str | None = None,
    precision: str | None = None,
    watcher: Watcher = SILENT,
) -> metrics.Metrics:
    """Score a model on labelled images: COCO's AP, and precision and recall at one threshold.

    Args:
        conf: The threshold. By default, the model's own.
        out: An .html file gets a report. A .safetensors file gets a copy of the model with `conf` as its threshold.
        masks: Also give mask AP against the polygons of `data`, in the result's `own`.
        points: A model of landmarks. Also give their PCK, as they are grouped with the objects, in `own`.
        split: By default, the validation split.

    `growdet.train` describes the other options for reading `data`, and `Model.predict` those for running the model.
    """
    options = DataOptions(split=split, classes=classes, images=images, stored_frame=stored_frame)
    check_conf(conf)
    if out is not None:
        _check_out(Path(out), conf)
    loaded = load(model, device=device, precision=precision, engine=engine, nearest_mean=nearest_mean)
    finder = None if points is None else PointFinder(points, loaded, tile, tile_size)
    if out is not None:
        Inputs([loaded.path, finder.model.path if finder else None], [data], images).claim_file(
            out, overwrite
        )
    stores = out is not None and Path(out).suffix.lower() == MODEL_SUFFIX
    tuned = load(model).with_threshold(conf) if stores and conf is not None else None
    task = loaded.card.task
    read = read_dataset(data, purpose="eval", landmarks=task == "landmarks", outlines=masks, **options)
    if task == "classification" and not read.crops:
        raise DataError(
            f"a {loaded.card.architecture} names whole images: score it on a folder for each class"
        )
    rule = predictor.tiled(loaded.card.input, tile, tile_size)
    introduce(f"Split {read.split}", read, watcher)
    dataset = numbered_as(read, loaded.card.classes, watcher)
    card = loaded.card.but(input=rule, threshold=loaded.card.threshold if conf is None else conf)
    unnamed = [label for label, name in enumerate(dataset.classes) if name not in read.classes]
    mask_scorer = MaskScorer(loaded, dataset, watcher) if masks else None
    point_scorer = PointScorer(finder, data, options, watcher) if finder else None
    scored = _Scored(
        *_detect(loaded, card, dataset, watcher), "validation", nested=card.nested_labels, unnamed=unnamed
    )
    if not scored.found:
        raise DataError(f"no image of {data} can be read")
    result = scored.metrics(dataset.classes, card.threshold, task)
    if mask_scorer:
        result = mask_scorer.added_to(result, scored.samples, scored.found)
    if point_scorer:
        result = point_scorer.added_to(result, scored.samples, scored.found, scored.nested)
    if taught := _count_taught(card, scored.samples, dataset.classes):
        watcher.warn(
            f"the model was trained on {taught} of these {result.images} photos, so it will do worse on new ones"
        )
    elif scored.suffices:
        result = replace(result, advice=advise(scored, result, dataset.classes, rule, task))

    if tuned and out:
        tuned.save(out, overwrite=True)
    elif out:
        _report(out, loaded.path, Path(data), card, dataset, scored, result, taught)
    return result


def _check_out(out: Path, conf: float | None) -> None:
    if out.suffix.lower() not in (*REPORT_SUFFIXES, MODEL_SUFFIX):
        raise GrowdetError(
            f"--out is {out}: name an .html file for a report, or a .safetensors file to store --conf"
        )
    if out.suffix.lower() == MODEL_SUFFIX and conf is None:
        raise GrowdetError(f"{out} would be a copy of the model with another threshold: give one with --conf")


def _detect(model: Model, card: Card, dataset: Dataset, watcher: Watcher) -> tuple[list[Sample], list[Boxes]]:
    """The images that can be read, and what is found in each."""
    runner, limit, samples, found = model.engine.for_many(), metrics.detection_limit(dataset), [], []
    find = partial(predictor.attempt, runner, card.input, LEAST_CONFIDENCE, limit)
    outcomes = overlapped(find, (sample.path for sample in dataset.samples), runner.workers + 1)
    for position, (sample, outcome) in enumerate(zip(dataset.samples, outcomes, strict=True)):
        watcher.advance(Progress("scoring", position / len(dataset.samples)))
        if isinstance(outcome, DataError):
            watcher.warn(f"skipped: {outcome}")
        else:
            samples.append(sample)
            found.append(outcome.boxes)
    return samples, found


def _count_taught(card: Card, samples: Sequence[Sample], classes: Sequence[str]) -> int:
    noted = card.training_checksums
    return sum(not noted.isdisjoint(checksums(sample, classes)) for sample in samples) if noted else 0


def _report(
    out: PathLike,
    model: Path | None,
    data: Path,
    card: Card,
    dataset: Dataset,
    scored: Unseen,
    result: metrics.Metrics,
    taught: int,
) -> None:
    data = expand_home(data).resolve()
    source = data.name if data.is_dir() else f"{data.parent.name}/{data.name}"
    if model is None:
        name = card.architecture
    else:
        name = model.absolute().parent.name if model.name == MODEL_FILE else model.stem
    own = estimate(scored, result, dataset.classes, card.task) if scored.suffices else None
    write_report(
        out,
        title=f"{name} on {source}",
        facts={"Model": card.architecture, "Input size": str(card.input.size), "Split": dataset.split},
        card=card.but(estimate=own),
        unseen=scored,
        metrics=result,
        problems=dataset.problems,
        taught=taught,
    )
