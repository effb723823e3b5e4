"""From a detector to ONNX graphs that take an image of any size.

This uses the TorchScript exporter, though it is deprecated, because a model's first prediction waits for it. In
PyTorch 2.16 the exporter built on `torch.export` takes three to four times as long for the network alone at one
size, and fails on a whole YOLOv9 of any size. If this one goes, `predict` falls back to PyTorch.
"""

import hashlib
import io
import warnings
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from growdet.errors import GraphError, GrowdetError
from growdet.inference import yolo_layout
from growdet.inference.first_use import FIRST_USE
from growdet.inference.graphs import INPUTS, OUTPUTS
from growdet.inference.torch_engine import fused
from growdet.models.detector import Detector
from growdet.models.guided import guided_locator
from growdet.models.heads.points import decode_boxes

OPSET = 17


class _Function(nn.Module):
    """The weights that it reaches become constants, which is quicker than tracing them as parameters."""

    def __init__(self, function: Callable[..., Sequence[Tensor]]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        # The exporter has just turned its log on, which on a failure prints the whole graph among our results.
        torch._C._jit_set_onnx_log_enabled(False)
        return tuple(self.function(*inputs))


def _batch(image: Tensor) -> Tensor:
    return (image[None].float() / 255).permute(0, 3, 1, 2)


def _has_shared_backbone(detector: Detector) -> bool:
    """Whether the backbone is the same in every model that names it."""
    return detector.family.encoder is not None


def _blank(detector: Detector) -> Tensor:
    multiple = detector.card.input.multiple
    return torch.zeros(3 * multiple, 4 * multiple, 3, dtype=torch.uint8)


def _feature_names(detector: Detector) -> list[str]:
    return [f"features{index}" for index in range(len(detector.backbone.channels))]  # type: ignore[arg-type]


def _trace(module: nn.Module, inputs: dict[str, Tensor], outputs: Sequence[str], detector: Detector) -> bytes:
    maps = [name for name in [*inputs, *outputs] if name.startswith("features")]
    sizes = {name: {1: f"{name}_rows", 2: f"{name}_columns"} for name in maps}
    sizes |= {name: {0: "found"} for name in OUTPUTS if name in outputs}
    sizes |= {"image": {0: "height", 1: "width"}} if "image" in inputs else {}
    graph = io.BytesIO()
    with (
        FIRST_USE,  # the exporter keeps its state in globals
        torch.no_grad(),
        # It warns of each Python value that it meets. The tests and the export's check show that none matters.
        warnings.catch_warnings(action="ignore"),
    ):
        try:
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
        except GrowdetError:
            raise
        except Exception as error:  # it runs any network's code, and a later PyTorch may drop this exporter
            cause = str(error).partition("\n")[0][:200]
            raise GraphError(
                f"a {detector.card.architecture} cannot be put in ONNX ({cause}), so it needs --engine torch"
            ) from error
    return graph.getvalue()


def _detection_graph(detector: Detector, features: dict[str, Tensor]) -> bytes:
    detector = fused(detector).cpu()
    if detector.is_guided:
        guided_locator(torch.device("cpu"))  # so that its weights are prepared outside the graph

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
    if _has_shared_backbone(detector):
        detector.backbone(_batch(_blank(detector)))
    return _detection_graph(detector, {})


def yolo_graph(detector: Detector, side: int) -> bytes:
    """For images of `side` x `side` alone, so that the grid of points is a constant."""
    detector, blank = fused(detector).cpu(), torch.zeros(1, 3, side, side)
    grid = detector(blank).outputs.points

    def every_box(images: Tensor) -> Sequence[Tensor]:
        raw = detector(images).outputs.points
        low, high = decode_boxes(raw.sides, grid.points, grid.strides).split(2, -1)
        logits = raw.logits
        if calibration := detector.card.calibration:  # as in `select`, but with no logarithm to compile
            logits = calibration.slope * logits + torch.tensor(calibration.biases(detector.card.classes))
        return [torch.cat([(low + high) / 2, high - low, logits.sigmoid()], -1).transpose(1, 2)]

    return _trace(_Function(every_box), {yolo_layout.INPUT: blank}, [yolo_layout.OUTPUT], detector)


def stage_keys(detector: Detector) -> list[str]:
    """The cache key of each stage. A shared backbone is a stage of its own, so that it is compiled once for all."""
    digest = hashlib.sha256(
        detector.card.model_dump_json(exclude={"lineage", "threshold", "estimate", "trained_on"}).encode()
    )
    for name, tensor in detector.state_dict().items():
        if not name.startswith("auxiliary."):
            digest.update(f"{name}{tensor.shape}".encode())
            digest.update(tensor.cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
    return [
        *([str(detector.backbone.identity)] if _has_shared_backbone(detector) else []),
        digest.hexdigest(),
    ]


def stage_graph(detector: Detector, stage: int) -> bytes:
    if not _has_shared_backbone(detector):
        return whole_graph(detector)
    if stage == 0:
        return _backbone_graph(detector)
    height, width, _ = _blank(detector).shape
    shapes = zip(detector.backbone.channels, detector.backbone.strides, strict=True)  # type: ignore[arg-type]
    maps = [torch.zeros(1, height // stride, width // stride, channels) for channels, stride in shapes]
    return _detection_graph(detector, dict(zip(_feature_names(detector), maps, strict=True)))
