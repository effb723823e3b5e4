"""The second stage of the shipped `base` model: its locator and refiner learn the sets that sources.csv lists.

    python -m benchmarks.pretraining.domains DATA_FOLDER CLONES

The refiner then gets a phase of its own.
"""

import copy

from benchmarks.pretraining.refining import Refining
from benchmarks.pretraining.stage import open_stage
from growdet.methods.supervised import Supervised
from growdet.models.file import load_detector, save_detector
from growdet.models.locating import BASE

BATCH, RATE, FIRST_VIEWS = 10, 4e-3, 1_200


def main() -> None:
    with open_stage(__doc__, "domains", views=4_600, steps=3_300, refining_steps=7_000) as stage:
        arguments, device = stage.arguments, stage.run.device
        model = device.place(load_detector(BASE))
        batches = stage.store(model).growing(range(arguments.views), FIRST_VIEWS, BATCH)
        model = stage.fit(Supervised(model, batches), RATE)
        model = stage.fit(Refining(copy.deepcopy(model), stage.views, device), RATE, arguments.refining_steps)
    save_detector(model, BASE)


if __name__ == "__main__":
    main()
