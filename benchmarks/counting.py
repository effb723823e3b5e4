"""Counts on generated videos of a belt that carries 100 parts behind a post, with the demo's model.

python -m benchmarks.counting FOLDER
"""

from collections import Counter
from fractions import Fraction
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import growdet
from benchmarks.common import Ledger, Row, benchmark_parser, header
from growdet.api.demo import SIZE
from growdet.data.synthetic import draw_scene
from growdet.data.video import write_video

PARTS, RATE = 100, Fraction(25)
# Pixels a frame, and the width of the post. Parts are 35 to 150 pixels long.
ROWS = {"open": (24, 0), "thin-post": (16, 24), "wide-post": (16, 100), "quick": (40, 60)}


def belt(classes: list[str], seed: int) -> tuple[Image.Image, Counter[str]]:
    """The whole length of the belt, bare at both ends, and what lies on it."""
    rng, parts = np.random.default_rng(seed), Counter[str]()
    scenes = [draw_scene(rng, [], SIZE)[0]]
    while left := PARTS - parts.total():
        scene, boxes = draw_scene(rng, classes, SIZE)
        if left - len(boxes) == 0 or left - len(boxes) >= 3:  # a scene has three parts or more
            scenes.append(scene)
            parts.update(classes[label] for label in boxes.labels)
    return Image.fromarray(np.hstack([*scenes, scenes[0]])), parts


def film(strip: Image.Image, speed: int, post: int, path: Path) -> Path:
    def frames():
        for number, left in enumerate(range(strip.width - SIZE[0], -1, -speed)):
            frame = strip.crop((left, 0, left + SIZE[0], SIZE[1]))
            if post:
                ImageDraw.Draw(frame).rectangle(
                    ((SIZE[0] - post) / 2, 0, (SIZE[0] + post) / 2, SIZE[1]), "#303438"
                )
            yield frame, float(number / RATE)

    write_video(frames(), path, RATE)
    return path


def demo_model(data: Path, minutes: float) -> growdet.Model:
    if not (data / "demo/found.jpg").exists():
        growdet.demo(data / "demo", minutes=minutes, overwrite=True)
    return growdet.load(data / "demo/with-gear.safetensors")


def count(model: growdet.Model, row: str, seed: int, data: Path) -> Row:
    strip, parts = belt(model.classes, seed)
    clip = film(strip, *ROWS[row], data / f"belt-{row}-{seed}.mp4")
    for result in model.predict(clip, line=(SIZE[0] / 2, 0, SIZE[0] / 2, SIZE[1])):
        counts = result.counts
    return {
        "distinct": sum(counts.distinct.values()),
        "forward": sum(counts.forward.values()),
        "backward": sum(counts.backward.values()),
        "largest error in a class": max(abs(counts.distinct[name] - parts[name]) for name in model.classes),
    }


def main() -> None:
    arguments = benchmark_parser(__doc__, "counting", list(ROWS)).parse_args()
    seed, ledger = arguments.seed, Ledger(arguments.out)
    header(seed)
    model = demo_model(arguments.data, arguments.time)
    for row in arguments.rows:
        ledger.row(f"{row}, seed {seed}", partial(count, model, row, seed, arguments.data))


if __name__ == "__main__":
    main()
