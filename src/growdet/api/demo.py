"""The verb `demo`: the whole idea on generated pictures, in about a minute."""

import json
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from growdet.api.enrolling import enroll
from growdet.api.model import Model
from growdet.api.training import train
from growdet.data.drawing import draw_boxes
from growdet.data.images import find_images, read_image
from growdet.data.inputs import Inputs
from growdet.data.output_folder import OutputFolder
from growdet.data.synthetic import draw_dataset
from growdet.evaluation.metrics import Metrics
from growdet.files import PathLike, atomic, files_under
from growdet.progress import SILENT, Watcher
from growdet.training.run import REPORT_FILE, SETTINGS_FILE

TRAINED, ENROLLED = ["nut", "bolt", "key"], "gear"
SIZE = 448, 336
WRITTEN = "parts", "more-parts", "run", "with-gear.safetensors", "found.jpg"
_OWN_NAME = re.compile(
    r"(more-)?parts/(data\.yaml|(train|val)/(images|labels)/\3_00[01]\d\.(jpg|txt))"
    r"|run/((checkpoints|memory)/.*|model\.safetensors|settings\.json|plan\.json|metrics\.jsonl|report\.html)"
    r"|with-gear\.safetensors|found\.jpg"
)


@dataclass(frozen=True)
class Demo:
    model: Model
    metrics: Metrics  # on pictures that it never saw
    picture: Path
    report: Path


def demo(
    out: PathLike = "growdet-demo",
    *,
    minutes: float = 1.0,
    overwrite: bool = False,
    device: str | None = None,
    precision: str | None = None,
    watcher: Watcher = SILENT,
) -> Demo:
    """Draw workshop parts, train on three kinds, enrol a fourth from five boxes, and draw what is found."""
    output = OutputFolder(out, Inputs(), _demo_files)
    output.claim(WRITTEN, overwrite)
    try:
        return _demonstrate(Path(out), minutes, device, precision, watcher)
    finally:
        output.note(WRITTEN)


def _demo_files(folder: Path) -> Iterator[Path]:
    """A demo with no record is known by its run, which trained on the parts beside it."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        data = json.loads((folder / "run" / SETTINGS_FILE).read_bytes())["data"]
        if Path(data).match("parts/data.yaml") and (folder / "more-parts").is_dir():
            files = (Path(file) for name in WRITTEN for file in files_under(folder / name))
            yield from (file for file in files if _OWN_NAME.fullmatch(file.relative_to(folder).as_posix()))


def _demonstrate(
    folder: Path, minutes: float, device: str | None, precision: str | None, watcher: Watcher
) -> Demo:
    for name in ("parts", "more-parts"):
        shutil.rmtree(folder / name, ignore_errors=True)
    parts = draw_dataset(folder / "parts", classes=TRAINED, train=20, val=8, seed=0, size=SIZE)
    more = draw_dataset(
        folder / "more-parts", classes=[*TRAINED, ENROLLED], train=10, val=16, seed=1, size=SIZE
    )

    watcher.say(f"1. Training on 20 generated pictures of {', '.join(TRAINED)}")
    run = folder / "run"
    model = train(
        parts, out=run, minutes=minutes, overwrite=True, device=device, precision=precision, watcher=watcher
    )
    watcher.say(f"2. Enrolling '{ENROLLED}' from 5 boxes, with no training")
    grown = folder / "with-gear.safetensors"
    model = enroll(model, more, classes=[ENROLLED], shots=5, out=grown, overwrite=True, watcher=watcher)
    watcher.say("3. Scoring all four classes on new pictures")
    metrics = model.eval(more, watcher=watcher)

    sheet = Image.new("RGB", (3 * SIZE[0], 2 * SIZE[1]))
    for position, result in enumerate(model.predict(find_images(more.parent / "val")[:6])):
        drawn = draw_boxes(read_image(result.image), result.boxes, result.classes)
        sheet.paste(drawn, (position % 3 * SIZE[0], position // 3 * SIZE[1]))
    with atomic(folder / "found.jpg") as scratch:
        sheet.save(scratch, quality=88)
    return Demo(model, metrics, folder / "found.jpg", run / REPORT_FILE)
