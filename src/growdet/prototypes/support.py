"""The support set: the embeddings of labelled boxes, photo by photo."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import torch
from torch import Tensor

MOST_EXEMPLARS = 32  # per class
MOST_NEGATIVES = 64  # per class


def fingerprint(embedding: Tensor) -> int:
    """A sort key that is as good as random, and does not depend on the order in which examples came."""
    return zlib.crc32(embedding.numpy().tobytes())


def choose_exemplars(embeddings: Tensor) -> Tensor:
    """At most MOST_EXEMPLARS rows. Choosing among parts first, and then among the chosen, gives the same ones."""
    rows = embeddings.half()
    return rows[sorted(range(len(rows)), key=lambda row: fingerprint(rows[row]))[:MOST_EXEMPLARS]]


@dataclass(frozen=True)
class Examples:
    """An object has a row for each view that shows it."""

    embeddings: Tensor  # (N, D) float16
    labels: Tensor  # (N,)
    objects: Tensor  # (N,) equal for the rows of one object
    context: Tensor | None = None  # (3 * width,) float16: what is usual in their photo
    guides: Mapping[int, Tensor] = field(default_factory=dict)  # by label, each (1, G) float16

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: Tensor | slice) -> Examples:
        return replace(
            self, embeddings=self.embeddings[rows], labels=self.labels[rows], objects=self.objects[rows]
        )

    @classmethod
    def join(cls, parts: Sequence[Examples]) -> Examples:
        if not parts:
            return cls(torch.zeros(0, 0), *torch.zeros(2, 0, dtype=torch.int64))
        embeddings, labels, objects = zip(*((p.embeddings, p.labels, p.objects) for p in parts), strict=True)
        return cls(torch.cat(embeddings), torch.cat(labels), torch.cat(objects))


class Summary(NamedTuple):
    """What the support set holds of one class."""

    mean: Tensor  # (D,) float64
    objects: int
    exemplars: Tensor
    context: Tensor | None  # float64: the mean context of its rows, if they have one
    guide: Tensor | None  # (1, G) float64: the sum of its photos' guides, if they have any


class SupportSet:
    """Any photo can be added, replaced or removed, and the result does not depend on the order."""

    def __init__(self) -> None:
        self.examples: dict[Hashable, Examples] = {}  # by photo
        self.rows: Counter[int] = Counter()  # by class, as are those below
        self._objects: Counter[int] = Counter()
        self._sums: dict[int, Tensor | float] = defaultdict(float)  # float64 sums of float16 values are exact
        self._contexts: dict[int, Tensor | float] = defaultdict(float)
        self._guides: dict[int, dict[Hashable, Tensor]] = defaultdict(dict)
        self._exemplars: dict[int, dict[Hashable, Tensor]] = defaultdict(dict)
        self._summaries: dict[int, Summary] = {}
        self._negatives: dict[Hashable, Examples] = {}  # by photo, the latest last

    def add(self, photo: Hashable, examples: Examples, negatives: Examples | None = None) -> None:
        """Replace all that this photo teaches. A negative is labelled with the class that it is not."""
        self.remove(photo)
        if len(examples):
            self.examples[photo] = examples
            self._tally(photo, examples, 1)
        if negatives:
            self._negatives[photo] = negatives

    def remove(self, photo: Hashable) -> None:
        self._negatives.pop(photo, None)
        if examples := self.examples.pop(photo, None):
            self._tally(photo, examples, -1)

    def _tally(self, photo: Hashable, examples: Examples, sign: int) -> None:
        for label in examples.labels.unique().tolist():
            own = examples[examples.labels == label]
            self.rows[label] += sign * len(own)
            self._objects[label] += sign * len(own.objects.unique())
            self._sums[label] += sign * own.embeddings.double().sum(0)
            if own.context is not None:
                self._contexts[label] += sign * len(own) * own.context.double()
            self._summaries.pop(label, None)
            if sign > 0:
                self._exemplars[label][photo] = choose_exemplars(own.embeddings)
                if label in own.guides:
                    self._guides[label][photo] = own.guides[label]
            else:
                self._guides[label].pop(photo, None)
                del self._exemplars[label][photo]

    def summary(self, label: int) -> Summary | None:
        if self.rows[label] and label not in self._summaries:
            exemplars = choose_exemplars(torch.cat(list(self._exemplars[label].values())))
            mean, context = (
                torch.as_tensor(sums[label]) / self.rows[label] for sums in (self._sums, self._contexts)
            )
            guides = list(self._guides[label].values())
            guide = torch.stack(guides).double().sum(0) if guides else None
            self._summaries[label] = Summary(
                mean, self._objects[label], exemplars, context if context.ndim else None, guide
            )
        return self._summaries.get(label)

    def negatives(self, label: int) -> list[Tensor]:
        return [
            each.embeddings[each.labels == label] for each in self._negatives.values() if label in each.labels
        ]

    def of(self, photos: Iterable[Hashable]) -> SupportSet:
        """The examples of these photos alone."""
        part = SupportSet()
        for photo in photos:
            if photo in self.examples:
                part.add(photo, self.examples[photo])
        return part

    def thinned(self, most: int) -> SupportSet:
        """With about `most` rows, or fewer."""
        part, start, step = SupportSet(), 0, self.rows.total() // most + 1
        for photo, examples in self.examples.items():
            part.add(photo, examples[-start % step :: step])
            start += len(examples)
        return part

    def joined(self) -> Examples:
        return Examples.join(list(self.examples.values()))
