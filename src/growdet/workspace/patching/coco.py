"""Patching COCO's files. Ids, outlines and every field that growdet does not read stay as they are."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import count
from pathlib import Path
from typing import Any

from growdet.data.formats.coco import SPLITS_KEY, id_key
from growdet.data.formats.source import MODEL_LABELLED, Row, plain_name
from growdet.structures import Kind
from growdet.workspace.existing import Existing
from growdet.workspace.patching.rows import Patch, RowChanges, box_of, short, written_as
from growdet.workspace.patching.text import Text, Texts

type Json = dict[str, Any]


def patch_coco(patch: Patch, existing: Existing) -> Texts:
    texts = Texts()
    wanted = {Path(photo.entry.file) for photo in patch.photos}
    everywhere = patch.classes_changed or patch.model_labelled
    documents = {file: Document(texts[file]) for file in existing.label_files if everywhere or file in wanted}
    free = _free_ids(each for document in documents.values() for each in document.json["categories"])
    new_ids = dict(zip([*patch.added, *patch.renamed.values()], free, strict=False))
    for file, document in documents.items():
        document.set_classes(patch, new_ids)
        for photo in patch.photos:
            if Path(photo.entry.file) == file:
                document.change(photo, patch)
        if patch.model_labelled:
            document.json["info"] = (document.json.get("info") or {}) | {"labels": MODEL_LABELLED}
        document.write()
    return texts


def _key(identifier: object) -> str:
    """Empty for the broken id of an entry that the reader skipped."""
    try:
        return id_key(identifier)
    except TypeError:
        return ""


def _free_ids(items: Iterable[object]) -> Iterator[int]:
    keys = (_key(item.get("id")) for item in items if isinstance(item, dict))
    return count(max((int(key) for key in keys if key.isdecimal()), default=0) + 1)


class Document:
    def __init__(self, text: Text) -> None:
        self.text, self.json = text, json.loads(text.content)
        self.annotations: dict[str, list[Json]] = defaultdict(list)  # by image
        for each in self.json.get("annotations", []):
            if isinstance(each, dict):
                self.annotations[_key(each.get("image_id"))].append(each)
        self._images = {_key(each.get("id")): each for each in self.json["images"] if isinstance(each, dict)}
        self._names = {_key(each["id"]): plain_name(str(each["name"])) for each in self.json["categories"]}
        self._image_ids = _free_ids(self.json["images"])
        self._annotation_ids = _free_ids(self.json.get("annotations", []))
        self._gone: set[int] = set()  # annotations, by identity
        self._new_ids: dict[str, int] = {}

    def set_classes(self, patch: Patch, new_ids: dict[str, int]) -> None:
        """`new_ids` are for classes that this file lacks, and are the same in every file."""
        self._new_ids = new_ids
        for category in self.json["categories"]:
            name = self._names[_key(category["id"])]
            if patch.renamed.get(name, name) != name:
                category["name"] = patch.renamed[name]
        for name in patch.added:
            self._category_id(name)

    def _category_id(self, name: str) -> object:
        """The last of that name, since Roboflow's parent category comes first."""
        for category in reversed(self.json["categories"]):
            if plain_name(str(category["name"])) == name:
                return category["id"]
        self.json["categories"].append({"id": self._new_ids[name], "name": name, "supercategory": ""})
        return self._new_ids[name]

    def change(self, photo: RowChanges, patch: Patch) -> None:
        image = self._enlist(photo) if photo.neighbour else self._images[_key(photo.entry.image_id)]
        image.pop("unlabelled", None)
        own = self.annotations[_key(image["id"])]
        for old, new in photo.changed:
            annotation = written_as(old, photo, own, _corners)
            if not new:
                self._gone.add(id(annotation))
                continue
            if new[0] != patch.renamed[old[0]]:
                annotation["category_id"] = self._category_id(new[0])
            if box_of(new) != box_of(old):
                _set_box(annotation, new)
        for row in photo.added:
            ids = {"id": next(self._annotation_ids), "image_id": image["id"]}
            annotation = ids | {
                "category_id": self._category_id(row[0]),
                "bbox": [],
                "area": 0,
                "segmentation": [],
            }
            _set_box(annotation, row)
            self.json.setdefault("annotations", []).append(
                annotation | {"iscrowd": int(row[5] != Kind.OBJECT)}
            )

    def _enlist(self, photo: RowChanges) -> Json:
        assert photo.neighbour
        known = self._images[_key(photo.neighbour.image_id)]
        folder = re.sub(r"[^/\\]*$", "", str(known.get("file_name", "")))
        name = folder + photo.entry.image.name
        image = {
            "id": next(self._image_ids),
            "file_name": name,
            "width": photo.size[0],
            "height": photo.size[1],
        }
        self.json["images"].append(image)
        for members in self.json.get(SPLITS_KEY, {}).values():
            if known["id"] in members:
                members.append(image["id"])
        return image

    def write(self) -> None:
        """With the indent and the spacing that the file had."""
        if self._gone:
            self.json["annotations"] = [
                each for each in self.json["annotations"] if id(each) not in self._gone
            ]
        old = self.text.content
        indent = found[1] if (found := re.match(r"\s*\{\r?\n([ \t]*)", old)) else None
        space = "" if re.match(r'\s*\{\s*"[^"]*":\S', old) else " "
        separators = "," + space * (indent is None), ":" + space
        new = json.dumps(self.json, indent=indent, separators=separators, ensure_ascii=old.isascii())
        self.text.splice(0, len(old.rstrip()), new)


def _corners(annotation: Json) -> list[float]:
    x, y, width, height = map(float, annotation["bbox"])
    return [x, y, x + width, y + height]


def _set_box(annotation: Json, row: Row) -> None:
    x1, y1, x2, y2 = box_of(row)
    annotation["bbox"] = [short(value, 2) for value in (x1, y1, x2 - x1, y2 - y1)]
    if isinstance(attributes := annotation.get("attributes"), dict) and attributes.get("rotation"):
        attributes["rotation"] = 0  # CVAT's: the box is upright now
    if "area" in annotation and not annotation.get("segmentation"):  # otherwise it is the outline's area
        annotation["area"] = short((x2 - x1) * (y2 - y1), 2)
