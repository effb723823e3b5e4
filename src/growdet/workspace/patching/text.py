"""Changing a text file while its encoding mark, its line ends and its other lines stay as they are."""

import codecs
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from growdet.data.formats.source import plain_name


@dataclass
class Text:
    content: str = ""
    marked: bool = False  # it starts with a byte order mark

    @classmethod
    def read(cls, file: Path) -> Text:
        """Empty if there is no such file."""
        raw = file.read_bytes() if file.is_file() else b""
        return cls(raw.decode("utf-8-sig", "surrogateescape"), raw.startswith(codecs.BOM_UTF8))

    def __bytes__(self) -> bytes:
        return self.content.encode("utf-8-sig" if self.marked else "utf-8", "surrogateescape")

    @property
    def newline(self) -> str:
        return "\r\n" if "\r\n" in self.content else "\n"

    @property
    def lines(self) -> list[str]:
        """With their ends."""
        return self.content.splitlines(keepends=True)

    def append(self, lines: Iterable[str]) -> None:
        for line in lines:
            if self.content and not self.content.endswith(("\n", "\r")):
                self.content += self.newline
            self.content += line + self.newline

    def splice(self, start: int, end: int, new: str) -> None:
        self.content = self.content[:start] + new.replace("\n", self.newline) + self.content[end:]


class Texts(dict[Path, Text]):
    """The files that have changed, by their place in the user's folder. Each is read when first asked for."""

    def __missing__(self, file: Path) -> Text:
        return self.setdefault(file, Text.read(file))

    def rename_lines(self, file: Path, renamed: Mapping[str, str], added: Iterable[str]) -> None:
        """In a list of classes."""
        text = self[file]
        text.content = re.sub(
            r"\S.*\S|\S", lambda name: renamed.get(plain_name(name[0]), name[0]), text.content
        )
        text.append(added)


def listed(file: Path) -> list[str]:
    """The lines that are not blank, stripped."""
    return [line.strip() for line in Text.read(file).lines if line.strip()]
