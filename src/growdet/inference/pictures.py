"""Writing predictions as pictures and videos with the boxes drawn on."""

from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from pathlib import Path

from PIL import Image

from growdet.data.naming import UniqueStems
from growdet.data.video import USUAL_RATE, VIDEO_SUFFIXES, write_video
from growdet.files import atomic
from growdet.inference.overlap import overlapped
from growdet.inference.prediction import Prediction

PICTURE_SUFFIXES = ".jpg", ".jpeg", ".png", ".webp"
THREADS = 2


def names_a_file(out: Path) -> bool:
    return out.suffix.lower() in {*PICTURE_SUFFIXES, *VIDEO_SUFFIXES} and not out.is_dir()


def write_pictures(predictions: Iterable[Prediction], out: Path, threads: int = THREADS) -> None:
    """To the one picture or video that `out` names, or else to a folder: a JPEG an image, and an MP4 a video."""
    stems = UniqueStems()

    def placed() -> Iterator[tuple[Prediction, Path]]:
        path, before = out, None
        for each in predictions:
            if not names_a_file(out):
                if each.frame is None:
                    path = out / f"{stems.take(each.image)}.jpg"
                elif not (before and before.image == each.image and (before.frame or 0) < each.frame):
                    path = out / f"{stems.take(Path(each.image).stem)}.mp4"
            yield (before := each), path

    def draw(item: tuple[Prediction, Path]) -> tuple[Path, Prediction, Image.Image]:
        prediction, path = item
        drawn = prediction.draw()
        if path.suffix.lower() in PICTURE_SUFFIXES:
            with atomic(path, durable=False) as scratch:
                drawn.save(scratch, quality=90)
        return path, prediction, drawn

    for path, group in groupby(overlapped(draw, placed(), threads), lambda item: item[0]):
        if path.suffix.lower() in VIDEO_SUFFIXES:
            first = next(group)
            frames = ((drawn, each.seconds or 0.0) for _, each, drawn in chain([first], group))
            write_video(frames, path, first[1].rate or USUAL_RATE, first[1].pixel_shape)
