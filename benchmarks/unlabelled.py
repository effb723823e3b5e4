"""The gain from an unlabelled pool, before any fallback, with an empty feature cache.

    python -m benchmarks.unlabelled DATA_FOLDER

The baseline is the better of the run's labels-only phase and, with --whole-time, labels alone for all of its minutes.
"""

import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import growdet
from benchmarks.accuracy import default_run
from benchmarks.common import Ledger, Row, benchmark_parser, growdet_command, header, percent
from benchmarks.scoring import Scorer
from benchmarks.sets import TASKS, alone, some
from growdet.data.dataset import Dataset
from growdet.data.reading import read_dataset
from growdet.files import write_atomic
from growdet.methods.semi_supervised import ALONE_FILE, POOLED_FILE

MINUTES = 20
OWN_POOL = "aquarium-few", "voc07-10", "bccd-few", "road_signs-few"
LABELLED_SHARES = {"voc07-2": 100, "voc07-5": 250}  # images, drawn from labelled10
POOL_SIZES = {"pool-500": 500, "pool-5000": 5000}  # every image of voc07 counts, to reach 5,000
SPARSE_CLASSES = ["bird", "bus", "cow"]
ROWS = [*OWN_POOL, "wrong-domain", *LABELLED_SHARES, "mostly-empty", *POOL_SIZES]


def _emptied(dataset: Dataset, empty_for_each: int) -> Dataset:
    """Of SPARSE_CLASSES: the images that show one, and for each so many that show other things."""
    dataset = dataset.with_classes(SPARSE_CLASSES)
    full, empty = ([s for s in dataset.samples if bool(len(s.boxes)) == wanted] for wanted in (True, False))
    full = full[: len(empty) // empty_for_each]
    return replace(dataset, samples=full + empty[: empty_for_each * len(full)])


def sets_of(row: str, data: Path) -> tuple[str, Dataset, Dataset]:
    """The task that scores a row, its labelled images, and its pool."""
    name = row if row in OWN_POOL else "aquarium-few" if row == "wrong-domain" else "voc07-10"
    labelled, pool = TASKS[name].read(data), TASKS["bccd-few" if row == "wrong-domain" else name].others(data)
    if row == "mostly-empty":
        return name, _emptied(labelled, 1), _emptied(pool, 9)
    if row in POOL_SIZES:
        return name, some(labelled, 11), some(read_dataset(data / "voc07", split="trainval"), POOL_SIZES[row])
    return name, some(labelled, LABELLED_SHARES.get(row, len(labelled.samples))), pool


def with_pool(row: str, data: Path, folder: Path, minutes: float, seed: int) -> Row:
    name, labelled, pool = sets_of(row, data)
    task, training = TASKS[name], alone(labelled, folder / "data")
    write_atomic(folder / "pool.txt", "\n".join(str(sample.path.resolve()) for sample in pool.samples))
    # Some training images stand in for --val, so that none is held out. Both models are scored, whichever is kept.
    validation = alone(some(labelled, 30), folder / "validation")
    words = ["train", training, "--val", validation, "--unlabeled", folder / "pool.txt", *task.start]
    with tempfile.TemporaryDirectory() as cache:
        options = ["--minutes", minutes, "--seed", seed, "--out", folder / "run"]
        values = growdet_command(*words, *options, log=folder / "log", cache=cache)
    if row in POOL_SIZES:
        return values
    truth = read_dataset(data / task.whole, purpose="eval", split=task.scored_split, classes=labelled.classes)
    for file, suffix in (POOLED_FILE, ""), (ALONE_FILE, " before"):
        path = folder / "run" / file  # there is no second model if the whole pool was left out
        model = growdet.load(path if path.exists() else path.with_name(ALONE_FILE))
        metrics = Scorer(model, truth).metrics(model)
        scores = percent(metrics) | {"false alarms an image": metrics.false_alarms_per_image}
        values |= {key + suffix: value for key, value in scores.items()}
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
        if row not in POOL_SIZES:
            plain = (
                default_run(ledger, row, data, minutes, seed)[0]
                if arguments.whole_time and row in OWN_POOL
                else {}
            )
            print(f"gain: {pooled['AP'] - max(plain.get('AP', 0), pooled['AP before']):+.1f} AP")


if __name__ == "__main__":
    main()
