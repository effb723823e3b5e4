"""A folder that --out names. Only files that growdet wrote there, and that are unchanged, are replaced."""

import json
import os
import zlib
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path

from growdet.data.inputs import Inputs, InTheWay
from growdet.files import PathLike, files_under, refuse_existing, write_atomic

RECORD = ".growdet-files"  # JSON: the fingerprint of each file that was written, by its name in the folder
_TEXT = ".txt", ".xml", ".json", ".yaml"
_LITTER = ".DS_Store", "Thumbs.db", RECORD

type Recogniser = Callable[[Path], Iterable[PathLike]]


def _fingerprint(path: str) -> str:
    """An edit to a label often keeps the file's size. Images are too many bytes to read again."""
    if path.endswith(_TEXT):
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 - no Path is made for each of many files
            content = file.read()
        return f"{len(content)}:{zlib.crc32(content):08x}"
    return str(os.lstat(path).st_size)


def _name(path: str, folder: Path) -> str:
    return path.removeprefix(f"{folder}{os.sep}").replace(os.sep, "/")


def write_record(folder: Path, files: Iterable[PathLike], earlier: dict[str, str] | None = None) -> None:
    """Note `files`, which lie in the absolute `folder`, as growdet's."""
    record = {_name(path, folder): _fingerprint(path) for path in map(str, files)}
    write_atomic(folder / RECORD, json.dumps((earlier or {}) | record), durable=False)


class OutputFolder:
    """`recognise` gives the files in a folder that are growdet's by their content, for those with no record."""

    def __init__(self, out: PathLike, inputs: Inputs, recognise: Recogniser = lambda _: ()) -> None:
        self.path, self.inputs, self._recognise = Path(out).resolve(), inputs, recognise
        if self.path.exists() and not self.path.is_dir():
            raise InTheWay(f"{out} is a file, and a folder is needed: choose another --out")

    def claim(self, places: Iterable[PathLike], overwrite: bool = True) -> None:
        """Stop unless all at these files and folders, named from this one, may be replaced or deleted."""
        present = self._files(places)
        refuse_existing(self.path, overwrite)
        self.inputs.protect(present)
        for path in present:
            if not path.endswith(_LITTER) and not self._is_own(path):
                raise InTheWay(
                    f"{path} is not a file as growdet wrote it, and would be lost: "
                    "choose another --out, or move it away"
                )

    def write(self, files: Iterable[tuple[str, str | bytes]]) -> None:
        """Write files by their names as they come, and record them even if they stop coming."""
        written = set()
        try:
            for name, content in files:
                if name not in written:
                    self.claim([name])
                write_atomic(self.path / name, content, durable=False)
                written.add(name)
        finally:
            self.note(written)

    def note(self, places: Iterable[PathLike]) -> None:
        """Record all at these places as growdet's."""
        if written := self._files(places):
            write_record(self.path, written, self._record)

    def _files(self, places: Iterable[PathLike]) -> list[str]:
        return [file for place in places for file in files_under(self.path / place)]

    def _is_own(self, path: str) -> bool:
        if os.path.islink(path):  # noqa: PTH114
            return False
        noted = self._record.get(_name(path, self.path))
        return path in self._recognised if noted is None else noted == _fingerprint(path)

    @cached_property
    def _recognised(self) -> set[str]:
        return set(map(str, self._recognise(self.path)))

    @cached_property
    def _record(self) -> dict[str, str]:
        try:
            return dict(json.loads((self.path / RECORD).read_bytes()))
        except OSError, ValueError, TypeError:
            return {}
