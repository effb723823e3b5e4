"""The second stage of the shipped `base` model: its locator and refiner learn the sets that sources.csv lists.

python -m benchmarks.pretraining.domains DATA_FOLDER CLONES
"""

import copy

import numpy as np

from benchmarks.pretraining.refining import Refining
from benchmarks.pretraining.stage import open_stage
from growdet.methods.supervised import Supervised
from growdet.models.file import load_detector, save_detector
from growdet.models.locating import BASE
from growdet.training.batches import Batch

BATCH, RATE = 10, 4e-3
FIRST_VIEWS, LAST_JOINS = 1_200, 0.7  # more join the draw as training goes, until this share of it


def main() -> None:
    with open_stage(__doc__, "domains", views=4_600, steps=3_300, refining_steps=7_000) as stage:
        arguments, device = stage.arguments, stage.run.device
        model = device.place(load_detector(BASE))
        store = stage.store(model)

        def batches(step: int, progress: float) -> Batch:
            """Views that joined later are drawn more often, so that each is seen about as much."""
            joined = np.interp(progress, (0, LAST_JOINS), (FIRST_VIEWS, arguments.views))
            places = np.random.default_rng(step).power(1 + progress, BATCH)
            return store.batch((places * joined).astype(int).tolist())

        model = stage.fit(Supervised(model, batches), RATE)
        model = stage.fit(Refining(copy.deepcopy(model), stage.views, device), RATE, arguments.refining_steps)
    save_detector(model, BASE)


if __name__ == "__main__":
    main()
