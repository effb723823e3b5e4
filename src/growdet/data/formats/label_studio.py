"""Label Studio's JSON and JSON-MIN: a list of tasks, with regions in per cent of the image's sides."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from growdet.data.dataset import Problem
from growdet.data.formats.listing import Listing, Record
from growdet.data.formats.locating import portable
from growdet.data.formats.parsing import FileFault, expecting, is_json_list, noting, peek, read_json
from growdet.data.formats.source import (
    Corners,
    Row,
    bounds,
    class_name,
    ellipse_bounds,
    not_a_box,
    outlined,
    polygon_outline,
    turned_bounds,
)
from growdet.data.images import IMAGE_SUFFIXES
from growdet.structures import Kind

Region = dict[str, Any]  # a shape's values, with original_width and original_height
_MARK = re.compile(rb'"(original_width|from_name|was_cancelled|(rectangle|polygon|ellipse)labels)"')


class LabelStudio(Listing):
    format = "label-studio"
    suffixes = (".json",)

    @staticmethod
    def recognises(file: Path) -> bool:
        text = peek(file)
        return is_json_list(text) and bool(_MARK.search(text))

    def records(self, file: Path, problems: list[Problem]) -> Iterator[Record]:
        records: dict[object, Record] = {}  # JSON-MIN repeats a task for each of its annotations
        for position, task in enumerate(read_json(file), 1):
            with noting(problems), expecting(f"task {position} to have an image and labelled regions", file):
                is_full = isinstance(task.get("data"), dict)
                image = _image(task["data"] if is_full else task)
                drawings = _full_drawings(task) if is_full else _short_drawings(task)
                key = position if is_full else (task.get("id", position), image)
                if len(drawings) > 1 or key in records:
                    message = (
                        f"{image} was labelled more than once; the ground truth or else the last was used"
                    )
                    problems.append(Problem("listed_twice", str(file), message, "keep one annotation"))
                records[key] = (
                    _record(image, drawings[-1], file, problems) if drawings else Record(image, None)
                )
        yield from records.values()


def _image(data: dict[str, Any]) -> str:
    """The project's settings name the field, which is most often `image`."""
    if isinstance(data.get("image"), str):
        return str(data["image"])
    texts = {value for value in data.values() if isinstance(value, str)}
    images = [
        text
        for text in texts
        if any(portable(part).suffix in IMAGE_SUFFIXES for part in text.lower().split("?"))
    ]
    if len(images) != 1:
        raise ValueError(f"its data names {len(images)} images")
    return images[0]


def _full_drawings(task: dict[str, Any]) -> list[list[Region]]:
    """The regions of each annotation that was submitted, the one to use last. Predictions are no labels."""
    done = [
        each
        for each in task.get("annotations") or task.get("completions") or []
        if not each.get("was_cancelled")
    ]
    drawings = []
    for annotation in sorted(
        done, key=lambda each: (bool(each.get("ground_truth")), each.get("updated_at") or "")
    ):
        # A shape and its label may be two results with one id.
        regions: dict[object, Region] = defaultdict(dict)
        for position, result in enumerate(annotation["result"]):
            size = {key: value for key, value in result.items() if key.startswith("original_")}
            regions[result.get("id") or position] |= size | result.get("value", {})
        drawings.append(list(regions.values()))
    return drawings


def _short_drawings(task: dict[str, Any]) -> list[list[Region]]:
    lists = (value for value in task.values() if isinstance(value, list))
    regions: dict[object, Region] = defaultdict(dict)
    for position, each in enumerate(each for own in lists for each in own if isinstance(each, dict)):
        place = repr([each.get(key) for key in ("x", "y", "width", "height", "points")])
        # There are no ids here, so a shape finds its label by their place.
        is_apart = not any(key.endswith("labels") and key != "labels" for key in each)
        regions[place if is_apart else position] |= each
    return [list(regions.values())] if regions or task.get("annotation_id") else []


def _record(image: str, regions: list[Region], file: Path, problems: list[Problem]) -> Record:
    rows: list[Row] = []
    size = None
    for region in regions:
        if "rle" in region or "sequence" in region:
            raise FileFault(file, "holds brush masks or video tracks", "export it as COCO")
        if "x" not in region and "points" not in region:  # a choice about the whole image
            continue
        if not region.keys() & {"height", "points", "radiusX"}:
            problems.append(not_a_box(file, "keypoint"))
            continue
        if region.get("original_width") or region.get("rotation"):
            size = float(region["original_width"]), float(region["original_height"])
        labels = [name for key, names in region.items() if key.endswith("labels") for name in names]
        box = _box(region, *(size or (1, 1)))
        outline = polygon_outline([(float(x) / 100, float(y) / 100) for x, y in region.get("points", ())])
        rows += [outlined((class_name(name), *box, Kind.OBJECT, None), outline) for name in labels or [""]]
    return Record(image, rows, size, relative=True)


def _box(region: Region, width: float, height: float) -> Corners:
    """In shares of the sides. Shapes turn in pixels: a rectangle about its first corner, an ellipse its centre."""

    def pixels(x: Any, y: Any) -> tuple[float, float]:
        return float(x) * width / 100, float(y) * height / 100

    degrees = float(region.get("rotation") or 0)
    if "points" in region:
        box = bounds([pixels(x, y) for x, y in region["points"]])
    elif "radiusX" in region:
        box = ellipse_bounds(
            *pixels(region["x"], region["y"]), *pixels(region["radiusX"], region["radiusY"]), degrees
        )
    else:
        (x, y), (across, down) = pixels(region["x"], region["y"]), pixels(region["width"], region["height"])
        box = turned_bounds((x, y, x + across, y + down), degrees, pivot=(x, y))
    return box[0] / width, box[1] / height, box[2] / width, box[3] / height
