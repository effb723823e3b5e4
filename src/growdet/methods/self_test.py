"""After `enroll` or `learn`: does the model still know each of its earlier classes?"""

import copy
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from growdet.models.detector import Detector
from growdet.progress import Watcher
from growdet.prototypes.classifier import HEAD_START, PrototypeClassifier
from growdet.prototypes.probes import leads
from growdet.prototypes.prototype import Prototype

HARM = 0.1  # a class suffers if it keeps this much less of its objects


@dataclass(frozen=True)
class Retention:
    """The shares of an earlier class's objects that the earlier and the later model get right."""

    name: str
    before: float
    after: float
    objects: int
    tested_on: str
    taker: str | None = None  # the class that gets most of those that are lost

    @property
    def suffers(self) -> bool:
        return self.before - self.after >= HARM

    def __str__(self) -> str:
        lost = round((self.before - self.after) * self.objects)
        taken = f", mostly to '{self.taker}'" if self.taker else ""
        return f"'{self.name}' loses {lost} of {self.objects} {self.tested_on}{taken}"


@torch.no_grad()
def of_stored_examples(earlier: Detector, later: Detector) -> list[Retention]:
    """How both models name examples that the earlier one stores, as if neither had seen them."""
    pair = [copy.deepcopy(model.classifier).cpu() for model in (earlier, later)]
    left_out = [_named_when_left_out(classifier, pair[0]) for classifier in pair]
    results = []
    for label, prototype in enumerate(pair[0].prototypes()):
        if len(prototype.probes):
            before, after = (_named_probes(classifier, prototype.probes, label) for classifier in pair)
        elif label in left_out[0]:
            before, after = (named[label] for named in left_out)
        elif prototype.count:  # its mean shows only a gross loss
            before, after = (classifier(prototype.mean[None]).argmax(1) for classifier in pair)
        else:
            continue
        takers = after[(before == label) & (after != label)]
        taker = later.card.classes[int(takers.mode().values)] if len(takers) else None
        kept = [float((named == label).float().mean()) for named in (before, after)]
        results.append(
            Retention(earlier.card.classes[label], kept[0], kept[1], len(before), "stored examples", taker)
        )
    return results


def _named_probes(classifier: PrototypeClassifier, probes: Tensor, label: int) -> Tensor:
    starts = classifier.head_starts if len(classifier.head_starts) else HEAD_START
    favour = torch.where(classifier.enrolled, starts, classifier.priors - classifier.priors[label])
    return (leads(classifier, probes, label) + favour).argmax(1)


def _named_when_left_out(classifier: PrototypeClassifier, earlier: PrototypeClassifier) -> dict[int, Tensor]:
    """The names that the exemplars of earlier enrolled classes get, when each half of them is left out in turn."""
    tested = {
        label: each.exemplars for label, each in enumerate(earlier.prototypes()) if len(each.exemplars) > 1
    }
    named = defaultdict(list)
    for half in range(2 if tested else 0):
        prototypes = classifier.prototypes()
        for label, exemplars in tested.items():
            prototypes[label] = _without(prototypes[label], exemplars[half::2])
        trial = PrototypeClassifier.of(classifier.whitenings(), prototypes)
        trial.head_starts = classifier.head_starts
        for label, exemplars in tested.items():
            named[label].append(trial(exemplars[half::2].float()).argmax(1))
    return {label: torch.cat(parts) for label, parts in named.items()}


def _without(prototype: Prototype, examples: Tensor) -> Prototype:
    count = max(1, prototype.count - len(examples))
    mean = (prototype.mean * (count + len(examples)) - examples.float().sum(0)) / count
    kept = ~(prototype.exemplars[:, None] == examples).all(2).any(1)
    return replace(prototype, mean=mean, count=count, exemplars=prototype.exemplars[kept])


def announce_worse_than_enrolled(earlier: Detector, later: Detector, watcher: Watcher) -> None:
    """A class that is trained leaves the guided locator, and a short run may not make up for that."""
    if not (earlier.is_guided and earlier.card.estimate and later.card.estimate):
        return
    before, after = earlier.card.estimate.per_class, later.card.estimate.per_class
    for label in sorted({*earlier.classifier.guide_of.tolist()} - {*later.classifier.guide_of.tolist()}):
        name = earlier.card.classes[label]
        if name in before and name in after and before[name] - after[name] >= HARM:
            watcher.warn(
                f"'{name}' had an estimated {100 * before[name]:.0f} AP when enrolled, and now has "
                f"{100 * after[name]:.0f}: keep the earlier model, or raise --minutes"
            )


def announce(results: Sequence[Retention], remedy: str, watcher: Watcher) -> str:
    """Warn of each class that suffers. Gives the verdict."""
    harmed = [each for each in results if each.suffers]
    for each in harmed:
        watcher.warn(f"{each}: {remedy}")
    names = ", ".join(each.name for each in harmed) or "none"
    verdict = f"Earlier classes: {len(results)} tested. Worse than before: {names}."
    watcher.say(verdict)
    return verdict
