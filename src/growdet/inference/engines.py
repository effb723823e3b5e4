"""An engine runs one model on one prepared image. The choice of engine never depends on what is cached."""

import logging
import shutil
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

from growdet.errors import GraphError, GrowdetError, ModelError
from growdet.inference.first_use import FIRST_USE, made_once
from growdet.inference.graphs import Stage
from growdet.inference.libraries import installed
from growdet.inference.onnx_engine import OnnxEngine
from growdet.inference.openvino_engine import OpenVinoEngine
from growdet.models.card import Card
from growdet.models.catalog import family_of
from growdet.structures import Boxes, Pixels

ENGINES = "openvino", "onnxruntime", "torch"  # the fastest on a CPU first
PRECISIONS = "float32", "bfloat16"


class Engine(Protocol):
    card: Card
    workers: int  # calls that it serves at once; more may be made, and wait

    def __call__(self, pixels: Pixels, conf: float, limit: int) -> Boxes:
        """At most `limit` detections over `conf`, best first, in the pixels given."""

    def for_many(self) -> Engine:
        """An engine with the same results, tuned for throughput in place of latency."""


def check_options(engine: str | None, precision: str | None) -> None:
    for kind, asked, known in ("engine", engine, ENGINES), ("precision", precision, PRECISIONS):
        if asked is not None and asked not in known:
            raise GrowdetError(f"unknown {kind} '{asked}': choose from {', '.join(known)}")


def _may_have_gpu() -> bool:
    """Only PyTorch can say for certain, and importing it takes longer than a prediction."""
    drivers = Path("/dev/nvidia0"), Path("/dev/nvhost-gpu"), Path("/dev/kfd")
    return sys.platform == "darwin" or any(map(Path.exists, drivers)) or bool(shutil.which("nvidia-smi"))


def engine_for_model(
    card: Card, asked: str | None, device: str | None, chosen_device: Callable[[], str]
) -> str:
    if asked:
        if asked != "torch" and device not in (None, "cpu"):
            raise GrowdetError(f"--engine {asked} runs on the CPU: leave out --engine or --device")
        return asked
    on_cpu = device == "cpu" or (device is None and not _may_have_gpu()) or chosen_device() == "cpu"
    usable = on_cpu and family_of(card.architecture).traceable
    return next((name for name in ENGINES[:2] if usable and installed(name, "onnx")), "torch")


def engine_for_export(format: str, precision: object, asked: str | None, device: str | None) -> str:
    """INT8 runs only in the engine that it was made for, and checked in."""
    able = ENGINES[:1] if format == "openvino" else ENGINES[1:2] if precision == "int8" else ENGINES[:2]
    if asked not in (None, *able) or device not in (None, "cpu"):
        raise ModelError(
            f"this export runs on the CPU, in {' or '.join(able)}: leave out --engine and --device"
        )
    return asked or next((name for name in able if installed(name)), able[-1])


def engine_for_check(format: str, int8: bool) -> str:
    """A new export is checked in its format's own engine, or in another that can run it if that is missing."""
    if format == "onnx" and (int8 or installed("onnxruntime") or not installed("openvino")):
        return "onnxruntime"
    return "openvino"


def graph_engine(name: str, card: Card, stages: Sequence[Stage], precision: str | None) -> Engine:
    return OpenVinoEngine(card, stages, precision) if name == "openvino" else OnnxEngine(card, stages)


class _WithFallback:
    """Graphs are made at the first call of each size, so that is where they can fail."""

    def __init__(self, engine: Engine, fallback: Callable[[GraphError], Engine]) -> None:
        self.engine, self.fallback = engine, fallback
        self.card, self.workers = engine.card, engine.workers

    def __str__(self) -> str:
        return str(self.engine)

    @made_once
    def _sibling(self) -> Engine:
        return _WithFallback(self.engine.for_many(), self.fallback)

    def for_many(self) -> Engine:
        return self._sibling

    def __call__(self, pixels: Pixels, conf: float, limit: int) -> Boxes:
        try:
            return self.engine(pixels, conf, limit)
        except GraphError as error:
            with FIRST_USE:
                self.engine = self.fallback(error)
        return self.engine(pixels, conf, limit)


def with_fallback(preferred: Callable[[], Engine], in_torch: Callable[[], Engine]) -> Engine:
    """For an engine that the user did not ask for: what it cannot run, PyTorch runs."""
    made: list[Engine] = []

    def fallback(error: GraphError) -> Engine:
        if not made:
            made.append(in_torch())
            logging.getLogger("growdet").warning("warning: running in PyTorch, which is slower: %s", error)
        return made[0]

    try:
        return _WithFallback(preferred(), fallback)
    except GraphError as error:
        return fallback(error)
