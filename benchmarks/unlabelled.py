"""The gain from an unlabelled pool, before any fallback, with an empty feature cache.

    python -m benchmarks.unlabelled DATA_FOLDER

The baseline is the better of the run's labels-only phase and, with --whole-time, labels alone for all of its minutes.
"""

import tempfile
from functools import partial
from pathlib import Path

import growdet
from benchmarks.accuracy import default_run
from benchmarks.common import Ledger, Row, benchmark_parser, growdet_command, header
from benchmarks.scoring import Scorer
from benchmarks.sets import TASKS, alone, some
from growdet.data.reading import read_dataset
from growdet.files import write_atomic
from growdet.methods.semi_supervised import ALONE_FILE, POOLED_FILE

MINUTES = 20
ROWS = "aquarium-few", "voc07-10", "bccd-few", "road_signs-few"


def with_pool(row: str, data: Path, folder: Path, minutes: float, seed: int) -> Row:
    task = TASKS[row]
    labelled, pool = task.read(data), task.others(data)
    training = alone(labelled, folder / "data")
    write_atomic(folder / "pool.txt", "\n".join(str(sample.path.resolve()) for sample in pool.samples))
    # Some training images stand in for --val, so that none is held out. Both models are scored, whichever is kept.
    validation = alone(some(labelled, 30), folder / "validation")
    words = ["train", training, "--val", validation, "--unlabeled", folder / "pool.txt", *task.start]
    with tempfile.TemporaryDirectory() as cache:
        options = ["--minutes", minutes, "--seed", seed, "--out", folder / "run"]
        values = growdet_command(*words, *options, log=folder / "log", cache=cache)
    truth = read_dataset(data / task.whole, purpose="eval", split=task.scored_split, classes=labelled.classes)
    for file, suffix in (POOLED_FILE, ""), (ALONE_FILE, " before"):
        model = growdet.load(folder / "run" / file)
        values |= {key + suffix: value for key, value in Scorer(model, truth)(model).items()}
    return values


def main() -> None:
    parser = benchmark_parser(__doc__, "accuracy", ROWS)
    parser.add_argument("--whole-time", action="store_true")
    arguments = parser.parse_args()
    data, seed, minutes, ledger = (
        arguments.data,
        arguments.seed,
        MINUTES * arguments.time,
        Ledger(arguments.out),
    )
    header(seed)
    for row in arguments.rows:
        title = f"{row} and a pool, {minutes:g} minutes, seed {seed}"
        pooled = ledger.row(title, partial(with_pool, row, data, ledger.place(title), minutes, seed))
        plain = default_run(ledger, row, data, minutes, seed)[0]["AP"] if arguments.whole_time else 0
        print(f"gain: {pooled['AP'] - max(plain, pooled['AP before']):+.1f} AP")


if __name__ == "__main__":
    main()
