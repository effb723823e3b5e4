"""Does a model say truly how good it is, and stay silent on what it was not taught?

    python -m benchmarks.suite DATA_FOLDER --minutes 1.5
    python -m benchmarks.estimate DATA_FOLDER --minutes 1.5

suite: for each model that `benchmarks.suite` made, its estimate beside its AP on `val`, its F1 at its own threshold
and at the best single one, and the share of photos of the other sets in which it finds anything, before and after
it enrols the first class of the next set.
untaught: every third class is left out of training. Of its objects in the scored split, the share that get a name.
audit: a tenth of the boxes of a full list are deleted or renamed. The share found among twice as many suspects.
"""

import statistics
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

import growdet
from benchmarks.common import Ledger, Row, benchmark_parser, header
from benchmarks.suite import SETS
from growdet.data.dataset import Dataset
from growdet.data.reading import read_dataset
from growdet.data.writing import write_dataset
from growdet.evaluation.metrics import evaluate
from growdet.structures import Boxes, Target, box_iou

OTHER_SCENES = "thermal", "waste"  # their `val` is unlike their `train`, which no estimate can know
FOREIGN_PHOTOS = 2  # of each other set
UNTAUGHT = {  # the few list, and the scored split
    "road_signs": ("road_signs/few.yaml",) * 2,
    "aquarium": ("aquarium/few.yaml",) * 2,
    "cube": ("suite/cube/train/few.json", "suite/cube/val/annotations.json"),
}


def found_in(model: growdet.Model, dataset: Dataset, conf: float | None = None) -> list[Boxes]:
    return [
        each.boxes
        for each in model.predict([sample.path for sample in dataset.samples], conf=conf, engine="torch")
    ]


def suite_row(data: Path, name: str, run: Path) -> Row:
    suite, model = data / "suite", growdet.load(run)
    scored = read_dataset(suite / name / "val/annotations.json").with_classes(model.classes)
    truths, found = [sample.boxes for sample in scored.samples], found_in(model, scored, 0.001)
    ap, (low, high) = evaluate(truths, found, model.classes, 0.5).ap, model.card.estimate.ap_range

    def f1(threshold: float) -> float:
        """Of the boxes that `predict` gives."""
        counts = evaluate(truths, found, model.classes, threshold, nested=model.card.nested_labels).counts
        return 200 * counts.hits / (2 * counts.hits + counts.misses + counts.false_alarms)

    def firing(model: growdet.Model, *own: str) -> float:
        others = [
            sorted((suite / each / "val").glob("*.webp"))[:FOREIGN_PHOTOS] for each in SETS if each not in own
        ]
        model = growdet.load(model, engine="torch")  # the photos have too many shapes to compile
        return 100 * np.mean(
            [len(each) > 0 for each in model.predict([path for paths in others for path in paths])]
        )

    following = SETS[(SETS.index(name) + 1) % len(SETS)]
    examples = suite / following / "train/few.json"
    grown = model.enroll(examples, classes=read_dataset(examples).classes[:1])
    return {
        "AP": 100 * ap,
        "estimate": 100 * model.card.estimate.ap,
        "distance": 100 * abs(model.card.estimate.ap - ap),
        "range width": 100 * (high - low),
        "in range": float(low <= ap <= high),
        "F1": f1(model.card.threshold),
        "best F1": max(map(f1, np.arange(0.075, 0.95, 0.025))),
        "foreign": firing(model, name),
        "foreign after enroll": firing(grown, name, following),
    }


def untaught_row(data: Path, name: str, out: Path, minutes: float, seed: int) -> Row:
    few, scored = (data / path for path in UNTAUGHT[name])
    training = read_dataset(few)
    taught = [each for index, each in enumerate(training.classes) if index % 3 != 2]
    write_dataset(
        {"train": training.with_classes(taught)}, "coco", out / "data", overwrite=True
    )  # with no `val`
    model = growdet.train(out / "data", out=out / "run", minutes=minutes, seed=seed, overwrite=True)
    dataset = read_dataset(scored, purpose="eval").with_classes(
        list(dict.fromkeys(model.classes + training.classes))
    )
    found, named, truths = found_in(model, dataset), [], []
    for sample, boxes in zip(dataset.samples, found, strict=True):
        left_out = sample.boxes.labels >= len(taught)
        named += list(box_iou(sample.boxes.xyxy[left_out], boxes.xyxy).max(1, initial=0) >= 0.5)
        truths.append(sample.boxes[~left_out])
    recall = evaluate(truths, found, model.classes, 0).recall
    return {"named": int(sum(named)), "untaught objects": len(named), "recall of the rest": 100 * recall}


def audit_row(data: Path, name: str, out: Path, minutes: float, seed: int) -> Row:
    dataset, rng = read_dataset(data / "suite" / name / "train/annotations.json"), np.random.default_rng(seed)
    count, samples, planted = len(dataset.classes), [], []
    for sample in dataset.samples:
        boxes, draws = sample.boxes, rng.random(len(sample.boxes))
        renamed = (draws < 0.05) & (count > 1)
        deleted = (draws < 0.1) & ~renamed
        labels = (boxes.labels + renamed * rng.integers(1, max(2, count), len(boxes))) % count
        samples.append(replace(sample, target=Target(replace(boxes, labels=labels)[~deleted])))
        for kind, rows in ("missing", deleted), ("wrong_class", renamed):
            planted += [(sample.path.name, kind, box) for box in boxes.xyxy[rows]]
    write_dataset({"train": replace(dataset, samples=samples)}, "coco", out / "data", overwrite=True)
    suspects = growdet.check(out / "data", audit=True, minutes=minutes).suspects[: 2 * len(planted)]
    found = [
        any(
            (each.image.name, each.kind) == (image, kind) and box_iou(box[None], np.array([each.box])) >= 0.5
            for each in suspects
        )
        for image, kind, box in planted
    ]
    return {"planted": len(planted), "found": 100 * np.mean(found)}


def main() -> None:
    parser = benchmark_parser(__doc__, "suite", ["suite", "untaught", "audit"])
    parser.add_argument("--minutes", type=float, default=1.5)
    parser.add_argument("--sets", nargs="+", choices=[*SETS, *UNTAUGHT], default=[*SETS, *UNTAUGHT])
    arguments = parser.parse_args()
    header(arguments.seed)
    data, ledger, way = (
        arguments.data,
        Ledger(arguments.out),
        f"{arguments.minutes:g} minutes, seed {arguments.seed}",
    )
    for kind in arguments.rows:
        rows = {}
        for name in (each for each in (UNTAUGHT if kind == "untaught" else SETS) if each in arguments.sets):
            title = f"{kind} {name}, {way}"
            if kind == "suite":
                compute = partial(suite_row, data, name, ledger.place(f"{name}, {way}") / "run")
            else:
                measure = untaught_row if kind == "untaught" else audit_row
                compute = partial(measure, data, name, ledger.place(title), arguments.minutes, arguments.seed)
            rows[name] = ledger.row(title, compute)
        for key in next(iter(rows.values()), ()):
            counted = [
                row[key]
                for n, row in rows.items()
                if n not in OTHER_SCENES or key not in ("distance", "in range")
            ]
            if counted:
                print(f"{kind}, mean {key}: {statistics.mean(counted):.2f}")


if __name__ == "__main__":
    main()
