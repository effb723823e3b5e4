"""The verb `export`."""

import math
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np

from growdet.api.data import DataOptions
from growdet.api.model import ModelLike, load
from growdet.data.inputs import Inputs
from growdet.data.output_folder import OutputFolder
from growdet.data.pool import Pool
from growdet.data.reading import read_dataset
from growdet.data.synthetic import KINDS, draw_scene
from growdet.data.views import InputRule
from growdet.errors import DataError, GrowdetError
from growdet.files import PathLike, atomic, refuse_existing
from growdet.inference import parity, predictor, yolo_layout
from growdet.inference.engines import engine_for_check
from growdet.inference.exporting import write_export
from growdet.inference.libraries import library
from growdet.inference.stored import EXPORT_KEY, FORMAT_OF_SUFFIX, VERSION_OF_LAYOUT
from growdet.models.card import Card
from growdet.models.catalog import family_of
from growdet.models.locating import EXPORT_FILES, MODEL_FILE
from growdet.progress import SILENT, Progress, Watcher
from growdet.structures import Pixels

CHECKED_SIZES = (1280, 720), (720, 1280), (641, 333)
CALIBRATED, CHECKED = 96, 24  # inputs, for INT8


def export(
    model: ModelLike,
    out: PathLike,
    *,
    format: str | None = None,
    layout: str = "growdet",
    int8: PathLike | None = None,
    split: str | None = None,
    classes: Sequence[str] | None = None,
    images: PathLike | None = None,
    stored_frame: bool = False,
    overwrite: bool = False,
    watcher: Watcher = SILENT,
) -> Path:
    """Write a model that runs with no PyTorch, and keep it only if it finds what its source finds.

    Args:
        out: An .onnx file, an .xml file (with a .bin beside it) or a folder.
        format: "onnx" or "openvino". By default, what `out` names, or "onnx" for a folder.
        layout: "yolo" gives a YOLOv9 the fixed shape and the one output, before NMS, that YOLO tools expect.
        int8: Quantise to INT8, calibrated on this data set, folder or video. Labels are optional.

    The other options, which choose the images of `int8`, are those of `growdet.train`.
    """
    options = DataOptions(split=split, classes=classes, images=images, stored_frame=stored_frame)
    out = Path(out)
    format, path = _destination(out, format, overwrite)
    engine = engine_for_check(format, bool(int8))
    for name in ("onnx", engine, *(["nncf"] if int8 else [])):
        library(name, "--int8" if name == "nncf" else f"exporting to {format}")
    source = load(model, device="cpu", precision="float32", engine="torch")
    detector, card = source.detector, _export_card(source.card, layout, watcher)
    inputs = Inputs(models=[source.path], data=[int8], images=images, sources=[int8])
    _claim(out, path, format, layout, inputs)
    samples = _int8_inputs(int8, card.input, options, watcher) if int8 else []
    calibration = samples[:CALIBRATED]

    watcher.say(f"Calibrating on {len(calibration)} images" if int8 else f"Exporting to {format}")
    watcher.advance(Progress("exporting", 0.1))
    with tempfile.TemporaryDirectory() as folder:
        trial = Path(folder, EXPORT_FILES[format])
        write_export(detector, card, format, layout, trial, calibration)
        watcher.advance(Progress("checking", 0.7))
        exported = load(trial, precision=None if int8 else "float32", engine=engine).engine
        if int8:  # on images that it was not calibrated on, if there are enough
            seen = parity.check_int8(source.engine, exported, samples[-CHECKED:])
        else:
            seen = parity.check_float(source.engine, exported, _scenes(card.input))
        _move_into_place(trial, path)
    watcher.say(f"Checked: {seen}")
    return out


def _export_card(source: Card, layout: str, watcher: Watcher) -> Card:
    if layout not in VERSION_OF_LAYOUT:
        raise GrowdetError(f"unknown layout '{layout}': choose from {', '.join(VERSION_OF_LAYOUT)}")
    if layout != "yolo":
        return source
    if family_of(source.architecture).network != "yolov9":
        raise GrowdetError(
            f"--layout yolo needs a YOLOv9, and this is a {source.architecture}: growdet distill makes one from it"
        )
    if source.input.tile:
        watcher.warn(
            f"this model expects tiles of {source.input.tile} px, which YOLO tools do not cut for it"
        )
    return yolo_layout.square(source)


def _destination(out: Path, format: str | None, overwrite: bool) -> tuple[str, Path]:
    """The format, and the path of the .onnx or .xml file."""
    named = FORMAT_OF_SUFFIX.get(out.suffix.lower())
    format = format or named or "onnx"
    if format not in EXPORT_FILES:
        raise GrowdetError(f"cannot export to '{format}': choose from {', '.join(EXPORT_FILES)}")
    if named not in (None, format):
        raise GrowdetError(f"{out} names a file for {named}, and --format is {format}: change one")
    if out.is_dir() if named else out.is_file():
        raise GrowdetError(f"{out} is in the way: give --out a new folder, or a new .onnx or .xml file")
    if (out / MODEL_FILE).exists():
        raise GrowdetError(f"{out} is a run folder: name a file in it, such as {out / EXPORT_FILES[format]}")
    if others := [
        name for name in EXPORT_FILES.values() if name != EXPORT_FILES[format] and (out / name).exists()
    ]:
        raise GrowdetError(f"{out} holds another export, {others[0]}: choose another --out")
    refuse_existing(out, overwrite)
    if named == "openvino":
        refuse_existing(out.with_suffix(".bin"), overwrite)
    return format, out if named else out / EXPORT_FILES[format]


def _claim(out: Path, path: Path, format: str, layout: str, inputs: Inputs) -> None:
    """What is replaced without being named by --out must be an earlier export."""
    files = [path, path.with_suffix(".bin")] if format == "openvino" else [path]
    if (format, layout) == ("openvino", "yolo"):
        if out == path:
            raise GrowdetError(
                f"YOLO tools take an OpenVINO model as a folder: give --format openvino --out {out.with_suffix('')}"
                "_openvino_model"
            )
        files.append(path.with_name(yolo_layout.YAML))
    inputs.protect(files)

    def earlier(folder: Path) -> list[Path]:
        content = path.read_bytes() if path.is_file() else b""
        if EXPORT_KEY.encode() not in content:
            return []
        # Only an export in the YOLO layout wrote the YAML.
        own = files if yolo_layout.OUTPUT.encode() in content else files[:2]
        return [folder / file.name for file in own]

    OutputFolder(path.parent, inputs, earlier).claim([file.name for file in files if file != out])


def _move_into_place(trial: Path, path: Path) -> None:
    """The files are written in full before any takes its name."""
    names = {trial: path, trial.with_suffix(".bin"): path.with_suffix(".bin")}
    with ExitStack() as stack:
        for file in trial.parent.iterdir():
            shutil.copyfile(file, stack.enter_context(atomic(names.get(file, path.with_name(file.name)))))


def _scenes(rule: InputRule) -> list[Pixels]:
    rng = np.random.default_rng(0)
    scenes = (
        draw_scene(rng, KINDS, (width // 2, height // 2))[0].resize((width, height))
        for width, height in CHECKED_SIZES
    )
    whole = replace(rule, tile=None)
    return [predictor.prepare(scene, whole).inputs[0][0] for scene in scenes]


def _int8_inputs(data: PathLike, rule: InputRule, options: DataOptions, watcher: Watcher) -> list[Pixels]:
    """Inputs from the training images of DATA, or from plain images and videos, in a random order."""
    wanted, rng, inputs = CALIBRATED + CHECKED, np.random.default_rng(0), []
    is_dataset = any(options.values())
    with tempfile.TemporaryDirectory() as frames:
        try:
            chosen = [sample.path for sample in read_dataset(data, **options).samples] if is_dataset else []
            samples = Pool([] if is_dataset else [data], chosen, []).take(wanted, 0, Path(frames))
        except DataError as error:
            if is_dataset:
                raise
            raise DataError(f"there is no image at {data} to calibrate --int8 on") from error
        for sample in samples:
            try:
                tiles = predictor.prepare(sample.path, rule).inputs
            except DataError as error:
                watcher.warn(f"skipped: {error}")
                continue
            inputs += [
                tiles[index][0] for index in rng.permutation(len(tiles))[: math.ceil(wanted / len(samples))]
            ]
    if not inputs:
        raise DataError(f"no image at {data} can be read to calibrate --int8 on")
    return [inputs[index] for index in rng.permutation(len(inputs))[:wanted]]
