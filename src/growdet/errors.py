"""Faults that the user can mend. The CLI shows each as one line, with no traceback."""

from importlib import import_module
from types import ModuleType


class GrowdetError(Exception):
    """The message names the cause and, where there is one, the remedy."""


class DataError(GrowdetError):
    """A data set, image or source cannot be used."""


class ModelError(GrowdetError):
    """A model cannot be found, loaded or used in this way."""


class TrainingError(GrowdetError):
    """Training cannot start or go on."""


class Interrupted(GrowdetError):
    """Training was stopped on request. Its run folder holds a usable model, and can be resumed."""


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise GrowdetError(
            f"{purpose} needs the '{extra}' extra: run pip install \".[{extra}]\" in the growdet folder"
        ) from error
