"""ONCE: a class is added by forward passes alone, and no other class's prototype or raw score changes."""

import copy
import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress, product

import numpy as np
import torch

from growdet.data.dataset import Dataset, Sample, by_class
from growdet.data.folds import FOLDS, checksums, near_copies, split_folds
from growdet.data.views import InputRule, View
from growdet.errors import DataError, ModelError
from growdet.evaluation.estimate import Unseen, enough_to_test, estimate
from growdet.inference.feature_cache import FeatureCache
from growdet.inference.proposals import LEAST_SCORE, ProposalExtractor
from growdet.inference.torch_engine import fused
from growdet.inference.view_prediction import ViewEngine, predict_sample
from growdet.methods import self_test
from growdet.methods.guiding import guides_from, guiding_photos
from growdet.models import catalog
from growdet.models.detector import Detector
from growdet.models.device import Device
from growdet.models.estimate import Estimate
from growdet.models.guided import ENCODER
from growdet.models.starting import with_classes
from growdet.progress import Progress, Watcher
from growdet.prototypes.classifier import PrototypeClassifier
from growdet.prototypes.fitting import fit
from growdet.prototypes.prototype import Prototype
from growdet.prototypes.support import SupportSet
from growdet.structures import Affine, Target
from growdet.training.sizing import PATCH_SIZES, image_side, size_for_objects
from growdet.training.validation import TESTING

CROP_CANVAS, CROP_SIDE = 224, 140  # a crop is shown at an object's usual size, with room around it
POINT_CALIBRATION, POINT_THRESHOLD = (20.0, -10.0), 0.3
MOST_TESTED, POOR_RECALL = 60, 0.2  # photos; a class that is found less often needs the locator trained
NEARLY_THE_SAME = 0.9  # cosine between two prototypes


def _folded(name: str) -> str:
    return "".join(name.casefold().split())


def spelt_like(model: Detector, names: Sequence[str]) -> list[str]:
    """Its classes, with the everyday ones of base spelt as in `names`. The user did not choose base's spelling."""
    if not model.card.is_general:
        return list(model.card.classes)
    spelt = {_folded(name): name for name in names}
    kept = {*_enrolled(model), *names}
    return [old if old in kept else spelt.get(_folded(old), old) for old in model.card.classes]


def respelt(model: Detector, names: Sequence[str]) -> Detector:
    """A shallow copy whose classes are `spelt_like` these."""
    classes = dict(zip(spelt_like(model, names), model.card.classes, strict=True))
    model = copy.copy(model)
    model.card = model.card.with_classes(classes)
    return model


def refuse_near_names(known: Sequence[str], new: Sequence[str]) -> None:
    """A name that differs from a known one only by case or spacing is far more often a slip than a class."""
    spelt = {_folded(name): name for name in known}
    for name in set(new) - set(known):
        if twin := spelt.get(_folded(name)):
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


def _sized_for(model: Detector, supports: Dataset) -> Detector:
    """A shallow copy that takes a second, larger pass for those new classes that its input would show too small.

    That was measured on base alone. The first pass stays as it is, and so do the boxes of the other classes.
    """
    rule, model = model.card.input, copy.copy(model)
    if not model.card.is_general or supports.crops:
        return model
    own, small = _enrolled(model), list(rule.small_classes)
    for label, samples in sorted(by_class(supports.samples).items()):
        if (name := supports.classes[label]) not in own:
            shown = replace(supports, samples=samples).with_classes([name])
            if min(size_for_objects(shown, model.patch), image_side(shown)) > rule.size:
                small.append(name)
    model.card = model.card.but(input=rule.with_small(small, PATCH_SIZES[-1] * model.patch))
    return model


def _enrolled(model: Detector) -> list[str]:
    return list(compress(model.card.classes, model.classifier.enrolled.tolist()))


def _support_views(sample: Sample, rule: InputRule, crop: bool) -> list[View]:
    if not crop:
        return rule.views(sample)
    scale = CROP_SIDE / max(sample.width, sample.height)
    shift = ((CROP_CANVAS - scale * side) / 2 for side in (sample.width, sample.height))
    return [View.of((CROP_CANVAS, CROP_CANVAS), (sample, Affine(scale, scale, *shift), None))]


def _support_set(
    model: Detector,
    supports: Dataset | None,
    negatives: Dataset | None,
    cache: FeatureCache,
    watcher: Watcher,
) -> SupportSet:
    """Keyed by a photo's place and the input size. The examples of a small class come from the second pass."""
    support, first, general = SupportSet(), model.card.input, model.card.is_general
    extractor = ProposalExtractor(model, cache.device, held=1) if model.family.proposes and general else None
    trained = set() if general else set(model.card.classes) - set(_enrolled(model))
    guiding = guiding_photos(supports, trained) if supports and model.family.encoder == ENCODER else {}
    work = [(each, sample) for each in (supports, negatives) if each for sample in each.samples]
    for position, (dataset, sample) in enumerate(work):
        watcher.advance(Progress("reading images", position / len(work)))
        small = np.isin(dataset.classes, first.small_classes) & bool(first.second_pass)
        for rule, others in (first, small), (first.second_pass, ~small):
            if not rule:
                continue
            views = _support_views(sample, rule, dataset.crops)
            examples = cache.examples(sample, views, np.flatnonzero(others))
            if dataset is not supports:
                support.add((position, rule.size), examples[:0], examples)
                continue
            if model.family.proposes and not dataset.crops and len(examples):  # a crop has no background
                guided = [label for label in guiding.get(sample, ()) if not others[label]]
                context = extractor.context(sample, rule) if extractor else None
                examples = replace(examples, context=context, guides=guides_from(views, guided, cache))
            support.add((position, rule.size), examples)
    return support


def with_support(
    model: Detector, support: SupportSet, classes: Mapping[int, tuple[str, str | None]]
) -> Detector:
    """A copy of `model` with these classes alone, and with the support set enrolled into them.

    For each label, `classes` gives its name and the class of `model` that it goes on from, if any.
    """
    known = {name: row for row, name in enumerate(model.card.classes)}
    rows = {label: known.get(earlier or "") for label, (_, earlier) in classes.items()}
    classifier = fit(support, model.classifier, rows, general=model.card.is_general)
    model = copy.deepcopy(model, {id(model.classifier): classifier.to(model.classifier.means.device)})
    shown = {
        name: summary.objects for label, (name, _) in classes.items() if (summary := support.summary(label))
    }
    model.card = model.card.with_classes(dict(classes.values()))
    if shown or any(map(support.negatives, classes)):
        model.card = model.card.after("enroll", boxes=shown)
    return model


def enrol(
    model: Detector,
    supports: Dataset | None,
    negatives: Dataset | None,
    device: Device,
    watcher: Watcher,
    labelled: Dataset | None = None,
) -> Detector:
    """A copy of `model` with the classes of `supports` added, or given more examples if it has them.

    It is tested on every class. If `supports` are some of the boxes of `labelled`, the test counts them all.
    """
    shown = [name for name, count in supports.box_counts().items() if count] if supports else []
    model = respelt(model, shown)
    known = model.card.classes
    refuse_near_names(known, shown)
    classes = list(dict.fromkeys([*known, *shown]))
    opposed = [name for name, count in negatives.box_counts().items() if count] if negatives else []
    if unknown := [name for name in opposed if name not in classes]:
        raise DataError(
            f"a negative must be labelled with the class that it is not; there is no {unknown[0]}"
        )
    supports, negatives = (each and each.with_classes(classes) for each in (supports, negatives))
    if supports and model.family.proposes:
        before, model = model.card.input, _sized_for(model, supports)
        if small := [name for name in model.card.input.small_classes if name not in before.small_classes]:
            watcher.say(
                f"Small objects: {', '.join(small)}. They get a second pass, at "
                f"{model.card.input.small_size} px, so prediction takes about five times as long."
            )
    cache = FeatureCache(model, device)
    support = _support_set(model, supports, negatives, cache, watcher)
    rows = {label: (name, name) for label, name in enumerate(classes)}
    grown = with_support(model, support, rows)

    vectors, whitening_of = grown.classifier.vectors.float(), grown.classifier.whitening_of
    for label in range(max(1, len(known)), len(classes)):
        similarity = (vectors @ vectors[label] * (whitening_of == whitening_of[label]))[:label]
        if similarity.max() > NEARLY_THE_SAME:
            watcher.warn(
                f"'{classes[label]}' looks nearly the same as '{classes[int(similarity.argmax())]}', so they will "
                "be confused: add examples or negatives, or train them apart with growdet learn"
            )
    # An everyday class that the user's examples replace is meant to change.
    replaced = set(shown) - set(_enrolled(model)) if model.card.is_general else set()
    tests = self_test.of_stored_examples(model, grown) if known else []
    retained = [each for each in tests if each.name not in replaced]
    if retained:
        self_test.announce(retained, "give such objects as --negatives, or train with growdet learn", watcher)

    # The figures of a class that has changed no longer hold.
    changed = {*shown, *opposed, *(each.name for each in retained if each.suffers)}
    kept = grown.card.estimate and grown.card.estimate.renamed({n: n for n in known if n not in changed})
    if model.family.proposes and supports and not supports.crops:
        whole = {sample.path: sample for sample in (labelled or supports).with_classes(classes).samples}
        samples = [whole[sample.path] for sample in supports.samples]
        if own := _tested(model, support, rows, samples, cache, watcher):
            kept = kept.joined(own) if kept else own
    grown.card = grown.card.but(estimate=kept)
    return grown


def _tested(
    model: Detector,
    support: SupportSet,
    rows: Mapping[int, tuple[str, str]],
    samples: Sequence[Sample],
    cache: FeatureCache,
    watcher: Watcher,
) -> Estimate | None:
    """The estimate for the classes of the support set, by cross-validation. `samples` are its photos, in order."""
    classes, taught = [name for name, _ in rows.values()], model.card.training_checksums
    fresh = [sample for sample in samples[:MOST_TESTED] if not taught & checksums(sample, classes)]
    if not enough_to_test(sample.boxes for sample in fresh):
        return None
    folds = split_folds(near_copies(fresh), FOLDS, seed=0)
    found, untested = [], {label for label in rows if not support.rows[label]}
    for index, fold in enumerate(folds):
        watcher.advance(Progress(TESTING, index / len(folds)))
        kept = [place for place, sample in enumerate(samples) if sample not in fold]
        rest = support.of(product(kept, (model.card.input.size, model.card.input.small_size)))
        untested |= {label for label in rows if not rest.rows[label]}
        trial = cache.device.place(fused(with_support(model, rest, rows)))
        engine = ViewEngine(trial, cache.device, cache.inputs)
        found += [predict_sample(engine, sample, LEAST_SCORE) for sample in fold]
    found = [boxes[~np.isin(boxes.labels, list(untested))] for boxes in found]
    unseen = Unseen(
        [sample for fold in folds for sample in fold], found, "cross-validation", frozenset(untested)
    )
    if not unseen.suffices:
        return None
    metrics = unseen.metrics(classes, model.card.threshold, model.card.task)
    if poor := [name for name, recall in metrics.per_class_recall.items() if recall < POOR_RECALL]:
        watcher.warn(
            f"enrolment finds few of its own examples of {', '.join(poor)}: train on them instead, with "
            "growdet learn MODEL DATA --minutes 1 --out RUN"
        )
    return estimate(unseen, metrics, classes, model.card.task)


def forget(model: Detector, names: Sequence[str]) -> Detector:
    """A copy of `model` without these classes."""
    if unknown := [name for name in names if name not in model.card.classes]:
        raise ModelError(f"the model has no class '{unknown[0]}': growdet info lists its classes")
    kept = [name for name in model.card.classes if name not in names]
    if not kept:
        raise ModelError("a model needs at least one class: add the new ones first")
    if model.family.enrols_by == "prototypes":
        model = with_support(model, SupportSet(), {label: (name, name) for label, name in enumerate(kept)})
    else:
        model = with_classes(copy.deepcopy(model), kept)
    model.card = model.card.after("forget", classes=list(names))
    return model


def for_landmarks(model: Detector) -> Detector:
    """A grow-points with no landmark yet, which takes its whitening from a grow-s."""
    points = catalog.build_named(catalog.POINTS, ["none"])
    whitening = replace(model.classifier.whitenings()[-1], calibration=torch.tensor(POINT_CALIBRATION))
    points.set_classifier(
        PrototypeClassifier.of([whitening], [Prototype.empty(len(whitening.centre), 0, True)])
    )
    rule = points.card.input.with_levels(model.card.input.levels)
    points.card = points.card.but(classes=[], input=rule, threshold=POINT_THRESHOLD)
    return points.eval()
