"""What a box shows. A class is a code: a unit vector, compared by cosine with the box's whitened features."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from growdet.models.backbones.dino import PATCH, WIDTH

APPEARANCE = 3 * WIDTH  # a descriptor's first values; the rest say how the box's sides differ
DESCRIPTOR = APPEARANCE + 2 * WIDTH
RANK = 192  # directions that a whitening treats one by one
RUNNER_UP = 0.1  # factor on the score of a label that loses its box
HEAD_START = 1.0  # in logits, for an enrolled class over a trained one, which is often its broader kind


def describe(patches: Tensor, boxes: Tensor) -> Tensor:
    """(3 * WIDTH, h, w) features and (K, 4) boxes in pixels -> (K, DESCRIPTOR).

    The appearance is a Gaussian-weighted mean of the patches. That cannot tell a left arrow from a right
    one, so the middle block's left-to-right and top-to-bottom slopes follow it.
    """
    weights = []
    for axis in (0, 1):
        low, high = boxes[:, axis, None] / PATCH, boxes[:, axis + 2, None] / PATCH
        cells = torch.arange(patches.shape[2 - axis], device=boxes.device) + 0.5
        offset = (cells - (low + high) / 2) / ((high - low) / 4).clamp(min=0.35)
        bell = (-offset.square() / 2).softmax(1)
        weights.append((bell, bell * (offset - (bell * offset).sum(1, keepdim=True))))
    (across, across_slope), (down, down_slope) = weights
    table = patches.permute(1, 2, 0).flatten(0, 1).float()

    def pooled(rows: Tensor, columns: Tensor, values: Tensor) -> Tensor:
        return (rows[:, :, None] * columns[:, None]).flatten(1) @ values

    middle = table[:, WIDTH : 2 * WIDTH]
    return torch.cat(
        [pooled(down, across, table), pooled(down, across_slope, middle), pooled(down_slope, across, middle)],
        1,
    )


@dataclass(frozen=True)
class Whitening:
    """Shrinks the directions in which the examples of one class differ. It never changes once made."""

    centre: Tensor  # (D,)
    emphasis: Tensor  # (D,) weight of each value
    basis: Tensor  # (RANK, D) float16, orthonormal rows
    shrink: Tensor  # (RANK,) the share removed along each row
    calibration: Tensor  # (2,) scale and bias from a cosine to a logit

    def __call__(self, descriptors: Tensor) -> Tensor:
        """(K, D) -> unit vectors."""
        centred, basis = (descriptors - self.centre) * self.emphasis, self.basis.float()
        return F.normalize(centred - (centred @ basis.T * self.shrink) @ basis, dim=-1)


def _coarse(unit: Tensor, steps: int) -> Tensor:
    """Rounded so that a dot product of two is exact in float32, and so the same however many codes there are."""
    return torch.round(unit * steps) / steps


def reliability(counts: Tensor) -> Tensor:
    """The expected cosine between a mean of so many examples and the true mean of their class."""
    return (counts / (counts + 1.5)).sqrt()


@dataclass(frozen=True)
class Code:
    """One class. The raw mean and count are kept so that examples can be added later."""

    mean: Tensor  # (D,)
    count: int
    whitening: int  # its index
    enrolled: bool
    negatives: Tensor  # (M, D) float16 descriptors of things that are not this class
    prior: float = 0.0  # in logits: how much commoner it is than the other trained classes

    @classmethod
    def empty(cls, whitening: int, enrolled: bool) -> "Code":
        return cls(
            torch.zeros(DESCRIPTOR), 0, whitening, enrolled, torch.zeros(0, DESCRIPTOR, dtype=torch.float16)
        )

    def with_examples(self, descriptors: Tensor, count: int | None = None) -> "Code":
        """`count` is the number of objects, if each has several descriptors."""
        if not len(descriptors):
            return self
        count = count or len(descriptors)
        total = self.mean.double() * self.count + descriptors.double().mean(0) * count
        mean = (total / (self.count + count)).float()
        return replace(self, mean=mean, count=self.count + count)


class Codebook(nn.Module):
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

    def __init__(self) -> None:
        super().__init__()
        for name in type(self).__annotations__:
            self.register_buffer(name, torch.zeros(0))

    def _load_from_state_dict(self, state: Mapping[str, Tensor], prefix: str, *others: Any) -> None:
        for name, buffer in self.named_buffers():  # the tables take the stored sizes
            setattr(self, name, torch.empty_like(state.get(prefix + name, buffer), device=buffer.device))
        super()._load_from_state_dict(state, prefix, *others)

    def whitenings(self) -> list[Whitening]:
        tables = [getattr(self, field.name) for field in fields(Whitening)]
        return [Whitening(*(table[index] for table in tables)) for index in range(len(self.centre))]

    def codes(self) -> list[Code]:
        rows = zip(
            self.means.cpu(),
            self.counts.tolist(),
            self.whitening_of.tolist(),
            self.enrolled.tolist(),
            strict=True,
        )
        negatives, owners, priors = self.negatives.cpu(), self.negative_of.cpu(), self.priors.tolist()
        return [Code(*row, negatives[owners == label], priors[label]) for label, row in enumerate(rows)]

    def set(self, whitenings: list[Whitening], codes: list[Code]) -> None:
        """Replace the contents. Each vector is computed alone, so it does not depend on the other classes."""
        device = self.means.device
        for field in fields(Whitening):
            setattr(self, field.name, torch.stack([getattr(each, field.name).cpu() for each in whitenings]))
        whitenings = self.whitenings()
        self.means = torch.stack([code.mean for code in codes])
        self.counts = torch.tensor([code.count for code in codes])
        self.whitening_of = torch.tensor([code.whitening for code in codes])
        self.enrolled = torch.tensor([code.enrolled for code in codes])
        self.priors = torch.tensor([code.prior for code in codes])
        self.vectors = _coarse(
            torch.stack([whitenings[code.whitening](code.mean) for code in codes]), 2**11
        ).half()
        self.negatives = torch.cat([code.negatives for code in codes])
        self.negative_of = torch.arange(len(codes)).repeat_interleave(
            torch.tensor([len(c.negatives) for c in codes])
        )
        opposed = [
            whitenings[code.whitening](code.negatives.float()) for code in codes if len(code.negatives)
        ]
        self.negative_vectors = _coarse(torch.cat([self.negatives[:0], *opposed]), 2**11).half()
        self.to(device)

    def logits(self, descriptors: Tensor) -> Tensor:
        """(K, D) -> (K, C) raw scores. Each column depends on its own class alone."""
        logits = torch.zeros_like(descriptors[:, :1] * self.counts)
        for index, whitening in enumerate(self.whitenings()):
            unit, (scale, bias) = _coarse(whitening(descriptors), 2**12), whitening.calibration
            own = unit @ self.vectors.float().T / reliability(self.counts.clamp(min=1)) * scale + bias
            if len(self.negative_of):
                alike = unit @ self.negative_vectors.float().T / reliability(torch.ones(())) * scale + bias
                rival = torch.zeros_like(own).scatter_reduce(
                    1, self.negative_of.expand_as(alike), alike, "amax"
                )
                own = own - rival  # the nearest negative takes the background's place, once it is likelier
            logits = torch.where(self.whitening_of == index, own, logits)
        return logits.masked_fill(self.counts == 0, -1e4)

    def forward(self, descriptors: Tensor) -> Tensor:
        """(K, D) -> (K, C) probabilities, with one label a box.

        Trained classes share a box among themselves and the background, whose logit is 0. Enrolled ones
        share it with all classes, and change a trained class's score only by taking the box from it. Priors
        count only among trained classes, or a common one would swallow its enrolled kinds.
        """
        logits = self.logits(descriptors)
        everyone = F.pad(logits + HEAD_START * self.enrolled, (0, 1))
        trained = F.pad((logits + self.priors).masked_fill(self.enrolled, -1e4), (0, 1))
        shares = torch.where(self.enrolled, everyone.softmax(1)[:, :-1], trained.softmax(1)[:, :-1])
        first, first_trained = (each[:, :-1].argmax(1, keepdim=True) for each in (everyone, trained))
        labels = torch.arange(len(self.counts), device=logits.device)
        winner = torch.where(self.enrolled[first], first, first_trained) == labels
        return torch.where(winner, shares, shares * RUNNER_UP)
