"""The verb `info`."""

from pathlib import Path
from typing import Any

from growdet.api.model import Model, ModelLike, load
from growdet.models import catalog
from growdet.models.coco import COCO_CLASSES


def info(model: ModelLike) -> dict[str, Any]:
    """A model's card, and its parameters at inference. A bare model name is built with COCO's 80 classes."""
    if isinstance(model, str) and catalog.is_model_name(model) and not Path(model).exists():
        model = Model(catalog.build_named(model, COCO_CLASSES))
    loaded = load(model)
    facts = loaded.card.model_dump(mode="json", exclude={"trained_on"}) | loaded.parameter_counts()
    if export := loaded.exported:
        facts["export"] = {"format": export.format} | export.facts
    return facts
