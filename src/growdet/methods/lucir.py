"""LUCIR's losses and steps, which detectors and the classifier share."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from growdet.data.dataset import Sample, by_class
from growdet.methods.supervised import Supervised
from growdet.models.cosine import CosineLayer, cosine_layers
from growdet.models.detector import Detector
from growdet.models.heads import AtObjects
from growdet.models.yolov9 import make_cosine
from growdet.training.batches import Batch
from growdet.training.loop import Method
from growdet.training.recipe import Recipe

HARD_NEGATIVES = 2  # new classes that an old example is ranked against
IMPRINTING_BATCHES = 2  # for each class


def adaptive_weight(base: float, old_classes: int, new_classes: int) -> float:
    return base * math.sqrt(old_classes / new_classes)


def less_forget(features: Tensor, earlier: Tensor, weights: Tensor | None = None) -> Tensor:
    """The weighted mean of 1 - cosine, along dimension 1. `weights` has the other dimensions."""
    drift = 1 - F.cosine_similarity(features.float(), earlier.float())
    return drift.mean() if weights is None else (drift * weights).sum() / weights.sum().clamp(min=1e-6)


def margin_ranking(cosines: Tensor, labels: Tensor, old: int, margin: float) -> Tensor:
    """How far examples of the first `old` classes fall short of leading the nearest new ones. `cosines` is (N, C)."""
    cosines, labels = cosines[labels < old], labels[labels < old]
    rivals = cosines[:, old:].topk(min(HARD_NEGATIVES, cosines.shape[1] - old)).values
    shortfalls = F.relu(margin - cosines.gather(1, labels[:, None]) + rivals)
    return shortfalls.sum() / max(1, shortfalls.numel())


def ranking_loss(model: Detector, found: Sequence[AtObjects], old: int, margin: float) -> Tensor:
    """Margin ranking over all of a model's cosine layers."""
    cosines = [layer.cosines(each.features) for layer, each in zip(cosine_layers(model), found, strict=True)]
    return margin_ranking(torch.cat(cosines), torch.cat([each.labels for each in found]), old, margin)


def hold_vectors(model: Detector, free: Sequence[bool]) -> None:
    """Freeze the vectors of the classes that are not `free`. The optimiser decays only kernels, so they stay exact."""
    for layer in cosine_layers(model):
        layer.vectors.register_hook(layer.vectors.new_tensor(free)[:, None].mul)


def _plain_batches(recipe: Recipe, samples: Sequence[Sample]) -> Iterator[Batch]:
    """The images as prediction sees them. Of tiles, only those that show an object."""
    by_size = defaultdict(list)
    for view in (view for sample in samples for view in recipe.rule.views(sample)):
        if not recipe.rule.tile or len(view.target().boxes.objects):
            by_size[view.size].append(view)
    for size, views in by_size.items():
        for start in range(0, len(views), count := recipe.batch_size(size)):
            yield recipe.loader.load(views[start : start + count])


@torch.no_grad()
def features_at_objects(model: Detector, recipe: Recipe, samples: Sequence[Sample]) -> list[AtObjects]:
    """For each class layer, in images as prediction sees them. Empty for a head with no use for them."""
    batches = []
    for batch in _plain_batches(recipe, samples):
        with recipe.run.device.autocast():
            outputs = model.eval()(batch.images).outputs
        batches.append(model.head.at_objects(outputs, batch.targets()))
    return [
        AtObjects(torch.cat(features).float(), torch.cat(labels), torch.stack(usual).float().mean(0))
        for features, labels, usual in (zip(*layer, strict=True) for layer in zip(*batches, strict=True))
    ]


def unit_means(found: AtObjects, classes: int) -> Tensor:
    """(C, width) the direction of each class's mean unit feature; zero for a class with none."""
    sums = found.features.new_zeros(classes, found.features.shape[1])
    return F.normalize(sums.index_add_(0, found.labels, F.normalize(found.features)))


@torch.no_grad()
def imprint(recipe: Recipe, old: int) -> None:
    """Point the new classes' vectors at their examples. YOLOv9's linear layers become cosine ones first."""
    model = recipe.model
    swapping = model.family.turns_cosine and not cosine_layers(model)
    if not swapping and not cosine_layers(model):
        return
    showing = by_class(recipe.dataset.labelled)
    count = IMPRINTING_BATCHES * recipe.batch_size((recipe.rule.size,) * 2)
    chosen = dict.fromkeys(s for samples in showing.values() for s in samples[:: len(samples) // count + 1])
    found = features_at_objects(model, recipe, list(chosen))
    if swapping:
        make_cosine(model)
    for layer, each in zip(cosine_layers(model), found, strict=True):
        length = layer.vectors[:old].norm(dim=1).mean()
        if swapping:  # the scale that keeps logits as large as they were
            sizes = layer.lifted(each.features if len(each.labels) else each.usual[None]).norm(dim=1)
            layer.log_scale.copy_((length * sizes.mean()).log())
        for label in range(old, len(layer.vectors)):
            own = each.features[each.labels == label]
            layer.vectors[label] = length * F.normalize(_direction(layer, own, each.usual), dim=0)


def _direction(layer: CosineLayer, features: Tensor, usual: Tensor) -> Tensor:
    if not layer.lift:
        return F.normalize(features).mean(0) if len(features) else -usual
    if not len(features):  # this level never sees the class
        return -layer.lifted(usual[None])[0]
    # A detector's features share much with its background. The logit is 0 at the examples, and falls towards it.
    direction = features.mean(0) - usual
    return torch.cat([direction, -(direction @ features.mean(0))[None] / layer.lift])


class Balancing(Method):
    """Class-balanced fine-tuning: `lesson` is fed the memory, and only the class vectors change, old ones too."""

    pace = 0.1

    def __init__(self, lesson: Supervised) -> None:
        self.lesson, self.name, self.model, self.ema = lesson, lesson.name, lesson.model, lesson.ema
        self.model.requires_grad_(False)
        for vectors in self.parameters():
            vectors.requires_grad_()

    def parameters(self) -> list[nn.Parameter]:
        return [layer.vectors for layer in cosine_layers(self.model)]

    def begin(self) -> None:
        self.model.eval()

    def losses(self, step: int, progress: float) -> dict[str, Tensor]:
        return self.lesson.losses(step, progress)
