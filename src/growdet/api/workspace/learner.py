"""Enrolment that keeps up with an editor: any example can be added, changed or taken back."""

import copy
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from growdet.api.workspace.marks import Mark
from growdet.methods.enrolment import MOST_NEGATIVES
from growdet.models.codebook import DESCRIPTOR, Code
from growdet.models.detector import Detector
from growdet.models.heads.locator import codebook_of


class Taught(NamedTuple):
    """A class that the model should have."""

    label: int
    name: str
    inherits: str | None = None  # the class of the starting model whose code it goes on from
    most_inherited: int | None = None  # examples that this code counts as


class Learner:
    """`detector` is the starting model, with the codes of the last `recode`."""

    def __init__(self, start: Detector) -> None:
        self.detector = copy.deepcopy(start).cpu()
        self.labels: list[int] = []  # the class id of each of the detector's classes
        self._card = start.card
        self._whitenings = codebook_of(self.detector).whitenings()
        self._inherited = dict(zip(start.card.classes, codebook_of(self.detector).codes(), strict=True))
        self._examples: dict[str, dict[int, tuple[Tensor, int]]] = {}  # by photo and class: a sum and a count
        self._sums: dict[int, Tensor] = defaultdict(lambda: torch.zeros(DESCRIPTOR, dtype=torch.float64))
        self._counts: Counter[int] = Counter()
        self._negatives: dict[str, list[tuple[Mark, Tensor]]] = {}  # by photo

    def study(self, photo: str, marks: Sequence[Mark], descriptors: Tensor) -> None:
        """Replace all that this photo teaches."""
        rows = defaultdict(list)
        negatives = []
        for mark, descriptor in zip(marks, descriptors, strict=True):
            if mark.state == "rejected":
                negatives.append((mark, descriptor.half()))
            else:
                rows[mark.label].append(descriptor)
        examples = {label: (torch.stack(own).sum(0), len(own)) for label, own in rows.items()}
        self._tally(self._examples.get(photo, {}), -1)
        self._tally(examples, 1)
        self._examples[photo], self._negatives[photo] = examples, negatives

    def _tally(self, examples: Mapping[int, tuple[Tensor, int]], sign: int) -> None:
        for label, (total, count) in examples.items():
            self._sums[label] += sign * total.double()
            self._counts[label] += sign * count

    def recode(self, classes: Sequence[Taught]) -> None:
        """Give the detector those of these classes that have an example."""
        negatives = defaultdict(list)
        every = (pair for own in self._negatives.values() for pair in own)
        for mark, descriptor in sorted(every, key=lambda pair: (pair[0].revision, pair[0].id)):
            negatives[mark.label].append(descriptor[None])
        codes = {}
        for each in classes:
            code = self._inherited.get(each.inherits or "") or Code.empty(len(self._whitenings) - 1, True)
            code = replace(code, count=min(code.count, each.most_inherited or code.count))
            if count := self._counts[each.label]:
                code = code.with_examples((self._sums[each.label] / count)[None], count)
            if code.count:
                opposed = torch.cat([code.negatives, *negatives[each.label][-MOST_NEGATIVES:]])
                codes[each] = replace(code, negatives=opposed[-MOST_NEGATIVES:])
        self.labels = [each.label for each in codes]
        if codes:
            codebook_of(self.detector).set(self._whitenings, list(codes.values()))
            shown = {each.name: self._counts[each.label] for each in codes if self._counts[each.label]}
            card = self._card.but(classes=[each.name for each in codes])
            self.detector.card = card.after("enroll", boxes=shown) if shown else card

    def snapshot(self) -> Detector:
        return copy.deepcopy(self.detector)
