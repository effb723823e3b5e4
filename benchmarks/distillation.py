"""`distill` on the suite: the student's share of its teacher's AP on `val`, and how much faster it is.

    python -m benchmarks.suite DATA_FOLDER --minutes 1.5
    python -m benchmarks.distillation DATA_FOLDER --teacher-minutes 1.5

pool: the rest of `train/` is given with no labels. few: the student has the teacher's own photos and no others.
alone: the same student on those photos, with no teacher.
"""

import statistics
import time
from functools import partial
from pathlib import Path

import growdet
from benchmarks.common import Ledger, Row, benchmark_parser, growdet_command, header
from benchmarks.suite import SETS
from growdet.models.catalog import MOBILE

TIMED_IMAGES = 5


def milliseconds(model: growdet.Model, images: list[Path]) -> float:
    """From file to boxes, once the model is warm."""
    list(model.predict(images))
    began = time.perf_counter()
    list(model.predict(images))
    return 1000 * (time.perf_counter() - began) / len(images)


def distil(way: str, data: Path, teacher: Path, out: Path, minutes: float, seed: int) -> Row:
    words = {
        "pool": ["distill", teacher, *sorted(data.glob("train/*.webp"))],
        "few": ["distill", teacher],
        "alone": ["train", data / "train/few.json", "--model", MOBILE, "--no-pgi"],
    }[way]
    growdet_command(*words, "--minutes", minutes, "--seed", seed, "--out", out / "run", log=out / "log.txt")
    student = growdet.load(out / "run")
    row = {"AP": 100 * student.eval(data / "val/annotations.json").ap, "pixels": student.card.input.size}
    if way == "pool":
        images = sorted(data.glob("val/*.webp"))[:TIMED_IMAGES]
        row |= {
            "ms": milliseconds(student, images),
            "teacher's ms": milliseconds(growdet.load(teacher), images),
        }
    return row


def main() -> None:
    parser = benchmark_parser(__doc__, "suite", ["pool", "few", "alone"])
    parser.add_argument("--minutes", type=float, default=6)
    parser.add_argument("--teacher-minutes", type=float, default=1.5)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    arguments = parser.parse_args()
    seed, ledger = arguments.seed, Ledger(arguments.out)
    header(seed)
    for way in arguments.rows:
        students, teachers = [], []
        for name in arguments.sets:
            taught = f"{name}, {arguments.teacher_minutes:g} minutes, seed {seed}"
            title = f"student {way} {name}, {arguments.minutes:g} minutes, seed {seed}"
            places = arguments.data / "suite" / name, ledger.place(taught) / "run", ledger.place(title)
            teachers.append(ledger.read(taught)["ap"])
            students.append(ledger.row(title, partial(distil, way, *places, arguments.minutes, seed))["AP"])
        print(
            f"{way}, mean AP: {statistics.mean(students):.1f}, {sum(students) / sum(teachers):.0%} of the teacher's"
        )


if __name__ == "__main__":
    main()
