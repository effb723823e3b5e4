"""Random views for training."""

from collections.abc import Sequence

import numpy as np

from growdet.data.dataset import Sample
from growdet.data.views import InputRule, Size, View, Window
from growdet.structures import Affine


def _place(
    sample: Sample, rule: InputRule, window: Window, zoom: float, rng: np.random.Generator
) -> tuple[Sample, Affine, Window]:
    """Put `sample` in `window` at `zoom` times its size in prediction, mirrored half of the time."""
    x1, y1, x2, y2 = rule.windows(sample.width, sample.height)[0]
    _, plain = rule.frame(x2 - x1, y2 - y1)
    scale = np.array([plain.scale_x, plain.scale_y]) * zoom * np.exp(rng.uniform(-0.1, 0.1, 2))
    low, room = np.array(window[:2]), np.subtract(window[2:], window[:2])
    slack = room - scale * (sample.width, sample.height)
    shift = slack * rng.random(2)
    objects = sample.boxes.objects
    if len(objects) and rng.random() < 0.7:
        # Mostly keep an object in sight: a blind crop of a large photo seldom holds one.
        centre = objects.xyxy[rng.integers(len(objects))].reshape(2, 2).mean(0) * scale
        shift = np.where(slack < 0, (room * rng.uniform(0.2, 0.8, 2) - centre).clip(slack, 0), shift)
    affine = Affine(*scale.tolist(), *(low + shift).tolist())
    if rng.random() < 0.5:
        affine = affine.then(Affine(-1, 1, window[0] + window[2], 0))
    return sample, affine, window


def zoomed(sample: Sample, rule: InputRule, size: Size, rng: np.random.Generator) -> View:
    """One image, zoomed, shifted and perhaps mirrored."""
    return View.of(size, _place(sample, rule, (0, 0, *size), float(np.exp(rng.uniform(-0.35, 0.45))), rng))


def collage(samples: Sequence[Sample], rule: InputRule, size: Size, rng: np.random.Generator) -> View:
    """Four images, each somewhat shrunk, that meet near the middle."""
    x, y = (np.array(size) * rng.uniform(0.35, 0.65, 2)).astype(int).tolist()
    windows = (0, 0, x, y), (x, 0, size[0], y), (0, y, x, size[1]), (x, y, *size)
    placed = (
        _place(sample, rule, window, float(np.exp(rng.uniform(-0.7, 0.0))), rng)
        for sample, window in zip(samples, windows, strict=True)
    )
    return View.of(size, *placed)


def varied_view(
    sample: Sample, others: Sequence[Sample], rule: InputRule, size: Size, rng: np.random.Generator
) -> View:
    """A zoomed view of `sample` or, three times in ten, a collage of it with `others`."""
    if rng.random() < 0.3:
        return collage([sample, *(others[i] for i in rng.integers(len(others), size=3))], rule, size, rng)
    return zoomed(sample, rule, size, rng)
