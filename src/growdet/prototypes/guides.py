"""Guides: what the guided locator is told of an enrolled class, so that it can find things unlike any that it knows.

A guide holds matched filters, which are ridge regressions from a patch's features to its place in an object, and the
usual offsets of the class's sides from the locator's. It is one row of sums over photos, so examples add in any order.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

FILTERS = 5  # inside, near the centre, right of it, below it, and inside again with no whitening
MAPS = FILTERS + 2
RIDGE = 2.0  # times the mean variance of a feature
SHARPNESS = 8.0  # of a patch's choice among the classes
MOST_GUIDING = 64  # classes in one image, so that a thousand cost little more than ten
PRIOR_BOXES = 3  # with no offset, so that a few examples move a box only part of the way


class Guides(NamedTuple):
    """The parts of (K, G) rows."""

    filters: Tensor  # (K, FILTERS * (features + 1)) weighted sums, each with its bias last
    weights: Tensor  # (K, 1)
    offsets: Tensor  # (K, 4) sums, as shares of a box's sides
    boxes: Tensor  # (K, 1) in those sums

    @classmethod
    def of(cls, rows: Tensor) -> Guides:
        return cls(*rows.split([int(rows.shape[1]) - 6, 1, 4, 1], 1))

    def with_offsets(self, offsets: Tensor) -> Tensor:
        """The row of one class, with the (N, 4) offsets of N boxes."""
        count = torch.full_like(self.boxes, len(offsets))
        return torch.cat([self.filters, self.weights, offsets.sum(0)[None], count], 1)

    @property
    def usual_offsets(self) -> Tensor:
        return self.offsets / (self.boxes + PRIOR_BOXES)


def guide_size(features: int) -> int:
    return FILTERS * (features + 1) + 6


def _places(boxes: Tensor, rows: int, columns: int) -> Tensor:
    """(K, 4) boxes in patches -> (FILTERS - 1, rows * columns) what each filter should give."""
    profiles = []
    for axis, length in enumerate((columns, rows)):
        low, high, cells = boxes[:, axis, None], boxes[:, axis + 2, None], torch.arange(length)
        covered = (torch.minimum(high, cells + 1) - torch.maximum(low, cells)).clamp(min=0)
        offset = (cells + 0.5 - (low + high) / 2) / ((high - low) / 5).clamp(min=0.4)
        bell = (-offset.square() / 2).exp()
        profiles.append((covered / covered.amax(1, keepdim=True).clamp(min=1e-6), bell, bell * offset))
    (inside_x, bell_x, slope_x), (inside_y, bell_y, slope_y) = profiles
    pairs = (inside_y, inside_x), (bell_y, bell_x), (bell_y, slope_x), (slope_y, bell_x)
    return torch.stack([(down.T @ across).flatten() for down, across in pairs])


class FilterFit:
    """Fits filters to one view, in which all but the given boxes is background. `patches` is (h, w, features)."""

    def __init__(self, patches: Tensor, patch: int) -> None:
        self.grid, self.patch = patches.shape[:2], patch
        table = patches.flatten(0, 1).float()
        self.mean = table.mean(0)
        self.centred = table - self.mean
        scatter = self.centred.T @ self.centred
        scatter.diagonal().add_(RIDGE * scatter.diagonal().mean() + 1e-3)
        self.factor = torch.linalg.cholesky(scatter)

    def __call__(self, boxes: Tensor) -> Tensor:
        """(1, G) the guide to these (K, 4) boxes, with no offsets yet."""
        wanted = _places(boxes / self.patch, *self.grid)
        plain = wanted @ self.centred
        filters = torch.cat([torch.cholesky_solve(plain.T, self.factor).T, plain[:1]])
        wanted, plain = torch.cat([wanted, wanted[:1]]), torch.cat([plain, plain[:1]])
        # The ridge shrinks a response. It is scaled back, though not where the features hardly tell the places apart.
        spread = (wanted - wanted.mean(1, keepdim=True)).square().sum(1)
        filters = filters * (spread / (filters * plain).sum(1).clamp(min=1e-3))[:, None]
        biases = wanted.mean(1) - filters @ self.mean
        row = torch.cat([torch.cat([filters, biases[:, None]], 1).flatten(), torch.ones(1)])
        return F.pad(row * len(boxes) ** 0.5, (0, 5))[None]  # objects in one photo are not independent


def guide_maps(patches: Tensor, rows: Tensor) -> Tensor:
    """(features, h, w) and (K, G) -> (MAPS, h, w). A patch gets the responses of its likeliest classes."""
    guides, table = Guides.of(rows), F.pad(patches.flatten(1).T.float(), (0, 1), value=1.0)
    filters = (guides.filters / guides.weights).unflatten(1, (FILTERS, -1))
    likeliest = (table @ filters[:, :2].sum(1).T).amax(0).topk(min(MOST_GUIDING, int(rows.shape[0]))).indices
    responses = (table @ filters[likeliest].flatten(0, 1).T).unflatten(1, (-1, FILTERS)).clamp(-1.5, 1.5)
    shares = (SHARPNESS * responses[..., :2].sum(2)).softmax(1)
    mixed = (shares[..., None] * responses).sum(1)
    contrast, doubt = mixed[:, :1] - mixed[:, 0].mean(), shares @ guides.weights[likeliest].rsqrt()
    return torch.cat([mixed, contrast, doubt], 1).T.reshape(MAPS, patches.shape[1], patches.shape[2])
