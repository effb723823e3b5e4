"""Opening images. Whatever is stored, what comes out is upright 8-bit RGB."""

import hashlib
import io
import os
import struct
import warnings
import zlib
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import count, islice
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from growdet.data.levels import Levels as Levels
from growdet.data.levels import eight_bits, shared_levels, value_range
from growdet.data.tiff import is_measurement, is_tiff, read_bands, tiff_pages
from growdet.data.walking import find_files
from growdet.errors import DataError, GrowdetError, import_extra
from growdet.files import PathLike

IN_MEMORY = "image in memory"  # the name of one that has no path
_HEIF_BRANDS = b"ftypheic", b"ftypheix"  # from the fifth byte
_HEIF_SUFFIXES = (".heic", ".heif")
IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".mpo", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".avif"}
    | {".jp2", ".pgm", ".ppm", *_HEIF_SUFFIXES}
)
SEQUENCE_SUFFIXES = frozenset({".gif", ".tif", ".tiff", ".webp", ".png", ".avif"})  # may hold several frames
# Pillow picks a decoder by content, and some of the others start outside programs.
_DECODERS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "AVIF", "JPEG2000", "PPM")
_DECODER_FAULTS = (
    *(OSError, ValueError, SyntaxError, EOFError, RuntimeError, TypeError, LookupError, ArithmeticError),
    *(struct.error, zlib.error),
)
_JPEG_END = b"\xff\xd9"
_ENDINGS = {"JPEG": _JPEG_END, "MPO": _JPEG_END, "PNG": b"IEND\xaeB`\x82"}
_MEASURED_IMAGES = 200  # of a data set, for its range
_MOST_TIFF_BYTES = 2**32  # of one page's values
_PAGE_SECONDS = 1.0  # a TIFF's pages have no times
_USUAL_FRAME_MS = 100  # of an animation that states none
_NO_SIZE_WARNING = "ignore", None, Image.DecompressionBombWarning, None, 0
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class Header(NamedTuple):
    """What is known of an image without decoding it."""

    width: int  # of the upright image
    height: int
    orientation: int  # EXIF, 1 to 8; from 5 up, the stored sides are swapped
    deep: bool  # more than 8 bits a channel
    sequence: bool = False  # more frames or pages follow the first


@dataclass(frozen=True)
class Encoded:
    """An image file that is held in memory."""

    content: bytes = field(repr=False)
    name: str = IN_MEMORY

    def __str__(self) -> str:
        return self.name


class _Values(NamedTuple):
    """Pixels that are not yet scaled to 8 bits."""

    colour: NDArray[Any]  # (H, W) or (H, W, 3)
    alpha: NDArray[Any] | None = None  # (H, W)


class _Picture:
    """An open image, or one frame of it, that Pillow reads."""

    def __init__(self, image: Image.Image, file: IO[bytes]) -> None:
        self.image, self.file = image, file

    @property
    def turn(self) -> int:
        return _pending_turn(self.image)

    @property
    def seconds(self) -> float:
        """How long the frame is shown. Pillow knows it only after decoding."""
        if self.image.format == "TIFF":
            return _PAGE_SECONDS
        return (self.image.info.get("duration") or _USUAL_FRAME_MS) / 1000

    def header(self) -> Header:
        image, orientation = self.image, _orientation(self.image)
        width, height = image.size[::-1] if self.turn >= 5 else image.size
        return Header(width, height, orientation, image.mode[0] in "IF" or bool(_deep_png_mode(image)))

    def shrink(self, at_least: tuple[int, int]) -> None:
        width, height = (max(1, side) for side in at_least)
        self.image.draft(None, (height, width) if self.turn >= 5 else (width, height))

    def check_whole(self) -> None:
        """Only a file that lacks its usual ending is decoded."""
        ending = _ENDINGS.get(self.image.format or "", b"")
        self.file.seek(-len(ending), os.SEEK_END)
        if self.file.read() != ending:
            self.shrink((1, 1))
            self.decode()

    def decode(self) -> Image.Image | _Values:
        return _decode(self.image, self.file)


class _Bands:
    """A page of a TIFF that tifffile reads, with the interface of `_Picture`."""

    seconds = _PAGE_SECONDS

    def __init__(self, page: Any) -> None:
        if page.imagewidth * page.imagelength > 2 * (Image.MAX_IMAGE_PIXELS or np.inf):
            raise Image.DecompressionBombError
        if not 0 < page.nbytes <= _MOST_TIFF_BYTES:
            raise ValueError("its bands are empty, of an unknown type or larger than 4 GiB")
        self.page, self.turn = page, _known_turn(page.tags.valueof("Orientation"))

    def header(self) -> Header:
        size = self.page.imagewidth, self.page.imagelength
        width, height = size[::-1] if self.turn >= 5 else size
        return Header(width, height, self.turn, self.page.dtype != np.uint8)

    def shrink(self, at_least: tuple[int, int]) -> None:
        """A TIFF is decoded at its full size."""

    def check_whole(self) -> None:
        ends = map(sum, zip(self.page.dataoffsets, self.page.databytecounts, strict=True))
        if max(ends) > self.page.parent.filehandle.size:
            raise ValueError("it is cut short")

    def decode(self) -> _Values:
        self.check_whole()
        colour, alpha = read_bands(self.page)
        return _Values(colour, alpha if alpha is not None and _is_transparency(alpha) else None)


def read_image(
    path: PathLike | Encoded, *, at_least: tuple[int, int] | None = None, levels: Levels | None = None
) -> Image.Image:
    """The upright RGB image. With `at_least` (width, height), a JPEG may come smaller, but never below it.

    With no `levels`, an image of more than 8 bits is scaled by its own range.
    """
    with _opened(path) as pictures:
        picture = next(pictures)
        if at_least:
            picture.shrink(at_least)
        return _rendered(picture, levels)


def read_sequence(path: PathLike, levels: Levels | None = None) -> Iterator[tuple[Image.Image, float]]:
    """Each frame of an animation or page of a TIFF, with the seconds for which it is shown."""
    with _opened(path) as pictures:
        for picture in pictures:
            yield _rendered(picture, levels), picture.seconds


def is_sequence(path: Path) -> bool:
    """Whether it is an image file of several frames or pages."""
    if path.suffix.lower() in SEQUENCE_SUFFIXES and path.is_file():
        with suppress(DataError):  # whoever needs its pixels reports it
            return inspect_image(path).sequence
    return False


def to_rgb(image: Image.Image | NDArray[Any], levels: Levels | None = None) -> Image.Image:
    """An image held in memory, as upright RGB. Arrays are (H, W) or (H, W, C), in RGB or RGBA order."""
    if isinstance(image, Image.Image):
        turn = _pending_turn(image)
        return _upright(_flatten(_loaded(image), levels), turn)
    if image.ndim == 3 and image.shape[2] == 1:
        image = image[..., 0]
    if image.ndim < 2 or image.shape[2:] not in ((), (3,), (4,)) or not image.size:
        raise DataError(f"an image array must be (height, width) or (height, width, 3), not {image.shape}")
    if image.dtype.kind not in "buif":
        raise DataError(f"an image array must hold numbers, not {image.dtype}")
    return _flatten(
        _Values(image[..., :3], image[..., 3]) if image.shape[2:] == (4,) else _Values(image), levels
    )


def image_size(path: PathLike | Encoded) -> tuple[int, int]:
    """Width and height of the upright image, from its header."""
    with _opened(path) as pictures:
        return next(pictures).header()[:2]


def inspect_image(path: PathLike) -> Header:
    """The header of an image that is not cut short."""
    if plain := _plain_jpeg_header(path):
        return plain
    with _opened(path) as pictures:
        first = next(pictures)
        header = first.header()
        if isinstance(first, _Picture) and first.image.format != "TIFF":
            sequence = _is_animation(first.image)
        else:
            sequence = any(islice(pictures, 1))
        first.check_whole()
        return header._replace(sequence=sequence)


def levels_of(paths: Iterable[Path]) -> Levels | None:
    """How to scale these deep images, from their own values. None if there are none."""
    files, ranges, fractions = list(paths), [], False
    for path in files[:: len(files) // _MEASURED_IMAGES + 1]:
        with suppress(DataError), _opened(path) as pictures:  # whoever needs its pixels reports it
            if isinstance(values := next(pictures).decode(), _Values):
                ranges.append(value_range(values.colour))
                fractions |= values.colour.dtype.kind == "f"
    return shared_levels(ranges, fractions) if ranges else None


def find_images(folder: PathLike) -> list[Path]:
    return find_files(Path(folder), IMAGE_SUFFIXES)


def content_hash(path: PathLike) -> str:
    """SHA-256 of the file's bytes."""
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            return hashlib.file_digest(file, "sha256").hexdigest()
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


def _pictures(file: IO[bytes], heif: bool) -> Generator[_Picture | _Bands]:
    """The frames or pages of a file. They share one open image, so each is valid only until the next is taken."""
    if is_tiff(file):
        image = None
        with tiff_pages(file) as pages:
            for page in pages:
                if is_measurement(page):
                    yield _Bands(page)
                else:
                    image = image or Image.open(file, formats=["TIFF"])
                    image.seek(page.index)
                    yield _Picture(image, file)
        return
    image = Image.open(file, formats=_decoders(heif))
    yield _Picture(image, file)
    for number in count(1) if _is_animation(image) else ():
        try:
            image.seek(number)
        except EOFError:
            return
        yield _Picture(image, file)


def _is_animation(image: Image.Image) -> bool:
    """The further pictures of a JPEG or a HEIC are previews and depth maps."""
    return image.format in ("GIF", "WEBP", "PNG", "AVIF") and getattr(image, "is_animated", False)


@contextmanager
def _opened(path: PathLike | Encoded) -> Iterator[Iterator[_Picture | _Bands]]:
    """Open lazily. A fault here or in the block becomes a DataError that names the file."""
    # Pillow warns from half of the limit up. The filter stays, since catch_warnings is not safe among threads.
    if _NO_SIZE_WARNING not in warnings.filters[:1]:
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
    try:
        if isinstance(path, Encoded):
            file: IO[bytes] = io.BytesIO(path.content)
            heif = path.content[4:12] in _HEIF_BRANDS
        else:
            file = open(path, "rb")  # noqa: PTH123, SIM115 - no Path is made, and it is closed below
            heif = os.fspath(path).lower().endswith(_HEIF_SUFFIXES)
        with file, closing(_pictures(file, heif)) as pictures:
            yield pictures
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
    return _known_turn(value)


def _known_turn(orientation: Any) -> int:
    return int(orientation) if orientation in _TURNS else 1


def _pending_turn(image: Image.Image) -> int:
    return 1 if image.format == "TIFF" else _orientation(image)  # Pillow turns a TIFF by itself


def _upright(image: Image.Image, turn: int) -> Image.Image:
    """Also drops the metadata, so that nothing turns the image a second time."""
    image = image.transpose(_TURNS[turn]) if turn in _TURNS else image
    image.info = {}
    return image


def _rendered(picture: _Picture | _Bands, levels: Levels | None) -> Image.Image:
    turn = picture.turn
    return _upright(_flatten(picture.decode(), levels), turn)


def _deep_png_mode(image: Any) -> str | None:
    """The stored layout of a PNG with 16 bits in each of several channels, until it is loaded."""
    stored = image.tile[0].args if image.format == "PNG" and image.tile and not image.tell() else None
    return stored if stored in ("RGB;16B", "RGBA;16B", "LA;16B") else None


def _decode(image: Image.Image, file: IO[bytes]) -> Image.Image | _Values:
    if mode := _deep_png_mode(image):
        return _decode_deep_png(file, mode)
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
    return _loaded(image)


def _loaded(image: Image.Image) -> Image.Image | _Values:
    if image.mode[0] in "IF":
        return _Values(np.asarray(image))
    if (
        image.format == "TIFF"
        and image.mode in ("RGBA", "LA")
        and not _is_transparency(np.asarray(image)[..., -1])
    ):
        return image.convert("RGB")
    return image


def _is_transparency(alpha: NDArray[Any]) -> bool:
    """Programs mark a TIFF's infrared band as alpha too. A true one is mostly clear or opaque."""
    opacity = eight_bits(alpha, Levels())
    return bool(((opacity == 0) | (opacity == 255)).mean() >= 0.5)


def _decode_deep_png(file: IO[bytes], mode: str) -> _Values:
    """Pillow keeps only the high byte of each value. Read again as little-endian, the file gives the low byte."""

    def read_as(layout: str) -> NDArray[np.uint16]:
        image: Any = Image.open(file, formats=["PNG"])
        image.tile = [tile._replace(args=layout) for tile in image.tile]
        return np.asarray(image).astype(np.uint16)

    if mode == "LA;16B":
        both = read_as("RGBA")
        return _Values(both[..., 0] << 8 | both[..., 1], both[..., 2] << 8 | both[..., 3])
    values = read_as(mode) << 8 | read_as(mode.replace("16B", "16L"))
    return _Values(values[..., :3], values[..., 3] if mode == "RGBA;16B" else None)


def _flatten(image: Image.Image | _Values, levels: Levels | None) -> Image.Image:
    """A new 8-bit RGB image, with white behind anything transparent."""
    if isinstance(image, _Values):
        pixels = eight_bits(image.colour, levels)
        if image.alpha is not None:
            pixels = np.dstack([pixels, eight_bits(image.alpha, Levels())])
        image = Image.fromarray(pixels)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
