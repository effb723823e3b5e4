"""The verifier: a logistic regression that tells the labelled objects from what the locator takes for them.

A prototype knows only its own examples, so it accepts whatever is nearer to them than to the other classes. The
locator's mistakes on labelled photos show what else comes close, such as a kind of object that was not taught.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

MOST_OBJECTS, MOST_MISTAKES = 600, 300  # rows of the fit
PRIOR_VARIANCE = 100.0  # of each weight, for unit vectors
LENIENCE = 1.0  # in logits: new objects lie nearer to the boundary than those that it was fitted to


def fit_verifier(objects: Tensor, mistakes: Tensor, weights: Tensor) -> Tensor:
    """Whitened unit vectors (N, D) and (M, D), and a weight up to 1 for each mistake -> (D + 1,) with the bias last."""
    inputs = F.pad(torch.cat([objects, mistakes]), (0, 1), value=1.0)
    targets = F.pad(torch.ones(len(objects)), (0, len(mistakes)))
    weights = F.pad(weights, (len(objects), 0), value=1.0)
    # Newton's method in the dual, since there are fewer rows than values in a row.
    gram, dual = PRIOR_VARIANCE * inputs @ inputs.T, torch.zeros(len(inputs))
    for _ in range(8):
        logits = gram @ dual
        chances = logits.sigmoid()
        curvature = (chances * (1 - chances)).clamp(min=1e-3)
        system = gram + torch.diag(1 / (weights * curvature))
        dual = torch.linalg.solve(system, logits + (targets - chances) / curvature)
    verifier = PRIOR_VARIANCE * dual @ inputs
    verifier[-1] += LENIENCE
    return verifier
