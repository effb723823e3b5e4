"""Finding and opening images. Whatever is stored, what comes out is upright 8-bit RGB."""

import hashlib
import io
import os
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from growdet.errors import DataError, GrowdetError, import_extra
from growdet.files import PathLike

_HEIF_SUFFIXES = (".heic", ".heif")
IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".mpo", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".avif"}
    | {".jp2", ".pgm", ".ppm", *_HEIF_SUFFIXES}
)
# Pillow picks a decoder by content, and some of the others start outside programs.
_DECODERS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "AVIF", "JPEG2000", "PPM")
_DECODER_FAULTS = (OSError, ValueError, SyntaxError, EOFError, RuntimeError, TypeError, struct.error)
_JPEG_END = b"\xff\xd9"
_ENDINGS = {"JPEG": _JPEG_END, "MPO": _JPEG_END, "PNG": b"IEND\xaeB`\x82"}
_WHITE_LEVELS = (255, 1023, 4095, 16383, 65535)
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class Levels(NamedTuple):
    """How the values of images with more than 8 bits are brought to 8."""

    white: int


class Header(NamedTuple):
    """What is known of an image without decoding it."""

    width: int  # of the upright image
    height: int
    orientation: int  # EXIF, 1 to 8; from 5 up, the stored sides are swapped
    deep: bool  # more than 8 bits a channel


def read_image(
    path: PathLike, *, at_least: tuple[int, int] | None = None, levels: Levels | None = None
) -> Image.Image:
    """The upright RGB image. With `at_least` (width, height), a JPEG may come smaller, but never below it."""
    with _opened(path) as (image, file):
        turn = _pending_turn(image)
        if at_least:
            width, height = (max(1, side) for side in at_least)
            image.draft(None, (height, width) if turn >= 5 else (width, height))
        return _upright(_flatten(_decode(image, file), levels), turn)


def to_rgb(image: Image.Image | NDArray[Any], levels: Levels | None = None) -> Image.Image:
    """An image held in memory, as upright RGB. Arrays are (H, W) or (H, W, C), in RGB or RGBA order."""
    if isinstance(image, Image.Image):
        return _upright(_flatten(image, levels), _pending_turn(image))
    if image.ndim == 3 and image.shape[2] == 1:
        image = image[..., 0]
    if image.ndim < 2 or image.shape[2:] not in ((), (3,), (4,)) or not image.size:
        raise DataError(f"an image array must be (height, width) or (height, width, 3), not {image.shape}")
    if image.dtype.kind not in "buif":
        raise DataError(f"an image array must hold numbers, not {image.dtype}")
    return _flatten(Image.fromarray(_eight_bits(image, levels)), None)


def image_size(path: PathLike) -> tuple[int, int]:
    """Width and height of the upright image, from its header."""
    with _opened(path) as (image, _):
        return _header(image)[:2]


def inspect_image(path: PathLike) -> Header:
    """The header of an image that is not cut short. Only a file that lacks its usual ending is decoded."""
    if plain := _plain_jpeg_header(path):
        return plain
    with _opened(path) as (image, file):
        header = _header(image)
        ending = _ENDINGS.get(image.format or "", b"")
        file.seek(-len(ending), os.SEEK_END)
        if file.read() != ending:
            image.draft(None, (1, 1))
            _decode(image, file)
        return header


def levels_of(paths: Iterable[Path]) -> Levels | None:
    """The smallest usual range that holds every value in these deep images, such as 4095 for 12 bits."""
    level = None
    for path in paths:
        try:
            with _opened(path) as (image, file):
                level = max(level or 0, _fitting_level(np.asarray(_decode(image, file))))
        except DataError:
            continue  # whoever needs its pixels reports it
        if level >= _WHITE_LEVELS[-1]:
            break
    return Levels(level) if level else None


def walk_files(folder: Path, suffixes: Iterable[str]) -> Iterator[tuple[str, list[str]]]:
    """Each folder with its files that have one of these lower-case suffixes: sorted, and none hidden."""
    wanted = tuple(suffixes)
    visited = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        if real in visited:  # a link that leads back
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not is_hidden(name))
        yield parent, sorted(name for name in names if name.lower().endswith(wanted) and not is_hidden(name))


def find_files(folder: Path, suffixes: Iterable[str]) -> list[Path]:
    return [
        file for parent, names in walk_files(folder, suffixes) for file in map(Path(parent).joinpath, names)
    ]


def find_images(folder: PathLike) -> list[Path]:
    return find_files(Path(folder), IMAGE_SUFFIXES)


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def content_hash(path: PathLike) -> str:
    """SHA-256 of the file's bytes."""
    try:
        digest = hashlib.sha256()
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            while block := file.read(2**16):
                digest.update(block)
        return digest.hexdigest()
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror}") from error


def _plain_jpeg_header(path: PathLike) -> Header | None:
    """A short cut for checking large sets: a whole JPEG with no EXIF block. Pillow judges all others."""
    with suppress(OSError, ValueError, struct.error), open(path, "rb", buffering=0) as file:  # noqa: PTH123
        start, at = file.read(4096), 2
        while start.startswith(b"\xff\xd8"):
            marker, length, bits, height, width = struct.unpack_from(">HHBHH", start, at)
            if marker in (0xFFC0, 0xFFC2) and bits == 8 and 0 < width * height < 2**26:  # the frame header
                file.seek(-2, os.SEEK_END)
                return Header(width, height, 1, False) if file.read(2) == _JPEG_END else None
            if marker not in (0xFFE0, 0xFFDB, 0xFFFE):  # JFIF, tables, a comment
                break
            at += 2 + length
    return None


@cache
def _decoders(heif: bool) -> tuple[str, ...]:
    if heif:
        import_extra("pi_heif", "heic", "a HEIC image").register_heif_opener()
    Image.init()
    return tuple(name for name in (*_DECODERS, "HEIF") if name in Image.OPEN)


@contextmanager
def _opened(path: PathLike) -> Iterator[tuple[Image.Image, IO[bytes]]]:
    """Open lazily. A fault here or in the block becomes a DataError that names the file."""
    try:
        with open(path, "rb") as file:  # noqa: PTH123 - no Path is made for each of many files
            decoders = _decoders(os.fspath(path).lower().endswith(_HEIF_SUFFIXES))
            yield Image.open(file, formats=decoders), file
    except Image.DecompressionBombError as error:
        limit = 2 * (Image.MAX_IMAGE_PIXELS or 0)
        raise DataError(f"{path} has more than {limit:,} pixels: cut it into smaller images") from error
    except Image.UnidentifiedImageError as error:
        raise DataError(f"cannot read {path}: it is empty, damaged or not an image") from error
    except (GrowdetError, *_DECODER_FAULTS) as error:
        raise DataError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error


def _orientation(image: Image.Image) -> int:
    try:
        # The base method, because PNG's own decodes the whole image in search of a late EXIF block.
        value = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
    except _DECODER_FAULTS:
        return 1
    return int(value) if value in _TURNS else 1


def _pending_turn(image: Image.Image) -> int:
    return 1 if image.format == "TIFF" else _orientation(image)  # Pillow turns a TIFF by itself


def _upright(image: Image.Image, turn: int) -> Image.Image:
    """Also drops the metadata, so that nothing turns the image a second time."""
    image = image.transpose(_TURNS[turn]) if turn in _TURNS else image
    image.info = {}
    return image


def _header(image: Image.Image) -> Header:
    orientation = _orientation(image)
    width, height = image.size[::-1] if orientation >= 5 and image.format != "TIFF" else image.size
    return Header(width, height, orientation, image.mode[0] in "IF" or _is_deep_colour(image))


def _is_deep_colour(image: Image.Image) -> bool:
    return image.mode == "RGB" and any("RGB;16" in str(tile[3]) for tile in getattr(image, "tile", ()))


def _decode(image: Image.Image, file: IO[bytes]) -> Image.Image | NDArray[Any]:
    if _is_deep_colour(image):
        return _decode_deep_colour(image, file)
    try:
        image.load()
    except OSError:
        if _ENDINGS.get(image.format or "") != _JPEG_END:
            raise
        # If only the end marker is missing, bytes added before it are never read and change nothing.
        file.seek(0)
        content = file.read()
        bare, padded = (Image.open(io.BytesIO(content + pad + _JPEG_END)) for pad in (b"", b"\x5a\xc3" * 256))
        if bare.tobytes() != padded.tobytes():
            raise
        return bare
    return image


def _decode_deep_colour(image: Any, file: IO[bytes]) -> NDArray[np.uint16]:
    """Pillow keeps only the high byte of 16-bit colour; read in the other byte order, it gives the low."""
    high = np.asarray(image).astype(np.uint16)
    again: Any = Image.open(file, formats=[image.format])

    def swapped(mode: str) -> str:
        return "RGB;16L" if mode.endswith("B") else "RGB;16B"

    again.tile = [
        tile._replace(
            args=swapped(args) if isinstance(args := tile.args, str) else (swapped(args[0]), *args[1:])
        )
        for tile in again.tile
    ]
    return high << 8 | np.asarray(again)


def _flatten(image: Image.Image | NDArray[Any], levels: Levels | None) -> Image.Image:
    """A new 8-bit RGB image, with white behind anything transparent."""
    if isinstance(image, np.ndarray) or image.mode[0] in "IF":
        image = Image.fromarray(_eight_bits(np.asarray(image), levels))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _fitting_level(values: NDArray[Any]) -> int:
    peak = float(np.nan_to_num(values, posinf=0).max())
    levels = (1, *_WHITE_LEVELS) if values.dtype.kind in "fb" else _WHITE_LEVELS
    return next((level for level in levels if peak <= level), int(peak))


def _eight_bits(values: NDArray[Any], levels: Levels | None) -> NDArray[np.uint8]:
    if values.dtype == np.uint8:
        return values
    level = max(
        levels.white if levels else 0, _fitting_level(values)
    )  # a brighter image than expected is never clipped
    scaled = np.nan_to_num(values.astype(np.float32)) * np.float32(255 / level)
    return scaled.round().clip(0, 255).astype(np.uint8)
