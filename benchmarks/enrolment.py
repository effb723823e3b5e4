"""AP of classes that are enrolled with no gradient, as the mean over five draws of the examples.

    python -m benchmarks.enrolment DATA_FOLDER

The voc07 and coco80 rows first train a locator from scratch on the other classes.
"""

from functools import partial
from pathlib import Path

import numpy as np

import growdet
from benchmarks.common import Ledger, Row, benchmark_parser, header
from benchmarks.scoring import Scorer
from benchmarks.sets import TASKS, alone, showing
from growdet.data.reading import read_dataset

DRAWS, MINUTES = 5, 10
VOC_NOVEL = ["bird", "bus", "cow", "motorbike", "sofa"]  # split 1
COCO_NOVEL = (  # the classes of VOC
    "airplane,bicycle,bird,boat,bottle,bus,car,cat,chair,cow,dining table,dog,horse,motorcycle,person,"
    "potted plant,sheep,couch,train,tv"
)
PROTOCOLS = {"voc07": (VOC_NOVEL, "trainval", "test"), "coco80": (COCO_NOVEL.split(","), "train", "val")}


def protocol(name: str, data: Path, folder: Path, minutes: float, seed: int) -> Row:
    novel, training, scored = PROTOCOLS[name]
    whole = read_dataset(data / name, split=training)
    known = alone(showing(whole, [each for each in whole.classes if each not in novel]), folder / "known")
    model = growdet.train(
        known, start="scratch", out=folder / "run", minutes=minutes, seed=seed, memory=0, resume=True
    )
    score, row = Scorer(model, read_dataset(data / name, purpose="eval", split=scored, classes=novel)), {}
    for shots in 1, 5, 10:
        options = {"split": training, "classes": novel, "shots": shots}
        draws = [score(model.enroll(data / name, seed=seed + draw, **options)) for draw in range(DRAWS)]
        row |= {f"{key} at {shots}": float(np.mean([draw[key] for draw in draws])) for key in draws[0]}
    return row


def into_base(name: str, data: Path) -> Row:
    """Every box of the few list is an example, so there is one draw."""
    task, base = TASKS[name], growdet.load("base")
    truth = read_dataset(data / task.whole, purpose="eval", split=task.scored_split)
    return Scorer(base, truth)(base.enroll(data / task.training, split=task.split))


def main() -> None:
    arguments = benchmark_parser(
        __doc__, "enrolment", ["aquarium-few", "road_signs-few", *PROTOCOLS]
    ).parse_args()
    data, seed, minutes, ledger = (
        arguments.data,
        arguments.seed,
        MINUTES * arguments.time,
        Ledger(arguments.out),
    )
    header(seed)
    for name in arguments.rows:
        if name in PROTOCOLS:
            title = f"{name}, {minutes:g} minutes, seed {seed}"
            ledger.row(title, partial(protocol, name, data, ledger.place(title), minutes, seed))
        else:
            ledger.row(f"base and {name}", partial(into_base, name, data))


if __name__ == "__main__":
    main()
