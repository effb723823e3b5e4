"""Online learning: a locator trains for a few seconds after each photo, from where it was."""

import copy
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from growdet.data.augment import varied_view
from growdet.data.dataset import Dataset, Sample
from growdet.data.folds import checksums
from growdet.data.views import InputRule, View
from growdet.methods.incremental import Past
from growdet.methods.supervised import Supervised
from growdet.models.detector import Detector
from growdet.models.device import Device
from growdet.models.starting import with_classes
from growdet.prototypes.classifier import PrototypeClassifier
from growdet.prototypes.support import SupportSet
from growdet.training.cached import CROP, CachedBatches, CachedRecipe
from growdet.training.loop import Loop
from growdet.training.plan import Budget, Plan
from growdet.training.priority import shows_objects
from growdet.training.run import Run
from growdet.training.settings import Settings
from growdet.training.support import MOST_EXAMPLES, RunSupport
from growdet.workspace.job import Job

ENCODING_SHARE = 0.3  # of a round, at most
VIEWS = 300  # of all photos together, which is about as many as a round visits
LEAST_VIEWS, MOST_VIEWS = 2, 20  # of one photo


@dataclass
class _Photo:
    """A photo and its views that have been encoded."""

    sample: Sample
    rule: InputRule | None = None  # of `plain` and `waiting`
    plain: list[View] = field(default_factory=list)
    waiting: list[View] = field(default_factory=list)  # the other tiles, those with objects last
    varied: list[View] = field(default_factory=list)

    def labelled_as(self, sample: Sample) -> bool:
        def facts(of: Sample) -> tuple[object, ...]:
            boxes, known = of.boxes, of.target and of.target.known
            return (
                of.width,
                of.height,
                known,
                *(part.tolist() for part in (boxes.xyxy, boxes.labels, boxes.kinds)),
            )

        return facts(self.sample) == facts(sample)

    def views(self, most: int) -> list[View]:
        return [*self.plain[: most // 2], *self.varied][:most]


class OnlineTrainer:
    """Between rounds it keeps the views and examples of each photo. Their features wait in the disk cache."""

    def __init__(
        self, start: Detector, keeps_classes: bool, memory: Sequence[Sample], device: Device
    ) -> None:
        """With `keeps_classes`, those of `start` come first and are held in place, as in `learn`."""
        self.start, self.keeps_classes, self.memory, self.device = start, keeps_classes, memory, device
        self._photos: dict[Path, _Photo] = {}
        self._examples = SupportSet()
        self._tuned: tuple[object, PrototypeClassifier] | None = None
        self._rounds = 0

    def round(
        self, model: Detector, seen: int, dataset: Dataset, until: float, job: Job
    ) -> tuple[Detector, set[Path]]:
        """A copy of `model`, which has `seen` so many photos, trained until that time. Also its photos.

        The samples that come first are read first. Class numbers must hold from round to round.
        """
        self._rounds += 1
        model = self.device.place(with_classes(copy.deepcopy(model), dataset.classes))
        # Another input size costs the plain views, so it is chosen again only when the photos have doubled.
        resizes = not self.keeps_classes and seen.bit_length() != len(dataset.samples).bit_length()
        with tempfile.TemporaryDirectory(prefix="growdet-") as scratch:
            run = Run(Path(scratch), self.device, self._rounds, job, job.stop, Plan(time.monotonic()))
            settings = Settings.checked(verb="train" if resizes else "learn", data="")
            recipe = CachedRecipe(model, dataset, settings, run)
            views = self._read(recipe, Budget(until - (1 - ENCODING_SHARE) * (until - time.monotonic())))
            read = [sample for sample in dataset.samples if self._photos[sample.path].plain]
            model.set_classifier(self._classifier(recipe, Dataset(dataset.classes, read)))
            objective = Past(self._earlier(), [], recipe).objective if self.keeps_classes else Supervised
            method = objective(model, CachedBatches(recipe, views, stream=0), "learning")
            method.publishes = False
            trained = Loop(method, recipe.schedule(Budget(until)), run).fit().cpu()
        return _with_lineage(trained, self.start, Dataset(dataset.classes, read)), {
            sample.path for sample in read
        }

    def _earlier(self) -> Detector:
        return self.device.place(copy.deepcopy(self.start))

    def _follow(self, samples: Mapping[Path, Sample], rule: InputRule) -> None:
        """Drop whatever shows a photo that has been relabelled, or is no longer done."""
        before, self._photos = self._photos, {}
        for path, sample in samples.items():
            kept = path in before and before[path].labelled_as(sample)
            self._photos[path] = before.pop(path) if kept else _Photo(sample)
        for path in before:
            self._examples.remove(path)
        for photo in self._photos.values():
            photo.varied = [v for v in photo.varied if not any(p.sample.path in before for p in v.pieces)]
            if photo.rule != rule:
                photo.rule, photo.plain = rule, []
                photo.waiting = sorted(rule.views(photo.sample), key=shows_objects)

    def _read(self, recipe: CachedRecipe, budget: Budget) -> list[View]:
        """Encode more views of the photos that have the fewest, and give all that the round trains on."""
        own = recipe.dataset.samples
        self._follow({sample.path: sample for sample in (*own, *self.memory)}, recipe.rule)
        quota = int(np.clip(VIEWS // len(self._photos), LEAST_VIEWS, MOST_VIEWS))
        rng, grown = np.random.default_rng(recipe.run.seed), dict[Path, _Photo]()
        wanting = [
            photo for photo in self._photos.values() if not photo.plain or len(photo.views(quota)) < quota
        ]
        paths = {sample.path for sample in own}
        while wanting and not (budget.spent and any(_shows_objects(self._photos[path]) for path in paths)):
            recipe.run.advance("reading images", 0.0)
            photo = min(wanting, key=lambda each: bool(each.plain) * len(each.views(quota)))
            others = [each.sample for path, each in self._photos.items() if each.plain and path in paths]
            readable = _grow(photo, others if photo.sample.path in paths else [photo.sample], recipe, rng)
            if readable:
                grown[photo.sample.path] = photo
            if not readable or len(photo.views(quota)) == quota:
                wanting.remove(photo)
        for path, photo in grown.items():
            if path in paths:
                self._examples.add(path, recipe.cache.examples(photo.sample, photo.views(quota)))
        # A collage may show a photo that has yet to be read at a new size, which the model would not count as seen.
        read = {path: photo for path, photo in self._photos.items() if photo.plain}
        views = (view for photo in read.values() for view in photo.views(quota))
        return [view for view in views if all(piece.sample.path in read for piece in view.pieces)]

    def _classifier(self, recipe: CachedRecipe, read: Dataset) -> PrototypeClassifier:
        """Its settings are tuned again when the photos have doubled, or a class has come."""
        support = RunSupport(self.start, read, recipe.cache, self.keeps_classes)
        occasion = len(read.samples).bit_length(), [count > 0 for count in support.box_counts]
        tuned = self._tuned[1] if self._tuned and self._tuned[0] == occasion else None
        examples = self._examples.of(sample.path for sample in read.samples).thinned(MOST_EXAMPLES)
        classifier = support.classifier(examples, tuned)
        self._tuned = occasion, classifier
        return classifier


def _shows_objects(photo: _Photo) -> bool:
    return any(map(shows_objects, photo.plain))


def _grow(photo: _Photo, others: Sequence[Sample], recipe: CachedRecipe, rng: np.random.Generator) -> bool:
    """Encode one more view. Tiles take turns with varied views. False if the photo cannot be read."""
    if photo.waiting and len(photo.plain) <= len(photo.varied):
        view, views = photo.waiting.pop(), photo.plain
    elif photo.plain:
        side = CROP * recipe.patch
        view, views = varied_view(photo.sample, others, recipe.rule, (side, side), rng), photo.varied
    else:
        return False
    if readable := recipe.loader.can_read(view):
        views.append(view)
    return readable


def _with_lineage(model: Detector, start: Detector, read: Dataset) -> Detector:
    """Note the training photos in its card. All rounds together are one step of its lineage."""
    noted = {each for sample in read.samples for each in checksums(sample, read.classes)}
    card = model.card.but(lineage=start.card.lineage).also_trained_on(noted)
    verb = "train" if start.card.is_general else "learn"
    model.card = card.after(verb, images=len(read.samples), boxes=read.box_counts())
    return model
