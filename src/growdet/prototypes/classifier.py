"""The prototype classifier. A class is a unit vector, compared by cosine with a box's whitened embedding."""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from growdet.prototypes.embeddings import appearance_size, last_block
from growdet.prototypes.guides import Guides, guide_size
from growdet.prototypes.prototype import GATE_WIDTH, OPEN_GATE, Prototype, reliability
from growdet.prototypes.second_whitening import SecondWhitening
from growdet.prototypes.tables import Tables, flattened, rounded
from growdet.prototypes.whitening import Whitening

LOST_BOX = 0.1  # factor on a score where a class of the other kind, trained or enrolled, takes the box
HEAD_START = 1.0  # in logits, for an enrolled class with no evidence: a trained one is often its broader kind
SHIFTED_SCALE, SHIFTED_BIAS = 14.0, -5.0  # from a cosine to a logit, for a class with a centre of its own
# Such a class is scored twice. From the whitening's centre it compares with trained classes, but so does all else in
# its photos. From its own centre it stands out from that, and under LEAST_OWN it soon gives up its claim to a box.
LEAST_OWN, OWN_WEIGHT, OWN_TEMPERATURE = -2.0, 3.0, 2.0


class Matches(NamedTuple):
    """Each is (K, C)."""

    logits: Tensor  # raw scores
    penalty: Tensor  # how much negatives have lowered them
    belief: Tensor  # 1, or for a class with a centre of its own, the chance that the box is of it at all


class PrototypeClassifier(Tables):
    """Whitenings and prototypes, as flat tables. Nothing in it learns by gradient."""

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
    shifts: Tensor  # (C, D), or empty if no class has a centre of its own
    shift_vectors: Tensor  # (C, D) their whitened directions
    shift_lengths: Tensor  # (C,) their whitened lengths
    unshifted_vectors: Tensor  # (C, D), or empty: if no class has a centre of its own, and in version 1
    distractors: Tensor  # (M, D)
    has_distractors: Tensor  # (C,)
    probes: Tensor  # (P, 2 * D + 2)
    probe_of: Tensor  # (P,) class
    guides: Tensor  # (M, G)
    guide_of: Tensor  # (M,) class
    gates: Tensor  # (C,), or empty in a file of version 1, as is the next
    head_starts: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.second_whitening = SecondWhitening()

    @classmethod
    def of(cls, whitenings: Sequence[Whitening], prototypes: Sequence[Prototype]) -> PrototypeClassifier:
        """On the CPU. Each vector is computed alone, so it does not depend on the other classes."""
        self = cls()
        for part in fields(Whitening):
            setattr(self, part.name, torch.stack([getattr(each, part.name).cpu() for each in whitenings]))
        whitenings = self.whitenings()
        self.means = torch.stack([each.mean for each in prototypes])
        self.counts = torch.tensor([each.count for each in prototypes])
        self.whitening_of = torch.tensor([each.whitening for each in prototypes])
        self.enrolled = torch.tensor([each.enrolled for each in prototypes])
        self.priors = torch.tensor([each.prior for each in prototypes])
        vectors = torch.stack([whitenings[each.whitening](each.mean - each.shift) for each in prototypes])
        self.vectors = rounded(vectors, 2**11).half()
        self.negatives, self.negative_of = flattened([each.negatives for each in prototypes])
        opposed = [whitenings[p.whitening](p.negatives - p.shift) for p in prototypes if len(p.negatives)]
        self.negative_vectors = rounded(torch.cat([self.negatives[:0], *opposed]), 2**11).half()
        self.exemplars, self.exemplar_of = flattened(
            [each.exemplars if each.enrolled else each.exemplars[:0] for each in prototypes]
        )
        self.probes, self.probe_of = flattened([each.probes for each in prototypes])
        self.guides, self.guide_of = flattened([each.guide[: each.enrolled] for each in prototypes])
        self.distractors = max((each.distractors for each in prototypes), key=len)
        self.has_distractors = torch.tensor([len(each.distractors) > 0 for each in prototypes])
        self.gates = torch.tensor([each.gate for each in prototypes])
        if any(each.shift.any() for each in prototypes):
            self.shifts = torch.stack([each.shift for each in prototypes])
            whitened = torch.stack([whitenings[each.whitening].linear(each.shift) for each in prototypes])
            self.shift_vectors = rounded(F.normalize(whitened), 2**11).half()
            self.shift_lengths = torch.stack([each.norm() for each in whitened])
            unshifted = torch.stack([whitenings[each.whitening](each.mean) for each in prototypes])
            self.unshifted_vectors = rounded(unshifted, 2**11).half()
        self.second_whitening.fit(whitenings[0], prototypes)
        self.head_starts = torch.full((len(prototypes),), HEAD_START)
        return self

    def whitenings(self) -> list[Whitening]:
        tables = [getattr(self, part.name) for part in fields(Whitening)]
        return [Whitening(*(table[index] for table in tables)) for index in range(len(self.centre))]

    def prototypes(self) -> list[Prototype]:
        def by_class(
            table: Tensor, owners: Tensor, width: int, dtype: torch.dtype = torch.float16
        ) -> Sequence[Tensor]:
            counts = owners.long().bincount(minlength=len(self.counts))
            return table.cpu().to(dtype).view(-1, width).split(counts.tolist())

        if not len(self.counts):
            return []
        size = self.means.shape[1]
        has_distractors = self.has_distractors.tolist() or [False] * len(self.counts)
        distractors = self.distractors.cpu().half().view(-1, size)
        columns = (
            self.means.cpu(),
            self.counts.tolist(),
            self.whitening_of.tolist(),
            self.enrolled.tolist(),
            self.priors.tolist(),
            by_class(self.negatives, self.negative_of, size),
            by_class(self.exemplars, self.exemplar_of, size),
            (self.shifts if len(self.shifts) else torch.zeros_like(self.means)).cpu(),
            [distractors if own else distractors[:0] for own in has_distractors],
            by_class(self.probes, self.probe_of, 2 * size + 2),
            by_class(self.guides, self.guide_of, guide_size(appearance_size(size)), torch.float32),
            *([self.gates.tolist()] if len(self.gates) else []),
        )
        return [Prototype(*row) for row in zip(*columns, strict=True)]

    def guidance(self) -> tuple[Tensor, Tensor]:
        """(C,) which classes have a guide, and (C, 4) the usual offsets of their sides."""
        owns = torch.arange(len(self.counts), device=self.counts.device)[:, None] == self.guide_of
        return owns.any(1), owns.float() @ Guides.of(self.guides).usual_offsets

    def logits(self, embeddings: Tensor) -> Tensor:
        """(K, D) -> (K, C) raw scores. Each column depends on its own class alone."""
        return self._matches(self._whitened(embeddings)).logits

    def penalties(self, embeddings: Tensor) -> Tensor:
        """(K, D) -> (K, C) how much negatives have lowered the raw scores."""
        return self._matches(self._whitened(embeddings)).penalty

    def _whitened(self, embeddings: Tensor) -> list[Tensor]:
        return [whitening.linear(embeddings - whitening.centre) for whitening in self.whitenings()]

    def _matches(self, whitened: list[Tensor]) -> Matches:
        logits = penalty = torch.zeros_like(whitened[0][:, :1] * self.counts)
        labels, belief = torch.arange(len(self.counts), device=logits.device), torch.ones_like(logits)
        for index, queries in enumerate(whitened):
            its_own = self.whitening_of == index
            own = self._match(queries, index, self.vectors, labels, self.counts.clamp(min=1))
            logits = torch.where(its_own, own, logits)
            if len(self.unshifted_vectors):
                shifted = its_own & (self.shift_lengths > 0)
                claim = self._plain_match(queries, index, self.unshifted_vectors, self.counts.clamp(min=1))[0]
                logits = torch.where(shifted, claim - OWN_WEIGHT * F.softplus(LEAST_OWN - own), logits)
                belief = torch.where(shifted, (own / OWN_TEMPERATURE).sigmoid(), belief)
            # A negative counts where it is nearer than the prototype, so it costs the true objects little.
            if len(self.negative_of):
                alike = self._match(
                    queries,
                    index,
                    self.negative_vectors,
                    self.negative_of,
                    self.counts[self.negative_of].clamp(min=1),
                )
                owners = self.negative_of.expand_as(alike)
                nearest = torch.full_like(own, -1e4).scatter_reduce(1, owners, alike, "amax")
                penalty = penalty + F.softplus(nearest - own) * its_own
        return Matches((logits - penalty).masked_fill(self.counts == 0, -1e4), penalty, belief)

    def _plain_match(
        self, queries: Tensor, whitening: int, vectors: Tensor, counts: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """(K, M) logits from the whitening's own centre, their cosines, and the queries as unit vectors."""
        units, (scale, bias) = rounded(F.normalize(queries), 2**12), self.calibration[whitening]
        cosines = units @ vectors.float().T
        return cosines / reliability(counts) * scale + bias, cosines, units

    def _match(
        self, queries: Tensor, whitening: int, vectors: Tensor, labels: Tensor, counts: Tensor
    ) -> Tensor:
        """(K, M) logits against unit `vectors`, each a mean of `counts` examples and of the class in `labels`."""
        logits, cosines, units = self._plain_match(queries, whitening, vectors, counts)
        if not len(self.shifts):
            return logits
        # The cosine between a query less its class's shift and the vector, from dot products alone.
        lengths, shift = queries.norm(dim=1, keepdim=True), self.shift_lengths[labels]
        directions = self.shift_vectors[labels].float()
        along = lengths * cosines - shift * (directions * vectors).sum(1)
        squared = lengths.square() - 2 * lengths * shift * (units @ directions.T) + shift.square()
        shifted = along / squared.clamp(min=1e-9).sqrt() / reliability(counts) * SHIFTED_SCALE + SHIFTED_BIAS
        return torch.where(shift > 0, shifted, logits)

    def posteriors(self, embeddings: Tensor) -> tuple[Tensor, Tensor]:
        """(K, D) -> (K, C) raw scores, and their softmax over all classes and the background."""
        (logits, penalty, belief), posteriors = self._posteriors(self._whitened(embeddings))
        return logits, posteriors * belief * (-penalty).exp()

    def _posteriors(self, whitened: list[Tensor]) -> tuple[Matches, Tensor]:
        logits, penalty, belief = self._matches(whitened)
        posteriors = F.pad(
            logits + (self.head_starts if len(self.head_starts) else HEAD_START) * self.enrolled, (0, 1)
        ).softmax(1)[:, :-1]
        # The enrolled classes keep their total probability, and the second whitening divides it among them.
        if len(self.second_whitening.scales):
            members = self.second_whitening.scales > 0
            among = (
                (self.second_whitening(F.normalize(whitened[0])) - penalty)
                .masked_fill(~members, -1e4)
                .softmax(1)
            )
            total = (posteriors * members).sum(1, keepdim=True)
            posteriors = torch.where(members, among * total, posteriors)
        return Matches(logits, penalty, belief), posteriors

    def forward(self, embeddings: Tensor) -> Tensor:
        """(K, D) -> (K, C) probabilities.

        Trained classes share a box among themselves and the background, whose logit is 0. Enrolled ones
        share it with all classes, and change a trained class's score only by taking the box from it. Log-priors
        count only among trained classes, or a common one would absorb its enrolled kinds.
        """
        whitened = self._whitened(embeddings)
        (logits, penalty, belief), everyone = self._posteriors(whitened)
        # A negative does not hand a box from one trained class to another: it may show no object at all.
        trained = F.pad((logits + penalty + self.priors).masked_fill(self.enrolled, -1e4), (0, 1)).softmax(1)[
            :, :-1
        ]
        first, first_trained = (each.argmax(1, keepdim=True) for each in (everyone, trained))
        labels = torch.arange(len(self.counts), device=logits.device)
        best = torch.where(self.enrolled[first], first, first_trained) == labels
        # A class of format version 1, which has no gate, also loses a box to classes of its own kind.
        gates = self.gates if len(self.gates) else torch.full_like(self.priors, OPEN_GATE)
        wins = (self.enrolled[first] == self.enrolled) & (best | (gates > OPEN_GATE))
        if len(self.guides):  # the guided locator has already told such a class from its surroundings
            belief = torch.where(self.guidance()[0], 1.0, belief)
        scores = torch.where(self.enrolled, everyone, trained) * torch.where(wins, 1.0, LOST_BOX) * belief
        if len(self.negative_of):
            scores = scores * (-penalty).exp()
        if len(self.distractors):
            scores = scores * self._undistracted(whitened[0])
        return scores * self.familiarity(embeddings) if len(self.gates) else scores

    def _undistracted(self, queries: Tensor) -> Tensor:
        """(K, C) near 0 where a box is more like a distractor than like the class, and near 1 elsewhere."""
        units = rounded(F.normalize(queries), 2**12)
        nearest = (units @ self.distractors.float().T).amax(1, keepdim=True)
        lead = (units @ self.vectors.float().T - nearest) / reliability(self.counts.clamp(min=1))
        return torch.where(self.has_distractors, (lead * self.calibration[0, 0]).sigmoid(), 1.0)

    def with_distractors(self, embeddings: Tensor) -> PrototypeClassifier:
        """A copy on the CPU, in which every class is told from these boxes. It must have one whitening."""
        (whitening,) = self.whitenings()
        units = rounded(whitening(embeddings.to(self.means)), 2**11).half().cpu()
        return PrototypeClassifier.of([whitening], [replace(p, distractors=units) for p in self.prototypes()])

    def familiarity(self, embeddings: Tensor) -> Tensor:
        """(K, D) -> (K, C) near 1, but near 0 where a box is another kind of thing than the class altogether."""
        queries, means = (F.normalize(last_block(each)) for each in (embeddings, self.means))
        cosines = rounded(queries, 2**12) @ rounded(means, 2**11).T
        return ((cosines - self.gates) / GATE_WIDTH).sigmoid()
