"""Outlines from true boxes: their IoU with the labelled polygons, the angle of their long axis, and their time.

python -m benchmarks.masks DATA          DATA holds the suite's folders, or suite/
python -m benchmarks.masks DATA --split train --images 10          a sample, for choosing settings
"""

import json
import time
from functools import partial
from pathlib import Path

import hotcoco
import numpy as np

from benchmarks.common import Ledger, Row, benchmark_parser, header
from growdet.data import rle
from growdet.data.dataset import Sample
from growdet.data.images import read_image
from growdet.data.reading import read_dataset
from growdet.inference.masks.outliner import SMALL, Outliner, load_outliner
from growdet.structures import Boxes, Outline

ROWS = "snacks", "potholes", "bolts", "fabric", "tubes", "time"


def chosen(folder: Path, count: int | None, seed: int) -> list[Sample]:
    samples = read_dataset(folder / "annotations.json", outlines=True).samples
    return [samples[index] for index in np.random.default_rng(seed).permutation(len(samples))[:count]]


def mask_iou(sample: Sample, first: Outline, second: Outline) -> float:
    one, other = (rle.encode(each, sample.width, sample.height) for each in (first, second))
    return hotcoco.mask.iou([one], [other], [0]).item()


def overlap(outliner: Outliner, samples: list[Sample]) -> Row:
    """Over the objects that have a polygon."""
    rows = []
    for sample in samples:
        boxes = sample.boxes[np.array([each is not None for each in sample.boxes.outlines], bool)]
        found = outliner(read_image(sample.path), boxes)
        for box, true, own in zip(boxes.xyxy, boxes.outlines, found.outlines, strict=True):
            ious = [mask_iou(sample, true, each) for each in (own, Outline.of_box(box))]
            rows.append([*ious, own.origin == "box"])
    iou, filled, replaced = np.mean(rows, 0).tolist()
    return {
        "objects": len(rows),
        "mask IoU": iou,
        "a filled box": filled,
        "share replaced by the box": replaced,
    }


def long_axis(outliner: Outliner, folder: Path, samples: list[Sample]) -> Row:
    """Against the line from each object's first keypoint to its second."""
    annotations, errors = json.loads((folder / "annotations.json").read_bytes())["annotations"], []
    for sample in samples:
        own = [each for each in annotations if each["image_id"] == sample.image_id]
        boxes = Boxes.of([(x, y, x + width, y + height) for x, y, width, height in (a["bbox"] for a in own)])
        for annotation, outline in zip(own, outliner(read_image(sample.path), boxes).outlines, strict=True):
            x1, y1, _, x2, y2, _ = annotation["keypoints"]
            apart = outline.rotated_box.degrees - np.degrees(np.arctan2(y2 - y1, x2 - x1))
            errors.append(abs((apart + 90) % 180 - 90))
    return {
        "objects": len(errors),
        "median degrees": np.median(errors),
        "90th centile": np.percentile(errors, 90),
    }


def speed(outliner: Outliner, sample: Sample) -> Row:
    """Ten objects in one picture: large ones, small ones, and the slowest mixture. Each is the best of three."""
    import torch
    from transformers import Sam2Model, Sam2Processor

    from growdet.inference.masks.sam import REPO
    from growdet.models.hub import REVISIONS

    model, processor = (
        each.from_pretrained(REPO, revision=REVISIONS[REPO]) for each in (Sam2Model, Sam2Processor)
    )
    picture = read_image(sample.path)
    small = sample.boxes[sample.boxes.sizes.max(1) < SMALL * max(picture.size)][:10]
    large = Boxes.of(np.hstack([small.centres - 80, small.centres + 80])).clipped((0, 0, *picture.size))

    def library() -> None:
        inputs = processor(images=picture, input_boxes=[small.xyxy.tolist()], return_tensors="pt")
        with torch.inference_mode():
            masks = model(**inputs, multimask_output=False).pred_masks
        processor.post_process_masks(masks, inputs["original_sizes"])

    def seconds(call) -> float:
        began = time.process_time()
        call()
        return time.process_time() - began

    cases = {"large": large, "small": small, "mixed": Boxes.join([large[:1], small[1:]])}
    calls = {"library": library} | {name: partial(outliner, picture, boxes) for name, boxes in cases.items()}
    best = dict(zip(calls, np.min([list(map(seconds, calls.values())) for _ in range(3)], 0), strict=True))
    return {f"{name} CPU seconds": value for name, value in best.items()} | {
        f"{name} over library": best[name] / best["library"] for name in cases
    }


def main() -> None:
    parser = benchmark_parser(__doc__, "masks", ROWS)
    parser.add_argument("--split", default="val")
    parser.add_argument("--images", type=int, help="only so many of each set")
    parser.add_argument("--precision", choices=["float32", "bfloat16"])
    options = parser.parse_args()
    suite = options.data / "suite" if (options.data / "suite").is_dir() else options.data
    outliner = load_outliner("cpu", options.precision)
    header(options.seed)

    def measure(name: str) -> Row:
        if name == "time":
            return speed(outliner, max(chosen(suite / "bolts/train", None, 0), key=lambda s: len(s.boxes)))
        samples = chosen(folder := suite / name / options.split, options.images, options.seed)
        return long_axis(outliner, folder, samples) if name == "tubes" else overlap(outliner, samples)

    for name in options.rows:
        title = f"{name}, {options.split}, {options.images or 'all'} images, {outliner.sam.device.precision}"
        Ledger(options.out).row(title, partial(measure, name))


if __name__ == "__main__":
    main()
