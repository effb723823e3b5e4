"""A zip of a data set, unpacked once into the cache."""

import lzma
import shutil
import zipfile
import zlib
from pathlib import Path

from growdet.data.formats.locating import portable
from growdet.data.formats.parsing import MAX_NESTING
from growdet.data.images import IMAGE_SUFFIXES, content_hash
from growdet.errors import DataError
from growdet.files import atomic, cache_folder

MAX_UNPACKED_BYTES = 200 * 2**30
MAX_MEMBERS = 2_000_000
# Images hardly shrink and labels about twentyfold, so a big zip that swells more than this is no data set.
MAX_SWELLING = 200
_SMALL_BYTES = 2**28
_ZIP_FAULTS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, ValueError, OSError)


def unpack(file: Path) -> Path:
    """The folder is named by the zip's content, so a changed zip is never taken for the old one."""
    folder = cache_folder("unpacked").absolute() / content_hash(file)[:32]
    try:
        with zipfile.ZipFile(file) as archive:
            members = {
                _inside(m, file): m for m in archive.infolist() if not m.filename.endswith(("/", "\\"))
            }
            if not _is_whole(folder, members):
                _check_size(file, list(members.values()), folder.parent)
                _extract(archive, members, folder)
    except _ZIP_FAULTS as error:
        raise DataError(f"cannot unpack {file}: {error}; unpack it by hand and name the folder") from error
    return folder


def _inside(member: zipfile.ZipInfo, file: Path) -> Path:
    path = portable(member.filename)
    if path.is_absolute() or ".." in path.parts or not path.parts or any(Path(p).drive for p in path.parts):
        raise DataError(
            f"{file} holds {member.filename!r}, which leads out of its folder: make the zip again"
        )
    if len(path.parts) > MAX_NESTING:
        raise DataError(f"{file} has folders nested more than {MAX_NESTING} deep: make the zip again")
    return Path(path)


def _is_whole(folder: Path, members: dict[Path, zipfile.ZipInfo]) -> bool:
    def is_intact(path: Path, member: zipfile.ZipInfo) -> bool:
        is_image = path.suffix.lower() in IMAGE_SUFFIXES  # too many bytes to read on every run
        return path.stat().st_size == member.file_size and (
            is_image or zlib.crc32(path.read_bytes()) == member.CRC
        )

    try:
        return folder.is_dir() and all(is_intact(folder / path, member) for path, member in members.items())
    except OSError:
        return False


def _check_size(file: Path, members: list[zipfile.ZipInfo], cache: Path) -> None:
    size = sum(member.file_size for member in members)  # zipfile never reads past a declared size
    limit = min(MAX_UNPACKED_BYTES, max(_SMALL_BYTES, MAX_SWELLING * file.stat().st_size))
    if size > limit or len(members) > MAX_MEMBERS:
        raise DataError(
            f"{file} unpacks to {size >> 20:,} MiB in {len(members):,} files, past the limit of "
            f"{limit >> 20:,} MiB and {MAX_MEMBERS:,} files: if you trust it, unpack it by hand"
        )
    cache.mkdir(parents=True, exist_ok=True)
    if size > shutil.disk_usage(cache).free:
        raise DataError(
            f"{file} needs {size >> 20:,} MiB in {cache}: free some, or move it with GROWDET_CACHE"
        )


def _extract(archive: zipfile.ZipFile, members: dict[Path, zipfile.ZipInfo], folder: Path) -> None:
    """Every member becomes a plain file, so no link can lead a later one elsewhere."""
    folder.mkdir(exist_ok=True)
    for path, member in members.items():
        with (
            archive.open(member) as packed,
            atomic(folder / path, durable=False) as scratch,
            scratch.open("wb") as out,
        ):
            shutil.copyfileobj(packed, out)
