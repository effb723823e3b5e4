"""Label suspects: the audit that finds them, and the edits that put them right."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from growdet.data.dataset import Dataset
from growdet.evaluation.audit import Fault, suspects
from growdet.evaluation.estimate import Unseen
from growdet.inference.proposals import LEAST_SCORE
from growdet.methods.auditing import out_of_fold
from growdet.models.device import Device
from growdet.structures import box_iou
from growdet.training.plan import Plan
from growdet.workspace.job import Job
from growdet.workspace.labels import Labels
from growdet.workspace.marks import SAME_PLACE, Box, Finding, Mark, as_boxes
from growdet.workspace.saving import samples_of

MOST_FIXES = 200
PHOTOS_A_MINUTE = 75  # that an audit reads, learns and tests on one core


class Fix(NamedTuple):
    """The box that the model would put in place of a label. Rejecting it says that the label is right."""

    photo: str
    kind: Fault
    label: int
    box: Box
    replaces: Mark | None  # the suspected one, unless one is missing
    score: float


def minutes_to_audit(labels: Labels) -> float:
    return max(1.0, len(labels.done()) / PHOTOS_A_MINUTE)


def cross_validated(labels: Labels, classes: list[str], device: Device, job: Job) -> dict[str, Finding]:
    """For the done photos of every split, as `check --audit` does it. `classes` are by id."""
    marks = {name: labels.record(name).having("confirmed") for name in labels.done()}
    samples = samples_of(labels.photos, marks, range(len(classes)))
    dataset = Dataset(classes, list(samples.values()))
    _, unseen = out_of_fold(dataset, Plan(job.started, job.seconds), device, job, job.stop)
    names = {sample.path: name for name, sample in samples.items()}
    tested = [label for label in range(len(classes)) if label not in unseen.untested]
    return {
        names[sample.path]: Finding(found[found.scores >= LEAST_SCORE], tested)
        for sample, found in zip(unseen.samples, unseen.found, strict=True)
    }


def fixes(labels: Labels, photos: Sequence[str], unseen: Unseen, classes: Sequence[str]) -> list[Fix]:
    """`photos` name the samples of `unseen`, and `classes` are by id."""
    names = {sample.path: name for name, sample in zip(photos, unseen.samples, strict=True)}
    found = []
    for suspect in suspects(unseen, classes):
        name, label, box = (
            names[suspect.image],
            classes.index(suspect.name),
            suspect.better_box or suspect.box,
        )
        record = labels.record(name)
        own = _mark_at(record.having("confirmed"), suspect.box) if suspect.labelled else None
        if _mark_at([mark for mark in record.having("rejected") if mark.label == label], box):
            continue
        if own or not suspect.labelled:
            found.append(Fix(name, suspect.kind, label, box, own, suspect.score))
    return found[:MOST_FIXES]


def _mark_at(marks: Sequence[Mark], box: Box) -> Mark | None:
    overlaps = box_iou(as_boxes(marks).xyxy, np.array([box]))[:, 0]
    return marks[int(overlaps.argmax())] if overlaps.max(initial=0) > SAME_PLACE else None
