"""A model file or an export, opened with no PyTorch. Each holds its bytes, so the file may change or go."""

import hashlib
import json
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from growdet.errors import ModelError, naming_train_extra
from growdet.inference import store, yolo_layout
from growdet.inference.export_metadata import onnx_metadata, xml_metadata
from growdet.inference.first_use import FIRST_USE
from growdet.inference.graphs import Graph, Stage
from growdet.models.card import KEY, Card

if TYPE_CHECKING:
    from growdet.models.detector import Detector

EXPORT_KEY = "growdet_export"  # beside the card in an export's metadata: how to feed it, and how it was made
VERSION_OF_LAYOUT = {"growdet": 1, "yolo": 2}  # the first version of the format that has it
FORMAT_OF_SUFFIX = {".onnx": "onnx", ".xml": "openvino"}
NOT_AN_EXPORT = "a model that is not an export"


def _stages(keys: Sequence[str], detector: Callable[[], Detector]) -> list[Stage]:
    def trace(index: int) -> bytes:
        with naming_train_extra(NOT_AN_EXPORT):
            from growdet.inference.tracing import stage_graph

        return stage_graph(detector(), index)

    def read(index: int) -> Graph:
        return Graph(store.get_or_make(keys[index], partial(trace, index)))

    return [Stage(key, partial(read, index)) for index, key in enumerate(keys)]


def stages_of(detector: Detector) -> list[Stage]:
    """The stages of a copy, because they are traced later and the detector may be trained meanwhile."""
    from growdet.inference.torch_engine import snapshot
    from growdet.inference.tracing import stage_keys

    copy = snapshot(detector)
    return _stages(stage_keys(copy), lambda: copy)


class ModelFile:
    """The first time that these bytes are met, PyTorch checks and loads them. After that it is not needed."""

    def __init__(self, path: Path) -> None:
        self.content = path.read_bytes()
        self._loaded: Detector | None = None
        self._digest = hashlib.sha256(self.content).hexdigest()
        with FIRST_USE, naming_train_extra(NOT_AN_EXPORT):
            summary = store.get_or_make(self._digest, lambda: self._summarise(path))
        card, self._keys = json.loads(summary)
        self.card = Card.parse(card, path)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_loaded": None}

    @property
    def stages(self) -> list[Stage]:
        return _stages(self._keys, self._load)

    def _summarise(self, path: Path) -> bytes:
        from growdet.inference.tracing import stage_keys
        from growdet.models.file import load_detector

        detector = self._loaded = load_detector(path)
        if path.read_bytes() != self.content:
            raise ModelError(f"{path} changed while it was being read: try again")
        return json.dumps([detector.card.model_dump_json(), stage_keys(detector)]).encode()

    def _load(self) -> Detector:
        with naming_train_extra(NOT_AN_EXPORT):
            from growdet.models.file import load_detector

        if self._loaded is None:
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, "model").write_bytes(self.content)
                self._loaded = load_detector(Path(folder, "model"))
        return self._loaded

    def parameter_counts(self) -> dict[str, int]:
        def count() -> bytes:
            detector = self._load()
            from growdet.inference.torch_engine import count_parameters

            return json.dumps(count_parameters(detector)).encode()

        with FIRST_USE:
            return json.loads(store.get_or_make(f"{self._digest} parameters", count))

    def detector(self) -> Detector:
        """The caller may change it: a later call loads another."""
        with FIRST_USE:
            detector, self._loaded = self._load(), None
        return detector


class Export:
    def __init__(self, path: Path) -> None:
        self.path, self.format = path, FORMAT_OF_SUFFIX[path.suffix.lower()]
        content = path.read_bytes()
        metadata = (onnx_metadata if self.format == "onnx" else xml_metadata)(content)
        self.card = Card.parse(metadata.get(KEY), path)
        try:
            self.facts: dict[str, Any] = json.loads(metadata[EXPORT_KEY])
            newer = self.facts["version"] > max(VERSION_OF_LAYOUT.values())
            self._adapters = yolo_layout.unpack(metadata) if self.facts.get("layout") == "yolo" else None
        except (KeyError, ValueError, TypeError) as error:
            raise ModelError(f"{path} is damaged: its header cannot be read") from error
        if newer:
            raise ModelError(f"{path} was exported by a later growdet: upgrade growdet")
        self._key = hashlib.sha256(content).hexdigest()
        self._graph = Graph(content, self._weights() if self.format == "openvino" else b"")

    @property
    def stages(self) -> list[Stage]:
        if self._adapters is None:
            return [Stage(self._key, lambda: self._graph)]
        before, after = self._adapters
        return [
            Stage(f"{self._key} before", lambda: before),
            Stage(self._key, lambda: self._graph, exact=True),
            Stage(f"{self._key} after", lambda: after),
        ]

    def parameter_counts(self) -> dict[str, int]:
        return {name: self.facts.get(name, 0) for name in ("parameters", "frozen_parameters")}

    def _weights(self) -> bytes:
        path = self.path.with_suffix(".bin")
        weights = path.read_bytes() if path.is_file() else b""
        if hashlib.sha256(weights).hexdigest() != self.facts.get("weights_sha256"):
            raise ModelError(f"{path} is missing or damaged: an OpenVINO export is an .xml and its .bin")
        return weights

    def detector(self) -> Detector:
        raise ModelError(
            f"{self.path} is an export, which can only predict: give the model that it was made from"
        )


def check_model_destination(path: Path) -> None:
    """Refuse to save a model where `open_model` would not find it, or would take it for an export."""
    if path.suffix.lower() in FORMAT_OF_SUFFIX:
        raise ModelError(
            f"{path} is the name of an export: save the model as {path.with_suffix('.safetensors')}, "
            "and give that to growdet export"
        )
    if path.is_dir():
        raise ModelError(f"{path} is a folder: name a file, such as {path / 'more.safetensors'}")


def open_model(path: Path) -> ModelFile | Export:
    return Export(path) if path.suffix.lower() in FORMAT_OF_SUFFIX else ModelFile(path)
