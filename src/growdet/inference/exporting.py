"""Writing an export's files."""

import hashlib
import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from growdet.data.views import FILL
from growdet.inference import yolo_layout
from growdet.inference.graphs import inputs_of
from growdet.inference.libraries import library
from growdet.inference.quantising import quantise
from growdet.inference.stored import EXPORT_KEY, VERSION_OF_LAYOUT
from growdet.inference.torch_engine import count_parameters
from growdet.inference.tracing import whole_graph, yolo_graph
from growdet.models.card import KEY, Card
from growdet.models.detector import Detector
from growdet.models.heads.yolo import STRIDES
from growdet.structures import Pixels

# For whoever has the file and not the manual. `size`, `multiple` and `fit` are in the card's `input`.
INTERFACE = {
    "colour": "RGB",
    "scaling": "none: uint8 from 0 to 255",
    "inputs": {
        "image": "(height, width, 3) uint8, upright and resized",
        "conf": "float32 scalar: the least score; the card's threshold is the default",
        "limit": "int64 scalar: the most detections",
    },
    "outputs": {
        "boxes": "(N, 4) x1, y1, x2, y2 in pixels of the input, after NMS, best first",
        "scores": "(N,) from 0 to 1",
        "labels": "(N,) indices into the card's classes",
    },
}
RESIZING = {
    "square": "bilinear, to size by size",
    "letterbox": f"bilinear, to a long side of size; then pad evenly with {FILL[0]} up to a multiple of multiple",
    "stretch": "bilinear, to size * s by size / s, each rounded to a multiple of multiple (at least two), where "
    "s = (4/3) ** (k/2) and k is log(width / height) to base 4/3, rounded and held within -8 to 8",
}


def _name_weights(graph: Any) -> None:
    """Tracing leaves them as Constant nodes, and NNCF, like most tools, looks for them among the initializers."""
    for index in reversed(range(len(graph.node))):
        node = graph.node[index]
        if node.op_type == "Constant" and node.attribute[0].t.dims:
            graph.initializer.add().CopyFrom(node.attribute[0].t)
            graph.initializer[-1].name = node.output[0]
            del graph.node[index]


def write_export(
    detector: Detector, card: Card, format: str, layout: str, path: Path, calibration: Sequence[Pixels]
) -> None:
    """`path` is the .onnx or the .xml, and `card` the export's. With images to calibrate on, it is quantised."""
    facts: dict[str, Any] = {
        "version": VERSION_OF_LAYOUT[layout],
        "layout": layout,
        "precision": "int8" if calibration else "float32",
        "resizing": RESIZING[card.input.fit],
        "deep_images": card.input.levels.describe(),
        **count_parameters(detector),
    }
    own = {KEY: card.model_dump_json()}
    if layout == "yolo":
        graph, for_tools = (
            yolo_graph(detector, yolo_layout.side_of(card)),
            yolo_layout.metadata(card, STRIDES[-1]),
        )
        facts |= yolo_layout.INTERFACE | {"nms_iou": detector.head.nms_iou}
        own |= yolo_layout.pack(detector.head.nms_iou)
        feeds = [yolo_layout.inputs_of(pixels) for pixels in calibration]
    else:
        graph, for_tools = whole_graph(detector), {}
        facts |= INTERFACE
        feeds = [inputs_of(pixels, 0.5, 1) for pixels in calibration]

    onnx = library("onnx")
    model = onnx.load_from_string(graph)
    _name_weights(model.graph)
    if format == "openvino":
        model = library("openvino").convert_model(io.BytesIO(model.SerializeToString()))
    if calibration:
        model = quantise(model, format, feeds)
    if format == "onnx":
        own[EXPORT_KEY] = json.dumps(facts)
        onnx.helper.set_model_props(model, own | {key: str(value) for key, value in for_tools.items()})
        path.write_bytes(model.SerializeToString())
        return
    save = library("openvino").save_model
    save(model, path, compress_to_fp16=False)  # a first time, to learn the bytes of its weights
    facts["weights_sha256"] = hashlib.sha256(path.with_suffix(".bin").read_bytes()).hexdigest()
    for key, value in (own | {EXPORT_KEY: json.dumps(facts)}).items():
        model.set_rt_info(value, key)
    save(model, path, compress_to_fp16=False)
    if for_tools:
        path.with_name(yolo_layout.YAML).write_text(yaml.safe_dump(for_tools, sort_keys=False))
