"""INT8 for the network of a graph. Decoding stays in float.

Each format is quantised for its own engine: OpenVINO computes wrong values from NNCF's INT8 for ONNX.
"""

import io
import logging
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any, NamedTuple

from growdet.inference.graphs import Values
from growdet.inference.libraries import library


class _Node(NamedTuple):
    name: str
    kind: str
    parents: list[str]


def _onnx_nodes(model: Any) -> list[_Node]:
    maker = {output: node.name for node in model.graph.node for output in node.output}
    return [
        _Node(n.name, n.op_type, [maker[name] for name in n.input if name in maker]) for n in model.graph.node
    ]


def _openvino_nodes(model: Any) -> list[_Node]:
    return [
        _Node(
            n.friendly_name, n.get_type_name(), [each.get_node().friendly_name for each in n.input_values()]
        )
        for n in model.get_ordered_ops()
    ]


def _feeding_a_convolution(nodes: Sequence[_Node]) -> set[str]:
    """The layers that give scores and boxes feed none, nor does the decoding."""
    names: set[str] = set()
    for node in reversed(nodes):
        if node.name in names or node.kind in ("Conv", "Convolution", "GroupConvolution"):
            names.update(node.parents)
    return names


def quantise(model: Any, format: str, calibration: Sequence[Values]) -> Any:
    nncf = library("nncf", "--int8")
    nncf.set_log_level(logging.ERROR)
    # NNCF imports this module, which looks for CUDA.
    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)
    nodes = _onnx_nodes(model) if format == "onnx" else _openvino_nodes(model)
    inner = _feeding_a_convolution(nodes)
    transformer = any(node.kind == "MatMul" and node.name in inner for node in nodes)
    outer = [
        node.name for node in nodes if node.name not in inner and node.kind not in ("Constant", "Result")
    ]
    with redirect_stdout(io.StringIO()):  # its progress bars have no switch
        return nncf.quantize(
            model,
            nncf.Dataset(calibration),
            subset_size=len(calibration),
            preset=nncf.QuantizationPreset.MIXED,  # SiLU's outputs are far from symmetric
            model_type=nncf.ModelType.TRANSFORMER if transformer else None,
            ignored_scope=nncf.Scope(outer, validate=False),
        )
