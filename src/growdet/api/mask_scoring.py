"""What `--masks` adds to `eval`."""

from collections.abc import Sequence
from dataclasses import replace

from growdet.api.model import Model
from growdet.data.dataset import Dataset, Sample
from growdet.data.images import read_image
from growdet.errors import DataError
from growdet.evaluation.mask_ap import could_match, mask_ap
from growdet.evaluation.metrics import Metrics
from growdet.inference.masks.outliner import outliner_for
from growdet.progress import Progress, Watcher
from growdet.structures import Boxes


class MaskScorer:
    """It is made before anything is predicted, so that data which it cannot score is refused at once."""

    def __init__(self, model: Model, dataset: Dataset, watcher: Watcher) -> None:
        outlines = [each for sample in dataset.samples for each in sample.boxes.objects.each_outline()]
        if not any(outlines):
            raise DataError(f"split {dataset.split} has no polygons to score against: leave out --masks")
        if lacking := outlines.count(None):
            watcher.warn(
                f"{lacking} objects have no polygon, so mask AP counts them as neither found nor missed"
            )
        self.outliner = outliner_for(model.card, *model.device_options)
        self.levels = model.card.input.levels
        self.watcher = watcher

    def added_to(self, metrics: Metrics, samples: Sequence[Sample], found: Sequence[Boxes]) -> Metrics:
        outlined = []
        for position, (sample, boxes) in enumerate(zip(samples, found, strict=True)):
            self.watcher.advance(Progress("outlining", position / len(samples)))
            picture = read_image(sample.path, levels=self.levels)
            outlined.append(self.outliner(picture, boxes, could_match(sample, boxes)))
        return replace(metrics, own=metrics.own | mask_ap(samples, outlined, metrics.max_detections))
