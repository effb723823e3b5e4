"""What a model's card says of its accuracy, and of the meaning of its scores."""

import math
from collections.abc import Mapping
from statistics import fmean
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

Source = Literal["validation", "cross-validation", "held-out"]
Range = tuple[float, float]


class Estimate(BaseModel):
    """How well a model does on photos that it has not seen. Values run from 0 to 1, and ranges hold 90%."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    source: Source
    images: int
    ap: float
    ap_range: Range
    ap50: float
    ap50_range: Range
    precision: float
    precision_range: Range
    recall: float
    recall_range: Range
    per_class: dict[str, float]  # AP; a class that too few photos show is left out
    per_class_range: dict[str, Range]
    per_class_ap50: dict[str, float]
    per_class_precision: dict[str, float]
    per_class_recall: dict[str, float]
    per_class_objects: dict[str, int]

    def renamed(self, names: Mapping[str, str]) -> Estimate | None:
        """For these classes alone: each new name with its old one."""
        rows = {new: (self, old) for new, old in names.items() if old in self.per_class}
        return _of_classes(rows) if rows else None

    def joined(self, later: Estimate) -> Estimate:
        """With the classes of a later test, which replaces this one where both have a class."""
        return _of_classes({name: (each, name) for each in (self, later) for name in each.per_class})

    @property
    def basis(self) -> str:
        """Ends the sentence "Tested on ..."."""
        return (
            f"{self.images} "
            + {
                "validation": "validation photos",
                "cross-validation": "photos, each by a model that had not seen it (cross-validation)",
                "held-out": "photos that were held out of training until the test",
            }[self.source]
        )


def _of_classes(rows: Mapping[str, tuple[Estimate, str]]) -> Estimate:
    """From the row of each class in some estimate. Ranges widen as fewer classes share them."""
    tables = [name for name in Estimate.model_fields if name.startswith("per_class")]
    fields: dict[str, Any] = {
        table: {name: getattr(source, table)[old] for name, (source, old) in rows.items()} for table in tables
    }
    sources, objects = [source for source, _ in rows.values()], list(fields["per_class_objects"].values())
    for score in "ap", "ap50", "precision", "recall":
        values = fields["per_class" if score == "ap" else f"per_class_{score}"].values()
        middle = fields[score] = fmean(values, None if score.startswith("ap") else objects)
        ranges = [(getattr(source, f"{score}_range"), len(source.per_class)) for source in sources]
        reach = math.hypot(*((high - low) / 2 * count**0.5 for (low, high), count in ranges)) / len(rows)
        fields[f"{score}_range"] = max(0.0, middle - reach), min(1.0, middle + reach)
    images = max(source.images for source in sources)  # the tests may have shared their photos
    return Estimate(source=sources[-1].source, images=images, **fields)


class Calibration(BaseModel):
    """Platt scaling: the logit of a final score is `slope` times that of the network's, plus a bias."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    slope: float = Field(gt=0)
    bias: float
    class_biases: dict[str, float] = {}  # in place of `bias`, for the classes that had evidence

    def biases(self, classes: list[str]) -> list[float]:
        return [self.class_biases.get(name, self.bias) for name in classes]

    def adjusted(self, logits: float, slope_factor: float) -> Calibration:
        own = {name: round(bias + logits, 4) for name, bias in self.class_biases.items()}
        slope = round(self.slope * slope_factor, 4)
        return Calibration(slope=slope, bias=round(self.bias + logits, 4), class_biases=own)

    def raw(self, score: float) -> float:
        """The network's score that gives this final one, for a class with no bias of its own."""
        score = min(max(score, 1e-7), 1 - 1e-7)
        return 1 / (1 + math.exp((self.bias - math.log(score / (1 - score))) / self.slope))
