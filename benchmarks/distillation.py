"""A yolov9-t from scratch, taught by a default grow-s: its share of the teacher's AP, and its speed.

python -m benchmarks.distillation DATA_FOLDER
"""

import time
from functools import partial
from pathlib import Path

import growdet
from benchmarks.accuracy import default_run
from benchmarks.common import Ledger, Row, benchmark_parser, growdet_command, header
from benchmarks.sets import TASKS

MINUTES = {"bccd": 20, "road_signs": 60}


def milliseconds(run: Path, images: list[Path]) -> float:
    """From file to boxes, once the model is warm."""
    model = growdet.load(run)
    list(model.predict(images))
    began = time.perf_counter()
    list(model.predict(images))
    return 1000 * (time.perf_counter() - began) / len(images)


def distil(name: str, data: Path, teacher: Path, folder: Path, minutes: float, seed: int) -> Row:
    student = ["--model", "yolov9-t", "--from", "scratch", "--no-pgi", "--minutes", minutes, "--seed", seed]
    words = ["train", teacher / "data", "--teacher", teacher / "run", *student, "--out", folder / "run"]
    cost = growdet_command(*words, log=folder / "train.log")
    images = [sample.path for sample in TASKS[name].read(data).samples[:40]]
    speeds = {
        "ms": milliseconds(folder / "run", images),
        "teacher's ms": milliseconds(teacher / "run", images),
    }
    return cost | TASKS[name].score(folder / "run", data) | speeds


def main() -> None:
    parser = benchmark_parser(__doc__, "accuracy", list(MINUTES))  # the teachers are that benchmark's runs
    parser.add_argument("--teacher-minutes", type=float, default=10)
    arguments = parser.parse_args()
    data, seed, ledger = arguments.data, arguments.seed, Ledger(arguments.out)
    header(seed)
    for name in arguments.rows:
        teacher, folder = default_run(ledger, name, data, arguments.teacher_minutes, seed)
        minutes = MINUTES[name] * arguments.time
        title = f"{name} student, {minutes:g} minutes, seed {seed}"
        student = ledger.row(title, partial(distil, name, data, folder, ledger.place(title), minutes, seed))
        print(f"{student['AP'] / teacher['AP']:.1%} of the teacher's AP")


if __name__ == "__main__":
    main()
