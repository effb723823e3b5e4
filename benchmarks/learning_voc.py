"""VOC's incremental protocols with grow-s from scratch: the final AP50 as a share of joint training.

    python -m benchmarks.learning_voc DATA_FOLDER

A phase has every image that shows one of its classes, with their labels alone. A later phase's minutes grow with the
root of its classes. The first phase gets what is left of joint training's, and at least half.
"""

import copy
import shutil
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

import growdet
from benchmarks.common import Ledger, Row, benchmark_parser, header
from benchmarks.scoring import Scorer
from benchmarks.sets import alone, showing
from growdet.data.reading import read_dataset
from growdet.prototypes.classifier import PrototypeClassifier

JOINT_MINUTES = 20
# The number of classes after each phase.
PROTOCOLS = {"10+10": (10, 20), "15+5": (15, 20), "19+1": (19, 20), "10+5x2": (10, 12, 14, 16, 18, 20)}
WAYS = "learn", "no-memory", "fine-tuning"


def later_minutes(classes: int) -> float:
    return round(JOINT_MINUTES / 2 * (classes / 10) ** 0.5, 1)


def fine_tuned(earlier: growdet.Model, data: Path, **options) -> growdet.Model:
    """Plain training on the new labels. The old prototypes are then put back, or nothing could name an old class."""
    detector = copy.deepcopy(growdet.train(data, start=earlier.path, memory=0, **options).detector)
    old, new = earlier.detector.classifier, detector.classifier
    added = [replace(each, whitening=len(old.whitenings())) for each in new.prototypes()]
    detector.set_classifier(
        PrototypeClassifier.of(old.whitenings() + new.whitenings(), old.prototypes() + added)
    )
    detector.card = detector.card.but(classes=earlier.classes + detector.card.classes)
    return growdet.Model(detector)


class Voc:
    def __init__(self, data: Path, ledger: Ledger, time: float, seed: int) -> None:
        self.whole, self.truth = (read_dataset(data / "voc07", split=name) for name in ("trainval", "test"))
        self.classes = sorted(self.whole.classes)
        self.ledger, self.time, self.seed = ledger, time, seed

    def phase(self, start: int, stop: int) -> Path:
        return alone(
            showing(self.whole, self.classes[start:stop]), self.ledger.place(f"voc {start} to {stop}")
        )

    def score(self, model: growdet.Model, old: int) -> Row:
        metrics = Scorer(model, self.truth).metrics(model)
        each = [100 * metrics.per_class_ap50[name] for name in self.classes]
        groups = {"AP50": each, "first classes' AP50": each[:old], "later classes' AP50": each[old:]}
        by_class = {f"AP {name}": 100 * ap for name, ap in metrics.per_class.items()} if old == 20 else {}
        return {"AP": 100 * metrics.ap} | {k: float(np.mean(v)) for k, v in groups.items() if v} | by_class

    def first(self, count: int, minutes: float) -> tuple[Row, Path]:
        title = f"voc07, {count} classes, {minutes * self.time:g} minutes, seed {self.seed}"
        folder, options = (
            self.ledger.place(title) / "run",
            {"minutes": minutes * self.time, "seed": self.seed},
        )

        def train() -> Row:
            model = growdet.train(self.phase(0, count), start="scratch", out=folder, resume=True, **options)
            return self.score(model, count)

        return self.ledger.row(title, train), folder

    def later(self, counts: tuple[int, ...], way: str, first: Path, folder: Path) -> Row:
        model = growdet.load(first)
        if way != "learn":  # the file alone, away from its run's memory
            folder.mkdir(parents=True, exist_ok=True)
            model = growdet.load(shutil.copy(model.path, folder))
        for start, stop in pairwise(counts):
            minutes = later_minutes(stop - start) * self.time
            options = {"out": folder / str(stop), "minutes": minutes, "seed": self.seed, "resume": True}
            if way == "fine-tuning":
                model = fine_tuned(model, self.phase(start, stop), **options)
            else:
                memory = {"memory": 0} if way == "no-memory" else {}
                model = model.learn(self.phase(start, stop), **options, **memory)
        return self.score(model, counts[0])


def main() -> None:
    parser = benchmark_parser(__doc__, "learning", list(PROTOCOLS))
    parser.add_argument("--ways", nargs="*", choices=WAYS, default=WAYS)
    arguments = parser.parse_args()
    header(arguments.seed)
    ledger = Ledger(arguments.out)
    voc = Voc(arguments.data, ledger, arguments.time, arguments.seed)
    shares = {}
    for name in arguments.rows:
        counts = PROTOCOLS[name]
        left = JOINT_MINUTES - sum(later_minutes(stop - start) for start, stop in pairwise(counts))
        _, first = voc.first(counts[0], max(left, JOINT_MINUTES / 2))
        for way in arguments.ways:
            if way == "fine-tuning" and len(counts) > 2:
                continue
            title = f"voc07 {name}, {way}, time {arguments.time:g}, seed {arguments.seed}"
            row = ledger.row(title, partial(voc.later, counts, way, first, ledger.place(title)))
            shares[f"{name}, {way}"] = row["AP50"]
    joint, _ = voc.first(20, JOINT_MINUTES)
    for title, score in shares.items():
        print(f"{title}: {score / joint['AP50']:.1%} of joint training")


if __name__ == "__main__":
    main()
