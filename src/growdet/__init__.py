"""growdet: an object detector that you teach. The verbs load on first use, so importing it is instant."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from growdet.errors import naming_train_extra

if TYPE_CHECKING:
    from growdet.api.caching import cache as cache
    from growdet.api.data import check as check
    from growdet.api.data import convert as convert
    from growdet.api.demo import demo as demo
    from growdet.api.describing import info as info
    from growdet.api.distilling import distill as distill
    from growdet.api.enrolling import enroll as enroll
    from growdet.api.enrolling import forget as forget
    from growdet.api.exporting import export as export
    from growdet.api.labelling import label as label
    from growdet.api.learning import learn as learn
    from growdet.api.model import Model as Model
    from growdet.api.model import load as load
    from growdet.api.predicting import Tracker as Tracker
    from growdet.api.predicting import predict as predict
    from growdet.api.scoring import evaluate as evaluate
    from growdet.api.training import train as train
    from growdet.errors import GrowdetError as GrowdetError
    from growdet.progress import Watcher as Watcher

__version__ = "0.1.0"

_HOMES = {
    "GrowdetError": "errors",
    "Model": "api.model",
    "Tracker": "api.predicting",
    "Watcher": "progress",
    "cache": "api.caching",
    "check": "api.data",
    "convert": "api.data",
    "demo": "api.demo",
    "distill": "api.distilling",
    "enroll": "api.enrolling",
    "evaluate": "api.scoring",
    "export": "api.exporting",
    "forget": "api.enrolling",
    "info": "api.describing",
    "label": "api.labelling",
    "learn": "api.learning",
    "load": "api.model",
    "predict": "api.predicting",
    "train": "api.training",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'growdet' has no attribute '{name}'")
    with naming_train_extra(name):
        return getattr(import_module(f"growdet.{_HOMES[name]}"), name)
