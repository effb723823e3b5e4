"""An endless, seeded list of views of the corpus, in which objects of every size are about as common."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from benchmarks.pretraining.corpus import EVERYDAY
from growdet.data.augment import collage, zoomed
from growdet.data.dataset import Sample
from growdet.data.mosaic import COLLAGE_SHRINK
from growdet.data.views import InputRule, View

SIDE = 280  # of a view, in pixels
OBJECT_SIDES = 11, 170  # pixels; each view aims at a size between them
EVERYDAY_SHARES = 0.08, 0.27  # without them, large objects get worse
MOST_COUNTED = 6_000  # boxes of a set, in its weight
LEAST_IMAGE, MOST_ENLARGED = 160, 1.3  # an image's side in pixels, and as a multiple of its own


class Views:
    def __init__(self, corpus: Mapping[str, Sequence[Sample]], side: int = SIDE) -> None:
        self.side = side
        weights = {
            name: math.sqrt(min(MOST_COUNTED, sum(len(each.boxes) for each in samples)))
            for name, samples in corpus.items()
            if name not in EVERYDAY
        }
        scale = (1 - sum(EVERYDAY_SHARES)) / sum(weights.values())
        self.sets = [corpus[name] for name in (*EVERYDAY, *weights)]
        self.odds = [*EVERYDAY_SHARES, *(scale * weight for weight in weights.values())]

    def __getitem__(self, index: int) -> View:
        rng = np.random.default_rng(index)
        samples = self.sets[rng.choice(len(self.sets), p=self.odds)]
        # A view costs the same however few objects it shows, so the fuller photo leads.
        drawn = [samples[at] for at in rng.integers(len(samples), size=5)]
        four = [max(drawn[:2], key=lambda sample: len(sample.boxes)), *drawn[2:]]
        native = math.sqrt(four[0].width * four[0].height)
        usual = float(np.median(np.sqrt(four[0].boxes.objects.sizes.prod(1)))) / native
        wanted = math.exp(rng.uniform(*np.log(OBJECT_SIDES))) / usual
        side = max(min(wanted, MOST_ENLARGED * native), LEAST_IMAGE)
        if side >= 0.85 * self.side:
            return zoomed(four[0], InputRule(round(side), "stretch", 2), (self.side, self.side), rng)
        return collage(
            four, InputRule(round(side * math.exp(COLLAGE_SHRINK)), "stretch", 2), (self.side, self.side), rng
        )
