"""A model, as Python programs hold it. Its methods are the verbs, which load PyTorch only if they need it."""

import copy
import os
import pickle
import threading
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from types import MethodType
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

import growdet
from growdet.api import ancestry
from growdet.data.images import IMAGE_SUFFIXES, is_sequence
from growdet.data.sources import is_encoded
from growdet.errors import GrowdetError, naming_train_extra
from growdet.files import PathLike, expand_home, refuse_existing
from growdet.inference import engines
from growdet.inference.first_use import FIRST_USE, made_once
from growdet.inference.stored import (
    NOT_AN_EXPORT,
    Export,
    ModelFile,
    check_model_destination,
    open_model,
    stages_of,
)
from growdet.models.card import MAX_DETECTIONS, Card
from growdet.models.locating import locate
from growdet.progress import SILENT, Watcher

if TYPE_CHECKING:
    from growdet.api import describing, distilling, enrolling, exporting, learning, scoring
    from growdet.evaluation.metrics import Metrics
    from growdet.models.detector import Detector
    from growdet.models.device import Device


class _Trackers(threading.local):
    def __init__(self) -> None:
        self.by_model: WeakKeyDictionary[Model, growdet.Tracker] = WeakKeyDictionary()


_TRACKERS = _Trackers()


def keywords(arguments: dict[str, Any], *but: str) -> dict[str, Any]:
    """A function's arguments, to pass on as keywords. Give it `locals()` before any other variable is set."""
    return {name: value for name, value in arguments.items() if name not in but}


class _Verb:
    """`growdet.NAME` as a method, with that function's signature and docstring. It is imported on first use."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, model: Model | None, _: type | None = None) -> Callable[..., Any]:
        function = getattr(growdet, self.name)
        return function if model is None else MethodType(function, model)


class Model:
    """It never changes: a verb that teaches it returns a new one. Threads may share it, and it can be pickled."""

    def __init__(
        self,
        detector: Detector | ModelFile | Export,
        path: Path | None = None,
        device: str | None = None,
        precision: str | None = None,
        engine: str | None = None,
        ancestor: Path | None = None,
    ) -> None:
        engines.check_options(engine, precision)
        self._weights, self.path, self._ancestor = detector, path, ancestor
        self.device_options, self.engine_option = (device, precision), engine
        self.metrics: Metrics | None = None  # on unseen photos, from the training that returned it
        self._variants: dict[object, tuple[float, Model]] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Each process chooses its own device and engine.

        The network goes as bytes, since multiprocessing would share each tensor through a file descriptor.
        """
        state = vars(self) | {"_weights": pickle.dumps(self._weights)}
        return {name: value for name, value in state.items() if name not in ("device", "engine")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _weights=pickle.loads(state["_weights"]))

    @property
    def detector(self) -> Detector:
        """The PyTorch network. An export has none."""
        with FIRST_USE:
            if isinstance(self._weights, ModelFile | Export):
                self._weights = self._weights.detector()
            return self._weights

    @property
    def exported(self) -> Export | None:
        return self._weights if isinstance(self._weights, Export) else None

    @property
    def card(self) -> Card:
        return self._weights.card

    @property
    def classes(self) -> list[str]:
        return list(self.card.classes)

    @property
    def ancestor(self) -> Path | None:
        """The model file that its memory lies beside, if it has one: its own, or one that it was made from."""
        return self._ancestor or (self.path and ancestry.trace(self.path))

    def parameter_counts(self) -> dict[str, int]:
        """At inference. Those of a model file are cached, so that PyTorch is needed only once."""
        if isinstance(self._weights, ModelFile | Export):
            return self._weights.parameter_counts()
        from growdet.inference.torch_engine import count_parameters

        return count_parameters(self._weights)

    @made_once
    def device(self) -> Device:
        with naming_train_extra(NOT_AN_EXPORT):
            from growdet.models.device import Device

        return Device.choose(*self.device_options)

    @made_once
    def engine(self) -> engines.Engine:
        """The fastest that is installed, unless one was asked for."""
        weights, (device, precision) = self._weights, self.device_options
        if isinstance(weights, Export):
            name = engines.engine_for_export(
                weights.format, weights.facts.get("precision"), self.engine_option, device
            )
        else:
            name = engines.engine_for_model(self.card, self.engine_option, device, lambda: self.device.kind)
        if name == "torch":
            return self._torch_engine()
        stages = weights.stages if isinstance(weights, ModelFile | Export) else stages_of(weights)
        make = partial(engines.graph_engine, name, self.card, stages, precision)
        return (
            make() if self.engine_option or self.exported else engines.with_fallback(make, self._torch_engine)
        )

    def _torch_engine(self) -> engines.Engine:
        with naming_train_extra(NOT_AN_EXPORT):
            from growdet.inference.torch_engine import TorchEngine

        return TorchEngine(self.detector, self.device)

    def _with_options(self, device: str | None, precision: str | None, engine: str | None) -> Model:
        """An earlier option stays unless a new one replaces it or rules it out: only PyTorch runs on a GPU."""
        earlier_device, earlier_precision = self.device_options
        other = Model(
            self._weights,
            self.path,
            device or (earlier_device if engine in (None, "torch") else "cpu"),
            precision or earlier_precision,
            engine or (self.engine_option if device in (None, "cpu") else None),
            self._ancestor,
        )
        other.metrics = self.metrics
        return other

    def with_unknown(self, conf: float) -> Model:
        """What `predict(unknown=True)` runs."""
        from growdet.models.grow import with_unknown

        return self._variant(with_unknown, conf)

    def with_iou(self, iou: float) -> Model:
        """What `predict(iou=...)` runs, where the network's own NMS may be stricter."""
        from growdet.models.detector import with_nms_iou

        return self._variant(with_nms_iou, iou)

    def _variant(self, change: Callable[[Detector, float], Detector], value: float) -> Model:
        """The latest of each kind is kept, since making its engine takes time."""
        with FIRST_USE:
            if change not in self._variants or self._variants[change][0] != value:
                other = Model(
                    change(self.detector, value), self.path, *self.device_options, self.engine_option
                )
                self._variants[change] = value, other
            return self._variants[change][1]

    def with_threshold(self, conf: float) -> Model:
        """A copy whose default confidence is `conf`. It has no estimate, since that was measured at another."""
        if not 0 <= conf <= 1:
            raise GrowdetError(f"the threshold is {conf}, and must be from 0 to 1")
        detector, card = copy.deepcopy(self.detector), self.card
        if conf != card.threshold:
            detector.card = card.but(threshold=float(conf), estimate=None)
        return Model(detector, None, *self.device_options, self.engine_option, self.ancestor)

    def __repr__(self) -> str:
        return f"<growdet {self.card.architecture} with {len(self.classes)} classes>"

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        from growdet.models.file import save_detector

        check_model_destination(Path(path))
        refuse_existing(Path(path), overwrite)
        save_detector(self.detector, Path(path))
        ancestry.note(Path(path), self.ancestor)

    def predict(
        self,
        source: Any,
        *,
        conf: float | None = None,
        iou: float | None = None,
        imgsz: int | None = None,
        classes: Sequence[str] | None = None,
        unknown: bool = False,
        masks: bool = False,
        points: ModelLike | None = None,
        max_detections: int = MAX_DETECTIONS,
        tile: bool = False,
        tile_size: int | None = None,
        track: bool | growdet.Tracker = False,
        line: ArrayLike | None = None,
        zone: ArrayLike | None = None,
        stride: int = 1,
        max_frames: int | None = None,
        reconnect: float = 30.0,
        nearest_mean: bool = False,
        distributed: bool = False,
        device: str | None = None,
        precision: str | None = None,
        engine: str | None = None,
        watcher: Watcher = SILENT,
    ) -> Any:
        """One image gives its Prediction. Anything else gives an iterator of them, which can `save` them.

        Args:
            source: An image as a path, bytes, an open file, a PIL image or an RGB array. Or a folder, a glob,
                a video, a camera's number, a stream's address, or a list or generator of any of these.
            conf: The least score, from 0 to 1. By default, the one chosen in training.
            iou: Boxes that overlap more than this are one object. By default 0.5 in a class and 0.7 between two.
            imgsz: The network's input size in pixels. By default, the one that it was trained at.
            classes: Report only these.
            unknown: Also report objects that match no class, with None as their name.
            masks: Give each detection a `polygon`, a `rotated_box` and an `area`.
            points: A model of landmarks. Each detection gets its own among them, as `points`.
            max_detections: For each image.
            tile: Look for small objects in overlapping tiles.
            tile_size: The side of a tile in pixels. It implies `tile`.
            track: Give ids and `counts`. Single images that one thread tracks, call after call, are one video:
                give each of several cameras its own Tracker.
            line: Count crossings of (x1, y1, x2, y2). It implies `track`.
            zone: Count what is inside this polygon or rectangle.
            stride: Use every Nth frame of a video.
            max_frames: Stop after so many images or frames.
            reconnect: Seconds for which a lost stream is tried again.
            nearest_mean: A classifier compares with the means of its memory.
            distributed: Share the files among torchrun's processes, which must all make this call.
            device: "cpu", "cuda", "cuda:N" or "mps".
            precision: "float32" or "bfloat16".
            engine: "openvino", "onnxruntime" or "torch".
            watcher: Gets warnings and progress.
        """
        options = keywords(locals(), "self", "source")
        if not _is_one_image(source):
            return growdet.predict(self, source, **options)
        if (track or line is not None) and not isinstance(track, growdet.Tracker):
            options["track"] = _TRACKERS.by_model.setdefault(self, growdet.Tracker())
        return next(growdet.predict(self, source, **options))

    if TYPE_CHECKING:
        distill = distilling.distill
        enroll = enrolling.enroll
        eval = scoring.evaluate
        export = exporting.export
        forget = enrolling.forget
        info = describing.info
        learn = learning.learn
    else:
        distill = _Verb("distill")
        enroll = _Verb("enroll")
        eval = _Verb("evaluate")
        export = _Verb("export")
        forget = _Verb("forget")
        info = _Verb("info")
        learn = _Verb("learn")


ModelLike = Model | PathLike


def _is_one_image(source: object) -> bool:
    if isinstance(source, str | os.PathLike):
        path = expand_home(source)
        return path.suffix.lower() in IMAGE_SUFFIXES and path.is_file() and not is_sequence(path)
    return (
        isinstance(source, Image.Image)
        or is_encoded(source)
        or (isinstance(source, np.ndarray) and source.ndim < 4)
    )


def load(
    model: ModelLike,
    *,
    device: str | None = None,
    precision: str | None = None,
    engine: str | None = None,
    nearest_mean: bool = False,
) -> Model:
    """Open `base`, a model file, a run folder or an export. What is not given is kept, or chosen for speed.

    With `nearest_mean`, a classifier compares images with the means of its memory in place of its learnt vectors.
    """
    if not isinstance(model, Model):
        path = locate(model)
        model = Model(open_model(path), path, device, precision, engine)
    elif (device, precision, engine) != (None, None, None):
        model = model._with_options(device, precision, engine)
    if nearest_mean:
        from growdet.models.resnets import by_nearest_mean

        return Model(by_nearest_mean(model.detector), model.path, *model.device_options, model.engine_option)
    return model
