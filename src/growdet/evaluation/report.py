"""The report of a run: one HTML file that needs no network and no script."""

import base64
import io
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

import jinja2
import numpy as np
from PIL import Image

from growdet.data.dataset import Dataset, Problem, Sample
from growdet.data.drawing import draw_boxes
from growdet.data.images import read_image
from growdet.errors import DataError
from growdet.evaluation.charts import precision_recall_chart, sparkline, training_charts
from growdet.evaluation.confusion import confusion_matrix
from growdet.evaluation.matching import Match, match_image
from growdet.evaluation.metrics import COCO_CAP, Metrics
from growdet.files import PathLike, write_atomic
from growdet.structures import Affine, Boxes

_PICTURE_SIDE = 560  # the longer one, in pixels
_MOST_PICTURES = 9
_MOST_ROWS = 200  # of images, and of each kind of problem
_COLOURS = {"hit": "#4ade80", "miss": "#fbbf24", "false": "#fb7185"}


@dataclass(frozen=True)
class Section:
    """What a training method adds to the report. All text is shown as typed."""

    title: str
    text: str = ""
    table: Sequence[Sequence[str]] = ()  # the first row is the heading
    pictures: Sequence[tuple[Image.Image, str]] = ()  # each with its caption


@dataclass(frozen=True)
class _Judged:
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
    history: Sequence[Mapping[str, float]],
    dataset: Dataset,
    found: Sequence[Boxes],
    metrics: Metrics,
    threshold: float,
    scored_on: str,
    sections: Sequence[Section] = (),
) -> None:
    """`found` holds the detections of each of `dataset.samples`, numbered by `dataset.classes`.

    `scored_on` ends the sentence "Scored on ...". Each row of `history` has `step` and any named values.
    """
    images = [
        _Judged(name, sample, match_image(sample.boxes, boxes, threshold))
        for name, sample, boxes in zip(_short_names(dataset.samples), dataset.samples, found, strict=True)
    ]
    matches = [image.match for image in images]
    faulty = sorted((image for image in images if image.mistakes), key=lambda image: -image.mistakes)
    page = _template().render(
        title=title,
        facts=facts,
        scored_on=scored_on,
        threshold=threshold,
        metrics=metrics,
        coco_cap=COCO_CAP,
        colours=_COLOURS,
        sections=sections,
        training_charts=training_charts(history),
        precision_recall=precision_recall_chart(metrics) if metrics.curves else None,
        unscored=[name for name in dataset.classes if name not in metrics.per_class_counts],
        confusion=confusion_matrix(matches, dataset.classes),
        misses=_histogram([len(match.misses) for match in matches]),
        false_alarms=_histogram([len(match.false_alarms) for match in matches]),
        empty=[image for image in images if not len(image.sample.boxes)],
        faulty=faulty,
        worst=[(image, _draw_mistakes(image, dataset)) for image in faulty[:_MOST_PICTURES]],
        problems=_by_kind(dataset.problems),
        most_rows=_MOST_ROWS,
    )
    write_atomic(Path(path), page.encode(errors="replace"))  # a file name need not be valid Unicode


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
        "sparkline": sparkline,
        "percent": lambda share: f"{100 * share:.1f}",
        "counted": lambda count, noun, plural="s": f"{count:,} {noun}{'' if count == 1 else plural}",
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


def _histogram(counts: Sequence[int]) -> dict[str, int]:
    bins = ["0", "1", "2", "3–4", "5–9", "10+"]
    return dict(zip(bins, np.histogram(counts, [0, 1, 2, 3, 5, 10, np.inf])[0].tolist(), strict=True))


def _by_kind(problems: Sequence[Problem]) -> dict[str, list[Problem]]:
    kinds = defaultdict(list)
    for problem in problems:
        kinds[problem.kind].append(problem)
    return kinds


def _draw_mistakes(image: _Judged, dataset: Dataset) -> Image.Image | None:
    """None if the file has gone since it was scored, which must not cost the whole report."""
    sample, match = image.sample, image.match
    try:
        pixels = read_image(sample.path, at_least=(_PICTURE_SIDE, _PICTURE_SIDE), levels=dataset.levels)
    except DataError:
        return None
    zoom = _PICTURE_SIDE / max(pixels.size)  # a small image grows, so that its labels fit
    pixels = pixels.resize((math.ceil(zoom * pixels.width), math.ceil(zoom * pixels.height)), reducing_gap=2)
    # Mistakes are told in words as well as by colour. Hits go untagged, or they would hide them.
    outcomes = {"hit": match.hits, "miss": match.misses, "false": match.false_alarms}
    wording = {"hit": "", "miss": "missed {name}", "false": "false {name} {score:.2f}"}
    tags = [
        wording[outcome].format(name=dataset.classes[label], score=score)
        for outcome, boxes in outcomes.items()
        for label, score in zip(boxes.labels, boxes.scores, strict=True)
    ]
    colours = [_COLOURS[outcome] for outcome, boxes in outcomes.items() for _ in range(len(boxes))]
    every = Boxes.of(Boxes.join(list(outcomes.values())).xyxy, np.arange(len(tags)))
    resize = Affine(pixels.width / sample.width, pixels.height / sample.height)
    return draw_boxes(pixels, every.moved(resize), tags, scores=False, colours=colours)
