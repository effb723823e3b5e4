"""ONCE: a class is added by forward passes alone, and no other class's code or raw score changes."""

import copy
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from growdet.data.dataset import Dataset, Sample
from growdet.data.views import InputRule, View
from growdet.errors import DataError, ModelError
from growdet.models import catalog
from growdet.models.codebook import Code
from growdet.models.detector import Detector
from growdet.models.heads.locator import codebook_of
from growdet.models.starting import with_classes
from growdet.progress import Progress, Watcher
from growdet.structures import Affine, Target
from growdet.training.cache import FeatureCache
from growdet.training.coding import Examples, gather

CROP_CANVAS, CROP_SIDE = 224, 140  # a crop is shown at an object's usual size, with room around it
IMAGES_AT_ONCE = 256
MOST_NEGATIVES = 64  # per class; the latest are kept
POINT_CALIBRATION, POINT_THRESHOLD = (20.0, -10.0), 0.3
NEARLY_THE_SAME = 0.9  # cosine between two codes


def refuse_near_names(known: Sequence[str], new: Sequence[str]) -> None:
    """A name that differs from a known one only by case or spacing is far more often a slip than a class."""

    def folded(name: str) -> str:
        return "".join(name.casefold().split())

    spelt = {folded(name): name for name in known}
    for name in set(new) - set(known):
        if twin := spelt.get(folded(name)):
            raise DataError(
                f"the data's class '{name}' differs from the model's '{twin}' only by case or spacing: "
                "spell it the same, or give it another name"
            )


def pick_shots(dataset: Dataset, shots: int, seed: int) -> Dataset:
    """Keep `shots` random boxes of each class. A class's draw does not depend on the other classes."""
    places = defaultdict(list)
    for position, sample in enumerate(dataset.samples):
        for row, label in enumerate(sample.boxes.objects.labels.tolist()):
            places[label].append((position, row))
    rows = defaultdict(list)
    for label, found in places.items():
        rng = np.random.default_rng([seed, zlib.crc32(dataset.classes[label].encode())])
        for position, row in rng.permutation(found)[:shots].tolist():
            rows[position].append(row)
    samples = [
        replace(
            dataset.samples[position], target=Target(dataset.samples[position].boxes.objects[sorted(kept)])
        )
        for position, kept in sorted(rows.items())
    ]
    return replace(dataset, samples=samples)


def _support_views(sample: Sample, rule: InputRule, crop: bool) -> list[View]:
    if not crop:
        return rule.views(sample)
    scale = CROP_SIDE / max(sample.width, sample.height)
    shift = ((CROP_CANVAS - scale * side) / 2 for side in (sample.width, sample.height))
    return [View.of((CROP_CANVAS, CROP_CANVAS), (sample, Affine(scale, scale, *shift), None))]


def _examples(dataset: Dataset, rule: InputRule, cache: FeatureCache, watcher: Watcher) -> Iterator[Examples]:
    def advance(start: int, count: int, done: float) -> None:
        watcher.advance(Progress("reading images", (start + done * count) / len(dataset.samples)))

    for start in range(0, len(dataset.samples), IMAGES_AT_ONCE):
        samples = dataset.samples[start : start + IMAGES_AT_ONCE]
        views = (view for sample in samples for view in _support_views(sample, rule, dataset.crops))
        yield gather(views, cache, advance=partial(advance, start, len(samples)))


def enrol(
    model: Detector,
    supports: Dataset | None,
    negatives: Dataset | None,
    cache: FeatureCache,
    watcher: Watcher,
) -> Detector:
    """A copy of `model` with the classes of `supports` added, or given more examples if it has them."""
    model = copy.deepcopy(model)
    codebook, rule, known = codebook_of(model), model.card.input, model.card.classes
    shown = {name: count for name, count in supports.box_counts().items() if count} if supports else {}
    refuse_near_names(known, list(shown))
    new = [name for name in shown if name not in known]
    classes = [*known, *new]
    codes = codebook.codes()[: len(known)] + [
        Code.empty(len(codebook.whitenings()) - 1, enrolled=True)
    ] * len(new)

    if supports:
        for examples in _examples(supports.with_classes(classes), rule, cache, watcher):
            codes = examples.added_to(codes)
    if negatives:
        if unknown := [
            name for name, count in negatives.box_counts().items() if count and name not in classes
        ]:
            raise DataError(
                f"a negative must be labelled with the class that it is not; there is no {unknown[0]}"
            )
        for examples in _examples(negatives.with_classes(classes), rule, cache, watcher):
            for label in examples.labels.unique().tolist():
                every = torch.cat(
                    [codes[label].negatives, examples.descriptors[examples.labels == label].half()]
                )
                codes[label] = replace(codes[label], negatives=every[-MOST_NEGATIVES:])

    codebook.set(codebook.whitenings(), codes)
    model.card = model.card.but(classes=classes).after("enroll", boxes=shown)
    for label in range(len(known), len(classes)):
        likeness = codebook.vectors.float() @ codebook.vectors[label].float()
        likeness = likeness[:label] * (codebook.whitening_of == codebook.whitening_of[label])[:label]
        if label and likeness.max() > NEARLY_THE_SAME:
            watcher.warn(
                f"'{classes[label]}' looks nearly the same as '{classes[int(likeness.argmax())]}', so they will "
                "be confused: add examples or negatives, or train them apart with growdet learn"
            )
    return model


def forget(model: Detector, names: Sequence[str]) -> Detector:
    """A copy of `model` without these classes."""
    model, known = copy.deepcopy(model), model.card.classes
    if unknown := [name for name in names if name not in known]:
        raise ModelError(f"the model has no class '{unknown[0]}': growdet info lists its classes")
    kept = [name for name in known if name not in names]
    if not kept:
        raise ModelError("a model needs at least one class: add the new ones first")
    if model.card.backbone:
        codebook = codebook_of(model)
        codes = dict(zip(known, codebook.codes(), strict=True))
        codebook.set(codebook.whitenings(), [codes[name] for name in kept])
    model = with_classes(model, kept)
    model.card = model.card.after("forget", classes=list(names))
    return model


def for_landmarks(model: Detector) -> Detector:
    """A grow-points with no landmark yet, which takes its whitening from a grow-s."""
    points = catalog.build_named(catalog.POINTS, ["none"])
    whitening = replace(codebook_of(model).whitenings()[-1], calibration=torch.tensor(POINT_CALIBRATION))
    codebook_of(points).set([whitening], [Code.empty(0, enrolled=True)])
    rule = points.card.input.with_levels(model.card.input.levels)
    points.card = points.card.but(classes=[], input=rule, threshold=POINT_THRESHOLD)
    return points.eval()
