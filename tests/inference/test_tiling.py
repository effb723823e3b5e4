from fractions import Fraction

import numpy as np
import pytest
from PIL import Image
from video_files import opened, video

import growdet
from growdet.data.dataset import Sample
from growdet.data.video import read_frames
from growdet.data.views import InputRule
from growdet.inference import predictor
from growdet.inference.tiling import join_tiles
from growdet.structures import Boxes, box_area, box_cover, box_iou

SIZE, WINDOWS = (600, 340), [(0, 0, 340, 340), (260, 0, 600, 340), (0, 0, 600, 340)]
RULE = InputRule(336, "stretch", 28)


def joined(left=(), right=(), whole=()):
    """Each box is (x1, x2, label, score), and 60 px high unless y1 and y2 follow."""

    def boxes(rows):
        x1, x2, labels, scores, y1, y2 = np.reshape([(*row, 100, 160)[:6] for row in rows], (-1, 6)).T
        return Boxes.of(np.stack([x1, y1, x2, y2], 1), labels, scores)

    found = join_tiles([boxes(left), boxes(right), boxes(whole)], WINDOWS, SIZE)
    rows = zip(found.xyxy.tolist(), found.labels.tolist(), found.scores.tolist(), strict=True)
    return [(box[0], box[2], label, round(score, 3)) for box, label, score in rows]


@pytest.mark.parametrize("weak", [0.002, 0.3])
@pytest.mark.parametrize("tile", ["right", "whole"])
def test_a_weak_box_deletes_no_confident_one(weak, tile):
    confident = [(270, 300, 0, 0.9), (305, 340, 0, 0.9)]
    assert joined(confident, **{tile: [(265, 500, 0, weak)]})[:2] == confident


@pytest.mark.parametrize("ring", [(260, 290, 1, 0.95), (275, 310, 1, 0.62)])
def test_a_part_on_a_seam_is_no_object_of_another_class(ring):
    assert joined([(170, 312, 0, 0.8)], [ring]) == [(170, 312, 0, 0.8)]


def test_an_object_takes_the_score_of_its_surer_piece():
    assert joined([(170, 312, 0, 0.6)], [(260, 312, 0, 0.9)]) == [(170, 312, 0, 0.9)]


def test_a_small_object_on_a_large_one_stays():
    screw, plate = (280, 310, 1, 0.8), (100, 500, 0, 0.9, 20, 300)
    assert joined([screw], [screw], [plate]) == [plate[:4], screw]


def test_a_doubtful_detail_stays_only_if_the_whole_image_shows_it_or_could_not():
    key, ring, speck = (170, 290, 0, 0.6), (236, 286, 1, 0.45), (240, 250, 1, 0.45, 120, 130)
    assert joined([ring], whole=[key, (236, 286, 1, 0.04)]) == joined([ring], whole=[key]) == [key]
    assert joined([ring], whole=[key, (236, 286, 1, 0.4)]) == [key, ring]
    assert joined([speck], whole=[key]) == [key, speck[:4]]


def test_the_end_of_an_object_is_no_other_object_unless_the_whole_image_shows_it():
    key, ring = (170, 290, 0, 0.6), (236, 290, 1, 0.9)
    assert joined([ring], whole=[key]) == joined([ring], whole=[key, (236, 290, 1, 0.3)])[:1] == [key]
    assert joined([ring], whole=[key, (236, 290, 1, 0.7)]) == [ring, key]
    assert joined([ring], [(260, 292, 1, 0.87, 92, 170)], [key]) == [key]


def test_neighbours_that_blur_together_in_the_whole_image_stay_apart():
    neighbours = [(20, 80, 0, 0.95), (90, 150, 1, 0.9)]
    assert joined(neighbours, whole=[(25, 150, 2, 0.8)]) == neighbours


@pytest.mark.parametrize("seed", range(20))
def test_each_object_comes_out_once_and_whole_wherever_the_seams_fall(seed):
    rng = np.random.default_rng(seed)
    corners = np.stack(np.meshgrid(range(0, 2000, 500), range(0, 1500, 500)), -1).reshape(-1, 2)
    sides = rng.uniform(15, 450, corners.shape)
    corners = corners + rng.uniform(0, 490 - sides)
    truth = Boxes.of(np.hstack([corners, corners + sides]), rng.integers(3, size=len(sides)))
    windows = InputRule(336, "stretch", 28, tile=336).windows(2000, 1500)
    seen = [truth.clipped(window) for window in windows]
    seen = [boxes[boxes.sizes.min(1) > 4] for boxes in seen]
    found = join_tiles(
        [
            Boxes.of(b.xyxy + rng.normal(0, 0.4, b.xyxy.shape), b.labels, rng.uniform(0.8, 1, len(b)))
            for b in seen
        ],
        windows,
        (2000, 1500),
    )
    assert len(found) == len(truth) and box_iou(truth.xyxy, found.xyxy).max(1).min() > 0.85


@pytest.mark.parametrize("size", [(3584, 336), (400, 3000), (9000, 20)])
def test_a_panorama_is_tiled_and_seen_whole(size):
    *tiles, whole = RULE.windows(*size)
    short, tiles = min(size), np.array(tiles, float)
    assert whole == (0, 0, *size) and box_area(tiles).max() <= short * max(336, 1.34 * short)
    corners = np.random.default_rng(0).uniform(0, np.subtract(size, short / 3), (200, 2))
    assert box_cover(np.hstack([corners, corners + short / 3]), tiles).max(1) == pytest.approx(1)


def test_usual_shapes_and_those_of_training_are_not_tiled():
    for size in (1920, 1080), (1242, 375), (300, 20):
        assert RULE.windows(*size) == [(0, 0, *size)]
    strips = RULE.with_aspect([Sample("a.png", 3000, 300)])
    assert len(strips.windows(3584, 336)) == len(InputRule(32, "square", 4).windows(3584, 336)) == 1
    assert strips.windows(12000, 300)[0] == (0, 0, 3000, 300)


def test_wide_pixels_reach_the_network_square_and_are_written_wide(yolo, scene, tmp_path):
    shown = scene(size=(256, 128))
    clip = video(tmp_path / "a.mp4", [np.array(shown.resize((128, 128)))] * 2, pixel_shape=Fraction(2))
    prepared = predictor.prepare(next(read_frames(clip)), InputRule(128, "letterbox", 32))
    ((pixels, affine),) = prepared.inputs
    assert np.abs(pixels - np.asarray(shown.resize((128, 64), Image.Resampling.BILINEAR), float)).mean() < 5
    assert affine.map_boxes(np.array(prepared.windows, float)).tolist() == [[0, 0, 128, 64]]
    growdet.predict(yolo, clip, engine="torch").save(tmp_path / "found.mp4")
    assert next(read_frames(tmp_path / "found.mp4")).shown_size == (256, 128)
    assert len(opened(tmp_path / "found.mp4")[1]) == 2
