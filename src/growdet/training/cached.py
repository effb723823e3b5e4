"""The recipe for a frozen encoder: encode a set of views once, then train the locator on them many times."""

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
from growdet.disk_cache import SECTIONS
from growdet.errors import DataError, Interrupted
from growdet.inference.feature_cache import FeatureCache
from growdet.models.detector import Detector
from growdet.models.locating import MODEL_FILE
from growdet.training import plan
from growdet.training.batches import Batch, BatchSource, FeatureLoader
from growdet.training.loop import Schedule
from growdet.training.plan import Budget
from growdet.training.priority import drawing_odds, rare_classes_first, shows_objects
from growdet.training.recipe import Recipe
from growdet.training.run import CHECKPOINTS, Run
from growdet.training.settings import Settings
from growdet.training.similarity import Domain, image_embedding
from growdet.training.sizing import PATCH_SIZES, choose_tile, image_side, size_for_objects
from growdet.training.support import RunSupport

# Lengths are in patches of the encoder.
TILE_SIZE = 32
CROP = 24  # side of an augmented view. Encoding one is the unit of cost, a "pass".
PASSES_ON_DISK = SECTIONS["features"].most_bytes / 1.9e6

USEFUL_VIEWS_PER_IMAGE = 7  # up to here, a labelled view teaches more than one of a pool
MOST_VIEWS_PER_IMAGE = 60
# Of the passes. The plain views may take all, but after this, steps teach more than views.
VARIED_UNTIL = 0.68
BATCH, RATE = 4, 4e-3  # augmented views; a short run gains more from many steps than from exact ones
POOL_DROPOUT = 0.3  # of the channels: the student's view is the harder one
MOST_COMPARED = 100  # labelled images that a pool is compared with

# With no deadline the work is planned for this machine, so that it is the same everywhere: 2 AVX2 cores.
NOMINAL_PASS_SECONDS, NOMINAL_STEP_SECONDS = 0.18, 0.18


class CachedBatches:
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
        return self.recipe.loader.load(self.round(number)[position])


class CachedRecipe(Recipe):
    support: RunSupport
    trains_backbone = False
    pool_batches = 2  # the labelled views have been seen many times by then

    def __init__(self, model: Detector, dataset: Dataset, settings: Settings, run: Run) -> None:
        self.nominal_seconds = float(np.clip(80 * (len(dataset.labelled) / 10) ** 0.5, 60, 1800))
        self.patch = model.patch
        super().__init__(model, dataset, settings, run)
        self.cache = FeatureCache(model, run.device)
        self.loader = FeatureLoader(run, self.cache)
        self.support = RunSupport(model, dataset, self.cache, learns=settings.verb == "learn")

    def passes(self, size: Size) -> float:
        """The cost of encoding a view. Attention makes it grow faster than the area."""
        tokens = size[0] * size[1] / self.patch**2
        return tokens * (1500 + tokens) / (CROP**2 * (1500 + CROP**2))

    @cached_property
    def pass_seconds(self) -> float:
        if self.run.plan.seconds is None:
            return NOMINAL_PASS_SECONDS
        side, times = CROP * self.patch, []
        images = self.run.device.images([torch.zeros(side, side, 3, dtype=torch.uint8)])
        for _ in range(3):
            began = time.monotonic()
            with self.run.device.autocast():
                self.model.backbone(images)[0].cpu()
            times.append(time.monotonic() - began)
        return 1.1 * min(times) + 0.005  # with reading and storing

    def _affordable(self, budget: Budget) -> float:
        """How many passes fit in the budget."""
        pass_seconds, left = self.pass_seconds, budget.seconds
        return (budget.work * self.nominal_seconds if left is None else left) / pass_seconds

    def choose_input(self) -> tuple[int, int | None]:
        """As large as small objects need, if the images have the pixels and there is time to encode them all."""
        asked, sizes, dataset = self.settings.imgsz, [size * self.patch for size in PATCH_SIZES], self.dataset
        if tile := choose_tile(dataset, asked or TILE_SIZE * self.patch, asked or sizes[-1]):
            return asked or TILE_SIZE * self.patch, tile
        wanted = min(size_for_objects(dataset, self.patch), 1.25 * image_side(dataset))
        each = 0.9 * self._affordable(self.run.plan.budget(plan.ENCODING)) / len(dataset.labelled)
        best = max((size for size in sizes if size <= wanted), default=sizes[0])
        size = max((size for size in sizes if self.passes((size, size)) <= each), default=sizes[0])
        if size < best and not asked:
            self.run.say(f"The objects call for {best} px, but there is time for {size}: raise --minutes")
        return asked or min(size, best), None

    def batch_size(self, size: Size) -> int:
        return self.settings.batch or max(1, round(BATCH * (CROP * self.patch) ** 2 / (size[0] * size[1])))

    def steps(self) -> float:
        if self.settings.epochs:
            size = self.rule.size, self.rule.size
            return self.settings.epochs * math.ceil(len(self.dataset.labelled) / self.batch_size(size))
        if self.run.plan.seconds is None:
            return round(self.nominal_seconds * (1 - plan.ENCODING.work) / NOMINAL_STEP_SECONDS)
        return math.inf

    def schedule(self, budget: Budget) -> Schedule:
        """A few views give noisy statistics, so a locator that has been trained keeps its own."""
        trained = bool(self.model.card.lineage)
        return Schedule(RATE, self.steps() * budget.work, budget.until, keeps_statistics=trained)

    def useful_seconds(self) -> float:
        useful_passes = USEFUL_VIEWS_PER_IMAGE * len(self.dataset.labelled) / plan.ENCODING.share
        return self.pass_seconds * max(self.nominal_seconds / NOMINAL_PASS_SECONDS, useful_passes)

    def _teacher_views(self, sample: Sample) -> list[View]:
        return [view for tta in self.teacher_tta for view in tta.views(sample, self.rule)]

    def pool_size(self, budget: Budget) -> int:
        """With a deadline it is generous, since encoding stops when the time is up."""
        affordable = self._affordable(budget) * (1 if budget.seconds is None else 1.3)
        each = sum(self.passes(view.size) for view in self._teacher_views(self.dataset.labelled[0]))
        return max(1, int(min(affordable, 0.6 * PASSES_ON_DISK) / each))

    def pool_source(
        self, pool: Sequence[Sample], budget: Budget, validation: Sequence[Sample] = ()
    ) -> tuple[Sequence[Sample], BatchSource]:
        """The student learns on the teacher's views, so none is encoded for it alone."""
        places = self.run.decide(
            "ready", lambda: self._encode_pool(pool, validation, budget), f"{CHECKPOINTS}/pool.json"
        )
        ready = [pool[position] for position in places]
        clean = CachedBatches(self, [view for s in ready for view in self._teacher_views(s)], stream=1)

        def batches(step: int, progress: float) -> Batch:
            batch = clean(step, progress)
            assert batch.features
            patches, *others = batch.features
            return replace(batch, features=[F.dropout2d(patches, POOL_DROPOUT), *others])

        return ready, batches

    def _image_embedding(self, sample: Sample) -> Tensor | None:
        try:
            return image_embedding(self.cache[self.rule.views(sample)[0]].features[0])
        except DataError as error:
            self.run.warn(f"skipped: {error}")
            return None

    def _encode_pool(self, pool: Sequence[Sample], validation: Sequence[Sample], budget: Budget) -> list[int]:
        """The places of the images that are ready. Those of another kind would only teach the teacher's mistakes."""
        encoded = [sample for sample in self.dataset.labelled if sample.path in self.support.photos]
        known = map(self._image_embedding, [*encoded[:: len(encoded) // MOST_COMPARED + 1], *validation])
        domain, ready, unlike = Domain([each for each in known if each is not None]), [], 0
        for position, sample in enumerate(pool):
            self.run.advance("reading the pool", position / len(pool))
            if (own := self._image_embedding(sample)) is None:
                continue
            if not domain.admits(own):
                unlike += 1
            elif all(map(self.loader.can_read, self._teacher_views(sample))):
                ready.append(position)
            if budget.spent:
                break
        if unlike:
            self.run.say(f"Pool: left out {unlike} images that are unlike the labelled and validation ones")
        return ready

    def start(self, samples: Sequence[Sample], folds: Sequence[Sequence[Sample]] = ()) -> CachedBatches:
        """No view mixes photos of two `folds`."""
        try:
            return self.batches(samples, self.run.plan.budget(plan.ENCODING), 0, folds)
        finally:  # from whatever was encoded, so that even an early stop leaves a model that works
            if self.support.photos:
                self.support.refit(self.model)
                if not (self.run.resumed and (self.run.folder / MODEL_FILE).exists()):
                    self.run.save(self.model)

    def batches(
        self, samples: Sequence[Sample], budget: Budget, stream: int, folds: Sequence[Sequence[Sample]] = ()
    ) -> CachedBatches:
        name = f"views of stream {stream}"
        passes = self.run.decide(f"passes for {name}", lambda: self._affordable(budget))
        plain, least = rare_classes_first(
            [view for sample in samples for view in self.rule.views(sample)],
            rng := np.random.default_rng([self.run.seed, stream]),
            self.support.trained_classes,
        )
        views = list(self._views(samples, folds, plain, least, passes, rng))
        count, damaged = self.run.decide(name, lambda: self._encode(views, least, budget))
        views = [view for position, view in enumerate(views[:count]) if position not in damaged]
        if not views:
            raise DataError(f"none of {len(samples)} images can be read; the first is {samples[0].path}")
        self.support.add(filter(shows_objects, views))
        return CachedBatches(self, views, stream)

    def _encode(self, views: list[View], least: int, budget: Budget) -> tuple[int, list[int]]:
        """How many there was time for, which is `least` or more, and which are damaged."""
        damaged = []
        for position, view in enumerate(views):
            if not self.loader.can_read(view):
                damaged.append(position)
            try:
                self.run.advance("reading images", (position + 1) / len(views))
            except Interrupted:
                ready = (each for at, each in enumerate(views[: position + 1]) if at not in damaged)
                self.support.add(filter(shows_objects, ready))
                raise
            if budget.spent and position >= least:
                break
        return position + 1, damaged

    def _views(
        self,
        samples: Sequence[Sample],
        folds: Sequence[Sequence[Sample]],
        plain: list[View],
        least: int,
        passes: float,
        rng: np.random.Generator,
    ) -> Iterator[View]:
        """Each image as prediction sees it, then varied views, for as long as the passes last."""
        passes, spent = min(passes, 0.85 * PASSES_ON_DISK), 0.0
        # Tiles are plentiful and mostly empty, so they leave room for views that hold objects.
        plain_passes = passes * (0.5 if self.rule.tile else 1.0)
        for count, view in enumerate(plain):
            if spent >= plain_passes and count >= least:
                break
            spent += self.passes(view.size)
            yield view

        side = min(CROP * self.patch, max(2, round(self.rule.size / self.rule.multiple)) * self.rule.multiple)
        used = (
            self.steps() * self.batch_size((side, side)) / 2
        )  # a view seen less than twice is not worth its pass
        count = int(
            min(
                (VARIED_UNTIL * passes - spent) / self.passes((side, side)),
                MOST_VIEWS_PER_IMAGE * len(samples),
                used,
            )
        )
        odds, fold_of = drawing_odds(samples), {sample: fold for fold in folds for sample in fold}
        for index in rng.choice(len(samples), max(0, count), p=odds / odds.sum()):
            yield varied_view(
                samples[index], fold_of.get(samples[index], samples), self.rule, (side, side), rng
            )

    def class_map(self, model: Detector, view: View) -> Tensor:
        features = self.loader.load([view]).features
        assert features
        return features[0].float()
