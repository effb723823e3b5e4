"""Enrolling the landmarks of a garment that no model has trained on. The garments are generated.

    python -m benchmarks.landmarks FOLDER

The CenterNet trains on shirts and dresses, and `base` on none. Both then enrol the seven landmarks of trousers.
"""

from functools import partial
from pathlib import Path

import numpy as np

import growdet
from benchmarks.common import Ledger, Row, benchmark_parser, header
from benchmarks.garments import draw_garments

MINUTES, SIZE, DRAWS, SCORED = 10, 160, 5, 40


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


def main() -> None:
    arguments = benchmark_parser(__doc__, "landmarks", ["base", "centernet-r18"]).parse_args()
    header(arguments.seed)
    ledger, minutes = Ledger(arguments.out), MINUTES * arguments.time
    for name in arguments.rows:
        title = f"landmarks by {name}, {minutes:g} minutes, seed {arguments.seed}"
        ledger.row(
            title, partial(enrolled, name, arguments.data, ledger.place(title), minutes, arguments.seed)
        )


if __name__ == "__main__":
    main()
