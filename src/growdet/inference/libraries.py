"""The optional engines' libraries, imported with their telemetry off.

Each reports to its maker by default, from the moment that it is imported, and a variable is its only switch.
"""

import os
from importlib.util import find_spec
from types import ModuleType

from growdet.errors import import_extra

SILENCE = {"OPENVINO_TELEMETRY_OPTOUT": "1", "ORT_DISABLE_TELEMETRY": "1"}
EXTRAS = {"onnx": "train", "onnxruntime": "onnx", "openvino": "openvino", "nncf": "int8"}


def installed(*names: str) -> bool:
    return all(find_spec(name) for name in names)


def library(name: str, purpose: str = "this engine") -> ModuleType:
    os.environ.update(SILENCE)
    return import_extra(name, EXTRAS[name], purpose)


def thread_count() -> int:
    """OMP_NUM_THREADS limits every engine, as it does PyTorch. 0 leaves the choice to the engine."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return int(asked) if asked.isdecimal() else 0
