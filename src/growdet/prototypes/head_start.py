"""How readily an enrolled class takes a box from a trained one."""

import torch
import torch.nn.functional as F
from torch import Tensor

# In logits. With no evidence the enrolled class is favoured, since a trained one is often its broader kind.
HEAD_START, SPREAD = 1.0, 2.0
EVIDENCE = 10  # what the exemplars of one class count as, in independent examples


def best_head_start(own: Tensor, others: Tensor, classes: Tensor) -> float:
    """The likeliest offset, given by how much the enrolled class leads on its `own` examples and on `others`.

    The others are of the trained `classes`, each of which counts as much as the enrolled one.
    """
    offsets = torch.arange(-12, 6, 0.25)[:, None]
    lost = F.softplus(-(own + offsets)).sum(1) / max(1, len(own))
    taken = F.softplus(others + offsets) @ (1 / classes.bincount()[classes])
    return float(
        offsets[(EVIDENCE * (lost + taken) + ((offsets[:, 0] - HEAD_START) / SPREAD) ** 2 / 2).argmin()]
    )
