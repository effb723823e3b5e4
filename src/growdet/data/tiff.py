"""TIFFs: their pages, and the floats, planes and extra bands that Pillow drops or misreads."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from growdet.errors import import_extra

_SIGNATURES = b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"
_ALPHA = 1, 2  # kinds of extra sample
_QUIET = logging.NullHandler()


def is_tiff(file: IO[bytes]) -> bool:
    start = file.read(4)
    file.seek(0)
    return start in _SIGNATURES


@contextmanager
def tiff_pages(file: IO[bytes]) -> Iterator[Iterator[Any]]:
    """The pictures of a TIFF, which its overviews, thumbnails and masks are not."""
    import tifffile

    logging.getLogger("tifffile").addHandler(_QUIET)  # faults that matter are raised
    with tifffile.TiffFile(file, offset=0, is_ome=False, is_scanimage=False, is_lsm=False) as tiff:

        def pictures() -> Iterator[Any]:
            pages: Iterator[Any] = iter(tiff.pages)
            found = False
            for page in pages:
                if not (page.is_reduced or page.is_mask):
                    found = True
                    yield page
            if not found:
                yield tiff.pages.first

        yield pictures()


def is_measurement(page: Any) -> bool:
    """Whether it holds bands of numbers. Pillow reads the others: 8-bit photos, palettes, CMYK and faxes."""
    usual = 3 if page.photometric == 2 else 1
    bands = page.samplesperpixel > usual and (
        page.planarconfig == 2 or tuple(page.extrasamples) not in ((1,), (2,))
    )
    deep = np.max(page.bitspersample) > 8 or page.sampleformat != 1
    return page.photometric in (0, 1, 2) and bool(deep or bands)


def read_bands(page: Any) -> tuple[NDArray[Any], NDArray[Any] | None]:
    """The first three bands or the only one, and the band that is marked as alpha."""
    try:
        stored = page.asarray(squeeze=False, maxworkers=1)  # (planes, depth, height, width, bands)
    except ValueError, ImportError:
        if page.compression != 1 and not find_spec("imagecodecs"):
            import_extra("imagecodecs", "tiff", "this compressed TIFF")
        raise
    values = np.moveaxis(stored[:, 0], 0, -1).reshape(*stored.shape[2:4], -1)
    if values.dtype.kind == "c":  # radar
        values = np.abs(values)
    alpha = None
    if values.shape[2] in (2, 4) and page.extrasamples and page.extrasamples[-1] in _ALPHA:
        values, alpha = values[..., :-1], values[..., -1]
    if values.shape[2] == 2:
        return values[..., [0, 1, 0]], alpha
    return values[..., 0] if values.shape[2] == 1 else values[..., :3], alpha
