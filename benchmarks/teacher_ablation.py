"""Efficient Teacher's ablation at CPU scale: a narrow dense-r18 on voc07 labelled10, with 1,000 unlabelled images.

    python -m benchmarks.teacher_ablation DATA_FOLDER

Every arm goes on from one burn-in, for the same number of steps.
"""

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

import growdet
from benchmarks.common import Ledger, Row, benchmark_parser, header
from benchmarks.sets import TASKS, alone, some
from growdet.api.runs import open_run, plan_run, read_data
from growdet.methods import pseudo
from growdet.methods.supervised import Supervised
from growdet.methods.teacher_student import TeacherStudent
from growdet.models import catalog
from growdet.structures import Boxes, Kind
from growdet.training.loop import Loop
from growdet.training.plan import Budget
from growdet.training.recipes import recipe_for

TASK, POOL, WIDTH, SIZE = TASKS["voc07-10"], 1_000, 64, 192
BURN_IN_EPOCHS, ARM_EPOCHS = 96, 32


class FixedPla(TeacherStudent):
    low, high = 0.1, 0.6

    def sort_out(self, found: Sequence[Boxes]) -> list[Boxes]:
        self.thresholds = pseudo.Thresholds(*np.tile([[self.low], [self.high]], len(self.model.card.classes)))
        return [self.thresholds.assign(boxes) for boxes in found]


class HardThreshold(FixedPla):
    low = high = 0.3


class UncertainIgnored(FixedPla):
    def sort_out(self, found: Sequence[Boxes]) -> list[Boxes]:
        return [
            replace(
                boxes, kinds=np.where(boxes.kinds == Kind.UNCERTAIN, np.int8(Kind.DIFFICULT), boxes.kinds)
            )
            for boxes in super().sort_out(found)
        ]


ARMS = {
    "alone": None,
    "hard": HardThreshold,
    "ignored": UncertainIgnored,
    "PLA": FixedPla,
    "full": TeacherStudent,
}


def burn_in(data: Path, folder: Path, epochs: int, seed: int) -> Row:
    labelled = TASK.read(data)
    start = catalog.build_named("dense-r18", labelled.classes, width=WIDTH)
    start.backbone.load_pretrained()
    growdet.Model(start).save(folder / "start.safetensors", overwrite=True)
    options = {"imgsz": SIZE, "epochs": epochs, "seed": seed, "memory": 0, "resume": True}
    growdet.train(
        alone(labelled, folder / "data"), start=folder / "start.safetensors", out=folder / "run", **options
    )
    return TASK.score(folder / "run", data)


def arm(name: str, data: Path, first: Path, folder: Path, epochs: int, seed: int) -> Row:
    options = {"verb": "train", "data": first / "data", "imgsz": SIZE, "epochs": epochs, "seed": seed}
    settings, run = plan_run(folder / "run", options | {"resume": True})
    dataset = read_data(settings, run, []).training
    open_run(settings, run, dataset)
    model = run.device.place(copy.deepcopy(growdet.load(first / "run").detector))
    recipe = recipe_for(model, dataset, settings, run)
    method = Supervised(model, recipe.batches(dataset.labelled, Budget(), stream=2))
    if teacher := ARMS[name]:
        pool = [replace(sample, target=None) for sample in some(TASK.others(data), POOL, seed).samples]
        method = teacher(method, recipe, *recipe.pool_source(pool, Budget()), burn_in=name == "full")
    run.save(Loop(method, recipe.schedule(Budget()), run).fit())
    return TASK.score(folder / "run", data)


def main() -> None:
    arguments = benchmark_parser(__doc__, "teacher", list(ARMS)).parse_args()
    data, seed, ledger = arguments.data, arguments.seed, Ledger(arguments.out)
    header(seed)
    before, epochs = (max(1, round(count * arguments.time)) for count in (BURN_IN_EPOCHS, ARM_EPOCHS))
    title = f"burn-in, {before} epochs, seed {seed}"
    first = ledger.place(title)
    ledger.row(title, partial(burn_in, data, first, before, seed))
    for name in arguments.rows:
        title = f"{name}, {epochs} epochs, seed {seed}"
        ledger.row(title, partial(arm, name, data, first, ledger.place(title), epochs, seed))


if __name__ == "__main__":
    main()
