"""From a photo's boxes to the guides of its classes."""

import math
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from growdet.data.dataset import Dataset, Sample, by_class
from growdet.data.views import View
from growdet.inference.feature_cache import FeatureCache
from growdet.models.card import MAX_DETECTIONS
from growdet.models.guided import guided_locator
from growdet.models.ops import box_sides, pairwise_iou
from growdet.prototypes.guides import FilterFit, Guides
from growdet.structures import Boxes

LEAST_VISIBLE, LEAST_SIDE = 0.5, 2  # of an object that guides: its share in the view, and pixels
LEAST_OBJECTNESS, MATCHING_IOU = 0.05, 0.4  # of a proposal whose offsets from an example count
# Of a class. Each costs a pass of the guided locator, and more only average the filters further.
MOST_PHOTOS = 24


def guiding_photos(dataset: Dataset, trained: Container[str]) -> dict[Sample, list[int]]:
    """The labels that each photo is to give a guide to. The `trained` classes need none."""
    chosen = defaultdict(list)
    for label, showing in by_class(dataset.samples).items():
        if dataset.classes[label] not in trained:
            for sample in showing[:: math.ceil(len(showing) / MOST_PHOTOS)]:
                chosen[sample].append(label)
    return chosen


def shown_objects(view: View) -> Boxes:
    placed = (piece.place(piece.sample.boxes.objects) for piece in view.pieces)
    return Boxes.join(
        [own[(seen > LEAST_VISIBLE) & (own.sizes.min(1) >= LEAST_SIDE)] for own, seen in placed]
    )


def _offsets(guide: Tensor, examples: Tensor, view: View, cache: FeatureCache) -> Tensor:
    """(N, 4) from the guided locator's boxes to those examples that it finds. People draw boxes tight or loose."""
    device = cache.device.torch_device
    with torch.no_grad(), cache.device.autocast():
        (found,) = guided_locator(device)(
            *cache.inputs([view]), guide.to(device), LEAST_OBJECTNESS, MAX_DETECTIONS
        )
    boxes = found.boxes.cpu()
    if not len(boxes):
        return boxes
    scores, rows = ((pairwise_iou(examples, boxes) > MATCHING_IOU) * found.objectness.cpu()).max(1)
    return ((examples - boxes[rows]) / box_sides(boxes[rows]))[scores > 0]


def guides_from(views: Iterable[View], labels: Sequence[int], cache: FeatureCache) -> dict[int, Tensor]:
    """For each of the `labels` that the views show. None depends on which other classes are labelled."""
    guides = defaultdict(list)
    for view in views:
        objects = shown_objects(view)
        if shown := np.intersect1d(objects.labels, labels).tolist():
            fit = FilterFit(cache[view].features[0], cache.patch)
            for label in shown:
                examples = torch.from_numpy(objects.xyxy[objects.labels == label])
                guide = fit(examples)
                guides[label].append(Guides.of(guide).with_offsets(_offsets(guide, examples, view, cache)))
    return {label: torch.stack(parts).sum(0).half() for label, parts in guides.items()}
