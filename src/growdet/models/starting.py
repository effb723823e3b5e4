"""The model that `train` starts from."""

from collections.abc import Sequence

from growdet.errors import ModelError
from growdet.models import catalog
from growdet.models.detector import Detector
from growdet.models.file import load_detector
from growdet.models.locating import locate

SCRATCH = "scratch"


def starting_model(name: str | None, start: str | None, classes: Sequence[str]) -> Detector:
    """`name` is --model, and `start` is --from: a model, "scratch", or None for the best pretrained start."""
    if start == SCRATCH:
        return catalog.build_named(name or catalog.DEFAULT, classes)
    if name is not None:
        catalog.family_of(name)
    model = load_detector(locate(start or "base"))
    if name not in (None, model.card.architecture):
        raise ModelError(f"{start} is a {model.card.architecture}, not a {name}: leave out --model or --from")
    model.card = model.card.but(classes=list(classes))
    return model
