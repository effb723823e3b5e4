import json

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

import growdet
from growdet.methods.lucir import Balancing
from growdet.methods.memory import Memory
from growdet.models.cosine import cosine_layers

COLOURS = {"red": (220, 30, 30), "green": (30, 200, 40), "blue": (40, 50, 230), "yellow": (230, 220, 40)}
QUICK = {"epochs": 12, "batch": 8}


@pytest.fixture(scope="module")
def discs(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("discs"), np.random.default_rng(0)
    for split, count in ("train", 10), ("test", 4):
        for name, colour in COLOURS.items():
            (folder / split / name).mkdir(parents=True)
            for number in range(count):
                image = Image.fromarray(rng.integers(60, 160, (30, 40, 3), np.uint8))
                ImageDraw.Draw(image).circle(rng.uniform(12, 20, 2).tolist(), 11, colour)
                image.save(folder / split / name / f"{number}.png")
    return folder


@pytest.fixture(scope="module")
def first(discs, tmp_path_factory):
    out = tmp_path_factory.mktemp("first")
    return growdet.train(discs, classes=["red", "green"], model="resnet32", out=out, memory=6, **QUICK)


@pytest.mark.slow
def test_it_learns_new_classes_within_a_fixed_memory(first, discs, cli, tmp_path, monkeypatch):
    balanced, begin = [], Balancing.begin

    def note(method):
        balanced.append({name: each.clone() for name, each in method.model.state_dict().items()})
        begin(method)

    monkeypatch.setattr(Balancing, "begin", note)
    second = first.learn(discs, classes=["blue", "yellow"], out=tmp_path, memory_total=17, **QUICK)
    for words in [], ["--nearest-mean"]:
        assert json.loads(cli("eval", tmp_path, discs, "--json", *words)[1])["accuracy"] > 0.8
    memory = Memory.read(tmp_path / "memory", second.card, second.classes)
    assert [len(each) for each in memory.exemplars.values()] == [4] * 4

    # Old vectors are frozen until the balancing, which changes nothing but vectors.
    key, (before,) = "head.class_layers.0.vectors", balanced
    assert torch.equal(before[key][:2], cosine_layers(first.detector)[0].vectors)
    after = second.detector.state_dict()
    changed = {
        name
        for name in before
        if before[name].is_floating_point() and not torch.equal(before[name], after[name])
    }
    assert changed == {key, "head.exemplar_means"}


def test_other_classes_images_are_left_out(first):
    assert first.card.lineage[-1]["images"] == 20


def test_it_gives_one_label_for_the_whole_image(first, discs, tmp_path):
    for model in first, growdet.load(first.export(tmp_path / "model.onnx")):
        (found,) = model.predict(discs / "test/green/0.png")
        assert found.name == "green" and found.box == pytest.approx((0, 0, 40, 30))


def test_what_it_cannot_do_is_refused(first, discs, parts, cli, tmp_path):
    for words, cause in [
        (["train", parts, "--model", "resnet32", "--out", tmp_path], "a folder for each class"),
        (["eval", first.path, parts], "a folder for each class"),
        (["enroll", first.path, discs, "--out", tmp_path / "m"], "growdet learn"),
        (["learn", first.path, discs, "--unlabeled", parts, "--out", tmp_path], "--unlabeled is for"),
        (["eval", "base", parts, "--nearest-mean"], "needs a resnet32"),
    ]:
        code, _, err = cli(*words)
        assert code == 1 and cause in err


def test_the_backbone_has_the_published_size():
    assert growdet.info("resnet32")["parameters"] == 466_256 + 80 * 64 + 1
