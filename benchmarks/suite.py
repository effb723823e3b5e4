"""The yardstick: for each set of the suite, learn from `train/few.json` and score on `val`.

    python -m benchmarks.suite DATA_FOLDER --minutes 1.5
    python -m benchmarks.suite DATA_FOLDER --enroll

It uses the command line alone, so it measures any release. `--left-out` scores on the training images that the few
list leaves out, which is how to choose between ideas. With `--jobs`, each set gets one core of its own.
"""

import json
import os
import statistics
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.common import Ledger, Row, benchmark_parser, header, measure

SETS = [
    "bolts", "cacao", "cards", "cells", "cube", "fabric", "holds", "potholes", "snacks", "thermal", "traps",
    "tubes", "waste",
]  # fmt: skip


def left_out(folder: Path, out: Path) -> Path:
    """A COCO file of the training images that are not in the few list."""
    whole, few = (
        json.loads((folder / "train" / name).read_bytes()) for name in ("annotations.json", "few.json")
    )
    taken = {image["file_name"] for image in few["images"]}
    images = [image for image in whole["images"] if image["file_name"] not in taken]
    ids = {image["id"] for image in images}
    boxes = [each for each in whole["annotations"] if each["image_id"] in ids]
    out.write_text(json.dumps(whole | {"images": images, "annotations": boxes}))
    return out


def one_set(folder: Path, out: Path, arguments) -> Row:
    """The feature cache starts empty, and the scored images are not named until the model is made."""
    environment = {"GROWDET_CACHE": str(out / "cache")} | (
        {"OMP_NUM_THREADS": "1"} if arguments.jobs > 1 else {}
    )

    def growdet(*words: object, log: str) -> Row:
        return measure([sys.executable, "-m", "growdet", *words], out / log, environment)

    few, model = folder / "train" / "few.json", out / ("model.safetensors" if arguments.enroll else "run")
    verb = ["enroll", "base", few] if arguments.enroll else ["train", few, "--minutes", arguments.minutes]
    made = growdet(
        *verb, "--seed", arguments.seed, "--out", model, "--overwrite", "--device", "cpu", log="log.txt"
    )
    scored = [folder / "val" / "annotations.json"]
    if arguments.left_out:
        scored = [left_out(folder, out / "left-out.json"), "--images", folder / "train"]
    growdet("eval", model, *scored, "--json", "--device", "cpu", log="eval.txt")
    text = (out / "eval.txt").read_text()
    scores = json.loads(text[text.index("{\n") :])
    return {"seconds": made["seconds"]} | {
        key: 100 * scores[key] for key in ("ap", "ap50", "precision", "recall")
    }


def main() -> None:
    parser = benchmark_parser(__doc__, "suite", SETS)
    parser.add_argument("--minutes", type=float, default=1.5)
    parser.add_argument("--enroll", action="store_true", help="into base, in place of training")
    parser.add_argument("--left-out", action="store_true")
    parser.add_argument(
        "--jobs", type=int, default=1, choices=range(1, (os.cpu_count() or 1) + 1), metavar="N"
    )
    arguments = parser.parse_args()
    header(arguments.seed)
    ledger, way = Ledger(arguments.out), "enroll" if arguments.enroll else f"{arguments.minutes:g} minutes"

    def row(name: str) -> Row:
        title = f"{name}, {way}, seed {arguments.seed}" + ", left out" * arguments.left_out
        return ledger.row(
            title, lambda: one_set(arguments.data / "suite" / name, ledger.place(title), arguments)
        )

    with ThreadPoolExecutor(arguments.jobs) as pool:
        rows = list(pool.map(row, arguments.rows))
    print("mean: " + ", ".join(f"{key} {statistics.mean(each[key] for each in rows):.1f}" for key in rows[0]))


if __name__ == "__main__":
    main()
