"""INT8 for the network of an ONNX graph. Decoding stays in float32."""

import io
import logging
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any

from growdet.inference.graphs import inputs_of
from growdet.inference.libraries import library
from growdet.structures import Pixels


def _feeding_a_convolution(model: Any) -> set[str]:
    """The names of those nodes. The layers that give scores and boxes feed none, nor does the decoding."""
    needed: set[str] = set()
    names = set()
    for node in reversed(model.graph.node):
        feeds = bool(needed.intersection(node.output))
        if feeds:
            names.add(node.name)
        if feeds or node.op_type == "Conv":
            needed.update(node.input)
    return names


def quantise(model: Any, calibration: Sequence[Pixels]) -> Any:
    library("onnxruntime", "--int8")
    nncf = library("nncf", "--int8")
    nncf.set_log_level(logging.ERROR)
    inner = _feeding_a_convolution(model)
    transformer = any(node.op_type == "MatMul" and node.name in inner for node in model.graph.node)
    outer = [node.name for node in model.graph.node if node.name not in inner]
    logging.getLogger("torch.utils.cpp_extension").setLevel(
        logging.ERROR
    )  # NNCF imports it, and it looks for CUDA
    with redirect_stdout(io.StringIO()):  # NNCF's progress bars have no switch
        return nncf.quantize(
            model,
            nncf.Dataset([inputs_of(pixels, 0.0, 1) for pixels in calibration]),
            subset_size=len(calibration),
            preset=nncf.QuantizationPreset.MIXED,  # SiLU's outputs are far from symmetric
            model_type=nncf.ModelType.TRANSFORMER if transformer else None,
            ignored_scope=nncf.Scope(outer, validate=False),
        )
