"""COCO's average precision for masks."""

from collections.abc import Sequence
from typing import Any

import hotcoco
import numpy as np
from numpy.typing import NDArray

from growdet.data import rle
from growdet.data.dataset import Sample
from growdet.evaluation.coco import coco_precision
from growdet.evaluation.matching import MIN_IOU
from growdet.structures import Boxes, Floats, Kind, Outline


def could_match(sample: Sample, found: Boxes) -> NDArray[np.bool_]:
    """Which detections need an outline. Any other is a false alarm, whichever outline it has inside its box."""
    truth = sample.boxes
    if not (len(truth) and len(found)):
        return np.zeros(len(found), bool)
    reach = [Outline.of_box(box) for box in found.xyxy + np.array([-1, -1, 1, 1])]  # a pixel for rounding
    # As crowds, the boxes give the share of each true mask that they cover, which no IoU can exceed.
    covered = hotcoco.mask.iou(_masks(sample, truth.shapes()), _masks(sample, reach), [1] * len(found))
    enough = np.where(_ignored(truth)[:, None], covered > 0, covered >= MIN_IOU)
    return np.asarray((enough & (truth.labels[:, None] == found.labels)).any(0))


def mask_ap(samples: Sequence[Sample], found: Sequence[Boxes], cap: int) -> dict[str, float]:
    """Over the classes that have an outlined object. `cap` limits the detections per class and image."""
    truths: list[dict[str, Any]] = []
    results: list[dict[str, Any]] = []
    for image, (sample, boxes) in enumerate(zip(samples, found, strict=True)):
        pairs = zip(_records(image, sample, sample.boxes), _ignored(sample.boxes).tolist(), strict=True)
        truths += [record | {"iscrowd": int(ignored)} for record, ignored in pairs]
        scored = zip(_records(image, sample, boxes), boxes.scores.tolist(), strict=True)
        results += [record | {"score": score} for record, score in scored]
    labels = {record["category_id"] for record in truths if not record["iscrowd"]}
    by_iou: Floats = np.zeros(10)  # from 0.5 to 0.95
    if results := [record for record in results if record["category_id"] in labels]:
        sizes = [(sample.width, sample.height) for sample in samples]
        by_iou = coco_precision(sizes, sorted(labels), truths, results, "segm", cap).mean((1, 2))
    return {"mask_ap": float(by_iou.mean()), "mask_ap50": float(by_iou[0]), "mask_ap75": float(by_iou[5])}


def _ignored(truth: Boxes) -> NDArray[np.bool_]:
    """An object with no outline counts as a crowd that fills its box: neither found nor missed."""
    return (truth.kinds != Kind.OBJECT) | np.array([each is None for each in truth.each_outline()], bool)


def _masks(sample: Sample, outlines: Sequence[Outline]) -> list[rle.Rle]:
    return [rle.encode(outline, sample.width, sample.height) for outline in outlines]


def _records(image: int, sample: Sample, boxes: Boxes) -> list[dict[str, Any]]:
    return [
        {"image_id": image, "category_id": label, "segmentation": mask, "area": hotcoco.mask.area(mask)}
        for label, mask in zip(boxes.labels.tolist(), _masks(sample, boxes.shapes()), strict=True)
    ]
