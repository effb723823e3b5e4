"""Default `train` within a time limit, scored on a split that it never sees.

python -m benchmarks.accuracy DATA_FOLDER
"""

import tempfile
from functools import partial
from pathlib import Path

from benchmarks.common import Ledger, Row, benchmark_parser, growdet_command, header
from benchmarks.sets import TASKS, alone

MINUTES = {"aquarium-few": 5, "bccd-few": 5, "road_signs-few": 5, "aquarium": 10, "bccd": 10, "voc07-10": 10}


def train_and_score(name: str, data: Path, folder: Path, minutes: float, seed: int) -> Row:
    task = TASKS[name]
    training = alone(task.read(data), folder / "data")
    words = ["train", training, "--out", folder / "run", "--minutes", minutes, "--seed", seed, *task.start]
    with tempfile.TemporaryDirectory() as cache:  # so that no features are ready
        cost = growdet_command(*words, log=folder / "train.log", cache=cache)
    return cost | task.score(folder / "run", data)


def main() -> None:
    arguments = benchmark_parser(__doc__, "accuracy", list(MINUTES)).parse_args()
    header(arguments.seed)
    ledger = Ledger(arguments.out)
    for name in arguments.rows:
        minutes, seed = MINUTES[name] * arguments.time, arguments.seed
        title = f"{name}, {minutes:g} minutes, seed {seed}"
        ledger.row(title, partial(train_and_score, name, arguments.data, ledger.place(title), minutes, seed))


if __name__ == "__main__":
    main()
