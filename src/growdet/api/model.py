"""A model, as Python programs hold it. Its methods are the verbs, which load PyTorch only if they need it."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

import numpy as np
from PIL import Image

import growdet
from growdet.data.images import IMAGE_SUFFIXES
from growdet.files import PathLike, refuse_existing
from growdet.inference.engines import Engine
from growdet.models.card import Card
from growdet.models.locating import locate
from growdet.structures import Result

if TYPE_CHECKING:
    from growdet.evaluation.metrics import Metrics
    from growdet.models.detector import Detector
    from growdet.models.device import Device


class Model:
    """It never changes: a verb that teaches it returns a new one."""

    def __init__(
        self,
        detector: "Detector",
        path: Path | None = None,
        device: str | None = None,
        precision: str | None = None,
    ) -> None:
        self.detector, self.path = detector, path
        self.device_options = device, precision
        self.metrics: Metrics | None = None  # as measured at the end of the training that returned it

    @property
    def card(self) -> Card:
        return self.detector.card

    @property
    def classes(self) -> list[str]:
        return list(self.card.classes)

    @cached_property
    def device(self) -> "Device":
        from growdet.models.device import Device

        return Device.choose(*self.device_options)

    @cached_property
    def engine(self) -> Engine:
        from growdet.inference.torch_engine import TorchEngine

        return TorchEngine(self.detector, self.device)

    def __repr__(self) -> str:
        return f"<growdet {self.card.architecture} with {len(self.classes)} classes>"

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        from growdet.models.file import save_detector

        refuse_existing(Path(path), overwrite)
        save_detector(self.detector, Path(path))

    @overload
    def predict(self, source: Image.Image, **options: Any) -> Result: ...
    @overload
    def predict(self, source: PathLike | np.ndarray | Sequence[Any], **options: Any) -> Any: ...
    def predict(self, source: Any, **options: Any) -> Result | Iterator[Result]:
        """One image gives its Result. A folder, list or batch gives an iterator of them."""
        if _is_one_image(source):
            return next(growdet.predict(self, source, **options))
        return growdet.predict(self, source, **options)

    def eval(self, data: PathLike, **options: Any) -> "Metrics":
        return growdet.evaluate(self, data, **options)

    def enroll(self, data: PathLike | None = None, **options: Any) -> "Model":
        return growdet.enroll(self, data, **options)

    def learn(self, data: PathLike, **options: Any) -> "Model":
        return growdet.learn(self, data, **options)

    def forget(self, *classes: str, **options: Any) -> "Model":
        return growdet.forget(self, *classes, **options)

    def info(self) -> dict[str, Any]:
        return growdet.info(self)


ModelLike = Model | PathLike


def _is_one_image(source: object) -> bool:
    if isinstance(source, str | Path):
        return Path(source).suffix.lower() in IMAGE_SUFFIXES and Path(source).is_file()
    return isinstance(source, Image.Image) or (isinstance(source, np.ndarray) and source.ndim < 4)


def load(model: ModelLike, *, device: str | None = None, precision: str | None = None) -> Model:
    """Open `base`, a model file or a run folder. The device and precision are chosen if not given."""
    if isinstance(model, Model):
        return (
            model
            if (device, precision) == (None, None)
            else Model(model.detector, model.path, device, precision)
        )
    path = locate(model)
    from growdet.models.file import load_detector

    return Model(load_detector(path), path, device, precision)
