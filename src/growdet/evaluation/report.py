"""The report of a run or of `eval`: one HTML file that needs no network and no script."""

import base64
import io
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import takewhile
from pathlib import Path
from typing import Any

import jinja2
from PIL import Image

from growdet.data.dataset import Problem, Sample
from growdet.data.folds import LEAST_PHOTOS
from growdet.evaluation import charts, pictures
from growdet.evaluation.audit import Suspect, suspects
from growdet.evaluation.coco import COCO_CAP
from growdet.evaluation.estimate import Unseen
from growdet.evaluation.matching import Match, comparable
from growdet.evaluation.metrics import Metrics
from growdet.files import PathLike, write_atomic
from growdet.models.card import Card

_PICTURE_SIDE = 560  # the longer one, in pixels
_MOST_PICTURES = 6  # of mistakes, and of suspects
_MOST_ROWS = 200  # of images, and of each kind of problem
_MOST_CLASSES = 20  # a larger confusion matrix cannot be read
_LEAST_SUSPECTED = 0.1  # fainter detections are many, and make no likely suspect


@dataclass(frozen=True)
class Section:
    """What a training method adds to the report. All text is shown as typed."""

    title: str
    text: str = ""
    table: Sequence[Sequence[str]] = ()  # the first row is the heading
    pictures: Sequence[tuple[Image.Image, str]] = ()  # each with its caption


@dataclass(frozen=True)
class _Tested:
    name: str
    sample: Sample
    match: Match

    @property
    def mistakes(self) -> int:
        return len(self.match.misses) + len(self.match.false_alarms)


def write_report(
    path: PathLike,
    *,
    title: str,
    facts: Mapping[str, str],
    card: Card,
    unseen: Unseen | None,
    metrics: Metrics | None,
    problems: Sequence[Problem] = (),
    history: Sequence[Mapping[str, float]] = (),
    sections: Sequence[Section] = (),
    taught: int = 0,
) -> None:
    """Every score is that of `card.estimate`. The mistakes are those of `unseen`, whose `metrics` these are.

    `taught` of its photos are known to have trained the model. Each row of `history` has `step` and named values.
    """
    now = datetime.now()
    page = _template().render(
        title=title,
        date=f"{now.day} {now:%B %Y, %H:%M}",
        facts=facts,
        card=card,
        estimate=card.estimate,
        metrics=metrics,
        taught=taught,
        sections=sections,
        training_charts=charts.training_charts(history),
        problems=_by_kind(problems),
        **_evidence(card, unseen, metrics) if unseen and metrics else {},
    )
    write_atomic(Path(path), page.encode(errors="replace"))  # a file name need not be valid Unicode


def _evidence(card: Card, unseen: Unseen, metrics: Metrics) -> dict[str, Any]:
    """What the template shows of the photos that were tested."""
    classes, levels, truths = metrics.classes, card.input.levels, unseen.truths
    images = list(map(_Tested, _short_names(unseen.samples), unseen.samples, metrics.matches))
    faulty = sorted((image for image in images if image.mistakes), key=lambda image: -image.mistakes)
    by_path = {image.sample.path: image for image in images}
    doubted = [(by_path[each.image], each) for each in _likeliest_suspects(card, unseen, metrics)]
    ranks = card.estimate and card.task != "classification"
    return {
        "confusion": metrics.confusion.at_most(_MOST_CLASSES),
        "empty": [image for image in images if not len(image.sample.boxes)],
        "faulty": faulty,
        "worst": [
            (
                image,
                pictures.picture_of_mistakes(image.sample, image.match, classes, levels),
                pictures.mistakes_in_words(image.match, classes),
            )
            for image in faulty[:_MOST_PICTURES]
        ],
        "suspects": [
            (image, pictures.picture_of_suspect(image.sample, suspect, classes, levels), suspect)
            for image, suspect in doubted
        ],
        "score_charts": [
            charts.confidence_chart(
                truths, comparable(truths, unseen.merged(card.task), card.task), card.threshold
            ),
            charts.precision_recall_chart(metrics),
        ]
        if ranks
        else [],
    }


def _likeliest_suspects(card: Card, unseen: Unseen, metrics: Metrics) -> list[Suspect]:
    """A label is not doubted for a class that only the model has, nor for one that only the data has."""
    if card.task == "landmarks" or not card.estimate:
        return []
    named = [-1 if name in metrics.unnamed else label for label, name in enumerate(metrics.classes)]
    sure = [boxes[boxes.scores >= _LEAST_SUSPECTED].relabelled(named) for boxes in unseen.found]
    untested = unseen.untested.union(range(len(card.classes), len(metrics.classes)))
    return suspects(replace(unseen, found=sure, untested=untested), metrics.classes)[:_MOST_PICTURES]


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("growdet.evaluation"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "data_url": _data_url,
        "percent": lambda share: f"{100 * share:.0f}",
        "counted": lambda count, noun, plural="s": f"{count:,} {noun}{'' if count == 1 else plural}",
    }
    environment.globals |= {
        "coco_cap": COCO_CAP,
        "frame": pictures.FRAME,
        "least_photos": LEAST_PHOTOS,
        "most_rows": _MOST_ROWS,
    }
    return environment.get_template("report.html")


def _data_url(image: Image.Image) -> str:
    small, jpeg = image.convert("RGB"), io.BytesIO()
    small.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
    small.save(jpeg, "JPEG", quality=80, subsampling=0)  # full colour resolution keeps thin lines sharp
    return "data:image/jpeg;base64," + base64.b64encode(jpeg.getvalue()).decode()


def _short_names(samples: Sequence[Sample]) -> list[str]:
    """Paths without the folders that they all share."""
    levels = zip(*(sample.path.parent.parts for sample in samples), strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    return ["/".join(sample.path.parts[shared:]) for sample in samples]


def _by_kind(problems: Sequence[Problem]) -> dict[str, list[Problem]]:
    kinds = defaultdict(list)
    for problem in problems:
        kinds[problem.kind].append(problem)
    return kinds
