"""The workspace as the page's JSON."""

from collections.abc import Sequence
from typing import Any

from growdet.api.workspace import Record, Workspace
from growdet.data.drawing import class_colour
from growdet.errors import DataError
from growdet.workspace.photos import name_of

Json = dict[str, Any]
EXAMPLES = 5  # shown for each class


def folder(workspace: Workspace) -> Json:
    return {
        "name": name_of(workspace.photos.folder.name),
        "key": workspace.photos.key,
        "photos": list(workspace.photos.paths),
        "faults": [name_of(fault) for fault in workspace.faults[:1]],
    }


def record(record: Record) -> Json:
    return {
        "marks": [mark._asdict() for mark in record.marks],
        "done": record.done,
        "revision": record.revision,
    }


def classes(workspace: Workspace) -> list[Json]:
    labels = workspace.labels
    return [
        {
            "id": each.id,
            "name": each.name,
            "colour": class_colour(each.id),
            "count": labels.count(each.id),
            "examples": [
                {"photo": name, "box": mark.box} for name, mark in labels.examples(each.id, EXAMPLES)
            ],
        }
        for each in labels.classes()
    ]


def _cards(workspace: Workspace, names: Sequence[str]) -> Json:
    suggestions, cards = workspace.suggestions(names), {}
    for name in names:
        card = cards[name] = record(workspace.labels.record(name))
        try:
            sample = workspace.photos.sample(name)
        except DataError as error:
            card["fault"] = str(error)
            continue
        card |= {"width": sample.width, "height": sample.height, "suggestions": None}
        if (found := suggestions.get(name)) is not None:
            boxes, scores = found.xyxy.astype(float).round(2), found.scores.astype(float).round(3)
            rows = zip(found.labels.tolist(), boxes.tolist(), scores.tolist(), strict=True)
            card["suggestions"] = [{"label": label, "box": box, "score": score} for label, box, score in rows]
    return cards


def _training(workspace: Workspace) -> Json | None:
    if not (job := workspace.training):
        return None
    facts = {"state": job.state, "cancelling": job.stop.is_set(), "outcome": name_of(job.outcome)}
    return facts | vars(job.progress) | {"notes": list(map(name_of, job.notes))}


def state(workspace: Workspace, names: Sequence[str], since: int) -> Json:
    """All that the page shows of these photos, and which of the others changed after revision `since`."""
    labels = workspace.labels
    revision = labels.revision
    return {
        "revision": revision,
        "done": {name: labels.stored(name).done for name in labels.touched(after=since)},
        "cards": _cards(workspace, names),
        "classes": classes(workspace),
        "ready": workspace.ready,
        "confidence": workspace.confidence,
        "trained": workspace.report is not None,
        "training": _training(workspace),
    }
