"""`check --audit`: models are trained on parts of the data, to find the mistakes in the labels of the rest."""

import threading
from dataclasses import dataclass, replace
from typing import Any

from growdet.data.checking import CheckReport
from growdet.data.dataset import Dataset
from growdet.evaluation.audit import Suspect, suspects
from growdet.evaluation.estimate import assess
from growdet.methods.auditing import out_of_fold
from growdet.models.device import Device
from growdet.progress import Watcher
from growdet.training.plan import Plan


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
    minutes: float | None,
    started: float,
    device: str | None,
    precision: str | None,
    watcher: Watcher,
) -> AuditReport:
    """Every split is audited, and no model is kept."""
    dataset, plan = _joined(splits), Plan(started, minutes and 60 * minutes)
    card, unseen = out_of_fold(dataset, plan, Device.choose(device, precision), watcher, threading.Event())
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
