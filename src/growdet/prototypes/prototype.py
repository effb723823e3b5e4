"""What the classifier stores of one class."""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from growdet.prototypes.embeddings import appearance_size, last_block
from growdet.prototypes.guides import guide_size
from growdet.prototypes.support import Summary, choose_exemplars

OPEN_GATE, GATE_WIDTH = -2.0, 0.025  # cosines
# Lower gates let photos of other things through, and higher ones lose classes that vary much. An enrolled class
# needs more, since the locator has not learnt to pass over anything for it.
TRAINED_GATE, ENROLLED_GATE = 0.6, 0.68
USUAL_PAIRWISE, PRIOR_EXAMPLES = 0.65, 2  # the cosine between two examples of a class, and its weight


def reliability(counts: Tensor) -> Tensor:
    """The expected cosine between a mean of so many examples and the true mean of their class."""
    return (counts / (counts + 1.5)).sqrt()


def least_similarity(exemplars: Tensor, count: int, share: float) -> float:
    """A class's gate: a share of the cosine that a new example is expected to have with the mean of `count`.

    It is taken in the encoder's last block, with no whitening. Whitening brings out what tells the classes apart,
    and hides how far all of them lie from other things.
    """
    units, rows = F.normalize(last_block(exemplars.float())), len(exemplars)
    measured = (units.sum(0).square().sum() - rows) / max(1, rows * (rows - 1))
    pairwise = float(measured * (rows - 1) + USUAL_PAIRWISE * PRIOR_EXAMPLES) / (rows - 1 + PRIOR_EXAMPLES)
    expected = pairwise / ((1 + (count - 1) * max(pairwise, 0)) / count) ** 0.5
    return round(share * expected * float(reliability(torch.tensor(count))) ** 0.5, 4)


@dataclass(frozen=True)
class Prototype:
    """One class. The raw mean and count are kept so that examples can be added later."""

    mean: Tensor  # (D,)
    count: int  # of objects
    whitening: int  # its index
    enrolled: bool
    prior: float  # the log-prior, in logits: how much commoner it is than the other trained classes
    negatives: Tensor  # (M, D) float16 embeddings of things that are not this class
    exemplars: Tensor  # (E, D) float16; some examples of an enrolled class
    shift: Tensor  # (D,) from the whitening's centre to this class's own
    distractors: Tensor  # (M, D) float16 unit vectors under the first whitening: the model's, or none
    probes: Tensor  # (P, 2 * D + 2) float16; of a trained class, as `probes.py` makes them
    guide: Tensor  # (1, G) or (0, G); of an enrolled class, as `guides.py` makes it
    gate: float = OPEN_GATE  # the least cosine between a box's last block and the mean's

    @classmethod
    def empty(cls, size: int, whitening: int, enrolled: bool) -> Prototype:
        none = torch.zeros(0, size, dtype=torch.float16)
        zero, probes = torch.zeros(size), none.new_zeros(0, 2 * size + 2)
        guide = torch.zeros(0, guide_size(appearance_size(size)))
        return cls(zero, 0, whitening, enrolled, 0.0, none, none, zero, none, probes, guide)

    def with_examples(self, more: Summary | None, shift: Tensor | float = 0.0) -> Prototype:
        if more is None:
            return self
        count = self.count + more.objects
        mean = (self.mean.double() * self.count + more.mean * more.objects) / count
        exemplars = choose_exemplars(torch.cat([self.exemplars, more.exemplars]))
        shift = (self.shift.double() * self.count + shift * more.objects) / count
        grown = replace(self, mean=mean.float(), count=count, exemplars=exemplars, shift=shift.float())
        if more.guide is not None:
            grown = replace(grown, guide=(self.guide.double().sum(0) + more.guide).float())
        if self.count and not len(self.exemplars):  # a few new examples cannot speak for all the earlier ones
            return grown
        return replace(
            grown, gate=least_similarity(exemplars, count, ENROLLED_GATE if self.enrolled else TRAINED_GATE)
        )
