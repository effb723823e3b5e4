"""The locator's widening bins, its refiner, and classes that share a box or mirror each other."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

import growdet
from growdet.data.dataset import Dataset, Sample
from growdet.data.reading import read_dataset
from growdet.data.writing import write_dataset
from growdet.models.heads.points import BINS, PointOutputs, point_loss
from growdet.models.heads.refiner import Refiner
from growdet.structures import Boxes, Target, box_iou


@pytest.mark.parametrize("box", [[20, 29, 420, 34], [100, 20, 109, 31]], ids=["thin", "tiny"])
def test_the_finest_level_can_learn_any_box(box):
    sides, targets = torch.zeros(1, 4 * BINS, 8, 64, requires_grad=True), [Target(Boxes.of([box]))]
    optimiser = torch.optim.Adam([sides], 0.3)
    for _ in range(60):
        outputs = replace(PointOutputs.of([sides], [torch.zeros(1, 1, 8, 64)], [7]), widening=True)
        optimiser.zero_grad()
        sum(point_loss(outputs, targets, outputs.assign(targets), None).values()).backward()
        optimiser.step()
    assert box_iou(outputs.boxes[0].numpy(), targets[0].boxes.xyxy).max() > 0.85


@pytest.mark.parametrize("seed", range(3))
def test_the_refiner_of_base_moves_loose_boxes_onto_their_objects(seed):
    rng, image = np.random.default_rng(seed), torch.full((3, 80, 480), 0.7)
    corners = np.column_stack([np.arange(6) * 80 + 25, np.full(6, 25)])
    truths = np.hstack([corners, corners + rng.integers(16, 32, (6, 2))])
    for x1, y1, x2, y2 in truths:
        image[:, y1:y2, x1:x2] = torch.tensor(rng.uniform(0, 0.4, (3, 1, 1)))
    loose = (truths + rng.uniform(-3, 3, truths.shape)).astype(np.float32)
    with torch.no_grad():
        refined = growdet.load("base").detector.locator.refiner(image, torch.from_numpy(loose)).numpy()
    before, after = (box_iou(boxes, truths).diagonal().mean() for boxes in (loose, refined))
    assert after > before + 0.03


def test_an_untrained_refiner_moves_nothing_and_takes_no_boxes():
    refiner, image, boxes = Refiner().eval(), torch.rand(3, 40, 60), torch.tensor([[5.0, 6, 30, 20]])
    assert torch.equal(refiner(image, boxes), boxes)
    assert refiner(image, boxes[:0]).shape == (0, 4)
    assert refiner.loss(image[None], [Target(Boxes.of())]) == 0


@pytest.mark.slow
def test_classes_that_share_a_box_in_the_labels_are_both_predicted(parts, tmp_path):
    dataset = read_dataset(parts)

    def in_a_case(boxes):
        return Target(Boxes.join([boxes, Boxes.of(boxes.xyxy[boxes.labels == 0] + [-1, -1, 1, 1], 2)]))

    samples = [replace(sample, target=in_a_case(sample.boxes)) for sample in dataset.samples]
    write_dataset({"train": Dataset([*dataset.classes, "case"], samples)}, "coco", tmp_path / "data")
    model = growdet.train(tmp_path / "data", out=tmp_path / "run", imgsz=196, epochs=2, memory=0)
    assert model.card.nested == [("case", "nut"), ("nut", "case")]
    names = [each.name for result in model.predict([s.path for s in samples], conf=0.1) for each in result]
    assert min(names.count("nut"), names.count("case")) > 0.7 * dataset.box_counts()["nut"]
    assert model.forget("case").card.nested == []


def arrows(folder, count, seed):
    """Two in each photo, which point left or right."""
    left = np.array([(0, 0.5), (0.5, 0), (0.5, 0.3), (1, 0.3), (1, 0.7), (0.5, 0.7), (0.5, 1)])
    rng, samples = np.random.default_rng(seed), []
    for number in range(count):
        photo = Image.fromarray(rng.integers(0, 120, (6, 8, 3), np.uint8)).resize((224, 168))
        labels, sizes = rng.integers(2, size=2), rng.integers(40, 75, (2, 2))
        corners = rng.integers(0, (112, 168) - sizes) + np.array([(0, 0), (112, 0)])
        for label, corner, size in zip(labels, corners, sizes, strict=True):
            outline = corner + abs(left - (label, 0)) * size
            ImageDraw.Draw(photo).polygon(
                outline.flatten().tolist(), tuple(rng.integers(150, 256, 3).tolist())
            )
        photo.save(path := folder / f"{seed}-{number}.png")
        samples.append(
            Sample(path, 224, 168, Target(Boxes.of(np.hstack([corners, corners + sizes]), labels)))
        )
    return Dataset(["left", "right"], samples)


def test_classes_that_mirror_each_other_are_told_apart(tmp_path):
    write_dataset(
        {"train": arrows(tmp_path, 8, 0), "val": arrows(tmp_path, 10, 1)}, "coco", tmp_path / "data"
    )
    model = growdet.train(tmp_path / "data", out=tmp_path / "run", imgsz=196, epochs=2, batch=4, memory=0)
    assert model.metrics.ap50 > 0.93
