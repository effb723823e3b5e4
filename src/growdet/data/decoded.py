"""Decoded images, kept in memory up to a cap."""

import math
from pathlib import Path

from PIL import Image

from growdet.data.dataset import Sample
from growdet.data.images import read_image
from growdet.data.views import InputRule

MEMORY_BYTES = 512 * 2**20
SPARE_DETAIL = 1.5  # times the resolution that prediction uses, for views that zoom in


class DecodedImages:
    """An image is always decoded at the same size, so a view's pixels never depend on what was kept."""

    def __init__(self, rule: InputRule) -> None:
        self.rule = rule
        self.kept: dict[Path, Image.Image] = {}
        self.bytes_left = MEMORY_BYTES

    def __getitem__(self, sample: Sample) -> Image.Image:
        if sample.path in self.kept:
            return self.kept[sample.path]
        x1, y1, x2, y2 = self.rule.windows(sample.width, sample.height)[0]
        scale = SPARE_DETAIL * self.rule.size / max(x2 - x1, y2 - y1)
        needed = math.ceil(sample.width * scale), math.ceil(sample.height * scale)
        image = read_image(sample.path, at_least=needed, levels=self.rule.levels)
        if image.width > needed[0]:
            image = image.resize(needed, Image.Resampling.BILINEAR)
        # Nothing is evicted: epochs visit every image in turn, so a recently used one is no likelier next.
        if (size := 4 * image.width * image.height) <= self.bytes_left:
            self.kept[sample.path] = image
            self.bytes_left -= size
        return image
