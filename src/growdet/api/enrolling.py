"""The verbs `enroll` and `forget`."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from growdet.api.data import DataOptions, introduce
from growdet.api.examples import Examples, as_dataset
from growdet.api.model import Model, ModelLike, load
from growdet.data.dataset import Dataset
from growdet.data.inputs import Inputs
from growdet.data.reading import read_dataset
from growdet.errors import DataError, GrowdetError, ModelError
from growdet.files import PathLike
from growdet.methods import enrolment
from growdet.methods.generated_codes import enrol_generated
from growdet.models.detector import Detector
from growdet.progress import SILENT, Watcher


def _read_boxes(
    role: str, data: PathLike, watcher: Watcher, landmarks: bool, options: DataOptions
) -> Dataset:
    dataset = read_dataset(data, landmarks=landmarks, **options)
    introduce(role, dataset, watcher)
    counts = dataset.box_counts()
    if not any(counts.values()):
        raise DataError(f"{data} has no usable box: draw one with some area around each example")
    if missing := [name for name in options.get("classes") or () if not counts[name]]:
        raise DataError(f"{data} has no usable box of '{missing[0]}': draw one, or leave it out of --classes")
    return dataset


def _keep(detector: Detector, like: Model, out: PathLike | None) -> Model:
    model = Model(detector, None if out is None else Path(out), *like.device_options, ancestor=like.ancestor)
    if out is not None:
        model.save(out, overwrite=True)
    return model


def enroll(
    model: ModelLike,
    data: PathLike | Examples | None = None,
    *,
    out: PathLike | None = None,
    shots: int | None = None,
    negatives: PathLike | Examples | None = None,
    landmarks: bool = False,
    seed: int = 0,
    split: str | None = None,
    classes: Sequence[str] | None = None,
    images: PathLike | None = None,
    stored_frame: bool = False,
    overwrite: bool = False,
    device: str | None = None,
    precision: str | None = None,
    watcher: Watcher = SILENT,
) -> Model:
    """Add classes with no training, and return the new model. A class that it has already gets more examples.

    Args:
        data: Labelled images: a path, {class: [crop, ...]} or [(image, [(class, [x1, y1, x2, y2]), ...]), ...].
        out: A file to save the new model in.
        shots: Use only so many boxes of each class, drawn by `seed`.
        negatives: As `data`, but each box is labelled with the class that it is not.
        landmarks: Enrol the keypoints in place of the boxes. A grow-s then finds those points alone.

    The other options are those of `growdet.train`.
    """
    options = DataOptions(split=split, classes=classes, images=images, stored_frame=stored_frame)
    if data is None and negatives is None:
        raise GrowdetError("there is nothing to enrol: give DATA, or --negatives")
    if (shots is not None and shots < 1) or seed < 0:
        raise GrowdetError("--shots must be 1 or more, and --seed 0 or more")
    source = load(model, device=device, precision=precision)
    if out is not None:
        paths = [each for each in (data, negatives) if isinstance(each, str | os.PathLike)]
        Inputs([source.path], paths, images).claim_file(out, overwrite)
    detector = source.detector
    generated, finds_points = detector.family.enrols_by == "generator", detector.card.task == "landmarks"
    if not detector.family.enrols_by:
        raise ModelError(
            f"a {detector.card.architecture} has no prototypes: enrol into a grow-s and run growdet "
            "distill on that, or train the class in with growdet learn"
        )
    if generated and negatives is not None:
        raise GrowdetError(f"a {detector.card.architecture} takes no --negatives: enrol into a grow-s")
    if generated and landmarks and not finds_points:
        raise GrowdetError("this model was trained on boxes: enrol the landmarks into base")
    landmarks |= finds_points
    with tempfile.TemporaryDirectory(prefix="growdet-") as folder:

        def read(role: str, given: PathLike | Examples | None, options: DataOptions) -> Dataset | None:
            if given is None or isinstance(given, str | os.PathLike):
                return None if given is None else _read_boxes(role, given, watcher, landmarks, options)
            Path(folder, role).mkdir()
            return as_dataset(given, Path(folder, role), detector.card.input.levels)

        supports = labelled = read("Examples", data, options)
        if supports and shots:
            supports = enrolment.pick_shots(supports, shots, seed)
        if generated and supports:
            return _keep(enrol_generated(detector, supports, source.device, watcher), source, out)
        opposed = read("Negatives", negatives, {})
        if landmarks and not finds_points:
            detector = enrolment.for_landmarks(detector)
        return _keep(
            enrolment.enrol(detector, supports, opposed, source.device, watcher, labelled), source, out
        )


def forget(model: ModelLike, *classes: str, out: PathLike | None = None, overwrite: bool = False) -> Model:
    """Remove classes. Forgetting an enrolled class gives back the outputs from before it."""
    source = load(model)
    if out is not None:
        Inputs([source.path]).claim_file(out, overwrite)
    return _keep(enrolment.forget(source.detector, classes), source, out)
