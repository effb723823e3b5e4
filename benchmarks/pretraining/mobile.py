"""The neck and head that a `yolov9-mobile` starts from. They learn to find any object of the sets in sources.csv.

    python -m benchmarks.pretraining.mobile DATA_FOLDER CLONES

The backbone stays as timm publishes it, and is not shipped.
"""

from dataclasses import replace

from torch import Tensor

from benchmarks.pretraining.stage import open_stage
from growdet.data.views import loader
from growdet.methods.supervised import Supervised
from growdet.models import catalog
from growdet.models.file import write_tensors
from growdet.models.heads.points import CLASS_GAIN
from growdet.models.starting import MOBILE_START, SCRATCH, starting_model
from growdet.training.batches import Batch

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
    with open_stage(__doc__, "mobile", SIDE, steps=4_000) as stage:
        device = stage.run.device

        def batches(step: int, progress: float) -> Batch:
            own = [stage.views[BATCH * step + row] for row in range(BATCH)]
            return Batch(own, device.images([view.render(loader()) for view in own]), None)

        model = device.place(starting_model(catalog.MOBILE, SCRATCH, ["object"]))
        model.head.class_gain = CLASS_GAIN
        model = stage.fit(AnyObject(model, batches), RATE)
    tensors = {name: each for name, each in model.state_dict().items() if not name.startswith("backbone.")}
    write_tensors(MOBILE_START, {name: each.half() for name, each in tensors.items() if each.ndim}, {})


if __name__ == "__main__":
    main()
