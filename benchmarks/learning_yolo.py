"""A yolov9-t learns road_signs in two halves of its classes: how much of the first half's AP it keeps.

python -m benchmarks.learning_yolo DATA_FOLDER
"""

import shutil
from functools import partial
from pathlib import Path

import numpy as np

import growdet
from benchmarks.common import Ledger, Row, benchmark_parser, header
from benchmarks.sets import TASKS, alone, showing
from growdet.data.dataset import Dataset

TASK, FIRST_MINUTES, LATER_MINUTES = TASKS["road_signs"], 20, 10


def scored(model: growdet.Model, data: Path, old: list[str]) -> Row:
    each = model.eval(data / TASK.whole, classes=model.classes).per_class
    halves = {
        "old AP": [ap for c, ap in each.items() if c in old],
        "new AP": [ap for c, ap in each.items() if c not in old],
    }
    return {name: 100 * float(np.mean(values)) for name, values in halves.items() if values}


def first_half(whole: Dataset, old: list[str], data: Path, folder: Path, **options) -> Row:
    training = alone(showing(whole, old), folder / "data")
    return scored(
        growdet.train(training, model="yolov9-t", start="scratch", out=folder / "run", **options), data, old
    )


def second_half(
    way: str, whole: Dataset, old: list[str], data: Path, first: Path, folder: Path, **options
) -> Row:
    new = showing(whole, [name for name in whole.classes if name not in old])
    options["out"] = folder / "run"
    if way == "fine-tuning":  # the old classes keep their rows, and have no labels
        size = growdet.load(first).card.input.size
        model = growdet.train(
            alone(new.with_classes(whole.classes), folder / "data"), start=first, imgsz=size, **options
        )
    elif way == "no-memory":
        training = alone(new, folder / "data")
        model = growdet.learn(shutil.copy(first / "model.safetensors", folder), training, memory=0, **options)
    else:
        model = growdet.learn(first, alone(new, folder / "data"), **options)
    return scored(model, data, old)


def main() -> None:
    arguments = benchmark_parser(__doc__, "learning", ["learn", "no-memory", "fine-tuning"]).parse_args()
    data, ledger, whole = arguments.data, Ledger(arguments.out), TASK.read(arguments.data)
    header(arguments.seed)
    old, setting = whole.classes[::2], f"time {arguments.time:g}, seed {arguments.seed}"
    options, title = {"seed": arguments.seed, "resume": True}, f"road_signs, first half, {setting}"
    first, minutes = ledger.place(title), FIRST_MINUTES * arguments.time
    before = ledger.row(title, partial(first_half, whole, old, data, first, minutes=minutes, **options))
    for way in arguments.rows:
        title, minutes = f"road_signs, second half, {way}, {setting}", LATER_MINUTES * arguments.time
        learn = partial(
            second_half, way, whole, old, data, first / "run", ledger.place(title), minutes=minutes
        )
        print(f"kept: {ledger.row(title, partial(learn, **options))['old AP'] / before['old AP']:.1%}")


if __name__ == "__main__":
    main()
