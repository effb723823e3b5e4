"""Enrolling landmarks: the head and tail of glue tubes, taught with their boxes from five photos of the few list.

python -m benchmarks.landmarks DATA_FOLDER
"""

import json
from functools import partial
from pathlib import Path

import growdet
from benchmarks.common import Ledger, Row, benchmark_parser, header, percent
from growdet.files import write_atomic

PHOTOS, BOX_MINUTES = 5, 1


def tubes(data: Path, folder: Path, minutes: float, seed: int) -> Row:
    home, few = data / "suite/tubes", folder / "few.json"
    labels = json.loads((home / "train/few.json").read_bytes())
    del labels["images"][PHOTOS:]
    kept = {image["id"] for image in labels["images"]}
    labels["annotations"] = [each for each in labels["annotations"] if each["image_id"] in kept]
    write_atomic(few, json.dumps(labels))
    points = growdet.enroll("base", few, images=home / "train", landmarks=True)
    boxes = growdet.train(
        few, images=home / "train", out=folder / "run", minutes=minutes, seed=seed, resume=True
    )
    alone, grouped = points.eval(home / "val"), boxes.eval(home / "val", points=points)
    return {
        "point AP": 100 * alone.ap,
        "PCK": 100 * alone.own["pck"],
        "PCK by object": 100 * grouped.own["pck"],
    } | {f"box {name}": value for name, value in percent(grouped).items()}


def main() -> None:
    arguments = benchmark_parser(__doc__, "landmarks", ["tubes"]).parse_args()
    header(arguments.seed)
    ledger, minutes = Ledger(arguments.out), BOX_MINUTES * arguments.time
    title = f"landmarks by tubes, {minutes:g} minutes, seed {arguments.seed}"
    ledger.row(title, partial(tubes, arguments.data, ledger.place(title), minutes, arguments.seed))


if __name__ == "__main__":
    main()
