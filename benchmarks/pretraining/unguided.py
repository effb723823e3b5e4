"""The last stage of `base`: its locator takes the guided locator's weights, and learns to do without guides.

    python -m benchmarks.pretraining.unguided DATA_FOLDER CLONES

Those weights are a better start for a short fit than the second stage's. The locator soon overfits the views that it
has seen, so new views pay better than more passes.
"""

from safetensors.torch import load_file

from benchmarks.pretraining.guided import DROPOUT
from benchmarks.pretraining.stage import open_stage
from growdet.methods.supervised import Supervised
from growdet.models.file import load_detector, save_detector
from growdet.models.guided import WEIGHTS
from growdet.models.locating import BASE

BATCH, RATE, FIRST_VIEWS, STEEPNESS = 8, 3e-3, 3_400, 2.0
SKIPPED_VIEWS = 8_000  # the earlier stages have overfitted theirs


def main() -> None:
    with open_stage(__doc__, "unguided", views=7_600, steps=2_600) as stage:
        model = load_detector(BASE)
        own, guided = model.state_dict(), load_file(WEIGHTS)
        model.load_state_dict({name: guided.get(name, tensor) for name, tensor in own.items()})
        refiner, model.locator.refiner, model.neck.drop.p = model.locator.refiner, None, DROPOUT
        indices = range(SKIPPED_VIEWS, SKIPPED_VIEWS + stage.arguments.views)
        batches = stage.store(stage.run.device.place(model)).growing(indices, FIRST_VIEWS, BATCH, STEEPNESS)
        model = stage.fit(Supervised(model, batches), RATE)
    model.locator.refiner = refiner
    save_detector(model, BASE)


if __name__ == "__main__":
    main()
