"""Scoring many grow-s models on one split, with the backbone run once."""

import torch

import growdet
from benchmarks.common import Row, percent
from growdet.data.dataset import Dataset
from growdet.evaluation.metrics import Metrics, evaluate
from growdet.models.card import LEAST_CONFIDENCE, MAX_DETECTIONS
from growdet.training.cache import FeatureCache


class Scorer:
    """Enrolment never moves a box, so each scored image is looked at once, and only named again."""

    def __init__(self, model: growdet.Model, truth: Dataset) -> None:
        self.truth, self.proposals = truth, []
        detector, device = model.device.place(model.detector), model.device
        cache = FeatureCache(detector, device)
        for sample in truth.samples:
            (view,) = detector.card.input.views(sample)
            entry = cache[view]
            with torch.no_grad():
                with device.autocast():
                    seen = detector(device.images([entry.pixels]), [device.maps([f]) for f in entry.features])
                (proposals,) = detector.head.propose(*seen, LEAST_CONFIDENCE, MAX_DETECTIONS)
            self.proposals.append((proposals, view.pieces[0].affine.inverse()))

    def __call__(self, model: growdet.Model) -> Row:
        return percent(self.metrics(model))

    def metrics(self, model: growdet.Model) -> Metrics:
        detector, classes = model.detector, self.truth.classes
        table = [classes.index(name) if name in classes else -1 for name in model.classes]
        found = [
            detector.select(detector.head.name(proposals), LEAST_CONFIDENCE, MAX_DETECTIONS)
            .to_boxes()
            .moved(back)
            for proposals, back in self.proposals
        ]
        truths = [sample.boxes for sample in self.truth.samples]
        return evaluate(truths, [boxes.relabelled(table) for boxes in found], classes, model.card.threshold)
