"""One model learns four sets of the suite in turn, from their few lists. Each is set beside a model of its own.

python -m benchmarks.learning_sets DATA_FOLDER --minutes 3
"""

import shutil
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.common import Ledger, Row, growdet_command, header
from benchmarks.suite import scored, set_row, suite_parser

ORDER = "cacao", "cards", "cube", "snacks"
MEMORY = {"default": [], "no-memory": ["--memory", 0]}


def chain(first: Path, suite: Path, folder: Path, options: list[object]) -> Row:
    model = first
    if "--memory" in options:  # the file alone, away from its run's memory
        (folder / "first").mkdir(parents=True, exist_ok=True)
        model = Path(shutil.copy(model / "model.safetensors", folder / "first"))
    with tempfile.TemporaryDirectory() as cache:
        for name in ORDER[1:]:
            words = "learn", model, suite / name / "train/few.json", "--out", folder / name, *options
            growdet_command(*words, log=folder / f"{name}.log", cache=cache)
            model = folder / name
        truths = {name: suite / name / "val/annotations.json" for name in ORDER}
        return {
            name: scored(model, [truth], folder / f"{name}.txt", {"GROWDET_CACHE": cache})["ap"]
            for name, truth in truths.items()
        }


def main() -> None:
    arguments = suite_parser(__doc__, list(MEMORY)).parse_args()
    header(arguments.seed)
    ledger, options = Ledger(arguments.out), ["--minutes", arguments.minutes, "--seed", arguments.seed]
    own = {name: set_row(name, ledger, arguments) for name in ORDER}
    first, suite = own[ORDER[0]][1] / "run", arguments.data / "suite"
    for row in arguments.rows:
        title = f"in turn, {row}, {arguments.minutes:g} minutes, seed {arguments.seed}"
        learnt = ledger.row(title, partial(chain, first, suite, ledger.place(title), options + MEMORY[row]))
        print(", ".join(f"{name} {learnt[name] / own[name][0]['ap']:.1%}" for name in ORDER))


if __name__ == "__main__":
    main()
