"""Faults that the user can mend. The CLI shows each as one line, with no traceback."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType

NO_BUILD_AFTER_3_14 = "onnxruntime", "pi_heif"  # pyproject.toml leaves them out there
TRAIN_EXTRA = "huggingface_hub", "onnx", "safetensors", "timm", "torch", "torchvision"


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


def _missing_extra(extra: str, purpose: str) -> GrowdetError:
    return GrowdetError(
        f"{purpose} needs the '{extra}' extra: install growdet again with it, "
        f'as pip install ".[{extra}]" does in a clone'
    )


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        if module in NO_BUILD_AFTER_3_14 and sys.version_info[:2] > (3, 14):
            raise GrowdetError(
                f"{purpose} needs {module}, which has no build for this Python: install growdet with Python 3.14"
            ) from error
        raise _missing_extra(extra, purpose) from error


@contextmanager
def naming_train_extra(purpose: str) -> Iterator[None]:
    """Around code that imports PyTorch, however indirectly. The core install has none."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in TRAIN_EXTRA:
            raise
        raise _missing_extra("train", purpose) from error
