"""What `predict` returns, and how it is saved."""

import io
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from growdet.data.coco_ids import CocoIds, find_ids
from growdet.data.formats.yolo import ORIENTED
from growdet.data.images import IMAGE_SUFFIXES
from growdet.data.inputs import Inputs, InTheWay
from growdet.data.live import Live
from growdet.data.naming import MirroredStems, UniqueStems
from growdet.data.output_folder import OutputFolder
from growdet.data.predictions import LABEL_SUFFIXES, label_files, write_stream
from growdet.data.recognising_output import prediction_files
from growdet.data.sources import Pictures, is_video
from growdet.data.writing import check_format
from growdet.errors import DataError, GrowdetError
from growdet.files import PathLike, expand_home
from growdet.inference.counting import Counts
from growdet.inference.pictures import PICTURE_SUFFIXES, THREADS, names_a_file, write_pictures
from growdet.inference.prediction import Prediction
from growdet.progress import SILENT, Progress, Watcher
from growdet.structures.results import UNKNOWN

FORMAT_OF_SUFFIX = {".jsonl": "jsonl", ".json": "coco", ".csv": "csv"}
FOLDER_FORMATS = "images", "crops", *LABEL_SUFFIXES
DRAWN_SUFFIXES = ".jpg", ".mp4"

type Writer = Callable[[Iterable[Prediction]], object]


def alone[T](compute: Callable[[], T]) -> T:
    """`ProcessGroup.agree` for a single process, with no import of PyTorch."""
    return compute()


@dataclass(frozen=True, eq=False, kw_only=True)
class Unreadable(Prediction):
    """It keeps the place of a list's image that cannot be read. It has no boxes, and is never saved."""

    error: DataError

    def save(self, out: PathLike, format: str | None = None, overwrite: bool = False) -> NoReturn:
        raise self.error

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"error": str(self.error)}


@dataclass
class Predictions(Iterator[Prediction]):
    """Predictions as they are ready. They can be gone through once, or saved."""

    _stream: Iterator[Prediction]
    _pictures: Pictures
    _inputs: Inputs
    _watcher: Watcher
    _outlined: bool = False
    is_rank_zero: bool = True  # under torchrun, only that process writes
    _agree: Callable[[Callable[[], Any]], Any] = alone
    totals: dict[str, Counts] = field(default_factory=dict)  # of tracks so far, by video or as "images"

    @classmethod
    def of(cls, prediction: Prediction) -> Predictions:
        """Of one image or frame that is already predicted."""
        on_disk = [Path(prediction.image)] if os.path.isfile(prediction.image) else []  # noqa: PTH113
        still = on_disk[0] if on_disk and prediction.frame is None else prediction.picture()
        pictures, outlined = Pictures([still], 1, 0, None, SILENT), prediction.boxes.outlines is not None
        return cls(iter([prediction]), pictures, Inputs(files=on_disk), SILENT, outlined)

    def __next__(self) -> Prediction:
        prediction = next(self._stream)
        if prediction.counts and prediction.tracks is not None:
            video = "images" if prediction.frame is None else prediction.image
            self.totals[video] = replace(prediction.counts, inside=None, zone=None)
        return prediction

    def __repr__(self) -> str:
        return "<growdet predictions: iterate over them, or save them>"

    def to_rows(self) -> list[dict[str, Any]]:
        """A flat row for each detection of every image, as `pandas.DataFrame` takes them."""
        return [row for prediction in self for row in prediction.to_rows()]

    def save(
        self,
        out: PathLike | None,
        format: Any = None,
        overwrite: bool = False,
        annotations: PathLike | None = None,
    ) -> int:
        """Write them as they come, and count them. With no `format`, the suffix of `out` chooses it.

        COCO results take their ids from the COCO file `annotations`, or else from one beside the images.
        """
        path = None if out is None else Path(out)
        format = format or (FORMAT_OF_SUFFIX.get(path.suffix.lower(), "images") if path else "jsonl")
        if annotations and format != "coco":
            raise GrowdetError("--annotations gives the ids of COCO results: add --out FILE.json")
        writers, count = [], 0
        # Only the process that writes looks at the destination, and all hear of a refusal.
        self._agree(lambda: writers.append(self._writer(path, format, overwrite, annotations)))
        found = (each for each in self if not isinstance(each, Unreadable))
        if not self.is_rank_zero:
            return sum(1 for _ in found)
        from_generator = any(isinstance(each, Iterator) for each in self._pictures.media)

        def counted() -> Iterator[Prediction]:
            nonlocal count
            for prediction in found:
                if path and from_generator:
                    _protect_generated(Path(prediction.image), path, format)
                if path:
                    self._watcher.advance(Progress(f"predicting ({count} done)", self._pictures.done))
                count += 1
                yield prediction

        writers[0](counted())
        return count

    @property
    def _files(self) -> list[Path]:
        return [each for each in self._pictures.media if isinstance(each, Path)]

    @property
    def _images(self) -> list[Path]:
        return [file for file in self._files if file.suffix.lower() in IMAGE_SUFFIXES]

    def _writer(self, out: Path | None, format: str, overwrite: bool, annotations: PathLike | None) -> Writer:
        """Every refusal that can be foreseen comes here, before anything is predicted."""
        if format == "voc":
            check_format(format, self._outlined)
        if format == ORIENTED and not self._outlined:
            raise GrowdetError(f"{format} holds rotated boxes, which come from outlines: add --masks")
        if format not in FOLDER_FORMATS:
            return self._stream_writer(out, format, overwrite, annotations)
        if out is None:
            raise GrowdetError(f"{format} results need a folder: name one with --out")
        if format == "images" and names_a_file(out):
            self._inputs.claim_file(out, overwrite)
            self._check_one_source(out)
            return partial(write_pictures, out=out, threads=THREADS if self._pictures.many else 0)
        folder = OutputFolder(out, self._inputs, prediction_files)
        if format == "images":
            return self._picture_writer(folder, overwrite)
        if format == "crops":
            folder.claim([], overwrite)
            return lambda found: folder.write(_crops(found))
        named = map(expand_home, filter(None, self._inputs.sources))
        stems = MirroredStems(self._images, [*filter(Path.is_dir, named), *{f.parent for f in self._files}])
        folder.claim((stem + LABEL_SUFFIXES[format] for stem in stems.planned.values()), overwrite)
        return lambda found: folder.write(label_files(found, format, stems))

    def _stream_writer(
        self, out: Path | None, format: str, overwrite: bool, annotations: PathLike | None
    ) -> Writer:
        ids = (
            find_ids(self._images, Path(annotations) if annotations else None)
            if format == "coco"
            else CocoIds()
        )
        if out and (out.is_file() or out.is_dir()):  # a pipe or a device is there to be written to
            replace(self._inputs, files=[*self._inputs.files, ids.file]).claim_file(out, overwrite)
        if ids.file:
            self._watcher.say(f"Image and category ids are those of {ids.file}")
            if unlisted := [image for image in self._images if ids.of_image(image) is None]:
                fate = (
                    "they are left out" if annotations else "--annotations FILE leaves them out, for scoring"
                )
                self._watcher.warn(f"it does not list {len(unlisted)} images, such as {unlisted[0]}: {fate}")

        def write(found: Iterable[Prediction]) -> None:
            kept = (each for each in found if not annotations or ids.of_image(each.name) is not None)
            write_stream(kept, format, out, ids)

        return write

    def _picture_writer(self, folder: OutputFolder, overwrite: bool) -> Writer:
        def present(suffixes: Iterable[str]) -> list[Path]:
            return [path for path in folder.path.glob("*") if path.suffix.lower() in suffixes]

        def write(found: Iterable[Prediction]) -> None:
            try:
                write_pictures(found, folder.path, THREADS if self._pictures.many else 0)
            finally:
                folder.note(present(DRAWN_SUFFIXES))

        self._inputs.protect(present(IMAGE_SUFFIXES))  # drawn copies do not belong among their originals
        folder.claim(present(DRAWN_SUFFIXES), overwrite)
        return write

    def _check_one_source(self, out: Path) -> None:
        first, still = self._pictures.media[0], out.suffix.lower() in PICTURE_SUFFIXES
        moving = isinstance(first, Live) or (isinstance(first, Path) and is_video(first))
        if not self._pictures.single or moving == still:
            kind = "image" if still else "video"
            raise GrowdetError(f"{out} can hold one {kind} alone: name a folder with --out")


def _protect_generated(source: Path, out: Path, format: str) -> None:
    """A generator's files are known only as they come, so each is checked against `out` then."""
    if source.is_file():
        Inputs(files=[source]).protect([out])
        if format == "images" and source.resolve().parent == out.resolve():
            raise InTheWay(f"writing to {out} could replace what is being read: choose another --out")


def _crops(predictions: Iterable[Prediction]) -> Iterator[tuple[str, bytes]]:
    """A JPEG of each box, in a folder for each class."""
    stems, class_stems = UniqueStems(), UniqueStems()
    folders: dict[str, str] = {}
    for prediction in filter(len, predictions):
        folders = folders or {name: class_stems.take(name.replace("/", "_")) for name in prediction.classes}
        stem = stems.take(prediction.name)
        for number, (found, crop) in enumerate(zip(prediction, prediction.crops(), strict=True), 1):
            crop.save(content := io.BytesIO(), "JPEG", quality=95)
            yield f"{folders[found.name or UNKNOWN]}/{stem}_{number}.jpg", content.getvalue()
