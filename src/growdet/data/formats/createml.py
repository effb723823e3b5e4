"""Apple's Create ML: a JSON list of images, whose boxes are a centre and a size in pixels."""

import re
from collections.abc import Iterator
from pathlib import Path

from growdet.data.dataset import Problem
from growdet.data.formats.listing import Listing, Record
from growdet.data.formats.parsing import expecting, first_of, is_json_list, noting, peek, read_json
from growdet.data.formats.source import Row, around, class_name
from growdet.structures import Kind

# A box, or an image that has none.
_MARK = re.compile(
    rb'"coordinates"\s*:\s*\{|"image\w*"\s*:\s*"[^"]*",[^{}]{0,40}"annotations?"\s*:\s*\[\s*\]'
)


class CreateMl(Listing):
    format = "createml"
    suffixes = (".json",)

    @staticmethod
    def recognises(file: Path) -> bool:
        text = peek(file)
        return is_json_list(text) and bool(_MARK.search(text))

    def records(self, file: Path, problems: list[Problem]) -> Iterator[Record]:
        for position, image in enumerate(read_json(file), 1):
            with noting(problems), expecting(f"image {position} to have labels with coordinates", file):
                rows: list[Row] = []
                for found in first_of(image, "annotations", "annotation"):
                    x, y, width, height = (
                        float(found["coordinates"][key]) for key in ("x", "y", "width", "height")
                    )
                    box = around(x, y, width, height)
                    rows.append((class_name(found["label"]), *box, Kind.OBJECT, None))
                yield Record(str(first_of(image, "image", "imagefilename", "imageFilename")), rows)
