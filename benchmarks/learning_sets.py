"""One model learns aquarium, road_signs and bccd in turn, from their few lists. Each is set beside a model of its own.

python -m benchmarks.learning_sets DATA_FOLDER
"""

import shutil
from functools import partial
from pathlib import Path

from benchmarks.accuracy import MINUTES, default_run
from benchmarks.common import Ledger, Row, benchmark_parser, growdet_command, header
from benchmarks.sets import TASKS

ORDER = "aquarium-few", "road_signs-few", "bccd-few"
MEMORY = {"default": [], "no-memory": ["--memory", 0]}


def chain(singles: list[Path], data: Path, folder: Path, options: list[object]) -> Row:
    model = singles[0] / "run"
    if "--memory" in options:  # the file alone, away from its run's memory
        (folder / "first").mkdir(parents=True, exist_ok=True)
        model = shutil.copy(model / "model.safetensors", folder / "first")
    for name, single in zip(ORDER[1:], singles[1:], strict=True):
        growdet_command(
            "learn", model, single / "data", "--out", folder / name, *options, log=folder / f"{name}.log"
        )
        model = folder / name
    return {name: TASKS[name].score(model, data)["AP"] for name in ORDER}


def main() -> None:
    arguments = benchmark_parser(__doc__, "accuracy", list(MEMORY)).parse_args()
    data, seed, ledger = arguments.data, arguments.seed, Ledger(arguments.out)
    header(seed)
    minutes = MINUTES[ORDER[0]] * arguments.time
    runs = {name: default_run(ledger, name, data, minutes, seed) for name in ORDER}
    own, singles = (
        {name: row["AP"] for name, (row, _) in runs.items()},
        [folder for _, folder in runs.values()],
    )
    for row in arguments.rows:
        title, options = (
            f"in turn, {row}, {minutes:g} minutes, seed {seed}",
            ["--minutes", minutes, "--seed", seed],
        )
        learnt = ledger.row(title, partial(chain, singles, data, ledger.place(title), options + MEMORY[row]))
        print(", ".join(f"{name} {learnt[name] / own[name]:.1%}" for name in ORDER))


if __name__ == "__main__":
    main()
