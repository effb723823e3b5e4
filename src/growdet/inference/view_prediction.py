"""The predictor for engines that take views in place of pixels, and so can answer from a cache."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from torch import Tensor

from growdet.data.dataset import Sample
from growdet.data.views import InputRule, View
from growdet.inference import predictor
from growdet.models.card import MAX_DETECTIONS, Card
from growdet.models.detector import Detector
from growdet.models.device import Device
from growdet.structures import Boxes


class TestTimeAugmentation(NamedTuple):
    zoom: float  # times the input size
    mirrored: bool

    def views(self, sample: Sample, rule: InputRule) -> list[View]:
        views = replace(rule, size=round(rule.size * self.zoom)).views(sample)
        return [view.mirrored() for view in views] if self.mirrored else views


PLAIN = TestTimeAugmentation(1.0, False)


@dataclass(frozen=True)
class ViewEngine:
    """Runs a detector, which must be in evaluation mode, on the images and any features that `inputs` gives."""

    detector: Detector
    device: Device
    inputs: Callable[[Sequence[View]], tuple[Tensor, list[Tensor] | None]]

    @property
    def card(self) -> Card:
        return self.detector.card

    def __call__(self, view: View, conf: float, limit: int) -> Boxes:
        images, features = self.inputs([view])
        with self.device.autocast():
            return self.detector.detect(images, conf, limit, features)[0].to_boxes()


def predict_sample(
    engine: Any, sample: Sample, conf: float, limit: int = MAX_DETECTIONS, tta: TestTimeAugmentation = PLAIN
) -> Boxes:
    """What `predict` finds in a sample."""
    rule, size = engine.card.input, (sample.width, sample.height)
    inputs: Any = [(view, view.pieces[0].affine) for view in tta.views(sample, rule)]
    prepared = predictor.Prepared(
        predictor.source_fields(sample.path, rule.levels), size, rule.windows(*size), inputs
    )
    return predictor.run(engine, prepared, conf, limit).boxes
