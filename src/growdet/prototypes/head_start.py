"""How readily an enrolled class takes a box from a trained one: by the evidence of both their examples."""

import torch
import torch.nn.functional as F
from torch import Tensor

from growdet.prototypes.classifier import HEAD_START, PrototypeClassifier
from growdet.prototypes.probes import leads
from growdet.prototypes.prototype import Prototype, reliability
from growdet.prototypes.whitening import Whitening

SPREAD = 2.0  # of head starts around the usual one, in logits
EVIDENCE = 10  # what the stored examples of one class count as, in independent ones


def set_head_starts(classifier: PrototypeClassifier) -> PrototypeClassifier:
    """Each one does not depend on the other enrolled classes. With no probes, all keep the usual one."""
    if not (len(classifier.probes) and classifier.enrolled.any()):
        return classifier
    whitenings, prototypes = classifier.whitenings(), classifier.prototypes()
    on_probes = [
        leads(classifier, each.probes, label) for label, each in enumerate(prototypes) if len(each.probes)
    ]
    offsets = torch.arange(-12, 6, 0.25)[:, None]
    for label, each in enumerate(prototypes):
        if each.enrolled:
            own = _held_out_logits(each, whitenings[each.whitening])
            rivals = classifier.logits(each.exemplars[: len(own)].float()).masked_fill(
                classifier.enrolled, -1e4
            )
            lost = F.softplus(rivals.amax(1) - own - offsets).sum(1) / max(1, len(own))
            taken = sum(F.softplus(lead[:, label] + offsets).mean(1) for lead in on_probes)
            cost = EVIDENCE * (lost + taken) + ((offsets[:, 0] - HEAD_START) / SPREAD) ** 2 / 2
            classifier.head_starts[label] = offsets[cost.argmin(), 0]
    return classifier


def _held_out_logits(prototype: Prototype, whitening: Whitening) -> Tensor:
    """Of each exemplar, against the mean of the other examples. With one example there is none."""
    exemplars, others = (
        prototype.exemplars[: prototype.count * (prototype.count > 1)].float(),
        max(1, prototype.count - 1),
    )
    cosines = (whitening(exemplars) * whitening((prototype.mean * prototype.count - exemplars) / others)).sum(
        1
    )
    return cosines / reliability(torch.tensor(others)) * whitening.calibration[0] + whitening.calibration[1]
