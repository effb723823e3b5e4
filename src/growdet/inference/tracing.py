"""From a detector to ONNX graphs that take an image of any size."""

import copy
import hashlib
import io
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
import torch.onnx
from torch import Tensor, nn

from growdet.errors import ModelError
from growdet.inference.graphs import INPUTS, OUTPUTS
from growdet.inference.torch_engine import fused
from growdet.models.detector import Detector

_tracing = threading.Lock()  # the exporter keeps its state in globals
OPSET = 17
EXPORTER_HELPERS = "torch.onnx._internal.torchscript_exporter.onnx_proto_utils"


class _Function(nn.Module):
    """The weights that it reaches become constants, which is quicker than tracing them as parameters."""

    def __init__(self, function: Callable[..., Sequence[Tensor]]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.function(*inputs))


@contextmanager
def _replaced(module: str, name: str, function: Callable[..., object]) -> Iterator[None]:
    """For a step of the exporter that has no switch. A release of PyTorch that lacks it is left as it is."""
    names = vars(sys.modules[module]) if module in sys.modules else {}
    if name not in names:
        yield
        return
    step, names[name] = names[name], function
    try:
        yield
    finally:
        names[name] = step


def _batch(image: Tensor) -> Tensor:
    return (image[None].float() / 255).permute(0, 3, 1, 2)


def _is_shared(detector: Detector) -> bool:
    """Whether the backbone is the same in every model that names it."""
    return hasattr(detector.backbone, "identity") and not detector.backbone.state_dict()


def _blank(detector: Detector) -> Tensor:
    multiple = detector.card.input.multiple
    return torch.zeros(3 * multiple, 4 * multiple, 3, dtype=torch.uint8)


def _feature_names(detector: Detector) -> list[str]:
    return [f"features{index}" for index in range(len(detector.backbone.channels))]  # type: ignore[arg-type]


def _trace(module: nn.Module, inputs: dict[str, Tensor], outputs: Sequence[str], detector: Detector) -> bytes:
    maps = [name for name in [*inputs, *outputs] if name.startswith("features")]
    sizes = {name: {1: f"{name}_rows", 2: f"{name}_columns"} for name in maps}
    sizes |= {name: {0: "found"} for name in OUTPUTS if name in outputs}
    sizes["image"] = {0: "height", 1: "width"}
    graph = io.BytesIO()
    with (
        _tracing,
        torch.no_grad(),
        # It warns of each Python value that it meets. The tests and the export's check show that none matters.
        warnings.catch_warnings(action="ignore"),
        # It would import onnx, which takes half a second, to look for functions that we never use.
        _replaced(EXPORTER_HELPERS, "_add_onnxscript_fn", lambda content, _: content),
        # On a failure it would print the whole graph.
        _replaced("torch._C", "_jit_onnx_log", lambda *_: None),
    ):
        try:
            # The TorchScript exporter, since a first prediction waits for it and the newer one is far slower.
            torch.onnx.export(
                module.eval(),
                tuple(inputs.values()),
                graph,  # type: ignore[arg-type]
                input_names=list(inputs),
                output_names=list(outputs),
                dynamic_axes=sizes,
                opset_version=OPSET,
                dynamo=False,
                autograd_inlining=False,
            )
        except RuntimeError as error:
            raise ModelError(
                f"a {detector.card.architecture} cannot be put in ONNX ({str(error).splitlines()[0][:200]}): "
                "run the model itself, with --engine torch"
            ) from error
    return graph.getvalue()


def _detection_graph(detector: Detector, features: dict[str, Tensor]) -> bytes:
    detector = fused(detector).cpu()

    def detect(image: Tensor, conf: Tensor, limit: Tensor, *maps: Tensor) -> Sequence[Tensor]:
        return detector.detect(_batch(image), conf, limit, [each.permute(0, 3, 1, 2) for each in maps])[0]

    inputs = dict(zip(INPUTS, (_blank(detector), torch.tensor(-1.0), torch.tensor(3)), strict=True))
    return _trace(_Function(detect), inputs | features, OUTPUTS, detector)


def _backbone_graph(detector: Detector) -> bytes:
    def encode(image: Tensor) -> Sequence[Tensor]:
        return [each.permute(0, 2, 3, 1) for each in detector.backbone(_batch(image))]

    encode(_blank(detector))  # so that its weights are prepared outside the graph
    return _trace(_Function(encode), {"image": _blank(detector)}, _feature_names(detector), detector)


def whole_graph(detector: Detector) -> bytes:
    if _is_shared(detector):
        detector.backbone(_batch(_blank(detector)))
    return _detection_graph(detector, {})


def snapshot(detector: Detector) -> Detector:
    return copy.deepcopy(detector, {id(detector.auxiliary): None})


def stage_keys(detector: Detector) -> list[str]:
    """What names each stage. A shared backbone is a stage of its own, so that it is compiled once for all."""
    digest = hashlib.sha256(detector.card.model_dump_json(exclude={"lineage", "threshold"}).encode())
    for name, tensor in detector.state_dict().items():
        if not name.startswith("auxiliary."):
            digest.update(f"{name}{tensor.shape}".encode())
            digest.update(tensor.cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
    return [*([str(detector.backbone.identity)] if _is_shared(detector) else []), digest.hexdigest()]


def stage_graph(detector: Detector, stage: int) -> bytes:
    if not _is_shared(detector):
        return whole_graph(detector)
    if stage == 0:
        return _backbone_graph(detector)
    height, width, _ = _blank(detector).shape
    shapes = zip(detector.backbone.channels, detector.backbone.strides, strict=True)  # type: ignore[arg-type]
    maps = [torch.zeros(1, height // stride, width // stride, channels) for channels, stride in shapes]
    return _detection_graph(detector, dict(zip(_feature_names(detector), maps, strict=True)))
