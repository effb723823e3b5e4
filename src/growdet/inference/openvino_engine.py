"""The fastest engine on a CPU. It compiles a model once for each input size, and keeps the result on disk."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any

from growdet.errors import GraphError
from growdet.inference import store
from growdet.inference.first_use import FIRST_USE
from growdet.inference.graphs import INPUTS, Stage, boxes_of, inputs_of
from growdet.inference.libraries import library, thread_count
from growdet.models.card import Card
from growdet.structures import Boxes, Pixels

SIZES_IN_MEMORY = 8


@cache
def core() -> Any:
    return library("openvino").Core()


def _split(model: Any) -> list[Any]:
    """The network, whose shapes are fixed, and then the decoding, whose shapes depend on what is found.

    Apart, the network is compiled better, and can run in bfloat16 with no box rounded to eight bits.
    """
    ov = library("openvino")
    fixed: set[int] = set()  # operations on the image; those on constants alone may serve both halves
    varying: set[int] = set()
    crossing: dict[tuple[int, int], Any] = {}
    for node in model.get_ordered_ops():
        kind, identity = node.get_type_name(), node.get_instance_id()
        if kind == "Constant":
            continue
        node.validate_and_infer_types()
        sources = node.input_values()
        if kind == "ShapeOf" and sources[0].get_partial_shape().is_static:
            sides = ov.opset13.constant(list(sources[0].get_shape()), node.get_element_type())
            node.output(0).replace(sides.output(0))
            continue
        parents = [source.get_node().get_instance_id() for source in sources]
        if kind == "Parameter":
            (varying if node.output(0).get_names() & set(INPUTS[1:]) else fixed).add(identity)
        elif varying.intersection(parents) or any(
            out.get_partial_shape().is_dynamic for out in node.outputs()
        ):
            varying.add(identity)
            for port, source, parent in zip(node.inputs(), sources, parents, strict=True):
                if parent in fixed:
                    key = parent, source.get_index()
                    if key not in crossing:
                        name = f"crossing{len(crossing)}"
                        source.add_names({name})
                        entry = ov.opset13.parameter(source.get_shape(), source.get_element_type(), name=name)
                        crossing[key] = source, entry
                    port.replace_source_output(crossing[key][1].output(0))
        elif fixed.intersection(parents):
            fixed.add(identity)
    if not crossing:
        return [model]
    exits, entries = zip(*crossing.values(), strict=True)
    first, second = (
        [each for each in model.get_parameters() if each.get_instance_id() in half]
        for half in (fixed, varying)
    )
    return [ov.Model(list(exits), first), ov.Model(model.get_results(), [*entries, *second])]


class _Compiled:
    """A model's graphs for one input size. Each caller borrows a set of requests, so that calls may overlap."""

    def __init__(self, graphs: Sequence[Any]) -> None:
        self.graphs = graphs
        self.names = [
            ([each.any_name for each in g.inputs], [each.names for each in g.outputs]) for g in graphs
        ]
        self.idle: list[list[Any]] = []
        self.has_run = False

    def __call__(self, pixels: Pixels, conf: float, limit: int) -> Boxes:
        try:
            requests = self.idle.pop()
        except IndexError:
            requests = [graph.create_infer_request() for graph in self.graphs]
        values = inputs_of(pixels, conf, limit)
        for request, (inputs, outputs) in zip(requests, self.names, strict=True):
            made = request.infer([values[name] for name in inputs], share_inputs=True, share_outputs=True)
            values |= {
                name: value for names, value in zip(outputs, made.to_tuple(), strict=True) for name in names
            }
        boxes = boxes_of(values)
        self.idle.append(requests)
        self.has_run = True
        return boxes


class OpenVinoEngine:
    def __init__(
        self, card: Card, stages: Sequence[Stage], precision: str | None, many: bool = False
    ) -> None:
        """With `many`, the cores are shared among several images, for throughput in place of latency."""
        self.card, self.stages = card, stages
        abilities = core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        native = core().get_property("CPU", "INFERENCE_PRECISION_HINT") == library("openvino").Type.bf16
        exact = precision == "float32" or any(stage.exact for stage in stages)
        self.precision = "bfloat16" if native and not exact else "float32"
        threads = thread_count() or core().get_property("CPU", "RANGE_FOR_STREAMS")[1]
        self.workers = max(min(threads, 4), threads // 4) if many else 1
        self.settings = {
            "NUM_STREAMS": self.workers,
            "INFERENCE_NUM_THREADS": thread_count(),
            "ENABLE_CPU_PINNING": False,
        }
        processor = core().get_property("CPU", "FULL_DEVICE_NAME")
        self.machine = repr(
            (library("openvino").get_version(), processor, abilities, native, threads, self.settings)
        )
        self.compiled = lru_cache(SIZES_IN_MEMORY)(self._compile)
        self.sibling = self if many or threads == 1 else None

    def __str__(self) -> str:
        return f"OpenVINO, {self.precision}"

    def for_many(self) -> OpenVinoEngine:
        if self.sibling is None:
            with FIRST_USE:
                self.sibling = self.sibling or OpenVinoEngine(
                    self.card, self.stages, self.precision, many=True
                )
        return self.sibling

    def __call__(self, pixels: Pixels, conf: float, limit: int) -> Boxes:
        with FIRST_USE:
            compiled = self.compiled(pixels.shape)
            # OpenVINO's first call releases the GIL while it fills a C++ static. A second thread would wait
            # for that static with the GIL held, for ever.
            if not compiled.has_run:
                return compiled(pixels, conf, limit)
        return compiled(pixels, conf, limit)

    def _compile(self, shape: tuple[int, ...]) -> _Compiled:
        graphs, shapes = [], {"image": list(shape)}
        for stage in self.stages:
            graphs += self._halves(stage, shapes, f"{stage.key} {shape} {self.precision} {self.machine}")
            outputs = [each for each in graphs[-1].outputs if each.partial_shape.is_static]
            shapes |= {name: list(each.shape) for each in outputs for name in each.names}
        return _Compiled(graphs)

    def _halves(self, stage: Stage, shapes: dict[str, list[int]], key: str) -> list[Any]:
        hints = {"float32": "f32", "bfloat16": "bf16"}[self.precision], "f32"
        settings = [self.settings | {"INFERENCE_PRECISION_HINT": hint} for hint in hints]
        # The last stage alone has decoding in it.
        keys = [f"{key} {half}" for half in range(2 if stage is self.stages[-1] else 1)]
        blobs = [store.get(each) for each in keys]
        if all(blobs):
            with suppress(RuntimeError):  # made for a CPU that differs in more than its key tells
                return [
                    core().import_model(blob, "CPU", each)
                    for blob, each in zip(blobs, settings, strict=False)
                ]
        graph = stage.read()
        try:
            model = core().read_model(graph.content, graph.weights)
            model.reshape(
                {name: shapes[name] for each in model.inputs for name in each.names & shapes.keys()}
            )
            halves = [
                core().compile_model(half, "CPU", each)
                for half, each in zip(_split(model), settings, strict=False)
            ]
        except RuntimeError as error:
            cause = str(error).strip().splitlines()[-1][:200]
            raise GraphError(f"OpenVINO cannot compile the model ({cause}): try another --engine") from error
        for half_key, half in zip(keys, halves, strict=True):
            store.put(half_key, half.export_model().getvalue())
        return halves
