"""The recipe for models that train end to end: new mosaics, mixtures and colours at every step."""

import math
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

import numpy as np
import torch
from torch import Tensor

from growdet.data.dataset import Dataset, Sample
from growdet.data.decoded import DecodedImages
from growdet.data.handedness import handed_classes
from growdet.data.mosaic import Composer, usual_frame
from growdet.data.views import Size, View
from growdet.models.assigner import POINTS_PER_OBJECT
from growdet.models.detector import Detector
from growdet.models.heads import Head
from growdet.models.heads.yolo import STRIDES
from growdet.models.yolov9 import build_pgi
from growdet.structures import Boxes, Floats, Target
from growdet.training.batches import Batch, BatchSource, PixelLoader
from growdet.training.loop import Schedule, batch_norms
from growdet.training.plan import Budget
from growdet.training.recipe import Recipe
from growdet.training.run import Run
from growdet.training.settings import Settings
from growdet.training.sizing import choose_tile, image_side, small_object_side

SIZES = range(256, 641, 32)  # the input sizes to choose from
TILE_SIZE = 416
OBJECT_PIXELS = 28  # the side that a smallish object should have in the input
LEAST_VIEWS = 12_000  # views are crops of the input if the time would not allow this many whole ones
CROP_ROOM = 1.25  # the least side of such a crop, over that of a large object
MOST_POOL = 50_000
SCRATCH_RATE, PRETRAINED_RATE = 1e-2, 1.5e-3
# A frozen backbone is safe from a high rate, and its cheap steps make small batches pay.
FROZEN_BACKBONE_RATE, FROZEN_BACKBONE_BATCH = 4e-3, 4
# At YOLOv9's 0.03 the statistics trail far behind the weights of a short run. Averaging smooths them.
NORM_MOMENTUM = 0.5

# Augmentation only pays once images repeat, so it grows to full strength over this many epochs.
FULL_STRENGTH_EPOCHS = 200
MOST_JITTER, MOST_MIXUP = 0.5, 0.15
MOSAIC_UNTIL = 0.9  # of the run
LARGE_OBJECT = 0.5  # of the view's width or height
HUE, SATURATION, VALUE = 0.015, 0.7, 0.4  # the largest changes; that of hue is in turns


@dataclass(frozen=True)
class MixedBatch(Batch):
    """Some of its images are blended with a second view, whose labels count in full."""

    partners: dict[int, View] = field(default_factory=dict)  # by position in the batch

    def targets(
        self, lookup: Callable[[Sample], Target | None] = lambda sample: sample.target
    ) -> list[Target]:
        return [
            replace(view, pieces=view.pieces + self.partners[row].pieces).target(lookup)
            if row in self.partners
            else view.target(lookup)
            for row, view in enumerate(self.views)
        ]


def recoloured(images: Tensor, strength: float, rng: np.random.Generator) -> Tensor:
    """Random hue, saturation and value, as one 3 x 3 matrix per image. `images` is (B, 3, H, W)."""
    hue, saturation, value = rng.uniform(-strength, strength, (3, len(images), 1, 1))
    grey, quarter_turn = np.full((3, 3), 1 / 3), np.cross(np.eye(3), np.full(3, 3**-0.5))
    angle = 2 * np.pi * HUE * hue
    turned = np.cos(angle) * (np.eye(3) - grey) + np.sin(angle) * quarter_turn
    matrices = images.new_tensor((1 + VALUE * value) * (grey + (1 + SATURATION * saturation) * turned))
    pixels = images.permute(0, 2, 3, 1)
    with torch.autocast(images.device.type, enabled=False):
        return (pixels.flatten(1, 2) @ matrices).clamp_(0, 1).view(pixels.shape).permute(0, 3, 1, 2)


class AugmentedBatches:
    """Every image is the first of one view per epoch."""

    def __init__(
        self, recipe: AugmentedRecipe, samples: Sequence[Sample], stream: int, least: float = 0
    ) -> None:
        """`least` is the strength of augmentation at the start."""
        self.least = least
        self.recipe, self.samples, self.seed = recipe, samples, [recipe.run.seed, stream]
        self.composer = Composer(samples, recipe.rule, recipe.frame(samples), recipe.may_mirror)
        self.order = lru_cache(maxsize=1)(self._order)

    def _order(self, epoch: int) -> np.ndarray:
        return np.random.default_rng([*self.seed, 0, epoch]).permutation(len(self.samples))

    def first_images(self, turn: int) -> list[Sample]:
        count = self.recipe.views_a_step
        places = (divmod(turn * count + row, len(self.samples)) for row in range(count))
        return [self.samples[self.order(epoch)[position]] for epoch, position in places]

    def __call__(self, step: int, progress: float) -> Batch:
        turn, count = self.recipe.run.turn(step), self.recipe.views_a_step
        rng = np.random.default_rng([*self.seed, 1, turn])
        repetition = turn * count / len(self.samples) / FULL_STRENGTH_EPOCHS
        strength, mosaics = min(1.0, self.least + repetition), max(self.recipe.mosaic_share, repetition)
        views, partners = [], {}
        for row, sample in enumerate(self.first_images(turn)):
            if progress >= MOSAIC_UNTIL or rng.random() >= mosaics:
                views.append(self.composer.single(sample, rng))
                continue
            views.append(self.composer.mosaic(sample, MOST_JITTER * strength, rng))
            if rng.random() < MOST_MIXUP * strength:
                other = self.samples[int(rng.integers(len(self.samples)))]
                partners[row] = self.composer.mosaic(other, MOST_JITTER * strength, rng)
        batch = self.recipe.loader.load(views)
        for row, partner in partners.items():
            blend = self.recipe.loader.load([partner])
            batch.images[row].lerp_(blend.images[0], rng.beta(32, 32))
            partners[row] = blend.views[0]
        return MixedBatch(batch.views, recoloured(batch.images, (1 + strength) / 2, rng), partners=partners)


class AugmentedRecipe(Recipe):
    usual_batch = 8  # on a CPU; other devices take twice as many

    def __init__(self, model: Detector, dataset: Dataset, settings: Settings, run: Run) -> None:
        self.untrained = not model.card.lineage
        usual = FROZEN_BACKBONE_BATCH if model.family.frozen_backbone else self.usual_batch
        self.views_a_step = settings.batch or usual * (1 if run.device.kind == "cpu" else 2)
        super().__init__(model, dataset, settings, run)
        for norm in batch_norms(model):
            norm.momentum = NORM_MOMENTUM
        self.images = DecodedImages(self.rule)
        self.loader = PixelLoader(run, self.images)

    def batch_size(self, size: Size) -> int:
        return self.views_a_step

    def pool_size(self, budget: Budget) -> int:
        """Few enough that each is seen several times."""
        if (left := budget.seconds) is None:
            return min(MOST_POOL, 30 * len(self.dataset.labelled))
        return int(np.clip(left / self._seconds_at_size() / 2, self.views_a_step, MOST_POOL))

    def choose_input(self) -> tuple[int, int | None]:
        """As large as small objects need, if the images have the pixels."""
        asked, most = self.settings.imgsz, self.settings.most_imgsz
        if not most and (tile := choose_tile(self.dataset, asked or TILE_SIZE, asked or SIZES[-1])):
            return asked or TILE_SIZE, tile
        if asked:
            return asked, None
        sides = [
            OBJECT_PIXELS / small_object_side(self.dataset, relative=True),
            1.25 * image_side(self.dataset),
        ]
        size = max((size for size in SIZES if size <= min(sides)), default=SIZES[0])
        return min(size, most or size), None

    @cached_property
    def crop_side(self) -> int:
        """In a short run. A smaller input would save as much time, but would lose the small objects."""

        def choose() -> int:
            if (left := self.run.plan.seconds_left) is None:
                return sys.maxsize
            views = LEAST_VIEWS if self.untrained else LEAST_VIEWS / 4
            affordable = SIZES[0] * math.sqrt(left / views / self._seconds_a_view())
            large = np.quantile(np.concatenate([*map(self._object_sizes, self.dataset.labelled)]).max(1), 0.9)
            side = max(affordable, SIZES[0], CROP_ROOM * large)
            return math.ceil(side / self.rule.multiple) * self.rule.multiple

        return self.run.decide("crop side", choose)

    def _object_sizes(self, sample: Sample) -> Floats:
        """(N, 2) in pixels of the input."""
        x1, y1, x2, y2 = self.rule.windows(sample.width, sample.height)[0]
        _, affine = self.rule.frame(x2 - x1, y2 - y1)
        return sample.boxes.objects.sizes * (affine.scale_x, affine.scale_y)

    def frame(self, samples: Sequence[Sample]) -> Size:
        width, height = usual_frame(samples, self.rule)
        return min(width, self.crop_side), min(height, self.crop_side)

    def _seconds_a_view(self) -> float:
        """At the smallest size. Training takes about four times as long as the pass that is timed."""
        pixels = torch.zeros(SIZES[0], SIZES[0], 3, dtype=torch.uint8)
        images, times = self.run.device.images([pixels] * min(self.views_a_step, 8)), []
        for _ in range(2):
            began = time.monotonic()
            with torch.no_grad(), self.run.device.autocast():
                self.model.eval()(images).levels[-1].cpu()
            times.append(time.monotonic() - began)
        return 4 * min(times) / len(images)

    @cached_property
    def handed(self) -> list[int]:
        return self.run.decide(
            "classes never mirrored", lambda: handed_classes(self.dataset, self.images.__getitem__)
        )

    @cached_property
    def mosaic_share(self) -> float:
        """A mosaic cuts large objects to pieces, which misleads a short run. This share of images has none."""
        most = LARGE_OBJECT * np.array(self.frame(self.dataset.labelled))
        return float(np.mean([(self._object_sizes(sample) < most).all() for sample in self.dataset.labelled]))

    def may_mirror(self, sample: Sample) -> bool:
        """An image that is not fully labelled may hold any class. A mirror would swap left and right landmarks."""
        if self.model.card.task == "landmarks":
            return False
        if sample.target is None or sample.target.known is not None:
            return not self.handed
        return set(self.handed).isdisjoint(sample.boxes.labels.tolist())

    def start(self, samples: Sequence[Sample]) -> BatchSource:
        if self.model.family.pgi:
            self._ready_yolo()
        return self.batches(samples, Budget(), stream=0)

    def _ready_yolo(self) -> None:
        if self.untrained:
            self._expect_the_averages(self.model.head)
        if self.settings.pgi:
            with torch.random.fork_rng([]):
                torch.manual_seed(self.run.seed)
                self.model.auxiliary = pgi = build_pgi(self.model)
            self._expect_the_averages(pgi.head)
            self.run.device.place(pgi)

    def _expect_the_averages(self, head: Head) -> None:
        samples = self.dataset.labelled
        views = [view for sample in samples[:: len(samples) // 200 + 1] for view in self.rule.views(sample)]
        objects = Boxes.join([view.target().boxes.objects for view in views])
        if len(objects):
            points = sum(view.size[0] * view.size[1] / stride**2 for view in views for stride in STRIDES)
            counts = torch.from_numpy(objects.labels).bincount(minlength=len(self.model.card.classes)) + 1
            # Positives are taught their overlap, which starts at about a third.
            head.expect(counts * POINTS_PER_OBJECT / 3 / points, float(np.median(objects.sizes)) / 2)

    def batches(self, samples: Sequence[Sample], budget: Budget, stream: int) -> BatchSource:
        return AugmentedBatches(self, samples, stream)

    def pool_source(
        self, pool: Sequence[Sample], budget: Budget, validation: Sequence[Sample] = ()
    ) -> tuple[Sequence[Sample], BatchSource]:
        """Strong views from the start: on easy ones a student would only learn to repeat its teacher."""
        return pool, AugmentedBatches(self, pool, stream=1, least=0.7)

    def steps(self) -> float:
        epochs = self.settings.epochs or (math.inf if self.run.plan.seconds else self.usual_epochs)
        return float(np.ceil(epochs * len(self.dataset.labelled) / self.views_a_step))

    @property
    def usual_epochs(self) -> int:
        """Small sets need more than large ones, though fewer views in all."""
        return max(30, round((1500 if self.untrained else 750) / len(self.dataset.labelled) ** 0.5))

    def useful_seconds(self) -> float:
        return self.usual_epochs * len(self.dataset.labelled) * self._seconds_at_size()

    def _seconds_at_size(self) -> float:
        return self._seconds_a_view() * (min(self.rule.size, self.crop_side) / SIZES[0]) ** 2

    def schedule(self, budget: Budget) -> Schedule:
        rate = PRETRAINED_RATE
        if self.settings.verb == "train" and self.model.family.frozen_backbone:
            rate = FROZEN_BACKBONE_RATE
        elif self.untrained and not self.model.family.pretrained_backbone:
            rate = SCRATCH_RATE
        return Schedule(rate, self.steps() * budget.work, budget.until)

    def class_map(self, model: Detector, view: View) -> Tensor:
        with torch.no_grad(), self.run.device.autocast():
            return model(self.loader.load([view]).images).levels[:2][-1].float()
