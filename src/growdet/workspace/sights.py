"""What a grow-s sees in a photo before any class is named. It is computed once, and naming it is cheap."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import cache, lru_cache
from pathlib import Path
from typing import cast

import numpy as np
import torch
from torch import Tensor

from growdet.data.dataset import Sample
from growdet.errors import ModelError
from growdet.inference.tiling import join_tiles
from growdet.inference.torch_engine import fused
from growdet.methods import selection
from growdet.models.descriptors import DESCRIPTOR, describe
from growdet.models.detector import Detector
from growdet.models.device import Device
from growdet.models.file import read_tensors, write_tensors
from growdet.models.heads import Candidates
from growdet.models.heads.locator import LocatorHead, Proposals, codebook_of, openness
from growdet.structures import Boxes, Floats, Target
from growdet.training.cache import FeatureCache

FORMAT = 1  # raise when sights are computed another way, so that stored ones are never found
LEAST_SCORE = 0.05  # of a suggestion
MOST_PROPOSALS = 100  # in a tile
HELD_SIGHTS = 1_500  # in memory, at up to 0.4 MB each
TYPICAL = 16  # proposals of a photo that say what its folder is like
LOOKS = 768  # values by which objects are compared in choosing photos
UNLIKE = 0.005  # the least share of its odds that an object keeps, as it may be of a class still to come
_FIELDS = [field.name for field in fields(Proposals)]


@dataclass(frozen=True)
class Sight:
    sample: Sample
    proposals: Proposals  # of all its tiles, in each tile's own pixels; descriptors are float16
    counts: list[int]  # of proposals in each tile


def _joined(parts: Sequence[Proposals], dtype: torch.dtype) -> Proposals:
    joined = Proposals(*(torch.cat([getattr(part, name) for part in parts]) for name in _FIELDS))
    return replace(joined, descriptors=joined.descriptors.to(dtype))


class Eye:
    """Runs the networks. With a `folder`, what it computes is kept there and found again."""

    def __init__(
        self, detector: Detector, device: Device, folder: Path | None = None, held: int = HELD_SIGHTS
    ) -> None:
        if not isinstance(detector.head, LocatorHead):
            raise ModelError(
                f"the page teaches a grow-s, not a {detector.card.architecture}: leave out --model"
            )
        self.detector, self.device, self.folder = device.place(fused(detector)).eval(), device, folder
        self.rule = detector.card.input
        # Features are 2 MB a photo, so only those of photos that may get a box are written.
        self.kept, self.passing = FeatureCache(self.detector, device), FeatureCache(self.detector, device)
        self.kept.memory_left = self.passing.memory_left = 0
        self.passing.disk_full = True
        with device.autocast():  # fetches the backbone and loads NMS now, so that no box waits for them
            self.detector.detect(device.images([torch.zeros(56, 56, 3, dtype=torch.uint8)]), LEAST_SCORE)
        self._sight = lru_cache(held)(self._load_sight)

    def prepare(self, sample: Sample) -> None:
        """Have the photo's features ready for a box."""
        for view in self.rule.views(sample):
            self.kept[view]

    def look(self, sample: Sample, stamp: str = "") -> Sight:
        """`stamp` tells the versions of a file apart."""
        return self._sight(sample.path, sample.width, sample.height, stamp)

    def _load_sight(self, path: Path, width: int, height: int, stamp: str) -> Sight:
        sample, key = Sample(path, width, height), repr((path, stamp))
        if not (stored := self._recall(key)):
            tiles = [self._propose(sample, tile) for tile in range(len(self.rule.views(sample)))]
            stored = vars(_joined(tiles, torch.float16)) | {
                "counts": torch.tensor([len(t.boxes) for t in tiles])
            }
            self._keep(key, stored)
        return Sight(sample, Proposals(*(stored[name].cpu() for name in _FIELDS)), stored["counts"].tolist())

    @torch.no_grad()
    def _propose(self, sample: Sample, tile: int) -> Proposals:
        entry = self.passing[self.rule.views(sample)[tile]]
        with self.device.autocast():
            maps = [self.device.maps([level]) for level in entry.features]
            outputs, features = self.detector(self.device.images([entry.pixels]), maps)
        head = cast(LocatorHead, self.detector.head)
        return head.propose(outputs, features, LEAST_SCORE, MOST_PROPOSALS)[0]

    def describe(self, sample: Sample, boxes: Floats, stamp: str = "") -> Tensor:
        """(N, 4) in pixels of the photo -> (N, DESCRIPTOR), as `enroll` has them."""
        key = repr((sample.path, stamp, boxes.tolist()))
        if stored := self._recall(key):
            return stored["descriptors"]
        placed = replace(sample, target=Target(Boxes.of(boxes)))
        views = self.rule.views(placed)
        # A box that no tile holds well is described by the tile that shows the most of it.
        shown = [view.pieces[0].place(placed.boxes) for view in views]
        best = np.argmax([visible for _, visible in shown], 0)
        descriptors = torch.zeros(len(boxes), DESCRIPTOR)
        for tile in np.unique(best).tolist():
            patches = self.kept[views[tile]].features[0].permute(2, 0, 1)
            rows = np.flatnonzero(best == tile)
            descriptors[rows] = describe(patches, torch.from_numpy(shown[tile][0].xyxy[rows]))
        self._keep(key, {"descriptors": descriptors})
        return descriptors

    def _file(self, key: str) -> Path | None:
        return self.folder and self.folder / hashlib.sha256(key.encode()).hexdigest()[:32]

    def _recall(self, key: str) -> dict[str, Tensor]:
        if (file := self._file(key)) and file.exists():
            with suppress(ModelError):  # a damaged one is made again
                return read_tensors(file)[0]
        return {}

    def _keep(self, key: str, tensors: dict[str, Tensor]) -> None:
        if file := self._file(key):
            with suppress(OSError):  # a full disk only costs time
                write_tensors(file, tensors, {})


@torch.no_grad()
def _named(detector: Detector, sights: Sequence[Sight]) -> Candidates:
    proposals = _joined([sight.proposals for sight in sights], torch.float32)
    return cast(LocatorHead, detector.head).name(proposals)


def detect(detector: Detector, sights: Sequence[Sight], conf: float = LEAST_SCORE) -> list[Boxes]:
    """What `predict` would find in each photo, in its pixels. `detector` is on the CPU."""
    if not sights:
        return []
    named, counts = _named(detector, sights), [count for sight in sights for count in sight.counts]
    tiles = map(Candidates, named.boxes.split(counts), named.scores.split(counts))
    rule, results = detector.card.input, []
    for sight in sights:
        size = sight.sample.width, sight.sample.height
        found = [
            detector.select(next(tiles), conf, MOST_PROPOSALS)
            .to_boxes()
            .moved(view.pieces[0].affine.inverse())
            for view in rule.views(sight.sample)
        ]
        results.append(join_tiles(found, rule.windows(*size), size))
    return results


def typical(sight: Sight) -> tuple[Tensor, float]:
    """A weighted sum of the descriptors of a photo's likeliest objects, and the sum of the weights."""
    proposals = sight.proposals
    weights, rows = openness(proposals.objectness, proposals.fit).topk(min(TYPICAL, len(proposals.fit)))
    return weights.double() @ proposals.descriptors[rows].double(), float(weights.sum())


def _own_classes(detector: Detector) -> Tensor:
    """(C,) True for the classes that the user taught, which those of `base` are not."""
    codebook, verbs = codebook_of(detector), {step.get("verb") for step in detector.card.lineage}
    return (codebook.enrolled if verbs <= {"base", "enroll", "forget"} else codebook.counts > 0).cpu()


def _looks(detector: Detector, descriptors: Tensor) -> Floats:
    """Whitened, and made short enough to hold for a large folder."""
    return (codebook_of(detector).whitenings()[-1](descriptors) @ _shortening()).half().numpy()


@cache
def _shortening() -> Tensor:
    return torch.randn(DESCRIPTOR, LOOKS, generator=torch.Generator().manual_seed(0))


def known(detector: Detector) -> selection.Objects:
    """The user's classes, as `selection` takes them."""
    codebook, own = codebook_of(detector), _own_classes(detector)
    return selection.Objects(_looks(detector, codebook.means[own]), codebook.counts[own].numpy())


@torch.no_grad()
def survey(detector: Detector, sights: Sequence[Sight]) -> list[selection.Objects]:
    """Each photo's likeliest objects. Those that are like none of the user's classes count for little."""
    if not sights:
        return []
    parts = []
    for each in (sight.proposals for sight in sights):
        rows = (each.objectness * each.fit).argsort(descending=True)[: selection.MOST_OBJECTS]
        parts.append(Proposals(*(getattr(each, name)[rows] for name in _FIELDS)))
    proposals, own = _joined(parts, torch.float32), _own_classes(detector)
    wanted = codebook_of(detector)(proposals.descriptors)[:, own].sum(1)
    odds = (proposals.objectness * proposals.fit * (wanted.square() + UNLIKE)).numpy()
    ends = np.cumsum([len(part.fit) for part in parts])[:-1]
    looks = _looks(detector, proposals.descriptors)
    return list(map(selection.Objects, np.split(looks, ends), np.split(odds, ends)))
