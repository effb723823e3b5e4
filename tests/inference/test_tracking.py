import numpy as np
import pytest

from growdet.inference.prediction import Prediction
from growdet.inference.tracking import Tracker
from growdet.structures import Boxes


def ids(*frames, videos=None):
    """Each frame lists objects of 20 px as (x, y), with a score and a label after them if those matter."""
    predictions = []
    for number, objects in enumerate(frames):
        x, y, scores, labels = np.reshape(
            [(*each, 0.9, 0)[:4] if len(each) == 2 else each for each in objects], (-1, 4)
        ).T
        boxes = Boxes.of(np.stack([x, y, x + 20, y + 20], 1), labels, scores)
        name = videos[number] if videos else "a.mp4"
        predictions.append(Prediction(name, 999, 999, boxes, ["a", "b"], frame=number, picture=None))
    tracker = Tracker()
    return [tracker.update(each, 0.5).tracks for each in predictions]


def test_objects_that_cross_keep_their_ids():
    assert ids(*([(8 * n, 0), (120 - 8 * n, 4)] for n in range(16))) == [[1, 2]] * 16


@pytest.mark.parametrize("step", [24, 35, 60, 150])
def test_a_lone_object_that_never_overlaps_itself(step):
    assert ids(*([(step * n, 0)] for n in range(6))) == [[1]] * 6


def test_a_quick_object_that_speeds_up_and_bounces():
    assert ids(*([(0, y)] for y in (0, 30, 80, 150, 240, 160, 100, 60))) == [[1]] * 8


def test_quick_objects_in_lanes_beside_one_that_stands():
    assert ids(*([(50 * n, 0), (50 * n + 9, 70), (99, 300)] for n in range(6))) == [[1, 2, 3]] * 6


def test_an_object_that_enters_as_another_leaves_is_new():
    assert ids(*([(50 * (n % 6), 0)] for n in range(12))) == [[1]] * 6 + [[2]] * 6


def test_a_hidden_object_is_found_where_it_should_be_by_then():
    frames = [[] if 4 <= n < 14 else [(9 * n, 0)] for n in range(15)]
    frames[-1].append((27, 0))
    assert ids(*frames)[-1] == [1, 2]


def test_doubtful_boxes_keep_a_track_but_are_not_reported_and_start_none():
    turning = [[(0, 6 * n, 0.3, 0), (500, 500, 0.3, 0)] for n in range(1, 3)]
    turning += [[(6 * n, 12, 0.3, 0)] for n in range(1, 40)]
    assert ids([(0, 0)], *turning, [(240, 12), (500, 500)]) == [[1], *[[]] * 41, [1, 2]]


def test_what_was_seen_once_does_not_wait_to_claim_another_object():
    assert ids([(0, 0)], [], [], [(0, 0)])[-1] == [1]
    assert ids([(0, 0)], [], [], [], [(0, 0)])[-1] == [2]


def test_a_wavering_class_keeps_its_id():
    assert ids([(0, 0, 0.9, 0)], [(2, 0, 0.9, 1)], [(4, 0, 0.9, 0)]) == [[1]] * 3


def test_a_long_absence_or_another_video_gives_a_new_id():
    assert ids([(0, 0)], *[[]] * 40, [(0, 0)])[-1] == [2]
    assert ids([(0, 0)], [(0, 0)], videos=["a.mp4", "b.mp4"]) == [[1], [2]]


def test_a_tracker_lives_across_calls():
    tracker, found = Tracker(), []
    for corners in [(0, 0)], [(300, 0), (9, 0)], [(18, 0), (300, 9)]:
        boxes = Boxes.of([(x, y, x + 20, y + 20) for x, y in corners])
        found.append(
            tracker.update(Prediction("image in memory", 999, 999, boxes, ["a"], picture=None)).tracks
        )
    assert found == [[1], [2, 1], [1, 2]]
