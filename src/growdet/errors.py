"""Faults that the user can mend. The CLI shows each as one line, with no traceback."""

import sys
from importlib import import_module
from types import ModuleType

NO_BUILD_AFTER_3_14 = "onnxruntime", "pi_heif"  # pyproject.toml leaves them out there


class GrowdetError(Exception):
    """The message names the cause and, where there is one, the remedy."""


class DataError(GrowdetError):
    """A data set, image or source cannot be used."""


class ModelError(GrowdetError):
    """A model cannot be found, loaded or used in this way."""


class GraphError(ModelError):
    """A model cannot be traced or compiled, though PyTorch may still run it."""


class TrainingError(GrowdetError):
    """Training cannot start or go on."""


class Interrupted(GrowdetError):
    """Training was stopped on request. Its run folder holds a usable model, and can be resumed."""


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        if module in NO_BUILD_AFTER_3_14 and sys.version_info[:2] > (3, 14):
            raise GrowdetError(
                f"{purpose} needs {module}, which has no build for this Python: install growdet with Python 3.14"
            ) from error
        raise GrowdetError(
            f"{purpose} needs the '{extra}' extra: run pip install \".[{extra}]\" in the growdet folder"
        ) from error
