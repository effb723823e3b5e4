"""What `--points` adds to `eval`."""

from collections.abc import Sequence
from dataclasses import replace

from growdet.api.data import DataOptions
from growdet.api.predicting import PointFinder
from growdet.data.dataset import Sample
from growdet.data.reading import read_dataset
from growdet.errors import DataError
from growdet.evaluation.metrics import Metrics
from growdet.evaluation.points import right_points
from growdet.files import PathLike
from growdet.progress import Progress, Watcher
from growdet.structures import Boxes
from growdet.structures.duplicates import Nested, distinct


class PointScorer:
    """It is made before anything is predicted, so that data which it cannot score is refused at once."""

    def __init__(self, finder: PointFinder, data: PathLike, options: DataOptions, watcher: Watcher) -> None:
        options = options | {"classes": None}  # --classes names objects, not landmarks
        dataset = read_dataset(data, purpose="eval", landmarks=True, outlines=True, **options)
        known, labelled = finder.model.classes, [name for name, n in dataset.box_counts().items() if n]
        unknown = [name for name in labelled if name not in known]
        if unknown == labelled:
            raise DataError(f"split {dataset.split} labels none of the landmarks of --points: leave it out")
        if unknown:
            watcher.warn(f"the model of --points does not know {', '.join(unknown)}, which PCK leaves out")
        self.truths = {sample.path: sample.boxes for sample in dataset.with_classes(known).samples}
        self.finder, self.watcher = finder, watcher

    def added_to(
        self, metrics: Metrics, samples: Sequence[Sample], found: Sequence[Boxes], nested: Nested
    ) -> Metrics:
        right: list[bool] = []
        for position, (sample, boxes) in enumerate(zip(samples, found, strict=True)):
            self.watcher.advance(Progress("finding landmarks", position / len(samples)))
            reported = distinct(boxes, metrics.threshold, "boxes", nested)
            points = self.finder(sample.path, len(reported)).boxes
            right += right_points(sample, self.truths[sample.path], reported, points)
        return replace(metrics, own=metrics.own | {"pck": sum(right) / max(1, len(right))})
