from dataclasses import replace

import numpy as np
import pytest
import torch

import growdet
from growdet.data.synthetic import KINDS, draw_scene
from growdet.models import catalog


@pytest.fixture(scope="session")
def scene():
    def draw(seed=0, size=(224, 168), kinds=KINDS):
        return draw_scene(np.random.default_rng(seed), kinds, size)[0]

    return draw


@pytest.fixture(scope="session")
def untrained(scene):
    """Saves a small random detector whose scores depend on the image, as a trained one's do."""

    def make(path, name="yolov9-t", seed=0):
        torch.manual_seed(seed)
        detector = catalog.build_named(name, ["écrou", '猫 <&">'])
        detector.card = detector.card.but(input=replace(detector.card.input, size=128), threshold=0.05)
        with torch.no_grad():
            for layer in detector.modules():
                if isinstance(layer, torch.nn.BatchNorm2d):
                    layer.momentum = 1.0
                    layer.weight.fill_(0.3), layer.bias.fill_(0.3)  # or so deep a random network is chaotic
            detector.train()(
                torch.tensor(np.stack([scene(n).resize((128, 96)) for n in range(8)])).permute(0, 3, 1, 2)
                / 255
            )
            for scores, sides in zip(detector.head.class_layers, detector.head.box_layers, strict=True):
                scores.weight.mul_(10), scores.bias.fill_(-4), sides.bias.copy_(-torch.arange(16).repeat(4))
        growdet.Model(detector.eval()).save(path)
        return path

    return make


@pytest.fixture(scope="session")
def tiny():
    """Saves a random classifier, for a test that needs only a graph: it is traced and compiled much sooner."""

    def make(path, seed=0):
        torch.manual_seed(seed)
        detector = catalog.build_named("resnet32", ["nut", "key"])
        detector.card = detector.card.but(threshold=0.05)
        growdet.Model(detector.eval()).save(path)
        return path

    return make


@pytest.fixture(scope="session")
def yolo(own_cache, untrained, made_once):
    return made_once("yolo", lambda folder: untrained(folder / "yolo.safetensors")) / "yolo.safetensors"


@pytest.fixture(scope="session")
def model(yolo):
    return growdet.load(yolo)


@pytest.fixture(scope="session")
def photos(scene, tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for seed in range(5):
        scene(seed).save(folder / f"{seed}.png")
    return folder
