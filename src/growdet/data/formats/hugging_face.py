"""Hugging Face's image folder: metadata.jsonl, with boxes as x, y, width and height in pixels."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from growdet.data.dataset import Problem
from growdet.data.formats.class_lists import first_list, settings_names
from growdet.data.formats.listing import Listing, Record
from growdet.data.formats.parsing import (
    MAX_YAML_BYTES,
    FileFault,
    expecting,
    first_of,
    noting,
    parse_yaml,
    peek,
    read_json_lines,
    read_text,
)
from growdet.data.formats.source import (
    LARGEST_SHARE,
    Row,
    class_name,
    flagged_kind,
    numbered_class,
    split_role,
)

_CLASS_KEYS = ("category", "categories", "label", "labels", "category_id")


class HuggingFace(Listing):
    format = "hugging-face"
    suffixes = (".jsonl",)
    _only_ids = True

    @staticmethod
    def recognises(file: Path) -> bool:
        text = peek(file)
        return b'"file_name"' in text and b'"bbox' in text

    def nameless(self, split: str) -> bool:
        return self._only_ids and not self._names

    def records(self, file: Path, problems: list[Problem]) -> Iterator[Record]:
        names = _class_names(file.parent)
        self._names |= dict.fromkeys(names)
        reach = []
        for line, image in read_json_lines(file, problems):
            with (
                noting(problems),
                expecting("a file_name, and objects with a bbox and a category", file, line),
            ):
                rows: list[Row] | None = None
                if (objects := image.get("objects")) is not None:
                    rows = [self._row(each, names, line) for each in _one_by_one(objects)]
                    reach += [max(row[3:5]) for row in rows]
                size = float(image.get("width") or 0), float(image.get("height") or 0)
                yield Record(str(image["file_name"]), rows, size)
        if reach and max(reach) < LARGEST_SHARE:
            raise FileFault(
                file, "its boxes are not in pixels", "give each as [x, y, width, height] in pixels"
            )

    def _row(self, found: dict[str, Any], names: Sequence[str], line: int) -> Row:
        x, y, width, height = map(float, first_of(found, "bbox", "bboxes"))
        label = first_of(found, *_CLASS_KEYS)
        is_id = isinstance(label, int | float)
        self._only_ids &= is_id
        name = numbered_class(label, names) if is_id else class_name(label)
        return name, x, y, x + width, y + height, flagged_kind(found), line


def _one_by_one(objects: Any) -> list[dict[str, Any]]:
    """Objects come as a list, or as a list for each of their fields."""
    if isinstance(objects, list):
        return objects
    count = len(first_of(objects, "bbox", "bboxes"))
    if len(first_of(objects, *_CLASS_KEYS)) != count:
        raise ValueError("there are not as many categories as boxes")
    columns = {key: own for key, own in objects.items() if isinstance(own, list) and len(own) == count}
    return [{key: own[index] for key, own in columns.items()} for index in range(count)]


def _class_names(folder: Path) -> list[str]:
    """From classes.txt or the data set's card, in this folder or in those that it is plainly a part of."""
    for near in (folder, *folder.parents[:2]):
        if names := first_list([near]) or _card_names(near / "README.md"):
            return names
        if not split_role(near.name) and near.name.lower() not in ("data", "images"):
            break
    return []


def _card_names(card: Path) -> list[str]:
    if b"class_label" not in peek(card):
        return []
    front_matter = f"\n{read_text(card, MAX_YAML_BYTES)}".split("\n---")[1:2]
    pending, seen = [parse_yaml(text, card) for text in front_matter], set()
    while pending:
        node = pending.pop()
        if not isinstance(node, dict | list) or id(node) in seen:
            continue
        seen.add(id(node))
        if isinstance(node, dict) and node.get("name") in _CLASS_KEYS and (names := _class_label(node)):
            return settings_names(names.get("names"), card)
        pending += node.values() if isinstance(node, dict) else node
    return []


def _class_label(feature: dict[str, Any]) -> dict[str, Any] | None:
    types = (feature.get(key) for key in ("dtype", "sequence", "list"))
    labels = (each.get("class_label") for each in types if isinstance(each, dict))
    return next((label for label in labels if isinstance(label, dict)), None)
