"""Prequential testing: a model is tested on each done photo before it learns from it.

Nothing is held out of training, and no model is scored on a photo that it has been taught.
"""

import math
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from growdet.data.folds import LEAST_PHOTOS
from growdet.errors import Interrupted
from growdet.evaluation.advice import Advice, advise
from growdet.evaluation.calibration import calibrated, fit_calibration
from growdet.evaluation.estimate import USUAL_THRESHOLD, Unseen, assess, estimate
from growdet.models.card import Card
from growdet.models.estimate import Estimate, Source
from growdet.structures import Boxes, Kind, Target, box_iou
from growdet.workspace.assistant import Assistant
from growdet.workspace.labels import Labels
from growdet.workspace.marks import Finding, as_boxes
from growdet.workspace.version import ModelVersion

AUDIT = "audit"  # in place of a model's key, for the findings of a cross-validation
MOST_VALIDATION = 16  # photos; each model is tested on the same ones
LEAST_RECENT, MOST_RECENT = 4, 30  # photos in an estimate, which takes the later half of those tested
TRIAL_SHARE, MOST_IN_TRIAL = 0.1, 5  # of the done photos, that a new model must be tested on
ACCEPTED_IOU, AS_GOOD_IOU = 0.98, 0.75

type Findings = dict[str, Finding]  # by photo


class Verdict(NamedTuple):
    """AP on the same photos, unless `photos` is None and these are each model's own estimate."""

    challenger: float
    champion: float
    photos: int | None

    @property
    def won(self) -> bool:
        return self.challenger > self.champion


class Trials:
    """Findings are stored, and always scored against the labels as they are now."""

    def __init__(self, labels: Labels, stop: threading.Event | None = None) -> None:
        self.labels, self.store, self.stop = labels, labels.store, stop

    def names(self) -> list[str]:
        """Of the classes, by id."""
        classes = self.labels.classes(even_forgotten=True)
        return [f"\n{each.id}" if each.forgotten else each.name for each in classes]

    def _read(self, assistant: Assistant, names: Sequence[str], until: float = math.inf) -> None:
        """Encoding is most of a test. After the moment `until`, only the fewest that an estimate needs are read."""
        for place, name in enumerate(names):
            if name not in assistant.seen and (place < LEAST_RECENT or time.monotonic() < until):
                if self.stop and self.stop.is_set():
                    raise Interrupted("cancelled")
                assistant.visit(name, keep_features=True)  # the next model is tested or trained on them

    def _validation_photos(self, assistant: Assistant) -> list[str]:
        names = sorted(self.labels.done("val"))
        return assistant.untaught(names[:: math.ceil(len(names) / MOST_VALIDATION) or 1], MOST_VALIDATION)

    def read_ahead(self, assistant: Assistant, until: float) -> None:
        """Read the photos that will test this model."""
        recent = assistant.untaught(self.labels.done("train"), MOST_RECENT)
        self._read(assistant, [*self._validation_photos(assistant), *recent], until)

    def test(self, assistant: Assistant, most: int = MOST_RECENT, until: float = math.inf) -> None:
        """On the latest done photos that its model has not been taught."""
        self._read(assistant, names := assistant.untaught(self.labels.done("train"), most), until)
        self.store.put_findings(assistant.version.key, assistant.findings(names))

    def _validated(self, assistant: Assistant) -> Findings:
        """Empty, unless the folder has enough done validation photos."""
        self._read(assistant, names := self._validation_photos(assistant))
        findings = assistant.findings(names)
        return findings if self.unseen(findings).suffices else {}

    def _stored(self, keys: Iterable[str]) -> Findings:
        """For each done photo, of the first of these models that was tested on it. Later photos come first."""
        done, findings = self.labels.done("train"), dict[str, Finding]()
        for own in map(self.store.findings, keys):
            findings |= {name: own[name] for name in done if name in own and name not in findings}
        return findings

    def _recent(self, version: ModelVersion) -> Findings:
        """A round's model has been tested on few photos, so the tests of its forebears count too."""
        findings = self._stored([version.key, *version.forebears])
        count = (
            int(np.clip(len(findings) // 2, LEAST_RECENT, MOST_RECENT)) if version.forebears else MOST_RECENT
        )
        return dict(list(findings.items())[:count])

    def unseen(self, findings: Mapping[str, Finding], source: Source = "held-out") -> Unseen:
        """Labelled by class id. An object of a class that the model did not have yet need not be found."""
        samples, found, kept = [], [], [each.id for each in self.labels.classes()]
        for name, finding in findings.items():
            truth = as_boxes(self.labels.record(name).having("confirmed"))
            kinds = np.where(np.isin(truth.labels, finding.classes), truth.kinds, np.int8(Kind.DIFFICULT))
            if sample := self.labels.photos.readable(name):
                samples.append(replace(sample, target=Target(replace(truth, kinds=kinds))))
                found.append(finding.boxes[np.isin(finding.boxes.labels, kept)])
        return Unseen(samples, found, source)

    def calibrated(self, card: Card, version: ModelVersion) -> Card:
        """`card` of a new model, with the calibration that its forebears' tests call for.

        The best threshold for so few photos would jump from round to round, and the slider with it.
        """
        unseen = self.unseen(self._recent(version))
        names = [version.classes.get(label, f"\n{label}") for label in range(len(self.names()))]
        if not unseen.suffices:
            return card
        calibration = fit_calibration(unseen.truths, unseen.found, names)
        return card.but(calibration=calibration, threshold=USUAL_THRESHOLD)

    def accuracy(self, assistant: Assistant) -> tuple[Estimate | None, Advice | None]:
        """Under the classes' present names. A training's own estimate stands until as many photos test it here."""
        validated, names, card = self._validated(assistant), self.names(), assistant.card()
        findings = validated or self._recent(assistant.version)
        unseen = self.unseen(findings, "validation" if validated else "held-out")
        own = card.estimate if assistant.version.run else None
        if not unseen.suffices:
            return own, None
        if calibration := card.calibration:
            unseen = replace(unseen, found=[calibrated(each, calibration, names) for each in unseen.found])
        metrics = unseen.metrics(names, card.threshold, "boxes")
        if not own or own.images < len(unseen.samples):
            own = estimate(unseen, metrics, names, "boxes")
        return own, advise(unseen, metrics, names, card.input)

    def compare(self, challenger: Assistant, champion: Assistant) -> Verdict | None:
        """On photos that neither has been taught. None while there are too few."""
        new, old = self._validated(challenger), self._validated(champion)
        names = [name for name in new if name in old]
        if not names:
            self.test(challenger, MOST_IN_TRIAL)
            line = challenger.version.after(champion.version)
            new, old = self._stored(line), self._stored([champion.version.key])
            names = self._enough([name for name in new if name in old], champion.version)
            if self._stored(line[:1]).keys().isdisjoint(names):
                return None
        shared = {name: sorted(set(new[name].classes) & set(old[name].classes)) for name in names}
        ours, theirs = (
            self.unseen({name: each[name]._replace(classes=shared[name]) for name in names})
            for each in (new, old)
        )
        scores = [
            _snapped_to_accepted(each, theirs).metrics(self.names(), 0.5, "boxes").ap
            for each in (ours, theirs)
        ]
        return Verdict(scores[0], scores[1], len(names))

    def _enough(self, names: list[str], champion: ModelVersion) -> list[str]:
        """The first of these, up to as many with objects as a trial needs, or none.

        Rounds differ less as the photos grow, so it takes more to tell them apart. And one photo must not
        unseat a model that took minutes to make.
        """
        needed = min(math.ceil(TRIAL_SHARE * len(self.labels.done("train"))), MOST_IN_TRIAL)
        if not champion.by_itself and champion.model != "base":
            needed = max(needed, LEAST_PHOTOS)
        showing = [at for at, name in enumerate(names) if self.labels.record(name).having("confirmed")]
        return names[: showing[needed - 1] + 1] if 0 < needed <= len(showing) else []

    def audited(self, assistant: Assistant, others: Sequence[ModelVersion]) -> tuple[list[str], Unseen]:
        """Every done photo that was tested or can be at once, with scores that are calibrated to them all.

        An audit's test of a photo comes first, then that of the model in use, and then those of the `others`.
        """
        done, audit = self.labels.done(), self.store.findings(AUDIT)
        keys = [key for each in (assistant.version, *others) for key in (each.key, *each.forebears)]
        ready = [name for name in done if name in assistant.seen and name not in audit]
        findings = self._stored(dict.fromkeys([*keys, assistant.version.start]))
        findings |= assistant.findings(assistant.untaught(ready, len(ready)))
        findings |= {name: audit[name] for name in done if name in audit}
        findings = {name: each for name, each in findings.items() if self.labels.photos.readable(name)}
        unseen = self.unseen(findings)
        if not unseen.suffices:
            return [], self.unseen({})
        return list(findings), assess(assistant.start.card, unseen, self.names())[1]


def _snapped_to_accepted(unseen: Unseen, suggested: Unseen) -> Unseen:
    """Snap good boxes to the labels that are accepted suggestions, which favour the model that drew them."""
    snapped = []
    for sample, found, shown in zip(unseen.samples, unseen.found, suggested.found, strict=True):
        truth = sample.boxes.xyxy
        accepted = truth[box_iou(truth, shown.xyxy).max(1, initial=0) > ACCEPTED_IOU]
        xyxy = found.xyxy.copy()
        rows, columns = np.nonzero(box_iou(xyxy, accepted) > AS_GOOD_IOU)
        xyxy[rows] = accepted[columns]
        snapped.append(Boxes.of(xyxy, found.labels, found.scores))
    return replace(unseen, found=snapped)
