"""What a box shows. A class is a code: a unit vector, compared by cosine with the box's whitened features."""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from growdet.models.descriptors import DESCRIPTOR, Whitening, whiten

RUNNER_UP = 0.1  # factor on the score of a label that loses its box
HEAD_START = 1.0  # in logits, for an enrolled class over a trained one, which is often its broader kind
MOST_EXEMPLARS = 32  # per enrolled class
MOST_CONTRASTED = 1_500  # exemplars of all classes, in fitting their contrast
CONTRAST_LAYOUT, CONTRAST_SCALE = 2.0, 15.0


def _coarse(unit: Tensor, steps: int) -> Tensor:
    """Rounded so that a dot product of two is exact in float32, and so the same however many codes there are."""
    return torch.round(unit * steps) / steps


def reliability(counts: Tensor) -> Tensor:
    """The expected cosine between a mean of so many examples and the true mean of their class."""
    return (counts / (counts + 1.5)).sqrt()


def _no_descriptors() -> Tensor:
    return torch.zeros(0, DESCRIPTOR, dtype=torch.float16)


def _fingerprint(descriptor: Tensor) -> int:
    """A sort key that is as good as random, and does not depend on the order in which examples came."""
    return zlib.crc32(descriptor.numpy().tobytes())


def choose_exemplars(descriptors: Iterable[Tensor]) -> Tensor:
    """At most MOST_EXEMPLARS. Choosing among parts first, and then among the chosen, gives the same ones."""
    kept = sorted((each.half() for each in descriptors), key=_fingerprint)[:MOST_EXEMPLARS]
    return torch.stack(kept) if kept else _no_descriptors()


def _table(parts: list[Tensor]) -> tuple[Tensor, Tensor]:
    """The rows of all `parts`, and the number of the part that each came from."""
    return torch.cat(parts), torch.arange(len(parts)).repeat_interleave(torch.tensor([len(p) for p in parts]))


def _parts(table: Tensor, owners: Tensor, count: int) -> tuple[Tensor, ...]:
    return table.cpu().half().view(-1, DESCRIPTOR).split(owners.long().bincount(minlength=count).tolist())


@dataclass(frozen=True)
class Code:
    """One class. The raw mean and count are kept so that examples can be added later."""

    mean: Tensor  # (D,)
    count: int
    whitening: int  # its index
    enrolled: bool
    negatives: Tensor  # (M, D) float16 descriptors of things that are not this class
    prior: float = 0.0  # in logits: how much commoner it is than the other trained classes
    exemplars: Tensor = field(default_factory=_no_descriptors)  # float16; some examples of an enrolled class

    @classmethod
    def empty(cls, whitening: int, enrolled: bool) -> Code:
        return cls(torch.zeros(DESCRIPTOR), 0, whitening, enrolled, _no_descriptors())

    def with_examples(self, descriptors: Tensor, count: int | None = None) -> Code:
        """`count` is the number of objects, if each has several descriptors."""
        if not len(descriptors):
            return self
        count = count or len(descriptors)
        total = self.mean.double() * self.count + descriptors.double().mean(0) * count
        mean = (total / (self.count + count)).float()
        return replace(self, mean=mean, count=self.count + count)

    def with_exemplars(self, descriptors: Tensor) -> Code:
        if not (self.enrolled and len(descriptors)):
            return self
        return replace(self, exemplars=choose_exemplars([*self.exemplars, *descriptors]))


class Tables(nn.Module):
    """Its annotated names are buffers, which take the sizes that a file has. One that the file lacks stays empty."""

    def __init__(self) -> None:
        super().__init__()
        self.clear()

    def clear(self) -> None:
        for name in type(self).__annotations__:
            self.register_buffer(name, torch.zeros(0))

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *others: Any) -> None:
        for name, buffer in self.named_buffers(recurse=False):
            stored = state.setdefault(prefix + name, torch.zeros(0))
            setattr(self, name, torch.empty_like(stored, device=buffer.device))
        super()._load_from_state_dict(state, prefix, *others)


class Contrast(Tables):
    """Tells enrolled classes apart. Under a whitening that was made for other things, they may all look alike.

    It is a second whitening, fitted to their exemplars. It follows from the set of classes, in any order.
    """

    centre: Tensor
    emphasis: Tensor
    basis: Tensor
    shrink: Tensor
    calibration: Tensor
    vectors: Tensor  # (C, D)
    scales: Tensor  # (C,) from a cosine to a logit; 0 for a class that takes no part

    def fit(self, first: Whitening, codes: list[Code]) -> None:
        """It will see descriptors after the whitening `first`. With under two enrolled classes it is empty."""
        members = [label for label, code in enumerate(codes) if len(code.exemplars)]
        if len(members) < 2:
            self.clear()
            return
        members.sort(key=lambda label: _fingerprint(codes[label].exemplars[0]))
        exemplars, owners = _table([codes[label].exemplars for label in members])
        units, counts = first(exemplars.float()), owners.bincount()
        fitted = torch.arange(len(owners)) - (counts.cumsum(0) - counts)[owners] <= MOST_CONTRASTED // len(
            members
        )
        second = whiten(units[fitted], owners[fitted], CONTRAST_LAYOUT)
        for part in fields(Whitening):
            setattr(self, part.name, getattr(second, part.name))
        means = torch.zeros(len(members), DESCRIPTOR).index_add_(0, owners, units) / counts[:, None]
        self.vectors, self.scales = torch.zeros(len(codes), DESCRIPTOR).half(), torch.zeros(len(codes))
        self.vectors[members] = _coarse(second(means), 2**11).half()
        self.scales[members] = CONTRAST_SCALE / reliability(counts)

    def forward(self, units: Tensor) -> Tensor:
        """(K, D) -> (K, C) logits."""
        second = Whitening(*(getattr(self, part.name) for part in fields(Whitening)))
        return _coarse(second(units), 2**12) @ self.vectors.float().T * self.scales


class Codebook(Tables):
    """Whitenings and codes, as flat tables. Nothing in it learns by gradient."""

    centre: Tensor
    emphasis: Tensor
    basis: Tensor
    shrink: Tensor
    calibration: Tensor
    means: Tensor  # (C, D)
    counts: Tensor
    whitening_of: Tensor
    enrolled: Tensor
    priors: Tensor
    vectors: Tensor  # (C, D) whitened unit means
    negatives: Tensor  # (M, D)
    negative_of: Tensor  # (M,) class
    negative_vectors: Tensor
    exemplars: Tensor  # (E, D)
    exemplar_of: Tensor  # (E,) class

    def __init__(self) -> None:
        super().__init__()
        self.contrast = Contrast()

    def whitenings(self) -> list[Whitening]:
        tables = [getattr(self, part.name) for part in fields(Whitening)]
        return [Whitening(*(table[index] for table in tables)) for index in range(len(self.centre))]

    def codes(self) -> list[Code]:
        count = len(self.counts)
        columns = (
            self.means.cpu(),
            self.counts.tolist(),
            self.whitening_of.tolist(),
            self.enrolled.tolist(),
            _parts(self.negatives, self.negative_of, count),
            self.priors.tolist(),
            _parts(self.exemplars, self.exemplar_of, count),
        )
        return [Code(*row) for row in zip(*columns, strict=True)]

    def set(self, whitenings: list[Whitening], codes: list[Code]) -> None:
        """Replace the contents. Each vector is computed alone, so it does not depend on the other classes."""
        device = self.means.device
        for part in fields(Whitening):
            setattr(self, part.name, torch.stack([getattr(each, part.name).cpu() for each in whitenings]))
        whitenings = self.whitenings()
        self.means = torch.stack([code.mean for code in codes])
        self.counts = torch.tensor([code.count for code in codes])
        self.whitening_of = torch.tensor([code.whitening for code in codes])
        self.enrolled = torch.tensor([code.enrolled for code in codes])
        self.priors = torch.tensor([code.prior for code in codes])
        self.vectors = _coarse(
            torch.stack([whitenings[code.whitening](code.mean) for code in codes]), 2**11
        ).half()
        self.negatives, self.negative_of = _table([code.negatives for code in codes])
        codes = [code if code.enrolled else replace(code, exemplars=_no_descriptors()) for code in codes]
        self.exemplars, self.exemplar_of = _table([code.exemplars for code in codes])
        self.contrast.fit(whitenings[0], codes)
        opposed = [
            whitenings[code.whitening](code.negatives.float()) for code in codes if len(code.negatives)
        ]
        self.negative_vectors = _coarse(torch.cat([self.negatives[:0], *opposed]), 2**11).half()
        self.to(device)

    def logits(self, descriptors: Tensor) -> Tensor:
        """(K, D) -> (K, C) raw scores. Each column depends on its own class alone."""
        return self._scores([whitening(descriptors) for whitening in self.whitenings()])[0]

    def _scores(self, units: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Raw scores from each whitening's unit vectors, and how much negatives have taken from them."""
        logits = taken = torch.zeros_like(units[0][:, :1] * self.counts)
        for index, (scale, bias) in enumerate(self.calibration):
            unit, its_own = _coarse(units[index], 2**12), self.whitening_of == index
            own = unit @ self.vectors.float().T / reliability(self.counts.clamp(min=1)) * scale + bias
            logits = torch.where(its_own, own, logits)
            if len(
                self.negative_of
            ):  # the nearest negative takes the background's place, once it is likelier
                alike = unit @ self.negative_vectors.float().T / reliability(torch.ones(())) * scale + bias
                rival = torch.zeros_like(own).scatter_reduce(
                    1, self.negative_of.expand_as(alike), alike, "amax"
                )
                taken = taken + rival * its_own
        return (logits - taken).masked_fill(self.counts == 0, -1e4), taken

    def shares(self, descriptors: Tensor) -> tuple[Tensor, Tensor]:
        """(K, D) -> (K, C) raw scores, and each class's share of a box among all classes and the background."""
        units = [whitening(descriptors) for whitening in self.whitenings()]
        logits, taken = self._scores(units)
        shares = F.pad(logits + HEAD_START * self.enrolled, (0, 1)).softmax(1)[:, :-1]
        if len(self.contrast.scales):  # what its classes have won between them, it deals out again
            members = self.contrast.scales > 0
            dealt = (self.contrast(units[0]) - taken).masked_fill(~members, -1e4).softmax(1)
            shares = torch.where(members, dealt * (shares * members).sum(1, keepdim=True), shares)
        return logits, shares

    def forward(self, descriptors: Tensor) -> Tensor:
        """(K, D) -> (K, C) probabilities, with one label a box.

        Trained classes share a box among themselves and the background, whose logit is 0. Enrolled ones
        share it with all classes, and change a trained class's score only by taking the box from it. Priors
        count only among trained classes, or a common one would swallow its enrolled kinds.
        """
        logits, everyone = self.shares(descriptors)
        trained = F.pad((logits + self.priors).masked_fill(self.enrolled, -1e4), (0, 1)).softmax(1)[:, :-1]
        first, first_trained = (each.argmax(1, keepdim=True) for each in (everyone, trained))
        labels = torch.arange(len(self.counts), device=logits.device)
        winner = torch.where(self.enrolled[first], first, first_trained) == labels
        return torch.where(self.enrolled, everyone, trained) * torch.where(winner, 1.0, RUNNER_UP)
