"""The guided locator. It starts from the second stage of `base`, and trains in episodes on the same sets.

    python -m benchmarks.pretraining.guided DATA_FOLDER CLONES

It must run before the last stage, which starts from its weights.
"""

import numpy as np
import torch
from torch import Tensor

from benchmarks.pretraining.episodes import Episodes
from benchmarks.pretraining.stage import open_stage
from growdet.models.detector import Detector
from growdet.models.file import load_detector, write_tensors
from growdet.models.guided import WEIGHTS, GuidedLocator, guided_parts
from growdet.models.locating import BASE
from growdet.prototypes.guides import guide_maps
from growdet.training.loop import Method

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
    with open_stage(__doc__, "guided", views=5_000, steps=7_200) as stage:
        model = stage.run.device.place(untrained())
        episodes = Episodes(stage.store(model), range(stage.arguments.views))
        ship(stage.fit(Guiding(model, episodes), RATE))


if __name__ == "__main__":
    main()
