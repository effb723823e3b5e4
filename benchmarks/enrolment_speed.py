"""What enrolment costs beside the backbone's passes, and what many classes cost in prediction.

python -m benchmarks.enrolment_speed DATA_FOLDER
"""

import copy
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch

import growdet
from benchmarks.common import Ledger, Row, benchmark_parser, header
from benchmarks.sets import TASKS, alone, showing, some
from growdet.data.reading import read_dataset
from growdet.data.views import loader
from growdet.prototypes.fitting import fit
from growdet.prototypes.support import Examples, SupportSet

TASK = TASKS["road_signs-few"]


def milliseconds(*calls: Callable[[], object], rounds: int) -> list[float]:
    """The median of each, taken in turns."""
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(rounds):
        for call, own in zip(calls, times, strict=True):
            began = time.perf_counter()
            call()
            own.append(1000 * (time.perf_counter() - began))
    return [statistics.median(own) for own in times]


def enrolling(data: Path, folder: Path) -> Row:
    """Ten images of one class, into `base`."""
    whole, base = read_dataset(data / TASK.whole), growdet.load("base")
    file = alone(some(showing(whole, whole.classes[:1]), 10), folder)
    supports, detector, device = read_dataset(file), base.detector, base.device
    inputs = [device.images([detector.card.input.views(s)[0].render(loader())]) for s in supports.samples]

    def passes() -> None:
        with device.autocast():
            for images in inputs:
                detector.backbone(images)

    def cold() -> None:
        with tempfile.TemporaryDirectory() as os.environ["GROWDET_CACHE"]:
            base.enroll(file)
        del os.environ["GROWDET_CACHE"]

    calls = passes, cold, lambda: base.enroll(file)
    names = "backbone ms", "enroll ms", "features on disk ms"
    return dict(zip(names, milliseconds(*calls, rounds=5), strict=True))


def predicting(data: Path, folder: Path) -> Row:
    """The classes are base's, and noisy copies of them, all marked as enrolled."""
    image, base, models = TASK.read(data).samples[0].path, growdet.load("base").detector, []
    for count in 10, 1000:
        detector = copy.deepcopy(base)
        means, support = detector.classifier.means, SupportSet()
        for label in range(count):
            noisy = means[label % 80] + torch.randn(3, means.shape[1]) * means.std()
            support.add(label, Examples(noisy.half(), torch.full((3,), label), torch.arange(3)))
        detector.set_classifier(fit(support, detector.classifier, dict.fromkeys(range(count))))
        detector.card = detector.card.but(classes=[str(number) for number in range(count)])
        models.append(growdet.Model(detector))
    few, many = milliseconds(*(lambda model=model: model.predict(image) for model in models), rounds=25)
    return {"10 classes ms": few, "1,000 classes ms": many, "ratio": many / few}


def main() -> None:
    rows = {"enrolling": enrolling, "predicting": predicting}
    arguments = benchmark_parser(__doc__, "enrolment-speed", list(rows)).parse_args()
    header()
    ledger = Ledger(arguments.out)
    for name in arguments.rows:
        ledger.row(name, lambda name=name: rows[name](arguments.data, ledger.place(name) / "data"))


if __name__ == "__main__":
    main()
