"""LabelMe: a JSON file for each image, with shapes made of points in pixels."""

import math
from pathlib import Path

from growdet.data.dataset import Problem
from growdet.data.formats.parsing import MAX_LIST_BYTES, expecting, noting, read_json
from growdet.data.formats.sidecars import Parsed, Sidecars
from growdet.data.formats.source import (
    Row,
    bounds,
    class_name,
    not_a_box,
    outline_of,
    outlined,
    polygon_outline,
)
from growdet.structures import Kind

RESERVED_NAMES = ("__ignore__", "_background_")  # LabelMe's lists of labels begin with these


class LabelMe(Sidecars):
    format = "labelme"
    suffix = ".json"

    def parse(self, file: Path, split: str, problems: list[Problem]) -> Parsed | None:
        document = read_json(file, MAX_LIST_BYTES)
        if not isinstance(document, dict) or "shapes" not in document:
            return None
        with expecting("a list of shapes, an imagePath and a size", file):
            shapes = list(document["shapes"])
            size = float(document.get("imageWidth") or 0), float(document.get("imageHeight") or 0)
        rows: list[Row] = []
        groups: dict[tuple[str, object], int] = {}  # shapes with one label and group_id are one object
        for position, shape in enumerate(shapes, 1):
            with noting(problems), expecting(f"shape {position} to have a label and points", file):
                name, form = class_name(shape["label"]), shape.get("shape_type") or "polygon"
                if name == "__ignore__":
                    message = f"shape {position} is marked __ignore__, and was left out"
                    remedy = "its region counts as background, so label any objects in it"
                    problems.append(Problem("ignored_shape", str(file), message, remedy))
                if name in RESERVED_NAMES:
                    continue
                points = [(float(x), float(y)) for x, y in shape["points"]]
                if form in ("point", "points", "line", "linestrip"):
                    problems.append(not_a_box(file, form))
                    continue
                if form == "circle":
                    (x, y), radius = points[0], math.dist(*points)
                    points = [(x - radius, y - radius), (x + radius, y + radius)]
                group = shape.get("group_id") if form == "polygon" else None
                kind = Kind.DIFFICULT if shape.get("difficult") is True else Kind.OBJECT
                outline = polygon_outline(points) if form == "polygon" and self.outlines else None
                row = outlined((name, *bounds(points), kind, None), outline)
                if group is not None and (name, group) in groups:
                    rows[groups[name, group]] = _merged(rows[groups[name, group]], row)
                else:
                    groups[name, group] = len(rows)
                    rows.append(row)
        return str(document.get("imagePath") or ""), size, rows


def _merged(*pieces: Row) -> Row:
    """One object from its pieces. It is difficult if any piece is."""
    box = bounds([corner for row in pieces for corner in (row[1:3], row[3:5])])
    parts = (part for outline in map(outline_of, pieces) if outline for part in outline.parts)
    return outlined((pieces[0][0], *box, max(row[5] for row in pieces), None), polygon_outline(*parts))
