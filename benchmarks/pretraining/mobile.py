"""The neck and head that a `yolov9-mobile` starts from. They learn to find any object of the sets in sources.csv.

    python -m benchmarks.pretraining.mobile DATA_FOLDER CLONES

The backbone stays as timm publishes it, and is not shipped.
"""

import argparse
import threading
import time
from dataclasses import replace
from pathlib import Path

from torch import Tensor

from benchmarks.pretraining.corpus import read_corpus
from benchmarks.pretraining.views import Views
from growdet.cli.terminal import Terminal
from growdet.data.views import loader
from growdet.methods.supervised import Supervised
from growdet.models import catalog
from growdet.models.device import Device
from growdet.models.file import write_tensors
from growdet.models.heads.points import CLASS_GAIN
from growdet.models.starting import MOBILE_START, SCRATCH, starting_model
from growdet.training.batches import Batch
from growdet.training.loop import Loop, Schedule
from growdet.training.plan import Plan
from growdet.training.run import Run

BATCH, RATE, SIDE = 8, 8e-3, 256


class AnyObject(Supervised):
    def losses(self, step: int, progress: float) -> dict[str, Tensor]:
        batch = self.batches(step, progress)
        targets = [
            replace(each, boxes=replace(each.boxes, labels=0 * each.boxes.labels), known=None)
            for each in batch.targets()
        ]
        return self.model.losses(self.model(batch.images), targets)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("clones", type=Path)
    parser.add_argument("--run", type=Path, default=Path("runs/base"))
    parser.add_argument("--steps", type=int, default=4_000)
    arguments = parser.parse_args()

    views = Views(read_corpus(arguments.data, arguments.clones, arguments.run / "corpus.pickle"), SIDE)
    device = Device.choose()

    def batches(step: int, progress: float) -> Batch:
        own = [views[BATCH * step + row] for row in range(BATCH)]
        return Batch(own, device.images([view.render(loader()) for view in own]), None)

    with Terminal() as terminal:
        run = Run(arguments.run / "mobile", device, 0, terminal, threading.Event(), Plan(time.monotonic()))
        model = device.place(starting_model(catalog.MOBILE, SCRATCH, ["object"]))
        model.head.class_gain = CLASS_GAIN
        model = Loop(AnyObject(model, batches), Schedule(RATE, arguments.steps), run).fit()
    tensors = {name: each for name, each in model.state_dict().items() if not name.startswith("backbone.")}
    write_tensors(MOBILE_START, {name: each.half() for name, each in tensors.items() if each.ndim}, {})


if __name__ == "__main__":
    main()
