import threading
import time
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

from growdet.data import decoded
from growdet.data.dataset import Dataset, Sample
from growdet.evaluation.metrics import evaluate
from growdet.inference.view_prediction import predict_sample
from growdet.methods.supervised import Supervised
from growdet.models.device import Device
from growdet.models.starting import starting_model
from growdet.progress import SILENT
from growdet.structures import Boxes, Target
from growdet.training.augmented import recoloured
from growdet.training.loop import Loop
from growdet.training.plan import Budget, Plan
from growdet.training.recipes import recipe_for
from growdet.training.run import Run
from growdet.training.settings import Settings

SHAPES = {
    "west": [(0, 0.5), (1, 0), (1, 1)],
    "east": [(1, 0.5), (0, 0), (0, 1)],
    "north": [(0.5, 0), (0, 1), (1, 1)],
    "block": [(0, 0), (1, 0), (1, 1), (0, 1)],
}
LATE = 5000  # a step at which augmentation has its full strength


def drawn(folder, classes, count=24):
    """White shapes on black, one an image."""
    rng, samples = np.random.default_rng(0), []
    for index in range(count):
        label, low, size = index % len(classes), rng.integers(2, 40, 2), rng.integers(30, 50, 2)
        image = Image.new("RGB", (128, 96))
        corners = low + np.array(SHAPES[classes[label]]) * (size - 1)
        ImageDraw.Draw(image).polygon(corners.flatten().tolist(), "white")
        image.save(path := folder / f"{index}.png")
        samples.append(Sample(path, 128, 96, Target(Boxes.of([*low, *(low + size)], label))))
    return Dataset(list(classes), samples)


def recipe_of(dataset, folder, seconds=None, **options):
    run = Run(folder, Device.choose("cpu"), 0, SILENT, threading.Event(), Plan(time.monotonic(), seconds))
    settings = Settings(**{"verb": "train", "data": "", "imgsz": 96, "batch": 8, "pgi": False} | options)
    torch.manual_seed(0)
    model = run.device.place(starting_model("yolov9-t", "scratch", dataset.classes))
    return recipe_for(model, dataset, settings, run)


def started(dataset, folder):
    return recipe_of(dataset, folder).start(dataset.labelled)


def test_large_objects_are_not_cut_up_by_mosaics_until_images_repeat(tmp_path):
    dataset = drawn(tmp_path, ["block"])
    large = [replace(sample, target=Target(Boxes.of([0, 0, 100, 90]))) for sample in dataset.samples]

    def pieces(dataset, step):
        return np.mean([len(view.pieces) for view in started(dataset, tmp_path)(step, 0.5).views])

    assert pieces(dataset, 0) > 3
    assert pieces(Dataset(["block"], large), 0) == 1 and pieces(Dataset(["block"], large), LATE) == 4


@pytest.mark.parametrize(
    ("seconds", "side", "frame"), [(None, 9, (640, 480)), (1, 9, (256, 256)), (1, 60, (384, 384))]
)
def test_a_short_run_trains_on_crops_that_hold_its_objects(tmp_path, seconds, side, frame):
    boxes = Target(Boxes.of([0, 0, side, side]))
    dataset = Dataset(
        ["block"], [replace(each, target=boxes) for each in drawn(tmp_path, ["block"], 2).samples]
    )
    recipe = recipe_of(dataset, tmp_path, seconds, imgsz=640, batch=1)
    assert recipe.rule.size == 640 and recipe.start(dataset.labelled)(0, 0).views[0].size == frame


def test_a_batch_follows_from_its_step_alone(tmp_path, monkeypatch):
    dataset = drawn(tmp_path, ["block", "north"])
    batches_of = started(dataset, tmp_path)
    batches = [batches_of(step, 0.5).images for step in range(LATE, LATE + 4)]
    monkeypatch.setattr(decoded, "MEMORY_BYTES", 0)
    recipe = recipe_of(dataset, tmp_path)
    assert recipe.start(recipe.dataset.labelled)(LATE + 3, 0.5).images.equal(batches[3])
    assert not batches[2].equal(batches[3])
    assert not recipe.batches(dataset.samples, Budget(), stream=1)(LATE + 3, 0.5).images.equal(batches[3])
    assert not recipe.images.kept


@pytest.mark.parametrize("progress", [0.5, 0.95])
def test_boxes_follow_their_pixels_through_mosaic_and_mixup(tmp_path, progress):
    batches_of, mixed = started(drawn(tmp_path, ["block"]), tmp_path), 0
    for step in range(LATE, LATE + 4):
        batch = batches_of(step, progress)
        mixed += len(batch.partners)
        assert max(len(view.pieces) for view in batch.views) == (4 if progress < 0.9 else 1)
        for row, (image, target) in enumerate(zip(batch.images.mean(1), batch.targets(), strict=True)):
            outside = torch.ones_like(image, dtype=torch.bool)
            for x1, y1, x2, y2 in target.boxes.xyxy.round().astype(int):
                assert (image[y1 + 2 : max(y2 - 2, 0), x1 + 2 : max(x2 - 2, 0)] > 0.15).all()
                outside[max(y1 - 1, 0) : y2 + 1, max(x1 - 1, 0) : x2 + 1] = False
            assert row in batch.partners or (image[outside] < 0.64).all()  # the fill, at its brightest
    assert (mixed > 0) == (progress < 0.9)


def test_unlabelled_images_take_their_boxes_from_the_lookup(tmp_path):
    dataset = drawn(tmp_path, ["block"])
    truth = {sample.path: sample.target for sample in dataset.samples}
    bare = [Sample(sample.path, sample.width, sample.height) for sample in dataset.samples]
    batch = recipe_of(dataset, tmp_path).batches(bare, Budget(), stream=1)(LATE, 0.5)
    assert all(target.known == frozenset() and not len(target.boxes) for target in batch.targets())
    targets = batch.targets(lambda sample: truth[sample.path])
    assert all(target.known is None for target in targets)
    assert sum(len(target.boxes) for target in targets) > len(targets)


def test_mirror_image_classes_are_never_mirrored(tmp_path):
    dataset = drawn(tmp_path, ["west", "east", "north"])
    recipe = recipe_of(dataset, tmp_path)

    def mirrored(batches_of):
        pieces = [piece for step in range(3) for view in batches_of(step, 0).views for piece in view.pieces]
        return [piece.sample for piece in pieces if piece.affine.scale_x < 0]

    assert {
        dataset.classes[sample.boxes.labels[0]] for sample in mirrored(recipe.start(recipe.dataset.labelled))
    } == {"north"}
    assert not mirrored(
        recipe.batches([Sample(s.path, 128, 96) for s in dataset.samples], Budget(), stream=1)
    )


def test_recolouring_keeps_grey_grey_and_can_be_switched_off():
    rng, images = np.random.default_rng(0), torch.rand(4, 3, 8, 8)
    torch.testing.assert_close(recoloured(images, 0, rng), images)
    grey = recoloured(torch.full((4, 3, 8, 8), 0.5), 1, rng)
    torch.testing.assert_close(grey, grey[:, :1].expand_as(grey))
    assert len(grey[:, 0, 0, 0].unique()) == 4


@pytest.mark.parametrize("pgi", [True, False])
def test_the_setting_decides_whether_pgi_teaches(tmp_path, pgi):
    recipe = recipe_of(drawn(tmp_path, ["block"], 2), tmp_path, pgi=pgi, batch=1, imgsz=32)
    assert ("pgi" in Supervised(recipe.model, recipe.start(recipe.dataset.labelled)).losses(0, 0)) == pgi


@pytest.mark.slow
def test_it_learns_from_scratch(tmp_path):
    dataset = drawn(tmp_path, ["block", "north"], 12)
    recipe = recipe_of(dataset, tmp_path, epochs=30, batch=6, imgsz=64)
    model = Loop(
        Supervised(recipe.model, recipe.start(recipe.dataset.labelled)), recipe.schedule(Budget()), recipe.run
    ).fit()
    found = [predict_sample(recipe.loader.engine(model), sample, 0.001) for sample in dataset.samples]
    assert evaluate([sample.boxes for sample in dataset.samples], found, dataset.classes, 0.25).ap50 > 0.7
