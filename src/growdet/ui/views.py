"""The workspace as the page's JSON."""

import re
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from growdet.api.workspace import Record, Workspace
from growdet.data.drawing import class_colour
from growdet.data.images import Levels
from growdet.errors import DataError
from growdet.models.estimate import Estimate
from growdet.models.locating import MODEL_FILE
from growdet.workspace.effects import Effect
from growdet.workspace.photos import name_of
from growdet.workspace.training import minutes_for_pool

if TYPE_CHECKING:
    from growdet.evaluation.advice import Advice

Json = dict[str, Any]
EXAMPLES = 5  # shown for each class
LOST = "The server stopped before it ended, so the model has not changed."


def folder(workspace: Workspace) -> Json:
    labels, names = workspace.labels, list(workspace.photos.paths)
    return {
        "name": workspace.photos.title,
        "key": workspace.photos.key,
        "photos": names,
        "roles": {name: role for name in names if (role := labels.splits.role(name)) != "train"},
        "flaws": {name: name_of(fault) for name, fault in labels.flaws.items()},
        "faults": {"count": len(workspace.faults), "first": name_of("".join(workspace.faults[:1]))},
        "format": workspace.own_format,
    }


def record(record: Record) -> Json:
    """With the marks of forgotten classes, which the page shows again as soon as it restores one."""
    return {
        "marks": [mark._asdict() for mark in record.marks],
        "done": record.done,
        "revision": record.revision,
    }


def effect(workspace: Workspace, effect: Effect) -> Json:
    """What the page must know after a change."""
    records = {effect.photo: record(workspace.labels.stored(effect.photo))} if effect.photo else {}
    return {"records": records, "classes": classes(workspace), "label": effect.label, "note": effect.note}


def levels_key(levels: Levels | None) -> str:
    """It changes when deep photos must be drawn again."""
    return format(zlib.crc32(repr(levels).encode()), "x") if levels else ""


def classes(workspace: Workspace) -> list[Json]:
    labels = workspace.labels
    return [
        {
            "id": each.id,
            "name": each.name,
            "forgotten": each.forgotten,
            "colour": class_colour(each.id),
            "count": labels.count(each.id),
            "examples": [
                {"photo": name, "box": mark.box} for name, mark in labels.examples(each.id, EXAMPLES)
            ],
        }
        for each in labels.classes(even_forgotten=True)
    ]


def _cards(workspace: Workspace, names: Sequence[str]) -> Json:
    suggestions, cards = workspace.suggestions(names), {}
    for name in names:
        card = cards[name] = record(workspace.labels.stored(name))
        try:
            sample = workspace.photos.sample(name)
        except DataError as error:
            card["fault"] = str(error)
            continue
        card |= {"width": sample.width, "height": sample.height, "suggestions": None}
        card["levels"] = levels_key(workspace.levels) if sample.deep else ""
        if (found := suggestions.get(name)) is not None:
            boxes, scores = found.xyxy.astype(float).round(2), found.scores.astype(float).round(3)
            rows = zip(found.labels.tolist(), boxes.tolist(), scores.tolist(), strict=True)
            card["suggestions"] = [{"label": label, "box": box, "score": score} for label, box, score in rows]
    return cards


def _for_page(message: str) -> str:
    """Messages end in a remedy for the command line, which the page has no way to follow."""
    message = re.sub(r"--minutes ([\d.]+)", r"\1 minutes", message)
    return name_of(re.sub(r"[:;] [^:;]*(?<![\w-])--[a-z][^:;]*$", "", message))


def _training(workspace: Workspace) -> Json | None:
    if not (job := workspace.training):
        lost = {"work": "training", "state": "lost", "outcome": LOST, "notes": []}
        return lost if workspace.history.lost_training else None
    return {
        "work": job.name,
        "state": job.state,
        "cancelling": job.stop.is_set(),
        "stage": job.progress.stage,
        "seconds": job.seconds,
        "seconds_left": job.seconds_left,
        "outcome": _for_page(job.outcome),
        "notes": list(map(_for_page, job.notes)),
    }


def training_plan(workspace: Workspace) -> Json:
    """How many photos a training would learn from, could take as a pool, and would keep out."""
    records = [workspace.labels.stored(name) for name in workspace.photos.paths]
    own = [record.done for record in records if record.role == "train"]
    counts = {"done": sum(own), "others": len(own) - sum(own), "held_out": len(records) - len(own)}
    return counts | {"pool_minutes": minutes_for_pool(sum(own))}


def _models(workspace: Workspace) -> list[Json]:
    """Newest first, down to the one that training starts from."""
    start = Path(workspace.version.start)
    name = name_of(start.parent.name if start.name == MODEL_FILE else start.name)
    trained = [
        {"run": each.run, "made": each.made, "photos": len(each.photos), "by_itself": each.by_itself}
        for each in workspace.history.models
    ]
    return [*reversed(trained), {"run": "", "name": name}]


def _advice(estimate: Estimate, advice: Advice | None) -> list[str]:
    """The weakest class, and what to do. Just after a training, only its report has seen the mistakes."""
    if not advice:
        name = min(estimate.per_class, key=estimate.per_class.__getitem__, default=None)
        action = "Label more photos of it. The report, under Download, shows its mistakes."
        return [f"The weakest class is '{name}'.", action] if name else []
    if advice.remedy == "pixels":
        return [
            advice.finding,
            f"{_for_page(advice.action)}: download the labels, and train at a larger size.",
        ]
    return advice.lines


def _learning(workspace: Workspace) -> Json:
    job, estimate = workspace.learning, workspace.estimate
    return {
        "on": workspace.learns_by_itself,
        "running": bool(job and job.state == "running"),
        "trains": bool(job and job.seconds),
        "fault": _for_page(job.outcome) if job and job.state == "failed" else "",
        "estimate": estimate and estimate.model_dump(),
        "advice": estimate and _advice(estimate, workspace.advice),
        "growth": workspace.growth,
    }


def suspects(workspace: Workspace) -> Json:
    fixes, tested = workspace.suspects()
    rows = [fix._asdict() | {"replaces": fix.replaces and fix.replaces._asdict()} for fix in fixes]
    return {"suspects": rows, "tested": tested}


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
        "photos": len(workspace.photos.paths),
        "model": workspace.version.run,
        "models": _models(workspace),
        "trained": workspace.report is not None,
        "training": _training(workspace),
        "learning": _learning(workspace),
    }
