"""AP of classes that are enrolled with no gradient, as the mean over five draws of the examples.

    python -m benchmarks.enrolment DATA_FOLDER

The voc07 and coco80 rows first train a locator from scratch on the other classes. They go without the guided locator,
which has been taught the novel ones.
"""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

import growdet
from benchmarks.build_base import COCO_NAME_OF
from benchmarks.common import Ledger, Row, benchmark_parser, header
from benchmarks.scoring import Scorer
from benchmarks.sets import TASKS, alone, showing
from growdet.data.reading import read_dataset
from growdet.methods.enrolment import enrol, pick_shots
from growdet.progress import SILENT
from growdet.prototypes.classifier import PrototypeClassifier
from growdet.prototypes.head_start import set_head_starts

DRAWS, MINUTES = 5, 10
VOC_NOVEL = ["bird", "bus", "cow", "motorbike", "sofa"]  # split 1
COCO_NOVEL = (  # the classes of VOC
    "airplane,bicycle,bird,boat,bottle,bus,car,cat,chair,cow,dining table,dog,horse,motorcycle,person,"
    "potted plant,sheep,couch,train,tv"
)
PROTOCOLS = {"voc07": (VOC_NOVEL, "trainval", "test"), "coco80": (COCO_NOVEL.split(","), "train", "val")}


def protocol(name: str, data: Path, folder: Path, minutes: float, seed: int) -> Row:
    novel, training, scored = PROTOCOLS[name]
    whole = read_dataset(data / name, split=training)
    known = alone(showing(whole, [each for each in whole.classes if each not in novel]), folder / "known")
    if not (folder / "run/report.html").exists():
        growdet.train(
            known, start="scratch", out=folder / "run", minutes=minutes, seed=seed, memory=0, resume=True
        )
    model = growdet.load(folder / "run")
    score, row = Scorer(model, read_dataset(data / name, purpose="eval", split=scored, classes=novel)), {}
    examples, device = whole.with_classes(novel), model.device

    def enrolled(shots: int, draw: int, groups: list[list[str]]) -> growdet.Model:
        detector = model.detector
        for group in groups:
            detector = enrol(
                detector, pick_shots(examples.with_classes(group), shots, seed + draw), None, device, SILENT
            )
        unguided = [replace(each, guide=each.guide[:0]) for each in detector.classifier.prototypes()]
        detector.set_classifier(
            set_head_starts(PrototypeClassifier.of(detector.classifier.whitenings(), unguided))
        )
        return growdet.Model(detector)

    def mean(title: str, scorer: Scorer, shots: int, groups: list[list[str]]) -> Row:
        draws = [scorer(enrolled(shots, draw, groups)) for draw in range(DRAWS)]
        return {f"{key} {title}": float(np.mean([draw[key] for draw in draws])) for key in draws[0]}

    for shots in 1, 5, 10:
        row |= mean(f"at {shots}", score, shots, [novel])
    if name == "voc07":
        return row | mean("at 5, one class at a time", score, 5, [[each] for each in novel])
    voc = read_dataset(data / "voc07", split="test")
    voc = replace(voc, classes=[COCO_NAME_OF.get(each, each) for each in voc.classes])
    return row | mean("on VOC at 5", Scorer(model, voc), 5, [novel])


def into_base(name: str, data: Path) -> Row:
    """Every box of the few list is an example, so there is one draw."""
    task, base = TASKS[name], growdet.load("base")
    truth = read_dataset(data / task.whole, purpose="eval", split=task.scored_split)
    model = base.enroll(data / task.training, split=task.split)
    return Scorer(model, truth)(model)


def main() -> None:
    arguments = benchmark_parser(
        __doc__, "enrolment", ["aquarium-few", "road_signs-few", *PROTOCOLS]
    ).parse_args()
    data, seed, minutes, ledger = (
        arguments.data,
        arguments.seed,
        MINUTES * arguments.time,
        Ledger(arguments.out),
    )
    header(seed)
    for name in arguments.rows:
        if name in PROTOCOLS:
            title = f"{name}, {minutes:g} minutes, seed {seed}"
            ledger.row(title, partial(protocol, name, data, ledger.place(title), minutes, seed))
        else:
            ledger.row(f"base and {name}", partial(into_base, name, data))


if __name__ == "__main__":
    main()
