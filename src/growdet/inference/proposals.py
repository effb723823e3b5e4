"""A locator's boxes in a photo, before any class is named. They are computed once, and naming them is cheap."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import torch
from torch import Tensor

from growdet.data.dataset import Sample
from growdet.data.views import InputRule, View
from growdet.disk_cache import DiskCache
from growdet.inference.feature_cache import FeatureCache, cached_tensors
from growdet.inference.torch_engine import fused
from growdet.inference.view_prediction import ViewEngine, predict_sample
from growdet.models.card import MAX_DETECTIONS, Card
from growdet.models.detector import Detector
from growdet.models.device import Device
from growdet.models.file import checksum, features_digest
from growdet.models.heads import Candidates
from growdet.models.heads.locator import Proposals, openness
from growdet.structures import Boxes

FORMAT = 3  # raise when proposals are computed another way, so that stored ones are never found
LEAST_SCORE = 0.05  # of a suggestion
HELD_PHOTOS = 1_000  # in memory, at about 0.5 MB each
CONTEXT_OBJECTS = 16  # proposals in a photo's context
CONTEXT_BACKGROUND = 0.25  # the share of the photo's mean features in it


@dataclass(frozen=True)
class PhotoProposals:
    sample: Sample
    tiles: dict[View, Proposals]  # in each tile's own pixels; embeddings are float16


@torch.no_grad()
def propose(engine: ViewEngine, view: View, conf: float, limit: int) -> Proposals:
    """The proposals of one view, moved to the CPU, with float16 embeddings."""
    with engine.device.autocast():
        passed = engine.detector(*engine.inputs([view]))
        # The predictor asks every engine for one more than its limit, to learn whether there were more.
        (found,) = engine.detector.propose(passed, conf, limit + 1)
    return Proposals(
        *(each.cpu() for each in vars(replace(found, embeddings=found.embeddings.half())).values())
    )


class ProposalExtractor:
    """Runs the encoder and the locator. Only proposals that could score over `conf` are kept."""

    def __init__(
        self, detector: Detector, device: Device, conf: float = LEAST_SCORE, held: int = HELD_PHOTOS
    ) -> None:
        self.detector, self.device = device.place(fused(detector)).eval(), device
        self.conf = float(detector.least_raw(conf))
        # Features are 2 MB a photo, so those of a photo that is only searched are not written.
        self.features = FeatureCache(self.detector, device, memory_bytes=0, writes=False)
        self.disk = DiskCache("proposals")
        rule, guides = detector.card.input, checksum({"guides": detector.classifier.guides.cpu()})
        self.salt = FORMAT, self.features.salt, features_digest(detector), guides, rule.at(rule.size), conf
        self._photo = lru_cache(held)(self._load)

    def __call__(self, sample: Sample) -> PhotoProposals:
        return self._photo(Sample(sample.path, sample.width, sample.height), self.features.photo_key(sample))

    def context(self, sample: Sample, rule: InputRule) -> Tensor:
        """(3 * width,) float16: the mean embedding of the photo's likeliest objects, mixed with its mean patch."""
        photo = self(sample)
        views = rule.views(photo.sample)
        patches = self.features[views[0]].features[0].float().mean((0, 1))
        found = Proposals.join([photo.tiles[view] for view in views])
        if not len(found.boxes):
            return patches.half()
        weights, rows = (openness(found.objectness, found.iou_score) * (1 - found.guided)).topk(
            min(CONTEXT_OBJECTS, len(found.boxes))
        )
        objects = weights @ found.embeddings[rows, : len(patches)] / weights.sum().clamp(min=1e-9)
        return objects.lerp(patches, CONTEXT_BACKGROUND).half()

    def _load(self, sample: Sample, key: str) -> PhotoProposals:
        rule = self.detector.card.input
        views = [view for each in (rule, rule.second_pass) if each for view in each.views(sample)]
        tiles = {
            view: Proposals(
                *cached_tensors(
                    self.disk, repr((self.salt, key, tile, view.size)), partial(self._propose, view)
                )
            )
            for tile, view in enumerate(views)
        }
        return PhotoProposals(sample, tiles)

    def _propose(self, view: View) -> list[Tensor]:
        engine = ViewEngine(self.detector, self.device, self.features.inputs)
        return list(vars(propose(engine, view, self.conf, MAX_DETECTIONS)).values())


class _NamedProposals:
    """An engine for some photos. All their proposals are named at once, in one matrix product."""

    @torch.no_grad()
    def __init__(self, detector: Detector, photos: Sequence[PhotoProposals]) -> None:
        tiles = {view: proposals for photo in photos for view, proposals in photo.tiles.items()}
        named = detector.locator.name(Proposals.join([*tiles.values()]))
        counts = [len(proposals.boxes) for proposals in tiles.values()]
        parts = map(Candidates, named.boxes.split(counts), named.scores.split(counts))
        self.detector, self.candidates = detector, dict(zip(tiles, parts, strict=True))

    @property
    def card(self) -> Card:
        return self.detector.card

    def __call__(self, view: View, conf: float, limit: int) -> Boxes:
        return self.detector.select(self.candidates[view], conf, limit).to_boxes()


def detect(
    detector: Detector,
    photos: Sequence[PhotoProposals],
    conf: float = LEAST_SCORE,
    limit: int = MAX_DETECTIONS,
) -> list[Boxes]:
    """What `predict` finds in each photo. `detector` is on the CPU, and has the extractor's locator."""
    engine = _NamedProposals(detector, photos) if photos else None
    return [predict_sample(engine, photo.sample, conf, limit) for photo in photos]
