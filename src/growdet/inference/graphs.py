"""A model as graphs that run with no PyTorch: an image and two numbers go in, and detections come out."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from growdet.structures import Boxes, Pixels

INPUTS = "image", "conf", "limit"  # (height, width, 3) uint8 RGB, a float32 and an int64
OUTPUTS = "boxes", "scores", "labels"

Values = dict[str, Any]  # arrays by name


@dataclass(frozen=True)
class Graph:
    content: bytes  # ONNX, or OpenVINO's XML
    weights: bytes = b""  # of the XML


@dataclass(frozen=True)
class Stage:
    """One graph of a model. Its inputs are INPUTS, or the outputs of earlier stages."""

    key: str  # changes whenever the graph does
    read: Callable[[], Graph]  # may take seconds
    exact: bool = False  # it computes boxes in tensors of fixed shapes, which bfloat16 would round


def inputs_of(pixels: Pixels, conf: float, limit: int) -> Values:
    return dict(zip(INPUTS, (pixels, np.array(conf, np.float32), np.array(limit, np.int64)), strict=True))


def boxes_of(values: Values) -> Boxes:
    return Boxes.of(values["boxes"], values["labels"], values["scores"])
