"""The yardstick: for each set of the suite, learn from `train/few.json` and score on `val`.

    python -m benchmarks.suite DATA_FOLDER --minutes 1.5
    python -m benchmarks.suite DATA_FOLDER --way enroll

`--way pool` adds the rest of `train/` with no labels, and `--way full` with its labels. It uses the command line alone,
so it measures any release. `--left-out` scores on the training images that the few list leaves out, which is how to
choose between ideas. With `--jobs`, each set gets one core of its own.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
from collections.abc import Mapping, Sequence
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


def scored(model: Path, data: Sequence[object], log: Path, environment: Mapping[str, str]) -> Row:
    command = [sys.executable, "-m", "growdet", "eval", model, *data, "--json", "--device", "cpu"]
    measure(command, log, environment)
    text = log.read_text()
    scores = json.loads(text[text.index("{\n") :])
    return {key: 100 * scores[key] for key in ("ap", "ap50", "precision", "recall")}


def one_set(folder: Path, out: Path, arguments) -> Row:
    """The feature cache starts empty, and the scored images are not named until the model is made."""
    few, whole = (folder / "train" / name for name in ("few.json", "annotations.json"))
    minutes = "--minutes", arguments.minutes
    words = {
        "train": ["train", few, *minutes],
        "pool": ["train", few, "--unlabeled", whole, *minutes],
        "full": ["train", whole, *minutes],
        "enroll": ["enroll", "base", few],
    }[arguments.way]
    model = out / ("model.safetensors" if arguments.way == "enroll" else "run")
    words += ["--seed", arguments.seed, "--out", model, "--overwrite", "--device", "cpu"]
    with tempfile.TemporaryDirectory() as cache:
        environment = {"GROWDET_CACHE": cache} | ({"OMP_NUM_THREADS": "1"} if arguments.jobs > 1 else {})
        made = measure([sys.executable, "-m", "growdet", *words], out / "log.txt", environment)
        data = [folder / "val" / "annotations.json"]
        if arguments.left_out:
            data = [left_out(folder, out / "left-out.json"), "--images", folder / "train"]
        row = {"seconds": made["seconds"]} | scored(model, data, out / "eval.txt", environment)
        for name in ("labels-only", "with-pool") if arguments.way == "pool" else ():
            row[name] = scored(model / f"{name}.safetensors", data, out / f"{name}.txt", environment)["ap"]
        return row


def suite_parser(description: str | None, rows: Sequence[str]) -> argparse.ArgumentParser:
    parser = benchmark_parser(description, "suite", rows)
    parser.add_argument("--minutes", type=float, default=1.5)
    parser.set_defaults(way="train", left_out=False, jobs=1)
    return parser


def set_row(name: str, ledger: Ledger, arguments) -> tuple[Row, Path]:
    """Its scores and its folder. Other benchmarks share a run by its title."""
    minutes = f"{arguments.minutes:g} minutes"
    way = {"train": minutes, "enroll": "enroll"}.get(arguments.way, f"{arguments.way}, {minutes}")
    title = f"{name}, {way}, seed {arguments.seed}" + ", left out" * arguments.left_out
    out = ledger.place(title)
    return ledger.row(title, lambda: one_set(arguments.data / "suite" / name, out, arguments)), out


def main() -> None:
    parser = suite_parser(__doc__, SETS)
    parser.add_argument("--way", choices=["train", "pool", "full", "enroll"], default="train")
    parser.add_argument("--left-out", action="store_true")
    parser.add_argument(
        "--jobs", type=int, default=1, choices=range(1, (os.cpu_count() or 1) + 1), metavar="N"
    )
    arguments = parser.parse_args()
    header(arguments.seed)
    ledger = Ledger(arguments.out)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        rows = list(pool.map(lambda name: set_row(name, ledger, arguments)[0], arguments.rows))
    print("mean: " + ", ".join(f"{key} {statistics.mean(each[key] for each in rows):.1f}" for key in rows[0]))


if __name__ == "__main__":
    main()
