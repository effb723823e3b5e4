"""The engine of ONNX Runtime, on a CPU."""

from collections.abc import Sequence

from growdet.errors import GraphError
from growdet.inference.graphs import Stage, boxes_of, inputs_of
from growdet.inference.libraries import library, thread_count
from growdet.models.card import Card
from growdet.structures import Boxes, Pixels

FATAL_ONLY = 4  # of its levels of logging


class OnnxEngine:
    workers = 1

    def __init__(self, card: Card, stages: Sequence[Stage]) -> None:
        runtime = library("onnxruntime", "--engine onnxruntime, or an INT8 .onnx,")
        options = runtime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = thread_count(), FATAL_ONLY
        # Its idle threads would spin on the cores that decode the next image.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        contents = [stage.read().content for stage in stages]
        try:
            self.sessions = [
                runtime.InferenceSession(each, options, ["CPUExecutionProvider"]) for each in contents
            ]
        except Exception as error:  # its own errors share no narrower base
            raise GraphError(f"ONNX Runtime cannot read the model: {str(error).splitlines()[0]}") from error
        self.card = card

    def __str__(self) -> str:
        return "ONNX Runtime"

    def for_many(self) -> OnnxEngine:
        return self

    def __call__(self, pixels: Pixels, conf: float, limit: int) -> Boxes:
        values = inputs_of(pixels, conf, limit)
        for session in self.sessions:
            made = session.run(None, {each.name: values[each.name] for each in session.get_inputs()})
            values |= dict(zip((each.name for each in session.get_outputs()), made, strict=True))
        return boxes_of(values)
