"""Scoring many grow-s models on one split, with the backbone run once."""

import growdet
from benchmarks.common import Row, percent
from growdet.data.dataset import Dataset
from growdet.evaluation.metrics import Metrics, evaluate
from growdet.inference.proposals import ProposalExtractor, detect
from growdet.models.card import LEAST_CONFIDENCE


class Scorer:
    """For models with the locator and guides of `model`. Each image is searched once, and only named again."""

    def __init__(self, model: growdet.Model, truth: Dataset) -> None:
        extractor = ProposalExtractor(model.detector, model.device, LEAST_CONFIDENCE)
        self.truth, self.photos = truth, [extractor(sample) for sample in truth.samples]

    def __call__(self, model: growdet.Model) -> Row:
        return percent(self.metrics(model))

    def metrics(self, model: growdet.Model) -> Metrics:
        classes = self.truth.classes
        table = [classes.index(name) if name in classes else -1 for name in model.classes]
        found = [
            detect(model.detector, [photo], LEAST_CONFIDENCE)[0].relabelled(table) for photo in self.photos
        ]
        return evaluate([sample.boxes for sample in self.truth.samples], found, classes, model.card.threshold)
