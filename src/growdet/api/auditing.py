"""`check --audit`: models are trained on parts of the data, to find the mistakes in the labels of the rest."""

import threading
from dataclasses import dataclass, replace
from typing import Any

import torch

from growdet.data.checking import CheckReport
from growdet.data.dataset import Dataset
from growdet.data.folds import FOLDS, near_copies, split_folds
from growdet.errors import DataError
from growdet.evaluation.audit import Suspect, suspects
from growdet.evaluation.estimate import assess
from growdet.files import PathLike
from growdet.methods.auditing import out_of_fold
from growdet.models.device import Device
from growdet.progress import Watcher
from growdet.training import plan
from growdet.training.settings import Settings


@dataclass(frozen=True)
class AuditReport(CheckReport):
    suspects: list[Suspect]  # likeliest first
    audited: int  # images

    def to_dict(self) -> dict[str, Any]:
        plain = CheckReport.to_dict(replace(self, suspects=[]))
        return plain | {"suspects": [suspect.to_dict() for suspect in self.suspects]}


def audit(
    report: CheckReport,
    splits: list[Dataset],
    data: PathLike,
    minutes: float | None,
    started: float,
    device_options: tuple[str | None, str | None],
    watcher: Watcher,
) -> AuditReport:
    """Every split is audited, and no model is kept."""
    settings = Settings.checked(verb="train", data=str(data), minutes=minutes)
    dataset = _joined(splits)
    folds = split_folds(near_copies(dataset.samples, dataset.crops), FOLDS, settings.seed)
    if not folds:
        raise DataError(f"an audit needs {FOLDS} different photos with boxes, and {data} has fewer")
    device = Device.choose(*device_options)
    torch.manual_seed(settings.seed)
    clock = plan.Plan(started, minutes and 60 * minutes)
    card, unseen = out_of_fold(dataset, folds, settings, clock, device, watcher, threading.Event())
    if not (unseen and unseen.suffices):
        raise DataError("too few photos could be read for an audit: give it more --minutes")
    if len(unseen.samples) < len(dataset.samples):
        watcher.warn(
            f"{len(unseen.samples)} of {len(dataset.samples)} images were audited: give it more --minutes"
        )
    _, unseen, _ = assess(card, unseen, dataset.classes)
    return AuditReport(
        **vars(report), suspects=suspects(unseen, dataset.classes), audited=len(unseen.samples)
    )


def _joined(splits: list[Dataset]) -> Dataset:
    """The labelled images, each once."""
    # A check counts a validation image with no label file as empty. An audit must not learn from that.
    unlabelled = {each.file for split in splits for each in split.problems if each.kind == "no_label_file"}
    samples = {s.path: s for split in splits for s in split.samples if str(s.path) not in unlabelled}
    return replace(max(splits, key=lambda split: len(split.labelled)), samples=list(samples.values()))
