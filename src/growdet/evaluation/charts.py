"""The geometry of the report's line charts. The template turns it into SVG."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from growdet.evaluation.metrics import Metrics, counts_by_confidence
from growdet.structures import Boxes, Floats

_MOST_LINES = 8  # the style sheet has as many colours
_MOST_POINTS = 120  # a longer series is averaged down
_LEAST_COUNTED = 5  # detections; the precision of fewer is noise
_RECALLS = np.linspace(0, 1, 101)
_CONFIDENCES = np.linspace(0.02, 0.98, 49)
_TRAINING_MEANINGS = {
    "loss": (
        "The error that training reduces, on the photos that it trains on. It should fall and level off, and it "
        "jumps where a fold or a phase begins. A low loss does not show that the model is good on new photos."
    ),
    "pseudo-labels an image": (
        "The boxes that the teacher put in each unlabelled image. The reliable ones should stay near the number of "
        "objects in your photos."
    ),
    "reliable labels": (
        "The teacher's reliable boxes of each class. A class whose line stays near 0 gains nothing from the "
        "unlabelled images."
    ),
}


@dataclass(frozen=True)
class Chart:
    """Places are percentages of the plot, from its top left."""

    title: str
    meaning: str  # how to read it
    x_label: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    lines: dict[str, list[list[float]]]
    left_out: int  # series past the most that can be told apart
    marker: float | None = None  # the place of a vertical line


def training_charts(history: Sequence[Mapping[str, float]]) -> list[Chart]:
    """A chart for each value that tells a user something; `loss/box` and `loss/class` share the chart `loss`."""
    groups: dict[str, dict[str, list[tuple[float, float]]]] = defaultdict(lambda: defaultdict(list))
    for row in history:
        for key, value in row.items():
            title, _, name = key.partition("/")
            if title in _TRAINING_MEANINGS and math.isfinite(value):
                groups[title][name or title].append((row["step"], value))
    return [
        _chart(
            title,
            _TRAINING_MEANINGS[title],
            "step",
            {name: np.array(xy, float) for name, xy in series.items()},
        )
        for title, series in groups.items()
    ]


def precision_recall_chart(metrics: Metrics) -> Chart:
    """The mean of the classes, then the weakest of them."""
    curves = {
        name: metrics.curves[name] for name in sorted(metrics.curves, key=metrics.per_class_ap50.__getitem__)
    }
    if len(curves) > 1:
        curves = {"mean of all classes": np.mean(list(curves.values()), axis=0)} | curves
    series = {name: np.column_stack([_RECALLS, curve]) for name, curve in curves.items()}
    meaning = (
        "How many of a class's detections stay right as the confidence is lowered to find more of its objects. "
        "The area under a curve is AP50. One that drops to 0 early has objects that no confidence will find."
    )
    return _chart("Precision against recall", meaning, "recall", series, top=1)


def confidence_chart(truths: Sequence[Boxes], found: Sequence[Boxes], threshold: float) -> Chart:
    counts = list(zip(_CONFIDENCES, counts_by_confidence(truths, found, _CONFIDENCES), strict=True))
    series = {
        "precision": [
            (level, each.precision)
            for level, each in counts
            if each.hits + each.false_alarms >= _LEAST_COUNTED
        ],
        "recall": [(level, each.recall) for level, each in counts],
    }
    meaning = (
        "A higher confidence gives fewer false alarms and more misses. The dashed line is the one that this report "
        "uses. To choose another, give predict --conf."
    )
    lines = {name: np.array(points) for name, points in series.items() if points}
    chart = _chart("Precision and recall at each confidence", meaning, "confidence", lines, top=1)
    return replace(chart, marker=round(100 * threshold, 1))


def _chart(
    title: str, meaning: str, x_label: str, series: Mapping[str, Floats], top: float = -math.inf
) -> Chart:
    """`series` holds (N, 2) points. The y axis takes in 0 and `top`."""
    shown = {name: _thinned(points) for name, points in list(series.items())[:_MOST_LINES]}
    x, y = np.vstack(list(shown.values())).T
    x_ticks, y_ticks = _ticks(0, x.max()), _ticks(min(y.min(), 0), max(y.max(), top, 0))
    origin = np.array([x_ticks[0], y_ticks[-1]])
    scale = 100 / (np.array([x_ticks[-1], y_ticks[0]]) - origin)
    return Chart(
        title,
        meaning,
        x_label,
        [(round((tick - origin[0]) * scale[0], 1), f"{tick:g}") for tick in x_ticks],
        [(round((tick - origin[1]) * scale[1], 1), f"{tick:g}") for tick in y_ticks],
        {name: ((points - origin) * scale).round(1).tolist() for name, points in shown.items()},
        len(series) - len(shown),
    )


def _thinned(points: Floats) -> Floats:
    if len(points) <= _MOST_POINTS:
        return points
    return np.array([part.mean(0) for part in np.array_split(points, _MOST_POINTS)])


def _ticks(low: float, high: float) -> list[float]:
    """Up to seven round values that span `low` to `high`."""
    high = high if high > low else low + 1
    rough = (high - low) / 5
    decade = 10.0 ** math.floor(math.log10(rough))
    step = next(size * decade for size in (1, 2, 5, 10, 20) if size * decade >= rough)
    return [index * step for index in range(math.floor(low / step), math.ceil(high / step - 1e-9) + 1)]
