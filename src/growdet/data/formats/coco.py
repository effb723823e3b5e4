"""COCO: one JSON file for each split, with boxes as x, y, width and height in pixels."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import hotcoco

from growdet.data import rle
from growdet.data.dataset import Problem, Sample
from growdet.data.formats.locating import LABEL_FOLDERS, child, children, split_index
from growdet.data.formats.parsing import FileFault, expecting, is_json_list, noting, peek, read_json
from growdet.data.formats.source import (
    WHOLE,
    Corners,
    Entry,
    Row,
    Source,
    bounds,
    class_name,
    flagged_kind,
    landmark_rows,
    outlined,
    polygon_outline,
    split_role,
    split_word,
    turned_bounds,
)
from growdet.structures import Boxes, Kind, Outline

SPLITS_KEY = "growdet_splits"  # growdet writes every split to one file, and lists each one's image ids here
ORIGIN_KEY, _MADE = "outline", ("model", "box")  # marks an annotation whose outline no person drew
_A_MASK, _A_POLYGON = {"counts": ""}, [[0]]  # placeholders for outlines that are not read


def find_coco_files(folder: Path) -> list[Path]:
    """In the folder itself, in annotations/, or one in each split's folder as Roboflow has it."""
    splits = [path for path in children(folder) if split_role(path.name)]
    for group in ([folder], [path] if (path := child(folder, LABEL_FOLDERS)) else [], splits):
        # A folder of thousands of JSON files is LabelMe's.
        found = [file for place in group for file in children(place, ".json")[:50] if is_coco(file)]
        if found:
            return [file for file in found if file.name.startswith("instances")] or found
    return []


def is_coco(file: Path) -> bool:
    """A list of results has some of the same keys, but is no JSON object."""
    text = peek(file)
    has_keys = re.search(rb'"(images|annotations)"\s*:\s*\[|"file_name"|"category_id"', text)
    return bool(has_keys) and not is_json_list(text) and b'"shapes"' not in text


def _split_name(file: Path) -> str:
    plain = re.sub(r"^_?(instances|annotations|result|labels)_?|\.coco$", "", file.stem)
    return split_word(file.stem) or (file.parent.name if split_role(file.parent.name) else plain or WHOLE)


class Coco(Source):
    format = "coco"

    def __init__(self, files: Sequence[Path], images: Path | None) -> None:
        names = [_split_name(file) for file in files]
        self.files = {
            name if names.count(name) == 1 else f"{file.parent.name}/{file.stem}": file
            for name, file in zip(names, files, strict=True)
        }
        self.image_root = images
        self._documents: dict[Path, dict[str, Any]] = {}
        self.members: dict[str, set[str]] = {}
        if len(files) == 1 and SPLITS_KEY.encode() in peek(files[0]):
            with expecting(f"{SPLITS_KEY} to list image ids", files[0]):
                listed = self._document(files[0])[SPLITS_KEY]
                self.members = {name: {id_key(each) for each in ids} for name, ids in listed.items()}
            self.files = dict.fromkeys(self.members, files[0]) or self.files
        self.splits = list(self.files)

    def read_outlines(self) -> None:
        super().read_outlines()
        self._documents.clear()

    def classes(self, split: str) -> list[str]:
        return list(self.category_ids(split))

    def category_ids(self, split: str) -> dict[str, int]:
        file = self.files[split]
        if self.landmarks:
            every = dict.fromkeys(name for each in self._landmarks(file).values() for name in each)
            return dict(zip(every, count(1)))
        names = self._categories(file)
        with expecting("categories with whole-number ids", file):
            parents = {
                category.get("supercategory")
                for category in self._document(file)["categories"]
                if category.get("supercategory") != category["name"]
            }
            numbered = [
                (int(key) if key.lstrip("-").isdigit() else None, name) for key, name in names.items()
            ]
        # Roboflow adds the project itself as a category, the parent of the real ones.
        unused = {name for name in names.values() if name in parents}
        for other in dict.fromkeys([file, *self.files.values()]):
            if unused:
                unused -= self._used_names(other)
        if any(number is None for number, _ in numbered):
            numbered = list(enumerate(sorted(names.values()), 1))
        return {name: number or 0 for number, name in sorted(numbered) if name not in unused}

    def entries(self, split: str, problems: list[Problem]) -> Iterator[Entry]:
        file = self.files[split]
        rows, seen, listed = self._rows(file, problems), set(), []
        for position, image in enumerate(self._document(file)["images"], 1):
            with noting(problems), expecting(f"image {position} to have an id and a file_name", file):
                image_id = _identifier(image["id"])
                if (key := str(image_id)) in seen:
                    raise FileFault(file, f"two images have the id {key}", "give each its own id")
                seen.add(key)
                if not self.members or key in self.members[split]:
                    size = float(image.get("width") or 0), float(image.get("height") or 0)
                    found = rows.get(key, None if image.get("unlabelled") is True else [])
                    listed.append((str(image.get("file_name") or image["coco_url"]), found, size, image_id))
        index = split_index(file, split, self.image_root)
        paths = index.match((name for name, *_ in listed), file, problems)
        for name, found, size, image_id in listed:
            if name in paths:
                yield Entry(paths[name], str(file), found, size, image_id=image_id)
        kinds = [] if self.landmarks else [row[5] for own in rows.values() for row in own]
        if 4 * (crowds := kinds.count(Kind.CROWD)) > 3 * len(kinds):  # some tools mark every mask so
            message = f"{crowds} of {len(kinds)} boxes are marked as crowds, which are not taught"
            remedy = "set iscrowd to 0 for each that is one object"
            problems.append(Problem("mostly_crowds", str(file), message, remedy))
        for key in sorted(rows.keys() - seen):
            message = f"{len(rows[key])} annotation(s) of the unlisted image id {key} were dropped"
            problems.append(Problem("missing_image", str(file), message, "add the image to 'images'"))

    def _document(self, file: Path) -> dict[str, Any]:
        if file not in self._documents:
            document = read_json(file, object_hook=None if self.outlines else _without_masks)
            keys = ("images", "categories", "annotations")
            if isinstance(document, dict) and "images" in document:
                document.setdefault("annotations", [])
            if not isinstance(document, dict) or not all(isinstance(document.get(k), list) for k in keys):
                message = "is not COCO labels, which have the lists images, annotations and categories"
                raise FileFault(file, message, "export as COCO; for LabelMe, name the folder")
            self._documents[file] = document
        return self._documents[file]

    def _categories(self, file: Path) -> dict[str, str]:
        with expecting("each category to have an id and a name", file):
            names: dict[str, str] = {}
            for category in self._document(file)["categories"]:
                key, name = id_key(category["id"]), class_name(category["name"])
                if names.setdefault(key, name) != name:
                    raise FileFault(file, f"two categories have the id {key}", "give each its own id")
            return names

    def _landmarks(self, file: Path) -> dict[str, list[str]]:
        """The names of each category's keypoints. Categories that share a name share the landmark."""
        with expecting("each category's keypoints to be a list of names", file):
            names = {
                id_key(category["id"]): [class_name(name) for name in category.get("keypoints") or []]
                for category in self._document(file)["categories"]
            }
        if not any(names.values()):
            raise FileFault(file, "has no category with keypoints", "list their names under 'keypoints'")
        return names

    def _used_names(self, file: Path) -> set[str]:
        return {row[0] for rows in self._rows(file, []).values() for row in rows}

    def _rows(self, file: Path, problems: list[Problem]) -> dict[str, list[Row]]:
        names = self._categories(file)
        landmarks = self._landmarks(file) if self.landmarks else {}
        rows: dict[str, list[Row]] = defaultdict(list)
        for position, found in enumerate(self._document(file)["annotations"], 1):
            with noting(problems), expecting(f"annotation {position} to have an image_id and a bbox", file):
                name = names.get(id_key(found["category_id"]))
                if name is None:
                    message = f"annotation {position} has the unlisted category_id {found['category_id']}"
                    raise FileFault(file, message, "add it to 'categories'")
                row: Row = name, *_box(found), _kind(found), None
                own = rows[id_key(found["image_id"])]
                if not self.landmarks:
                    own.append(
                        outlined(row, _outline(found, file, position, problems)) if self.outlines else row
                    )
                    continue
                with expecting(f"annotation {position} to have x, y and visibility for each keypoint", file):
                    points = landmarks[id_key(found["category_id"])]
                    values = [*map(float, found.get("keypoints") or [0] * 3 * len(points))]
                    own += landmark_rows(row, points, values, 3, self.outlines)
        return rows


def _identifier(value: object) -> int | str:
    """A file that went through a table may have 7.0 for the id 7."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if not isinstance(value, int | str):
        raise TypeError("an id is a whole number or text")
    return value


def id_key(value: object) -> str:
    """What ids are compared by: 7, 7.0 and "7" are the same. What is no id raises a TypeError."""
    return str(_identifier(value))


def _attributes(annotation: dict[str, Any]) -> dict[str, Any]:
    """CVAT's addition to the format."""
    attributes = annotation.get("attributes")
    return attributes if isinstance(attributes, dict) else {}


def _box(annotation: dict[str, Any]) -> Corners:
    outline = annotation.get("segmentation")
    if outline and not _has_box(annotation):
        if isinstance(outline, list):
            parts = outline if isinstance(outline[0], list) else [outline]
            points = (point for part in parts for point in zip(part[::2], part[1::2], strict=True))
            return bounds([(float(x), float(y)) for x, y in points])
        x, y, width, height = map(float, hotcoco.mask.to_bbox(outline))
    else:
        x, y, width, height = map(float, annotation["bbox"])
    # CVAT gives a turned rectangle as it was before turning. An outline's box is already turned.
    degrees = 0 if outline else float(_attributes(annotation).get("rotation") or 0)
    return turned_bounds((x, y, x + width, y + height), degrees)


def _outline(
    annotation: dict[str, Any], file: Path, position: int, problems: list[Problem]
) -> Outline | None:
    """A faulty outline does not cost the object its box."""
    if not (given := annotation.get("segmentation")):
        return None
    try:
        with expecting(f"annotation {position} to have polygons or a mask as its segmentation", file):
            if isinstance(given, dict):
                return rle.decode(given)
            outline = polygon_outline(*given) if isinstance(given[0], list) else polygon_outline(given)
    except FileFault as fault:
        problems.append(Problem("dropped_outline", str(file), fault.problem.message, "only its box was kept"))
        return None
    origin = annotation.get(ORIGIN_KEY)
    return replace(outline, origin=origin) if outline and origin in _MADE else outline


def _kind(annotation: dict[str, Any]) -> Kind:
    if annotation.get("difficult") in (1, "1"):
        return Kind.DIFFICULT
    attributes = _attributes(annotation)
    # In CVAT's files, iscrowd says only that the outline is a mask and not a polygon.
    is_cvat_mask = "occluded" in attributes and isinstance(annotation.get("segmentation"), dict)
    if int(annotation.get("iscrowd") or 0) and not is_cvat_mask:
        return Kind.CROWD
    return flagged_kind(attributes) if attributes else Kind.OBJECT


def _has_box(annotation: dict[str, Any]) -> bool:
    return annotation.get("bbox") not in (None, [], [0, 0, 0, 0])


def _without_masks(item: dict[str, Any]) -> dict[str, Any]:
    """Outlines are most of a file. Where there is a box, keep only whether it came with a mask or a polygon."""
    if (outline := item.get("segmentation")) and _has_box(item):
        item["segmentation"] = _A_MASK if isinstance(outline, dict) else _A_POLYGON
    return item


def number_images(samples: Sequence[Sample]) -> list[int | str]:
    """The images' own ids if each has a different one, or else 1, 2, 3 and so on."""
    own = [sample.image_id for sample in samples if sample.image_id is not None]
    return own if len(set(map(str, own))) == len(samples) else list(range(1, len(samples) + 1))


def number_classes(classes: Sequence[str], given: Mapping[str, int]) -> list[int]:
    """Each class's given id, if those all differ. The other classes get the next free ones."""
    given = given if len(set(given.values())) == len(given) else {}
    free = count(max(given.values(), default=0) + 1)
    return [given[name] if name in given else next(free) for name in classes]


def annotations(
    boxes: Boxes, size: tuple[int, int], image_id: int | str, category_ids: Sequence[int], scored: bool
) -> Iterator[dict[str, Any]]:
    """A difficult object is written as a crowd too, since that is how COCO's metric ignores a box."""
    fields = boxes.xyxy.tolist(), boxes.labels.tolist(), boxes.scores.tolist(), boxes.kinds.tolist()
    for (x1, y1, x2, y2), label, score, kind, outline in zip(*fields, boxes.each_outline(), strict=True):
        yield {
            "image_id": image_id,
            "category_id": category_ids[label],
            "bbox": [round(value, 3) for value in (x1, y1, x2 - x1, y2 - y1)],
            "area": round((x2 - x1) * (y2 - y1), 3),
            "segmentation": [],
            **(_outline_fields(outline, size) if outline else {}),
            "iscrowd": int(kind in (Kind.CROWD, Kind.DIFFICULT)),
            **({"difficult": 1} if kind == Kind.DIFFICULT else {}),
            **({"score": round(score, 5)} if scored else {}),
        }


def _outline_fields(outline: Outline, size: tuple[int, int]) -> dict[str, Any]:
    polygons = [part.round(3).ravel().tolist() for part in outline.parts]
    return {
        "area": round(outline.area, 3),
        "segmentation": rle.encode(outline, *size) if outline.origin == "mask" else polygons,
    } | ({ORIGIN_KEY: outline.origin} if outline.origin in _MADE else {})
