"""The gain from an unlabelled pool, before any fallback, over labels alone for a third of the time and for all of it.

python -m benchmarks.unlabelled DATA_FOLDER
"""

from functools import partial
from pathlib import Path

from benchmarks.accuracy import default_run
from benchmarks.common import Ledger, Row, benchmark_parser, growdet_command, header
from benchmarks.sets import TASKS, alone
from growdet.files import write_atomic
from growdet.methods.semi_supervised import ALONE_FILE, POOLED_FILE

MINUTES = 20
# The labelled set, and the task whose other training images are the pool.
ROWS = {name: (name, name) for name in ("aquarium-few", "voc07-10", "bccd-few", "road_signs-few")}
ROWS["wrong-domain"] = "aquarium-few", "bccd-few"


def with_pool(row: str, data: Path, folder: Path, minutes: float, seed: int) -> Row:
    task, pool = (TASKS[name] for name in ROWS[row])
    write_atomic(folder / "pool.txt", "\n".join(str(s.path.resolve()) for s in pool.others(data).samples))
    training = alone(task.read(data), folder / "data")
    # The training images stand in for --val, so that none is held out. Both models are scored, whichever is kept.
    words = ["train", training, "--val", training, "--unlabeled", folder / "pool.txt", *task.start]
    cost = growdet_command(
        *words, "--minutes", minutes, "--seed", seed, "--out", folder / "run", log=folder / "log"
    )
    before = task.score(folder / "run" / ALONE_FILE, data)
    return cost | task.score(folder / "run" / POOLED_FILE, data) | {"AP before the pool": before["AP"]}


def main() -> None:
    arguments = benchmark_parser(__doc__, "accuracy", list(ROWS)).parse_args()
    data, seed, minutes, ledger = (
        arguments.data,
        arguments.seed,
        MINUTES * arguments.time,
        Ledger(arguments.out),
    )
    header(seed)
    for row in arguments.rows:
        plain, _ = default_run(ledger, ROWS[row][0], data, minutes, seed)
        title = f"{row} with a pool, {minutes:g} minutes, seed {seed}"
        pooled = ledger.row(title, partial(with_pool, row, data, ledger.place(title), minutes, seed))
        print(f"gain: {pooled['AP'] - max(plain['AP'], pooled['AP before the pool']):+.1f} AP")


if __name__ == "__main__":
    main()
