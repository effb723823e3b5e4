"""Everything about a model but its tensors. Model files and exports carry it as JSON."""

import json
from collections.abc import Iterable, Mapping
from itertools import takewhile
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from growdet.data.views import InputRule
from growdet.errors import ModelError
from growdet.models.estimate import Calibration, Estimate
from growdet.structures import Task
from growdet.structures.duplicates import Nested

FORMAT_VERSION = 2
KEY = "growdet"  # of the JSON in a file's metadata
MAX_DETECTIONS = 300  # per image, unless the user asks for more
LEAST_CONFIDENCE = 0.001  # of the detections that AP ranks


class Card(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    format_version: int = FORMAT_VERSION
    architecture: str  # a model name
    task: Task = "boxes"
    options: dict[str, int] = {}  # what else it takes to build the network
    backbone: str | None = None  # hub id and hash of a frozen backbone, which the file does not hold
    classes: list[str]
    input: InputRule
    threshold: float = Field(default=0.25, ge=0, le=1)  # the default confidence
    lineage: list[dict[str, Any]] = []  # the verbs that made it, oldest first
    memory: str | None = None  # SHA-256 of the index of its run's memory
    estimate: Estimate | None = None
    calibration: Calibration | None = None
    nested: list[tuple[str, str]] = []  # pairs of classes that may share a box, in both orders
    trained_on: str = ""  # checksums of labelled photos, so that a later run does not test on them

    @property
    def is_general(self) -> bool:
        """Whether its trained classes are the everyday ones of `base`, and not a user's."""
        return {step.get("verb") for step in self.lineage} - {"enroll", "forget"} == {"base"}

    @property
    def forgotten_since_training(self) -> set[str]:
        """A class that has one of these names now is another than the one that its run remembers."""
        since = takewhile(lambda step: step.get("verb") not in ("train", "learn"), reversed(self.lineage))
        return {name for step in since if step.get("verb") == "forget" for name in step.get("classes", ())}

    @property
    def training_checksums(self) -> set[str]:
        return set(self.trained_on.split())

    def also_trained_on(self, checksums: Iterable[str]) -> Card:
        return self.but(trained_on=" ".join(sorted(self.training_checksums.union(checksums))))

    @property
    def nested_labels(self) -> Nested:
        return frozenset(
            (self.classes.index(one), self.classes.index(other))
            for one, other in self.nested
            if {one, other} <= set(self.classes)
        )

    def also_nested(self, pairs: Nested) -> Card:
        names = {(self.classes[one], self.classes[other]) for one, other in pairs | self.nested_labels}
        return self.but(nested=sorted(names))

    def before_training(self) -> Card:
        """Without what more training makes untrue. The threshold then applies to the network's own scores."""
        threshold = self.calibration.raw(self.threshold) if self.calibration else self.threshold
        return self.but(threshold=threshold, estimate=None, calibration=None)

    def with_classes(self, classes: Mapping[str, str | None]) -> Card:
        """Each class with the one that it goes on from, if any, whose calibration and estimate it keeps."""
        names = {new: old for new, old in classes.items() if old}
        calibration, estimate = self.calibration, self.estimate
        if calibration:
            own = {
                new: calibration.class_biases[old]
                for new, old in names.items()
                if old in calibration.class_biases
            }
            calibration = calibration.model_copy(update={"class_biases": own})
        if estimate and any(names.get(name) != name for name in estimate.per_class):
            estimate = estimate.renamed(names)
        renamed = {old: new for new, old in names.items()}
        nested = [
            (renamed[one], renamed[other]) for one, other in self.nested if {one, other} <= renamed.keys()
        ]
        small = [renamed[name] for name in self.input.small_classes if name in renamed]
        rule = self.input.with_small(small, self.input.small_size)
        return self.but(
            classes=list(classes), input=rule, calibration=calibration, estimate=estimate, nested=nested
        )

    def but(self, **changes: Any) -> Card:
        return self.model_copy(update=changes)

    def with_options(self, **options: int) -> Card:
        return self.but(options=self.options | options)

    def after(self, verb: str, **facts: Any) -> Card:
        return self.but(lineage=[*self.lineage, {"verb": verb, **facts}])

    @classmethod
    def parse(cls, text: str | None, source: object) -> Card:
        """`text` is the value at KEY in the metadata of `source`."""
        if text is None:
            raise ModelError(f"{source} is not a growdet model")
        try:
            fields = json.loads(text)
            if fields["format_version"] > FORMAT_VERSION:
                raise ModelError(
                    f"{source} has format version {fields['format_version']}, and this growdet reads up to "
                    f"{FORMAT_VERSION}: upgrade growdet"
                )
            if fields["format_version"] == 1:  # other later fields have defaults
                is_base = [dict(step).get("verb") for step in fields.get("lineage", [])] == ["base"]
                fields["input"] = ({"scaling": "per_image"} if is_base else {"aspect": None}) | fields[
                    "input"
                ]
            return cls.model_validate(fields | {"format_version": FORMAT_VERSION})
        except (ValidationError, ValueError, KeyError, TypeError, RecursionError) as error:
            raise ModelError(f"{source} is damaged: its header cannot be read") from error
