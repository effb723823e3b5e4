import numpy as np

from growdet.inference.prediction import Prediction
from growdet.inference.tracking import tracked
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
    return [each.tracks for each in tracked(predictions, 0.5)]


def test_objects_that_cross_keep_their_ids():
    assert ids(*([(8 * n, 0), (120 - 8 * n, 4)] for n in range(16))) == [[1, 2]] * 16


def test_a_quick_object_that_never_overlaps_itself():
    assert ids(*([(24 * n, 0)] for n in range(8))) == [[1]] * 8


def test_a_hidden_object_is_found_where_it_should_be_by_then():
    frames = [[] if 4 <= n < 14 else [(9 * n, 0)] for n in range(15)]
    frames[-1].append((27, 0))
    assert ids(*frames)[-1] == [1, 2]


def test_doubtful_boxes_keep_a_track_but_are_not_reported_and_start_none():
    turning = [[(0, 6 * n, 0.3, 0), (500, 500, 0.3, 0)] for n in range(1, 3)]
    turning += [[(6 * n, 12, 0.3, 0)] for n in range(1, 40)]
    assert ids([(0, 0)], *turning, [(240, 12), (500, 500)]) == [[1], *[[]] * 41, [1, 2]]


def test_a_wavering_class_keeps_its_id():
    assert ids([(0, 0, 0.9, 0)], [(2, 0, 0.9, 1)], [(4, 0, 0.9, 0)]) == [[1]] * 3


def test_a_long_absence_or_another_video_gives_a_new_id():
    assert ids([(0, 0)], *[[]] * 40, [(0, 0)])[-1] == [2]
    assert ids([(0, 0)], [(0, 0)], videos=["a.mp4", "b.mp4"]) == [[1], [2]]
