"""The guided locator. It starts as `base`'s locator, and trains in episodes on the sets that sources.csv lists.

    python -m benchmarks.pretraining.guided DATA_FOLDER CLONES

A run that is stopped goes on from its last checkpoint.
"""

import argparse
import threading
import time
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from benchmarks.pretraining.corpus import read_corpus
from benchmarks.pretraining.episodes import Episodes
from benchmarks.pretraining.store import Store
from benchmarks.pretraining.views import Views
from growdet.cli.terminal import Terminal
from growdet.models.detector import Detector
from growdet.models.device import Device
from growdet.models.file import load_detector, write_tensors
from growdet.models.guided import WEIGHTS, GuidedLocator, guided_parts
from growdet.models.locating import BASE
from growdet.prototypes.guides import guide_maps
from growdet.training.loop import Loop, Method, Schedule
from growdet.training.plan import Plan
from growdet.training.run import Run

BATCH, RATE = 8, 4e-3
DROPOUT = 0.25  # of the encoder's channels, so that it goes by the guides and not by what it knows


class Guiding(Method):
    name, publishes = "guiding", False

    def __init__(self, model: Detector, episodes: Episodes) -> None:
        super().__init__(model)
        self.episodes, self.indices = episodes, list(episodes.entries)

    def losses(self, step: int, progress: float) -> dict[str, Tensor]:
        rng, drawn = np.random.default_rng(step), {}
        while len(drawn) < BATCH:
            index = self.indices[rng.integers(len(self.indices))]
            if episode := self.episodes.draw(index, rng):
                drawn[index] = episode
        batch, (guides, targets) = self.episodes.store.batch(list(drawn)), zip(*drawn.values(), strict=True)
        with torch.autocast(batch.images.device.type, enabled=False):
            pairs = zip(batch.features[0], guides, strict=True)
            maps = torch.stack([guide_maps(patches, rows.to(patches.device)) for patches, rows in pairs])
        return self.model.losses(self.model(batch.images, [*batch.features, maps]), targets)


def untrained() -> Detector:
    """`base` with a neck that takes guides, and with no refiner."""
    model, (neck, _) = load_detector(BASE), guided_parts()
    neck.load_state_dict(model.neck.state_dict(), strict=False)
    model.neck, model.locator.refiner, neck.drop.p = neck, None, DROPOUT
    return model


def ship(model: Detector) -> None:
    """With the refiner of `base`."""
    tensors = load_detector(BASE).state_dict() | model.state_dict()
    wanted = {name: tensors[name] for name in GuidedLocator().state_dict() if ".classifier." not in name}
    write_tensors(WEIGHTS, {name: each.half() for name, each in wanted.items() if each.ndim}, {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("clones", type=Path)
    parser.add_argument("--run", type=Path, default=Path("runs/base"))
    parser.add_argument("--views", type=int, default=5_000, help="each takes 1.3 MB of disk")
    parser.add_argument("--steps", type=int, default=7_200)
    arguments = parser.parse_args()

    views = Views(read_corpus(arguments.data, arguments.clones, arguments.run / "corpus.pickle"))
    device = Device.choose()
    model = device.place(untrained())
    episodes = Episodes(Store(arguments.run / "views", views, model, device), range(arguments.views))
    with Terminal() as terminal:
        run = Run(arguments.run / "guided", device, 0, terminal, threading.Event(), Plan(time.monotonic()))
        ship(Loop(Guiding(model, episodes), Schedule(RATE, arguments.steps), run).fit())


if __name__ == "__main__":
    main()
