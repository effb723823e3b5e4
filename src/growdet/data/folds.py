"""Splitting labelled photos so that a model can be tested on some that it has not seen, nor any near copy."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path

import numpy as np

from growdet.data.dataset import Sample
from growdet.data.images import content_hash, read_image
from growdet.errors import DataError
from growdet.structures import Floats, box_iou

FOLDS = 3
LEAST_PHOTOS = 3  # with objects, for a test to be reported
MOST_PAIRS = 4_000  # compared; in a large set these are the neighbours in file order, as video frames are
THUMBNAIL = 24, 24
SAME_SCENE = 0.8  # correlation of two thumbnails
SAME_PLACE, SAME_OBJECTS = 0.3, 0.7  # IoU, and the share of boxes that reach it


def checksums(sample: Sample, classes: Sequence[str]) -> set[str]:
    """One for each class that the photo shows. A model stores those of its training photos, to know them again."""
    photo = content_hash(sample.path)
    return {f"{zlib.crc32(f'{photo} {classes[label]}'.encode()):08x}" for label in _labels([sample])}


def copy_test(samples: Iterable[Sample]) -> Callable[[Path], bool]:
    """Tells whether a file has the bytes of one of these. Only files of equal length are read."""
    by_length = defaultdict(list)
    for sample in samples:
        by_length[sample.path.stat().st_size].append(sample.path)
    hashes = cache(lambda length: set(map(content_hash, by_length[length])))
    return lambda path: (length := path.stat().st_size) in by_length and content_hash(path) in hashes(length)


def near_copies(samples: Sequence[Sample], whole_images: bool = False) -> list[list[Sample]]:
    """The samples in groups: copies of a file or of one source photo, and photos of the same objects in one place.

    A long run of such photos, as from a slow video, is cut into parts of at most a third of the samples.
    """
    groups = {index: [index] for index in range(len(samples))}

    def join(first: int, second: int) -> None:
        if groups[first] is not groups[second]:
            both = groups[first] + groups[second]
            groups.update(dict.fromkeys(both, both))

    lengths = [sample.path.stat().st_size for sample in samples]
    repeated, firsts = Counter(lengths), dict[str, int]()
    for index, sample in enumerate(samples):
        if repeated[lengths[index]] > 1:
            join(index, firsts.setdefault(content_hash(sample.path), index))
        source, augmented, _ = sample.path.name.partition(".rf.")  # how Roboflow names its copies of a photo
        if augmented:
            join(index, firsts.setdefault(source, index))

    thumbnail, reach = cache(_thumbnail), 0 if whole_images else max(1, MOST_PAIRS // len(samples))
    for index, sample in enumerate(samples):
        for other in range(index - 1, max(index - reach, 0) - 1, -1):
            if (
                groups[index] is not groups[other]
                and len(groups[index]) + len(groups[other]) <= max(2, len(samples) / 3)
                and _same_objects(sample, samples[other])
                and thumbnail(sample.path) @ thumbnail(samples[other].path) > SAME_SCENE
            ):
                join(index, other)
    return [
        [samples[each] for each in sorted(group)] for index, group in groups.items() if index == min(group)
    ]


def _same_objects(first: Sample, second: Sample) -> bool:
    one, other = first.boxes, second.boxes
    if (first.width, first.height) != (second.width, second.height) or not (len(one) and len(other)):
        return False
    close = (box_iou(one.xyxy, other.xyxy) > SAME_PLACE) & (one.labels[:, None] == other.labels)
    return bool(close.any(0).sum() + close.any(1).sum() >= SAME_OBJECTS * sum(close.shape))


def _thumbnail(path: Path) -> Floats:
    """Centred and of length 1, so that a dot product is a correlation."""
    try:
        grey = np.asarray(read_image(path, at_least=THUMBNAIL).convert("L").resize(THUMBNAIL), float).ravel()
    except DataError:  # whoever needs its pixels reports it
        grey = np.zeros(THUMBNAIL).ravel()
    grey -= grey.mean()
    return grey / (np.linalg.norm(grey) + 1e-9)


def _labels(group: Sequence[Sample]) -> set[int]:
    return {label for sample in group for label in sample.boxes.objects.labels.tolist()}


def split_folds(groups: Sequence[Sequence[Sample]], count: int, seed: int) -> list[list[Sample]]:
    """`count` folds that share each class about equally, or none if too few groups show an object."""
    shown = [_labels(group) for group in groups]
    if sum(map(bool, shown)) < count:
        return []
    frequency = Counter(label for labels in shown for label in labels)
    folds: list[list[Sample]] = [[] for _ in range(count)]
    held: list[Counter[int]] = [Counter() for _ in range(count)]
    order = np.random.default_rng(seed).permutation(len(groups)).tolist()
    for index in sorted(
        order, key=lambda index: min(map(frequency.__getitem__, shown[index]), default=np.inf)
    ):
        costs = [sum(each[label] / frequency[label] ** 2 for label in shown[index]) for each in held]
        fold = min(range(count), key=lambda fold: (bool(folds[fold]), costs[fold], len(folds[fold])))
        folds[fold] += groups[index]
        held[fold].update(shown[index])
    return folds


def hold_out(groups: Sequence[Sequence[Sample]], count: int, seed: int) -> list[Sample]:
    """About `count` samples, or more if too few of them show objects. Every class keeps half of its groups."""
    shown = [_labels(group) for group in groups]
    spare = Counter({label: n // 2 for label, n in Counter(c for each in shown for c in each).items()})
    held, showing = list[Sample](), 0
    for index in np.random.default_rng(seed).permutation(len(groups)):
        wanted = len(held) < count or (shown[index] and showing < min(count, LEAST_PHOTOS))
        if wanted and all(spare[label] for label in shown[index]):
            spare.subtract(shown[index])
            held += groups[index]
            showing += sum(bool(len(sample.boxes.objects)) for sample in groups[index])
    return held if showing and len(groups) > 2 else []
