"""COCO's precision-recall curves, computed by hotcoco."""

from collections.abc import Sequence
from typing import Any

import hotcoco
import numpy as np

from growdet.data.views import Size
from growdet.evaluation.matching import MIN_IOU
from growdet.structures import Boxes, Floats, Kind, box_area, box_iou

COCO_CAP = 100  # detections per class and image


def detection_cap(truths: Sequence[Boxes]) -> int:
    """COCO's cap, unless an image has more objects of a class: then room for them and as many mistakes."""
    most = max((int(np.bincount(truth.objects.labels).max(initial=0)) for truth in truths), default=0)
    return COCO_CAP if most <= COCO_CAP else 2 * most


def box_precision(truths: Sequence[Boxes], found: Sequence[Boxes], labels: list[int], cap: int) -> Floats:
    """(10 IoUs from 0.5 to 0.95, 101 recalls, labels) precision."""
    if not labels or not any(map(len, found)):
        return np.zeros((10, 101, len(labels)))
    annotations = [
        annotation | {"image_id": image}
        for image, (truth, boxes) in enumerate(zip(truths, found, strict=True))
        for annotation in _coco_annotations(truth, boxes)
    ]
    every = Boxes.join(found)
    images = np.repeat(np.arange(len(found)), [len(boxes) for boxes in found])
    rows = np.column_stack([images, _xywh(every), every.scores, every.labels])
    results = rows[np.isin(every.labels, labels)]
    return coco_precision([(0, 0)] * len(truths), labels, annotations, results, "bbox", cap)


def coco_precision(
    sizes: Sequence[Size],
    labels: list[int],
    annotations: list[dict[str, Any]],
    results: Any,
    kind: Any,
    cap: int,
) -> Floats:
    """As `box_precision`, from COCO's records. An image's id is its place in `sizes`; `kind` is bbox or segm."""
    counted = (each for each in annotations if each["category_id"] in labels)
    coco = hotcoco.COCO(
        {
            "images": [
                {"id": n, "width": width, "height": height} for n, (width, height) in enumerate(sizes)
            ],
            "categories": [{"id": label, "name": str(label)} for label in labels],
            "annotations": [each | {"id": number} for number, each in enumerate(counted, 1)],
        }
    )
    scorer = hotcoco.COCOeval(coco, coco.load_res(results), kind)
    scorer.params.max_dets = [cap]
    scorer.params.area_rng, scorer.params.area_rng_lbl = [[0, np.inf]], ["all"]
    scorer.evaluate()
    scorer.accumulate()
    assert scorer.eval is not None
    return np.asarray(scorer.eval["precision"])[..., 0, 0]


def _coco_annotations(truth: Boxes, found: Boxes) -> list[dict[str, Any]]:
    """COCO has no "difficult", but it ignores a box whose area is out of range, and matches it by plain IoU.

    Such a box excuses one detection and VOC excuses all, so it is listed once for each detection near it.
    """
    difficult = (truth.kinds != Kind.OBJECT) & (truth.kinds != Kind.CROWD)
    copies = np.ones(len(truth), np.int64)
    copies[difficult] = (box_iou(truth.xyxy[difficult], found.xyxy) > MIN_IOU - 1e-3).sum(1)
    areas = np.where(difficult, -1, box_area(truth.xyxy))
    fields = (_xywh(truth), truth.labels, areas, truth.kinds == Kind.CROWD, copies)
    return [
        {"bbox": box, "category_id": label, "area": area, "iscrowd": int(crowd)}
        for box, label, area, crowd, count in zip(*(values.tolist() for values in fields), strict=True)
        for _ in range(count)
    ]


def _xywh(boxes: Boxes) -> Floats:
    corners = boxes.xyxy.astype(np.float64)
    return np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])
