"""After `enroll` or `learn`: does the model still know each of its earlier classes?"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from growdet.models.detector import Detector
from growdet.progress import Watcher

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
def of_exemplars(earlier: Detector, later: Detector) -> list[Retention]:
    """How both models name the embeddings that the earlier one stores. A class with none has its mean."""
    results = []
    for label, (name, prototype) in enumerate(
        zip(earlier.card.classes, earlier.classifier.prototypes(), strict=True)
    ):
        if not prototype.count:
            continue
        probes = prototype.exemplars.float() if len(prototype.exemplars) else prototype.mean[None]
        before, after = (
            m.classifier(probes.to(m.classifier.means)).argmax(1).cpu() for m in (earlier, later)
        )
        takers = after[(before == label) & (after != label)]
        shares = (float((named == label).float().mean()) for named in (before, after))
        taker = later.card.classes[int(takers.mode().values)] if len(takers) else None
        results.append(Retention(name, next(shares), next(shares), len(probes), "stored examples", taker))
    return results


def announce(results: Sequence[Retention], remedy: str, watcher: Watcher) -> str:
    """Warn of each class that suffers. Gives the verdict."""
    harmed = [each for each in results if each.suffers]
    for each in harmed:
        watcher.warn(f"{each}: {remedy}")
    names = ", ".join(each.name for each in harmed) or "none"
    verdict = f"Earlier classes: {len(results)} tested. Worse than before: {names}."
    watcher.say(verdict)
    return verdict
