"""Everything about a model but its tensors. Model files and exports carry it as JSON."""

import json
from itertools import takewhile
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from growdet.data.views import InputRule
from growdet.errors import ModelError
from growdet.structures import Task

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

    @property
    def is_general(self) -> bool:
        """Whether its trained classes are the everyday ones of `base`, and not a user's."""
        return {step.get("verb") for step in self.lineage} - {"enroll", "forget"} == {"base"}

    @property
    def forgotten_since_training(self) -> set[str]:
        """A class that has one of these names now is another than the one that its run remembers."""
        since = takewhile(lambda step: step.get("verb") not in ("train", "learn"), reversed(self.lineage))
        return {name for step in since if step.get("verb") == "forget" for name in step.get("classes", ())}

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
