"""PCK for landmarks that are grouped with their objects."""

import math
from collections.abc import Iterator

from growdet.data.dataset import Sample
from growdet.evaluation.matching import POINT_TOLERANCE, pair_up
from growdet.structures import Boxes, box_iou
from growdet.structures.points import group_points

SAME_LABEL = 0.95  # IoU of one label's box in two readings of it


def right_points(sample: Sample, landmarks: Boxes, found: Boxes, points: Boxes) -> Iterator[bool]:
    """For each true landmark of the sample's objects: whether its object was found, and has that point near it.

    The outline of each of `landmarks` is its object's box.
    """
    objects, landmarks = sample.boxes.objects, landmarks.objects
    if not len(objects):
        return
    partners = pair_up(found, objects, same_class=True).tolist()
    given = dict(zip(partners, group_points(found, points), strict=True))
    owners = Boxes.of([each.bounds for each in landmarks.shapes()]).clipped(
        (0, 0, sample.width, sample.height)
    )
    overlaps = box_iou(owners.xyxy, objects.xyxy)
    for label, true, overlap in zip(landmarks.labels.tolist(), landmarks.centres, overlaps, strict=True):
        if overlap[owner := int(overlap.argmax())] >= SAME_LABEL:  # --classes may have left its object out
            point = given.get(owner, {}).get(label)
            radius = POINT_TOLERANCE * float(objects.sizes[owner].max())
            yield point is not None and math.dist(point[:2], true) <= radius
