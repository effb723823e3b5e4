"""The verb `info`."""

from pathlib import Path
from typing import Any

from growdet.api.model import ModelLike, load
from growdet.inference.torch_engine import fused
from growdet.models import catalog
from growdet.models.coco import COCO_CLASSES


def info(model: ModelLike) -> dict[str, Any]:
    """A model's card, and its parameters at inference. A bare model name is built with COCO's 80 classes."""
    if isinstance(model, str) and catalog.is_model_name(model) and not Path(model).exists():
        detector = catalog.build_named(model, COCO_CLASSES)
    else:
        detector = load(model).detector
    own = sum(parameter.numel() for parameter in fused(detector).parameters())
    frozen = getattr(detector.backbone, "frozen_parameters", 0)
    return detector.card.model_dump() | {"parameters": own + frozen, "frozen_parameters": frozen}
