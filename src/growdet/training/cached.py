"""The recipe for grow-s: encode a set of views once, then train the locator on them many times."""

import copy
import math
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from growdet.data.augment import varied_view
from growdet.data.dataset import Dataset, Sample
from growdet.data.views import Size, View
from growdet.errors import DataError
from growdet.models.backbones.dino import PATCH
from growdet.models.detector import Detector
from growdet.models.heads.locator import codebook_of
from growdet.models.locating import MODEL_FILE
from growdet.training.cache import DISK_BYTES, FeatureCache
from growdet.training.coding import MOST_EXAMPLES, fit_codebook, gather, grow_codebook
from growdet.training.likeness import Likeness, gist
from growdet.training.loop import Schedule
from growdet.training.priority import drawing_odds, enough_for_every_class, rare_classes_first, shows_objects
from growdet.training.recipe import Batch, Feed, Feeding, Recipe
from growdet.training.run import CHECKPOINTS, Run
from growdet.training.settings import Settings
from growdet.training.sizing import choose_tile, image_side, small_object_side

SIZES = range(336, 645, 28)  # the input sizes to choose from
TILE_SIZE = 448
OBJECT_PIXELS = 34  # the side that a smallish object should have in the input
CROP = 336  # side of an augmented view
ENCODING_SHARE = 0.5  # of the time
USEFUL_VIEWS_PER_IMAGE = 7  # up to here, a labelled view teaches more than one of a pool
MOST_VIEWS_PER_IMAGE = 60
BYTES_PER_PIXEL = 17  # of a cache entry
RATE = 4e-3
POOL_DROPOUT = 0.3  # of the channels: the student's view is the harder one
MOST_COMPARED = 100  # labelled images that a pool is compared with

# With no deadline the work is planned for this machine, so that it is the same everywhere: 2 AVX2 cores.
NOMINAL_PASS_SECONDS, NOMINAL_STEP_SECONDS = 0.18, 0.3


def passes(size: Size) -> float:
    """The cost of encoding a view, in views of CROP x CROP. Attention makes it grow faster than the area."""
    tokens, unit = size[0] * size[1] / PATCH**2, (CROP / PATCH) ** 2
    return tokens * (1500 + tokens) / (unit * (1500 + unit))


class CachedFeed:
    """Visits every view once per round, in batches of one shape."""

    def __init__(self, recipe: CachedRecipe, views: list[View], stream: int) -> None:
        self.recipe, self.views, self.stream = recipe, views, stream
        self.round = lru_cache(maxsize=1)(self._round)
        self.length = len(self.round(0))

    def _round(self, number: int) -> list[list[View]]:
        rng = np.random.default_rng([self.recipe.run.seed, self.stream, number])
        by_size = defaultdict(list)
        for index in rng.permutation(len(self.views)):
            by_size[self.views[index].size].append(self.views[index])
        batches = []
        for size, views in sorted(by_size.items()):
            count = math.ceil(len(views) / self.recipe.batch_size(size))
            batches += [views[start::count] for start in range(count)]
        return [batches[index] for index in rng.permutation(len(batches))]

    def __call__(self, step: int, progress: float) -> Batch:
        number, position = divmod(self.recipe.run.turn(step), self.length)
        return self.recipe.load_readable(self.round(number)[position])


class CachedRecipe(Recipe):
    trains_backbone = False
    pool_batches = 2  # the labelled views are known by heart by then

    def __init__(self, model: Detector, dataset: Dataset, settings: Settings, run: Run) -> None:
        self.nominal_seconds = float(np.clip(120 * (len(dataset.labelled) / 10) ** 0.4, 90, 1800))
        super().__init__(model, dataset, settings, run)
        self.cache = FeatureCache(model, run.device)
        self.encoded: list[View] = []  # those that show labelled objects
        self.earlier = copy.deepcopy(codebook_of(model)).cpu() if settings.verb == "learn" else None

    @cached_property
    def pass_seconds(self) -> float:
        if self.run.deadline is None:
            return NOMINAL_PASS_SECONDS
        images = self.run.device.images([torch.zeros(CROP, CROP, 3, dtype=torch.uint8)])
        times = []
        for _ in range(3):
            began = time.monotonic()
            with self.run.device.autocast():
                self.model.backbone(images)[0].cpu()
            times.append(time.monotonic() - began)
        return 1.1 * min(times) + 0.005  # with reading and storing

    def _affordable(self, share: float) -> float:
        """How many passes fit in `share` of the time."""
        left = self.run.seconds_left()
        return share * (self.nominal_seconds if left is None else left) / self.pass_seconds

    def choose_input(self) -> tuple[int, int | None]:
        """As large as small objects need, if the images have the pixels and there is time to encode them all."""
        asked = self.settings.imgsz
        if tile := choose_tile(self.dataset, asked or TILE_SIZE, asked or SIZES[-1]):
            return asked or TILE_SIZE, tile
        wanted = min(
            OBJECT_PIXELS / small_object_side(self.dataset, relative=True), 1.25 * image_side(self.dataset)
        )
        each = self._affordable(ENCODING_SHARE * 0.9) / len(self.dataset.labelled)
        fitting = [size for size in SIZES if size <= wanted and passes((size, size)) <= each]
        return asked or max(fitting, default=SIZES[0]), None

    def batch_size(self, size: Size) -> int:
        return self.settings.batch or max(2, round(8 * CROP**2 / (size[0] * size[1])))

    def steps(self) -> float:
        if self.settings.epochs:
            size = self.rule.size, self.rule.size
            return self.settings.epochs * math.ceil(len(self.dataset.labelled) / self.batch_size(size))
        if self.run.deadline is None:
            return round(self.nominal_seconds * (1 - ENCODING_SHARE) / NOMINAL_STEP_SECONDS)
        return math.inf

    def schedule(self, until: float) -> Schedule:
        return Schedule(RATE, self.steps(), until)

    def useful_seconds(self) -> float:
        useful_passes = USEFUL_VIEWS_PER_IMAGE * len(self.dataset.labelled) / ENCODING_SHARE
        return self.pass_seconds * max(self.nominal_seconds / NOMINAL_PASS_SECONDS, useful_passes)

    def _looks_at(self, sample: Sample) -> list[View]:
        return [view for look in self.looks for view in look.views(sample, self.rule)]

    def pool_size(self, share: float) -> int:
        views = self._looks_at(self.dataset.labelled[0])
        passes_on_disk = 0.6 * DISK_BYTES / BYTES_PER_PIXEL / CROP**2
        affordable = self._affordable(share) * (
            1.3 if self.run.deadline else 1
        )  # the clock has the last word
        return max(1, int(min(affordable, passes_on_disk) / sum(passes(view.size) for view in views)))

    def pool_feed(self, pool: Sequence[Sample], share: float, judges: Sequence[Sample] = ()) -> Feeding:
        """The student learns on the teacher's views, so none is encoded for it alone."""
        until = self.run.until(share)
        places = self.run.decide(
            "ready", lambda: self._encode_pool(pool, judges, until), f"{CHECKPOINTS}/pool.json"
        )
        ready = [pool[position] for position in places]
        clean = CachedFeed(self, [view for sample in ready for view in self._looks_at(sample)], stream=1)

        def feed(step: int, progress: float) -> Batch:
            batch = clean(step, progress)
            assert batch.features
            patches, *others = batch.features
            return replace(batch, features=[F.dropout2d(patches, POOL_DROPOUT), *others])

        return ready, feed

    def _gist(self, sample: Sample) -> Tensor | None:
        view = self.rule.views(sample)[0]
        return gist(self.cache[view].features[0]) if self.can_read(view) else None

    def _encode_pool(self, pool: Sequence[Sample], judges: Sequence[Sample], until: float) -> list[int]:
        """The places of the images that are ready. Those of another kind would only teach the teacher's mistakes."""
        studied = self.studied()
        known = map(self._gist, [*studied[:: len(studied) // MOST_COMPARED + 1], *judges])
        likeness, ready, unlike = Likeness([each for each in known if each is not None]), [], 0
        for position, sample in enumerate(pool):
            self.run.advance("reading the pool", position / len(pool))
            if (own := self._gist(sample)) is None:
                continue
            if not likeness.admits(own):
                unlike += 1
            elif all(map(self.can_read, self._looks_at(sample))):
                ready.append(position)
            if time.monotonic() > until:
                break
        if unlike:
            self.run.say(f"Pool: left out {unlike} images that are unlike the labelled and validation ones")
        return ready

    def start(self, share: float) -> Feed:
        try:
            return self.feed(self.dataset.labelled, share * ENCODING_SHARE, stream=0)
        finally:  # codes from whatever was encoded, so that even an early stop leaves a model that works
            if self.encoded:
                self.recode(self.model)
                if not (self.run.resumed and (self.run.folder / MODEL_FILE).exists()):
                    self.run.save(self.model)

    def recode(self, model: Detector, more: Sequence[Sample] = ()) -> None:
        views = [*self.encoded, *(view for sample in more for view in self.rule.views(sample))]
        counts = list(self.dataset.box_counts().values())
        examples = gather(views, self.cache, max(30, MOST_EXAMPLES // len(counts)))
        if not len(examples):
            raise DataError(f"no image with a box in {self.settings.data} can be read")
        if self.earlier is None:
            codebook_of(model).set(*fit_codebook(examples, counts))
        else:
            taught = [count > 0 for count in counts]
            codebook_of(model).set(*grow_codebook(self.earlier, examples, taught))

    def feed(self, samples: Sequence[Sample], share: float, stream: int) -> CachedFeed:
        name, until = f"views of stream {stream}", self.run.until(min(0.8, share * 1.15))
        budget = self.run.decide(f"passes for {name}", lambda: self._affordable(share))
        views = list(self._views(samples, budget, np.random.default_rng([self.run.seed, stream])))
        earlier = list(self.encoded)
        count, damaged = self.run.decide(name, lambda: self._encode(views, until))
        views = [view for position, view in enumerate(views[:count]) if position not in damaged]
        if not views:
            raise DataError(f"none of {len(samples)} images can be read; the first is {samples[0].path}")
        self.encoded = earlier + list(filter(shows_objects, views))
        return CachedFeed(self, views, stream)

    def _encode(self, views: list[View], until: float) -> tuple[int, list[int]]:
        """How many there was time for, and which are damaged. Enough to show each class come first."""
        damaged, least = [], enough_for_every_class(views)
        for position, view in enumerate(views):
            if not self.can_read(view):
                damaged.append(position)
            elif shows_objects(view):
                self.encoded.append(view)
            self.run.advance("reading images", (position + 1) / len(views))
            if time.monotonic() > until and position >= least:
                break
        return position + 1, damaged

    def _views(self, samples: Sequence[Sample], budget: float, rng: np.random.Generator) -> Iterator[View]:
        """Each image as prediction sees it, then varied views, for as long as the budget lasts."""
        budget = min(budget, 0.85 * DISK_BYTES / BYTES_PER_PIXEL / CROP**2)
        spent = 0.0
        # Tiles are plentiful and mostly empty, so they leave room for views that hold objects.
        plain_budget = budget * (0.5 if self.rule.tile else 1.0)
        plain = rare_classes_first([view for sample in samples for view in self.rule.views(sample)], rng)
        least = enough_for_every_class(plain)
        for count, view in enumerate(plain):
            if spent >= plain_budget and count >= least:
                break
            spent += passes(view.size)
            yield view

        side = min(CROP, max(2, round(self.rule.size / self.rule.multiple)) * self.rule.multiple)
        used = self.steps() * self.batch_size((side, side)) / 2  # a view seen less than twice is a poor buy
        count = int(min((budget - spent) / passes((side, side)), MOST_VIEWS_PER_IMAGE * len(samples), used))
        odds = drawing_odds(samples)
        for index in rng.choice(len(samples), max(0, count), p=odds / odds.sum()):
            yield varied_view(samples[index], samples, self.rule, (side, side), rng)

    def load(self, views: list[View]) -> Batch:
        entries, device = [self.cache[view] for view in views], self.run.device
        features = [device.maps(level) for level in zip(*(entry.features for entry in entries), strict=True)]
        return Batch(views, device.images([entry.pixels for entry in entries]), features)

    def class_map(self, model: Detector, view: View) -> Tensor:
        features = self.load_readable([view]).features
        assert features
        return features[0].float()

    def studied(self) -> list[Sample]:
        shown = {piece.sample.path for view in self.encoded for piece in view.pieces}
        return [sample for sample in self.dataset.labelled if sample.path in shown]
