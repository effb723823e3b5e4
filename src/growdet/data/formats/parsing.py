"""Label files as text, JSON, YAML and XML, within the limits on size and nesting."""

import codecs
import io
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

import yaml

from growdet.data.dataset import Problem
from growdet.errors import DataError

MAX_LABEL_BYTES = 2**30  # COCO's own training file is 448 MiB
MAX_LIST_BYTES = 2**28  # a list of images, or a LabelMe file with its image inside
MAX_SIDECAR_BYTES = 2**24  # the labels of one image
MAX_YAML_BYTES = 2**20
MAX_ALIASES = 100
MAX_NESTING = 100


class FileFault(DataError):
    """A label file, or a part of one, that cannot be understood."""

    def __init__(self, file: Path | str, message: str, remedy: str, line: int | None = None) -> None:
        self.problem = Problem("bad_label", str(file), message, remedy, line, fatal=True)
        super().__init__(str(self.problem))


class Node(Element):
    """An XML element that knows its line."""

    line = 0

    def value(self, path: str) -> str:
        return (self.findtext(path) or "").strip()

    def children(self, tag: str) -> list[Node]:
        return [child for child in self if child.tag == tag and isinstance(child, Node)]


def read_bytes(path: Path | str, limit: int) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 - no Path is made for each of many files
            size = os.fstat(file.fileno()).st_size
            if size > limit:
                raise FileFault(path, f"larger than the limit of {limit >> 20} MiB", "split it up")
            return file.read(size)
    except OSError as error:
        raise FileFault(path, f"cannot be read ({error.strerror})", "check the path") from error


def read_text(path: Path | str, limit: int) -> str:
    try:
        return read_bytes(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise FileFault(path, "not UTF-8 text", "save it as UTF-8") from error


def read_lines(path: Path) -> list[str]:
    """The lines that are not blank, stripped."""
    return [text for line in read_text(path, MAX_LIST_BYTES).splitlines() if (text := line.strip())]


def read_json_lines(path: Path, problems: list[Problem]) -> Iterator[tuple[int, Any]]:
    """Each line that is not blank, with its number."""
    for line, text in enumerate(io.StringIO(read_text(path, MAX_LABEL_BYTES), newline=None), 1):
        if text.strip():
            with noting(problems):
                yield line, _parse_json(text, path, line)


def read_json(path: Path, limit: int = MAX_LABEL_BYTES, **options: Any) -> Any:
    return _parse_json(read_bytes(path, limit), path, None, **options)


def _parse_json(text: bytes | str, path: Path, line: int | None, **options: Any) -> Any:
    try:
        return json.loads(text, **options)
    except RecursionError as error:
        raise FileFault(path, "nested too deeply", "export it again", line) from error
    except ValueError as error:
        reason, line = getattr(error, "msg", error), line or getattr(error, "lineno", None)
        raise FileFault(path, f"not valid JSON ({reason})", "mend it or export it again", line) from error


def read_yaml(path: Path) -> Any:
    return parse_yaml(read_text(path, MAX_YAML_BYTES), path)


def parse_yaml(text: str, path: Path) -> Any:
    """Every scalar stays text, so `no` and `007` are names. An alias is a reference and is never expanded."""
    # YAML pasted from a web page is indented with no-break spaces, which YAML takes for letters.
    text = re.sub(r"(?m)(?:^|(?<=[:,\[-]))[ \xa0]+", lambda gap: " " * len(gap[0]), text)
    try:
        depth = aliases = 0
        for event in yaml.parse(text, yaml.BaseLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            aliases += isinstance(event, yaml.AliasEvent)
            if depth > MAX_NESTING or aliases > MAX_ALIASES:
                message = f"is nested more than {MAX_NESTING} deep or has more than {MAX_ALIASES} aliases"
                raise FileFault(path, message, "write it more plainly")
        return yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, ValueError) as error:
        mark, reason = getattr(error, "problem_mark", None), getattr(error, "problem", "a bad character")
        raise FileFault(path, f"not valid YAML ({reason})", "mend it", mark and mark.line + 1) from error


def read_xml(path: Path, limit: int = MAX_LABEL_BYTES) -> Node:
    builder = TreeBuilder(element_factory=Node)
    parser = expat.ParserCreate()
    depth = 0

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal depth
        depth += 1
        if depth > MAX_NESTING:
            raise FileFault(path, f"nested more than {MAX_NESTING} deep", "export it again")
        node: Any = builder.start(tag, attributes)
        node.line = parser.CurrentLineNumber

    def end(tag: str) -> None:
        nonlocal depth
        depth -= 1
        builder.end(tag)

    def refuse_definitions(name: str, system: object, public: object, has_definitions: bool) -> None:
        if has_definitions:
            raise FileFault(path, "defines XML entities", "remove its DOCTYPE", parser.CurrentLineNumber)

    parser.buffer_text = True
    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.CharacterDataHandler, parser.StartDoctypeDeclHandler = builder.data, refuse_definitions
    try:
        parser.Parse(read_bytes(path, limit), True)
    except (expat.ExpatError, ValueError, LookupError) as error:
        line = getattr(error, "lineno", None)
        raise FileFault(path, f"not valid XML ({error})", "mend it and save it as UTF-8", line) from error
    root: Any = builder.close()
    return root


def peek(path: Path) -> bytes:
    """Both ends of a file: enough to tell its format without parsing it."""
    try:
        with path.open("rb") as file:
            head = file.read(2**16)
            file.seek(max(len(head), file.seek(0, os.SEEK_END) - 2**16))
            return head + file.read()
    except OSError:
        return b""


def is_json_list(start: bytes) -> bool:
    return start.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"[")


def first_of(record: Any, *keys: str) -> Any:
    """The value of a field that tools call by several names. For use inside `expecting`."""
    return record[next((key for key in keys if key in record), keys[0])]


@contextmanager
def expecting(what: str, file: Path | str, line: int | None = None) -> Iterator[None]:
    """Turn a missing field, or one of the wrong type, into a fault that says what was expected."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        reason = f"{error} is missing" if isinstance(error, KeyError) else str(error)[:120]
        raise FileFault(file, f"expected {what}: {reason}", "mend it or export it again", line) from error


@contextmanager
def noting(problems: list[Problem]) -> Iterator[None]:
    """Note a fault in the block and go on after it, so that one run finds them all."""
    try:
        yield
    except FileFault as fault:
        problems.append(fault.problem)
