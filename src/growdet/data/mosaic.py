"""Views for models that train end to end, and so see a new one at every step."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from growdet.data.augment import collage, zoomed
from growdet.data.dataset import Sample
from growdet.data.views import InputRule, Piece, Size, View

COLLAGE_SHRINK = 0.35  # the mean logarithm by which `collage` shrinks its images


def usual_frame(samples: Sequence[Sample], rule: InputRule) -> Size:
    """A view size that holds most images whole. A square would spend a quarter of a 4:3 set on padding."""
    windows = (rule.windows(sample.width, sample.height)[0] for sample in samples)
    frames = [rule.frame(x2 - x1, y2 - y1)[0] for x1, y1, x2, y2 in windows]
    # Batch norm needs more than one cell at the coarsest level.
    width, height = np.quantile(frames, 0.8, axis=0, method="higher").clip(2 * rule.multiple).tolist()
    return int(width), int(height)


@dataclass(frozen=True)
class Composer:
    """Each piece is one affine map of its image, so it is resampled once, straight into the view."""

    samples: Sequence[Sample]
    rule: InputRule
    size: Size
    may_mirror: Callable[[Sample], bool]

    def mosaic(self, sample: Sample, jitter: float, rng: np.random.Generator) -> View:
        """`sample` and three others at about their size in prediction, times up to exp(±`jitter`)."""
        zoom = math.exp(COLLAGE_SHRINK + rng.uniform(-jitter, jitter))
        four = [sample, *(self.samples[index] for index in rng.integers(len(self.samples), size=3))]
        rule = replace(self.rule, size=round(self.rule.size * zoom))
        return self._safe(collage([four[index] for index in rng.permutation(4)], rule, self.size, rng))

    def single(self, sample: Sample, rng: np.random.Generator) -> View:
        return self._safe(zoomed(sample, self.rule, self.size, rng))

    def _safe(self, view: View) -> View:
        def safe(piece: Piece) -> Piece:
            return piece if piece.affine.scale_x > 0 or self.may_mirror(piece.sample) else piece.mirrored()

        return replace(view, pieces=tuple(map(safe, view.pieces)))
