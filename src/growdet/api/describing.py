"""The verb `info`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from growdet.api.model import ModelLike, load
from growdet.models.coco import COCO_CLASSES

if TYPE_CHECKING:
    from growdet.models.detector import Detector


def info(model: ModelLike) -> dict[str, Any]:
    """A model's card, and its parameters at inference. A bare model name is built with COCO's 80 classes."""
    if isinstance(model, str) and not Path(model).exists() and (detector := _named(model)):
        return _described(detector)
    loaded = load(model)
    if export := loaded.exported:
        counts = {name: export.facts.get(name, 0) for name in ("parameters", "frozen_parameters")}
        return (
            export.card.model_dump(mode="json", exclude={"trained_on"})
            | counts
            | {"export": {"format": export.format} | export.facts}
        )
    return _described(loaded.detector)


def _named(name: str) -> Detector | None:
    from growdet.models import catalog

    return catalog.build_named(name, COCO_CLASSES) if catalog.is_model_name(name) else None


def _described(detector: Detector) -> dict[str, Any]:
    from growdet.inference.torch_engine import count_parameters

    return detector.card.model_dump(mode="json", exclude={"trained_on"}) | count_parameters(detector)
