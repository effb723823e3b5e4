"""The predictor for engines that take views in place of pixels, and so can answer from a cache."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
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
        views = rule.at(round(rule.size * self.zoom)).views(sample)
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
    size = sample.width, sample.height

    def prepared(rule: InputRule) -> predictor.Prepared:
        inputs: Any = [(view, view.pieces[0].affine) for view in tta.views(sample, rule)]
        source = predictor.source_fields(sample.path, rule.levels)
        second = prepared(rule.second_pass) if rule.second_pass else None
        return predictor.Prepared(source, size, rule.windows(*size), inputs, second)

    return predictor.run(engine, prepared(engine.card.input), conf, limit).boxes
