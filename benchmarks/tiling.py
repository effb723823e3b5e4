"""Tiles.

defects: default `train` and `eval` on generated 12-megapixel photos of sheet metal with defects of about 30 pixels.
seams: the demo's model on its own pictures, one by one and then joined in sheets of six and tiled.

python -m benchmarks.tiling FOLDER
"""

from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

import growdet
from benchmarks.common import Ledger, Row, benchmark_parser, growdet_command, header, percent
from growdet.api import demo
from growdet.data.synthetic import draw_scene
from growdet.files import write_atomic
from growdet.structures import Affine, Boxes, box_iou

SIZE, PATCH, MINUTES, SHEETS = (4000, 3000), 48, 10, 10
CLASSES = ["pit", "scratch"]


def defect(rng: np.random.Generator, label: int) -> Image.Image:
    """Its mask."""
    mask, reach = Image.new("L", (PATCH, PATCH)), rng.uniform(12, 17)
    pen = ImageDraw.Draw(mask)
    if CLASSES[label] == "pit":
        angles = np.linspace(0, 2 * np.pi, 9, endpoint=False)
        outline = np.column_stack([np.cos(angles), np.sin(angles)]) * reach * rng.uniform(0.7, 1.1, (9, 1))
        pen.polygon((outline + PATCH / 2).ravel().tolist(), int(rng.integers(120, 220)))
    else:
        path = np.linspace(-1, 1, 5)[:, None] * reach * [1, rng.choice([-1, 1])] + rng.normal(0, 2, (5, 2))
        pen.line((path + PATCH / 2).ravel().tolist(), int(rng.integers(120, 220)), 3)
    return mask


def photo(rng: np.random.Generator) -> tuple[Image.Image, str]:
    """Brushed and unevenly lit, with rivets of the same size that are no defects. Also gives its YOLO rows."""

    def noise(columns: int, rows: int) -> np.ndarray:
        coarse = Image.fromarray(rng.standard_normal((rows, columns), np.float32))
        return np.asarray(coarse.resize(SIZE, Image.Resampling.BILINEAR))

    shade = rng.uniform(120, 180) + 14 * noise(5, 4) + 6 * noise(40, 1500) + 5 * noise(200, 150)
    image = Image.fromarray(shade.clip(0, 255).astype(np.uint8)).convert("RGB")
    pen, rows = ImageDraw.Draw(image), []
    for centre in rng.uniform(0, SIZE, (40, 2)).tolist():
        pen.circle(centre, 14, "#b4b4b8", "#505058", 3)
    for label in rng.integers(len(CLASSES), size=rng.integers(0, 9)).tolist():
        mask, corner = defect(rng, label), rng.integers(0, np.subtract(SIZE, PATCH))
        image.paste((50, 40, 35), tuple(corner.tolist()), mask.filter(ImageFilter.GaussianBlur(0.8)))
        low, high = (np.reshape(mask.getbbox(), (2, 2)) + corner) / SIZE
        rows.append(" ".join(map(str, [label, *(low + high) / 2, *(high - low)])))
    return image, "\n".join(rows)


def generate(folder: Path, count: int, seed: list[int]) -> Path:
    if not (folder / "classes.txt").exists():
        (folder / "images").mkdir(parents=True, exist_ok=True)
        for number in range(count):
            image, rows = photo(np.random.default_rng([*seed, number]))
            image.save(folder / f"images/{number}.jpg", quality=90)
            write_atomic(folder / f"labels/{number}.txt", rows)
        write_atomic(folder / "classes.txt", "\n".join(CLASSES))
    return folder


def train_and_score(data: Path, folder: Path, minutes: float, seed: int) -> Row:
    training, scored = generate(data / "training", 30, [0]), generate(data / "scored", 12, [1])
    words = ["train", training, "--out", folder / "run", "--minutes", minutes, "--seed", seed]
    cost = growdet_command(*words, log=folder / "train.log")
    metrics = growdet.evaluate(folder / "run", scored)
    return cost | percent(metrics) | {"objects": metrics.counts.objects}


def demo_model(data: Path, minutes: float) -> growdet.Model:
    if not (data / "demo/found.jpg").exists():
        growdet.demo(data / "demo", minutes=minutes, overwrite=True)
    return growdet.load(data / "demo/with-gear.safetensors")


def right_and_wrong(found: Boxes, truth: Boxes) -> np.ndarray:
    overlap = box_iou(truth.xyxy, found.xyxy) * (truth.labels[:, None] == found.labels)
    right = (overlap > 0.5).any(1).sum()
    return np.array([right, len(found) - right])


def seams(data: Path, minutes: float, seed: int) -> Row:
    model, rng = demo_model(data, minutes), np.random.default_rng(seed)
    objects, alone, joined = 0, np.zeros((SHEETS, 2), int), np.zeros((SHEETS, 2), int)
    for number in range(SHEETS):
        sheet, truth = Image.new("RGB", (3 * demo.SIZE[0], 2 * demo.SIZE[1])), []
        for row, column in np.ndindex(2, 3):
            picture, boxes = draw_scene(rng, model.classes, demo.SIZE)
            corner = column * picture.width, row * picture.height
            sheet.paste(picture, corner)
            truth.append(boxes.moved(Affine(1, 1, *corner)))
            objects += len(boxes)
            alone[number] += right_and_wrong(model.predict(picture).boxes, boxes)
        joined[number] = right_and_wrong(model.predict(sheet, tile=True).boxes, Boxes.join(truth))
    return {
        "objects": objects,
        **dict(zip(["right alone", "wrong alone"], alone.sum(0).tolist(), strict=True)),
        **dict(zip(["right tiled", "wrong tiled"], joined.sum(0).tolist(), strict=True)),
        "most lost on a sheet": int((alone - joined)[:, 0].max()),
        "most added on a sheet": int((joined - alone)[:, 1].max()),
    }


def main() -> None:
    arguments = benchmark_parser(__doc__, "tiling", ["defects", "seams"]).parse_args()
    seed, minutes, ledger = arguments.seed, MINUTES * arguments.time, Ledger(arguments.out)
    header(seed)
    if "defects" in arguments.rows:
        title = f"defects, {minutes:g} minutes, seed {seed}"
        ledger.row(title, partial(train_and_score, arguments.data, ledger.place(title), minutes, seed))
    if "seams" in arguments.rows:
        ledger.row(f"seams, seed {seed}", partial(seams, arguments.data, arguments.time, seed))


if __name__ == "__main__":
    main()
