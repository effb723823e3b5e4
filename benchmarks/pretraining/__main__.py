"""The second stage of the shipped `base` model: its locator and refiner learn the sets that sources.csv lists.

    python -m benchmarks.pretraining DATA_FOLDER CLONES

CLONES holds each repository at `owner/name`. A run that is stopped goes on from its last checkpoint.
"""

import argparse
import copy
import threading
import time
from pathlib import Path

import numpy as np

from benchmarks.pretraining.corpus import read_corpus
from benchmarks.pretraining.refining import Refining
from benchmarks.pretraining.store import Store
from benchmarks.pretraining.views import Views
from growdet.cli.terminal import Terminal
from growdet.methods.supervised import Supervised
from growdet.models.device import Device
from growdet.models.file import load_detector, save_detector
from growdet.models.locating import BASE
from growdet.training.batches import Batch
from growdet.training.loop import Loop, Schedule
from growdet.training.plan import Plan
from growdet.training.run import Run

BATCH, RATE = 10, 4e-3
FIRST_VIEWS, LAST_JOINS = 1_200, 0.7  # more join the draw as training goes, until this share of it


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("clones", type=Path)
    parser.add_argument("--run", type=Path, default=Path("runs/base"))
    parser.add_argument("--views", type=int, default=4_600, help="each takes 1.3 MB of disk")
    parser.add_argument("--steps", type=int, default=3_300)
    parser.add_argument("--refining-steps", type=int, default=7_000)
    arguments = parser.parse_args()

    views = Views(read_corpus(arguments.data, arguments.clones, arguments.run / "corpus.pickle"))
    with Terminal() as terminal:
        run = Run(
            arguments.run / "run", Device.choose(), 0, terminal, threading.Event(), Plan(time.monotonic())
        )
        model = run.device.place(load_detector(BASE))
        store = Store(arguments.run / "views", views, model, run.device)

        def batches(step: int, progress: float) -> Batch:
            """Views that joined later are drawn more often, so that each is seen about as much."""
            joined = np.interp(progress, (0, LAST_JOINS), (FIRST_VIEWS, arguments.views))
            places = np.random.default_rng(step).power(1 + progress, BATCH)
            return store.batch((places * joined).astype(int).tolist())

        model = Loop(Supervised(model, batches), Schedule(RATE, arguments.steps), run).fit()
        refining = Refining(copy.deepcopy(model), views, run.device)
        model = Loop(refining, Schedule(RATE, arguments.refining_steps), run).fit()
    save_detector(model, BASE)


if __name__ == "__main__":
    main()
