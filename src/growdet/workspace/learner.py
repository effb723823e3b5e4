"""Enrolment that keeps up with an editor: any example can be added, changed or taken back."""

import copy
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from growdet.methods.enrolment import MOST_NEGATIVES
from growdet.models.codebook import Code, choose_exemplars
from growdet.models.descriptors import DESCRIPTOR
from growdet.models.detector import Detector
from growdet.models.heads.locator import codebook_of
from growdet.workspace.marks import Mark
from growdet.workspace.origin import CONFIDENCE
from growdet.workspace.sights import Sight, typical

# A general model's whitening is centred on everyday photos, and from there all that is in one folder looks
# alike. Its classes get a whitening that is centred on the folder, with a calibration to suit.
CENTRING = 0.9  # short of 1, so that a folder with one kind of object keeps a direction for it
CALIBRATION = 9.0, -3.0
GENERAL_EXAMPLES = 10  # what a general model's code counts as, so that a user's "mouse" can become their own


class Taught(NamedTuple):
    """A class that the model should have."""

    label: int
    name: str
    inherits: str | None = None  # the class of the starting model whose code it goes on from


class Learner:
    """`detector` is the starting model with the codes of the last `recode`. `general` is for `base`."""

    def __init__(self, start: Detector, general: bool) -> None:
        self.general = general
        self.detector = copy.deepcopy(start).cpu()
        self.labels: list[int] = []  # the class id of each of the detector's classes
        self._card = start.card
        self._whitenings = self._first_whitenings = codebook_of(self.detector).whitenings()
        self._noticed = torch.zeros(DESCRIPTOR, dtype=torch.float64), 0.0
        self._inherited = dict(zip(start.card.classes, codebook_of(self.detector).codes(), strict=True))
        self._examples: dict[str, dict[int, tuple[Tensor, int]]] = {}  # by photo and class: a sum and a count
        self._sums: dict[int, Tensor] = defaultdict(lambda: torch.zeros(DESCRIPTOR, dtype=torch.float64))
        self._counts: Counter[int] = Counter()
        self._exemplars: dict[int, dict[str, Tensor]] = defaultdict(dict)  # by class and photo
        self._chosen: dict[Taught, Tensor] = {}  # of those, the ones that a class's code keeps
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
        changed = {*rows, *self._examples.get(photo, {})}
        for label in changed:
            self._exemplars[label][photo] = choose_exemplars(rows[label])
        self._chosen = {each: kept for each, kept in self._chosen.items() if each.label not in changed}
        self._tally(self._examples.get(photo, {}), -1)
        self._tally(examples, 1)
        self._examples[photo], self._negatives[photo] = examples, negatives

    def _tally(self, examples: Mapping[int, tuple[Tensor, int]], sign: int) -> None:
        for label, (total, count) in examples.items():
            self._sums[label] += sign * total.double()
            self._counts[label] += sign * count

    def notice(self, sight: Sight) -> None:
        """Count a photo, once, towards what the folder is like."""
        total, weight = typical(sight)
        self._noticed = self._noticed[0] + total, self._noticed[1] + weight

    def recentre(self) -> None:
        """Take in the photos noticed so far. It changes every score, from the next `recode`."""
        total, weight = self._noticed
        if self.general and weight:
            own = self._first_whitenings[-1]
            centre = own.centre.lerp((total / weight).float(), CENTRING)
            self._whitenings = [replace(own, centre=centre, calibration=torch.tensor(CALIBRATION))]

    def _first_code(self, taught: Taught) -> Code:
        empty = Code.empty(len(self._whitenings) - 1, enrolled=True)
        code = self._inherited.get(taught.inherits or "", empty)
        return (
            replace(empty, mean=code.mean, count=min(code.count, GENERAL_EXAMPLES)) if self.general else code
        )

    def _exemplars_of(self, taught: Taught, first: Code) -> Tensor:
        """A code that has examples and no exemplars takes none, as a few new ones could not speak for it."""
        if first.count and not len(first.exemplars):
            return first.exemplars
        if taught not in self._chosen:
            every = torch.cat([first.exemplars, *self._exemplars[taught.label].values()])
            self._chosen[taught] = choose_exemplars(every)
        return self._chosen[taught]

    def recode(self, classes: Sequence[Taught]) -> None:
        """Give the detector those of these classes that have an example. With none, it is the starting model."""
        negatives = defaultdict(list)
        every = (pair for own in self._negatives.values() for pair in own)
        for mark, descriptor in sorted(every, key=lambda pair: (pair[0].revision, pair[0].id)):
            negatives[mark.label].append(descriptor[None])
        codes = {}
        for each in classes:
            code = self._first_code(each)
            if count := self._counts[each.label]:
                code = replace(code, exemplars=self._exemplars_of(each, code))
                code = code.with_examples((self._sums[each.label] / count)[None], count)
            if code.count:
                opposed = torch.cat([code.negatives, *negatives[each.label][-MOST_NEGATIVES:]])
                codes[each] = replace(code, negatives=opposed[-MOST_NEGATIVES:])
        self.labels = [each.label for each in codes]
        if codes:
            codebook_of(self.detector).set(self._whitenings, list(codes.values()))
            shown = {each.name: self._counts[each.label] for each in codes if self._counts[each.label]}
            threshold = CONFIDENCE if self.general else self._card.threshold
            card = self._card.but(classes=[each.name for each in codes], threshold=threshold)
            self.detector.card = card.after("enroll", boxes=shown) if shown else card
        else:
            codebook_of(self.detector).set(self._first_whitenings, list(self._inherited.values()))
            self.detector.card = self._card

    def snapshot(self) -> Detector:
        return copy.deepcopy(self.detector)
