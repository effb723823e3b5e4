"""Enrolling landmarks that no model has trained on: of generated garments, and in photos of glue tubes.

    python -m benchmarks.landmarks FOLDER

The CenterNet trains on shirts and dresses, and `base` on none. Both then enrol the seven landmarks of trousers.
The row `tubes` needs the suite in FOLDER. It teaches boxes and points from the first five photos of the few list.
"""

import json
from functools import partial
from pathlib import Path

import numpy as np

import growdet
from benchmarks.common import Ledger, Row, benchmark_parser, header, percent
from benchmarks.garments import draw_garments
from growdet.files import write_atomic

MINUTES, SIZE, DRAWS, SCORED = 10, 160, 5, 40
PHOTOS, BOX_MINUTES = 5, 1


def enrolled(name: str, data: Path, folder: Path, minutes: float, seed: int) -> Row:
    examples = draw_garments(data / "trousers", ["trousers"], 50, seed=1)
    scored, row = draw_garments(data / "other trousers", ["trousers"], SCORED, seed=2), {}
    model = growdet.load("base", engine="torch")
    if name != "base":
        known = draw_garments(data / "known", ["shirt", "dress"], 600, seed=0)
        options = {"imgsz": SIZE, "minutes": minutes, "seed": seed, "memory": 0, "resume": True}
        model = growdet.train(known, model=name, landmarks=True, out=folder / "run", **options)
        metrics = model.eval(draw_garments(data / "other known", ["shirt", "dress"], SCORED, seed=3))
        row = {"trained AP": 100 * metrics.ap, "trained PCK": 100 * metrics.own["pck"]}
    for shots in 1, 5:
        draws = [
            model.enroll(examples, landmarks=True, shots=shots, seed=seed + draw) for draw in range(DRAWS)
        ]
        scores = [each.eval(scored, engine="torch") for each in draws]
        row[f"AP at {shots}"] = 100 * float(np.mean([each.ap for each in scores]))
        row[f"PCK at {shots}"] = 100 * float(np.mean([each.own["pck"] for each in scores]))
    return row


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
    arguments = benchmark_parser(__doc__, "landmarks", ["base", "centernet-r18", "tubes"]).parse_args()
    header(arguments.seed)
    ledger = Ledger(arguments.out)
    for name in arguments.rows:
        measure, minutes = (tubes, BOX_MINUTES) if name == "tubes" else (partial(enrolled, name), MINUTES)
        minutes *= arguments.time
        title = f"landmarks by {name}, {minutes:g} minutes, seed {arguments.seed}"
        ledger.row(title, partial(measure, arguments.data, ledger.place(title), minutes, arguments.seed))


if __name__ == "__main__":
    main()
