"""How scores are shown in the terminal."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from growdet.cli.terminal import show, show_table

if TYPE_CHECKING:
    from growdet.evaluation.audit import Suspect
    from growdet.evaluation.confusion import Confusion
    from growdet.evaluation.metrics import Metrics
    from growdet.models.card import Card

MOST_SUSPECTS, MOST_NAMED = 20, 8
MOST_CONFUSED, LINE_WIDTH = 8, 80  # classes in the matrix, and the characters that its rows should fit
OWN_SCORES = {
    "accuracy": "Accuracy",
    "pck": "Points within a tenth of their object (PCK)",
    "mask_ap": "Mask AP",
    "mask_ap50": "Mask AP50",
    "mask_ap75": "Mask AP75",
}


def show_metrics(metrics: Metrics) -> None:
    def row(name: str, objects: int, *shares: float) -> list[object]:
        return [name, objects, *(f"{100 * share:.1f}" for share in shares)]

    rows = []
    for name, ap in metrics.per_class.items():
        counts = metrics.per_class_counts[name]
        rows.append(
            row(name, counts.objects, ap, metrics.per_class_ap50[name], counts.precision, counts.recall)
        )
    rows.append(
        row("all", metrics.counts.objects, metrics.ap, metrics.ap50, metrics.precision, metrics.recall)
    )
    show_table(["class", "objects", "AP", "AP50", "precision", "recall"], rows)
    show(
        f"Precision and recall are at confidence {metrics.threshold:.2f}. AP counts up to "
        f"{metrics.max_detections} detections per class and image.",
    )
    show_own_scores(metrics)


def show_mistakes(metrics: Metrics) -> None:
    show("", "Confusion matrix: each row shows what the model called the objects of one class.")
    _show_confusion(metrics.confusion.at_most(MOST_CONFUSED))
    if metrics.unnamed_note:
        show(metrics.unnamed_note)


def _show_confusion(confusion: Confusion) -> None:
    """Where the names are too long for a heading, the columns are numbered."""
    *names, _ = headings = [*confusion.names[:-1], "missed"]
    if max(map(len, [*names, "false alarms"])) + sum(max(len(name), 4) + 2 for name in headings) > LINE_WIDTH:
        headings = [*map(str, range(1, len(names) + 1)), "missed"]
        names = [f"{number}. {name}" for number, name in enumerate(names, 1)]
    rows = zip([*names, "false alarms"], confusion.counts.tolist(), strict=True)
    show_table(["", *headings], [[name, *(count or "." for count in row)] for name, row in rows])


def show_own_scores(metrics: Metrics) -> None:
    show(*(f"{OWN_SCORES[name]}: {100 * share:.1f}" for name, share in metrics.own.items()))


def show_outcome(card: Card, metrics: Metrics | None) -> None:
    """How good a run's model is, and what to do next."""
    show_estimate(card)
    if metrics:
        show_own_scores(metrics)
        show(*metrics.advice.lines if metrics.advice else ())


def _ranged(value: float, bounds: Sequence[float] | None = None) -> str:
    return f"{100 * value:.0f}" + (f" ({100 * bounds[0]:.0f} to {100 * bounds[1]:.0f})" if bounds else "")


def show_estimate(card: Card) -> None:
    if not (estimate := card.estimate):
        show(
            "Too few photos could be tested to tell how good this model is: label more, or use growdet eval."
        )
        return
    rows: list[list[object]] = [
        [
            name,
            estimate.per_class_objects[name],
            _ranged(ap, estimate.per_class_range[name]),
            *(
                _ranged(t[name])
                for t in (estimate.per_class_ap50, estimate.per_class_precision, estimate.per_class_recall)
            ),
        ]
        for name, ap in estimate.per_class.items()
    ]
    overall = [
        _ranged(getattr(estimate, s), getattr(estimate, f"{s}_range"))
        for s in ("ap", "ap50", "precision", "recall")
    ]
    rows.append(["all", sum(estimate.per_class_objects.values()), *overall])
    show(
        f"On new photos, expect about {_ranged(estimate.ap, estimate.ap_range)} AP. Tested on {estimate.basis}."
    )
    show_table(["class", "objects", "AP", "AP50", "precision", "recall"], rows)
    show(f"Brackets give the 90% range. Precision and recall are at confidence {card.threshold:.2f}.")
    if untested := [name for name in card.classes if name not in estimate.per_class]:
        more = f" and {len(untested) - MOST_NAMED} more" * (len(untested) > MOST_NAMED)
        show(f"No estimate, as too few test photos show them: {', '.join(untested[:MOST_NAMED])}{more}")


def show_suspects(suspects: Sequence[Suspect], audited: int) -> None:
    listed = ", of which the likeliest follow (--json lists them all)" * (len(suspects) > MOST_SUSPECTS)
    show(f"Audit: {len(suspects)} suspects in {audited} images{listed}.")
    for suspect in suspects[:MOST_SUSPECTS]:
        show(f"{suspect.image}: at {', '.join(f'{value:.0f}' for value in suspect.box)}, {suspect}")
