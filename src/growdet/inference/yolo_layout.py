"""The layout that YOLO tools expect: one square float input, and one output of every box, with no NMS.

growdet runs such an export between two small graphs, which give it the interface of `graphs`. They are
kept in its metadata, since the light install has no onnx package to build them with.
"""

from base64 import b64decode, b64encode
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from growdet.inference.graphs import Graph, Values
from growdet.inference.libraries import library
from growdet.models.card import Card
from growdet.structures import Pixels

INPUT, OUTPUT = "images", "output0"
YAML = "metadata.yaml"  # beside an OpenVINO export
INTERFACE = {
    "colour": "RGB",
    "scaling": "divide by 255",
    "inputs": {INPUT: "(1, 3, size, size) float32 from 0 to 1, upright and resized"},
    "outputs": {
        OUTPUT: "(1, 4 + classes, N) centre x, centre y, width and height in pixels of the input, "
        "then each class's score from 0 to 1; before NMS"
    },
}

_KEYS = "growdet_before", "growdet_after"
# In ONNX's text format.
_HEADER = '<ir_version: 8, opset_import: ["" : 17]>'
_BEFORE = """
before (uint8[height, width, 3] image) => (float[1, 3, height, width] images)
<int64[1] zero = {0}, float white = {255}> {
    floats = Cast<to = 1>(image)
    scaled = Div(floats, white)
    batch = Unsqueeze(scaled, zero)
    images = Transpose<perm = [0, 3, 1, 2]>(batch)
}"""
_AFTER = """
after (float[1, rows, points] output0, float conf, int64 limit)
    => (float[found, 4] boxes, float[found] scores, int64[found] labels)
<int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] four = {4}, int64[1] end = {2147483647},
 int64 label_column = {1}, int64 point_column = {2}, float half = {0.5}, float[1] iou = {%r}> {
    centres = Slice(output0, zero, two, one)
    sizes = Slice(output0, two, four, one)
    all_scores = Slice(output0, four, end, one)
    reach = Mul(sizes, half)
    low = Sub(centres, reach)
    high = Add(centres, reach)
    corners = Concat<axis = 1>(low, high)
    all_boxes = Transpose<perm = [0, 2, 1]>(corners)
    most = Unsqueeze(limit, zero)
    least = Unsqueeze(conf, zero)
    kept = NonMaxSuppression(all_boxes, all_scores, most, iou, least)
    kept_scores = GatherND(all_scores, kept)
    kept_count = Shape(kept_scores)
    count = Min(kept_count, most)
    scores, order = TopK(kept_scores, count)
    best = Gather(kept, order)
    labels = Gather<axis = 1>(best, label_column)
    chosen = Gather<axis = 1>(best, point_column)
    image_boxes = Squeeze(all_boxes, zero)
    boxes = Gather(image_boxes, chosen)
}"""


def square(card: Card) -> Card:
    """The card of the export, by whose rule every image is padded to the one shape."""
    side = -(-card.input.size // card.input.multiple) * card.input.multiple
    return card.but(input=replace(card.input, multiple=side))


def side_of(card: Card) -> int:
    """The side of the input in pixels, from a card that `square` gave."""
    return card.input.multiple


def inputs_of(pixels: Pixels) -> Values:
    return {INPUT: pixels.transpose(2, 0, 1)[None] / np.float32(255)}


def metadata(card: Card, stride: int) -> dict[str, Any]:
    """Under the keys that Ultralytics reads."""
    return {
        "description": f"A {card.architecture} exported by growdet",
        "task": "detect",
        "stride": stride,
        "batch": 1,
        "channels": 3,
        "imgsz": [side_of(card)] * 2,
        "names": dict(enumerate(card.classes)),
    }


def pack(nms_iou: float) -> dict[str, str]:
    """The two graphs, as entries of metadata."""
    graphs = (
        library("onnx").parser.parse_model(_HEADER + text) for text in (_BEFORE, _AFTER % float(nms_iou))
    )
    return {
        key: b64encode(graph.SerializeToString()).decode() for key, graph in zip(_KEYS, graphs, strict=True)
    }


def unpack(metadata: Mapping[str, str]) -> list[Graph]:
    return [Graph(b64decode(metadata[key], validate=True)) for key in _KEYS]
