import csv
from collections import Counter

import numpy as np
import pytest
from PIL import Image
from video_files import video

import growdet
from growdet.errors import GrowdetError
from growdet.inference.counting import Counting, Line, Zone
from growdet.inference.prediction import Prediction
from growdet.inference.tracking import Tracker
from growdet.structures import Boxes

CLASSES, WIDTH, POST = ["nut", "bolt"], 640, (280, 370)


def frame(boxes, **fields):
    return Prediction(
        "a.mp4", WIDTH, 300, boxes, CLASSES, picture=lambda: Image.new("RGB", (WIDTH, 300)), **fields
    )


def belt(seed, speed):
    """100 objects pass behind a post, in three lanes, of which the last runs backwards.

    Boxes jitter, and some are missed, doubtful or misnamed. Returns the frames, and each object's class and lane.
    """
    rng = np.random.default_rng(seed)
    labels, lanes, sides = rng.integers(2, size=100), np.arange(100) % 3, rng.uniform(28, 44, 100)
    starts = -50 - (np.arange(100) // 3 * 95 + rng.uniform(0, 35, 100))
    frames = []
    for number in range(int((WIDTH - starts.min()) / speed) + 2):
        left = starts + speed * number
        left = np.where(lanes == 2, WIDTH - left - sides, left)
        right = (left + sides).clip(0, WIDTH)
        left = left.clip(0, WIDTH)
        left, right = (
            np.where((left > POST[0]) & (left < POST[1]), POST[1], left),
            np.where((right > POST[0]) & (right < POST[1]), POST[0], right),
        )
        shown = (right - left > 0.3 * sides) & (rng.random(100) > 0.03)
        xyxy = np.stack([left, 30 + 80 * lanes, right, 30 + 80 * lanes + sides], 1) + rng.normal(
            0, 0.7, (100, 4)
        )
        names, scores = labels ^ (rng.random(100) < 0.02), np.where(rng.random(100) < 0.05, 0.3, 0.9)
        frames.append(frame(Boxes.of(xyxy, names, scores)[shown], frame=number))
    return frames, labels, lanes


@pytest.mark.parametrize(("seed", "speed"), [(0, 6), (1, 12), (2, 20)])
def test_a_belt_with_a_post_before_it_is_counted_exactly(seed, speed):
    frames, labels, lanes = belt(seed, speed)
    tracker = Tracker()
    *_, last = (tracker.update(each, 0.5, Line((320, 0, 320, 300))) for each in frames)
    names = np.array(CLASSES)[labels]
    assert last.to_dict()["counts"] == {
        "distinct": Counter(names),
        "forward": Counter(names[lanes < 2]),
        "backward": Counter(names[lanes == 2]),
    }


@pytest.mark.parametrize("also_whole", [False, True])
def test_an_object_on_both_sides_of_a_thin_post_is_one(also_whole):
    tracker, line, split = Tracker(), Line((320, 0, 320, 300)), 0
    for number, left in enumerate(range(100, 400, 15)):
        pieces = [(left, min(left + 120, 310)), (max(left, 330), left + 120)]
        if also_whole and 230 < left < 300:
            pieces.append((left, left + 120))
        boxes = Boxes.of([(x1, 50, x2, 90) for x1, x2 in pieces if x2 - x1 > 10])
        result = tracker.update(frame(boxes, frame=number), line=line, zone=Zone((0, 0, WIDTH, 300)))
        split += len(result) > 1
        assert set(result.tracks) == {1} and result.counts.inside["nut"] == 1
    assert split and (result.counts.distinct["nut"], result.counts.forward["nut"]) == (1, 1)


def test_a_poor_first_box_does_not_throw_a_track_off_the_flow():
    tracker = Tracker()
    for number in range(12):
        boxes = [(40 * number, 200, 40 * number + 60, 260)]
        if (left := 40 * (number - 4)) >= 0:
            boxes.append((left, 200, left + 60, 260) if left else (0, 220, 60, 380))
        result = tracker.update(frame(Boxes.of(boxes), frame=number))
    assert result.tracks == [1, 2]


def test_what_shows_in_one_frame_alone_is_taken_off_the_count():
    tracker, nut, false = Tracker(), (0, 0, 20, 20), (300, 200, 390, 290)
    results = [tracker.update(frame(Boxes.of(boxes))) for boxes in ([nut], [nut, false], [nut], [])]
    assert [each.counts.distinct["nut"] for each in results] == [1, 2, 1, 1]


def crossings(line, *centres):
    frames = [frame(Boxes.of([x - 10, y - 10, x + 10, y + 10]), tracks=[1]) for x, y in centres]
    counting = Counting()
    *_, last = (counting.update(each, Line(line)) for each in frames)
    return last.counts.forward["nut"], last.counts.backward["nut"]


@pytest.mark.parametrize(
    ("centres", "expected"),
    [
        ([(80, 50), (120, 50), (80, 50), (120, 50)], (2, 1)),
        ([(80, 50), (102, 50), (98, 50), (102, 50), (98, 50), (120, 50)], (1, 0)),  # it rests on the line
        ([(80, 50), (100, 50), (120, 50)], (1, 0)),
        ([(80, 50), (80, 150), (120, 150), (120, 50)], (0, 0)),  # around its end
    ],
)
def test_crossings(centres, expected):
    assert crossings((100, 0, 100, 100), *centres) == expected
    assert crossings((100, 100, 100, 0), *centres) == expected[::-1]


def test_a_zone_of_any_shape_needs_no_tracks_and_is_drawn():
    corner = Zone([(0, 0), (200, 0), (200, 100), (100, 100), (100, 200), (0, 200)])
    centres = np.array([(50, 50), (150, 50), (50, 150), (150, 150), (250, 50), (50, 100)])
    boxes = Boxes.of(np.hstack([centres - 5, centres + 5]), [0, 1, 1, 0, 0, 1])
    some, none = (Counting().update(frame(each), zone=corner) for each in (boxes, Boxes.of()))
    assert Counting().update(frame(boxes), zone=Zone((200, 80, 0, 0))).counts.inside == {"nut": 1, "bolt": 1}
    assert some.counts.to_dict() == {"inside": {"nut": 1, "bolt": 3}}
    assert none.counts.inside == {"nut": 0, "bolt": 0}
    assert none.draw().getpixel((150, 100)) == (255, 255, 255)


@pytest.mark.parametrize(
    ("shape", "numbers"),
    [
        (Line, (1, 2, 3)),
        (Line, (1, 2, 1, 2)),
        (Line, (0, 0, 1, np.nan)),
        (Line, "across"),
        (Zone, (0, 0, 5, 5, 9, 9)),
        (Zone, ()),
    ],
)
def test_a_shape_that_is_none_is_refused(shape, numbers):
    with pytest.raises(GrowdetError, match="must be X1,Y1"):
        shape(numbers)


def test_each_video_is_counted_apart_and_a_moved_line_is_not_crossed():
    tracker, box = Tracker(), Boxes.of([90, 40, 110, 60])
    for number, x in [(0, 50), (1, 150), (0, 50)]:
        result = tracker.update(frame(box, frame=number), line=Line((x, 0, x, 100)))
        assert str(result.counts) == "distinct: 1 nut; forward: none; backward: none"
    assert result.tracks == [2]


@pytest.fixture(scope="module")
def passing(scene):
    """Frames in which a scene slides to the right."""
    pixels = np.asarray(scene(3, kinds=["nut", "key"]))
    return [np.roll(pixels, 6 * number, 1) for number in range(8)]


@pytest.mark.slow
def test_frames_given_one_by_one_are_tracked_as_their_list_is(trained, passing):
    model, tracker = growdet.load(trained), growdet.Tracker()
    expected = [each.to_dict() for each in model.predict(passing, line=(112, 0, 112, 168))]
    assert expected[-1]["detections"]
    for pixels, result in zip(passing, expected, strict=True):
        for track in True, tracker:
            found = model.predict(pixels, track=track, line=[(112, 0), (112, 168)]).to_dict()
            assert found["counts"] == result["counts"]
            assert [each["track"] for each in found["detections"]] == [
                each["track"] for each in result["detections"]
            ]
    tracks = model.predict(passing[0][::-1, ::-1], track=tracker).tracks
    assert max(tracks) > len(tracks)  # new objects go on from the earlier ids


def test_counts_reach_the_csv_and_the_terminal(trained, passing, tmp_path, cli):
    clip, shapes = video(tmp_path / "a.mp4", passing), {"line": (112, 0, 112, 168), "zone": (0, 0, 112, 168)}
    *_, last = growdet.predict(trained, clip, **shapes)
    flags = "--line", "112,0,112,168", "--zone", "0,0,112,168"
    code, out, err = cli("predict", trained, clip, *flags, "--format", "csv")
    *_, row = csv.DictReader(out.splitlines())
    assert code == 0 and f"Counted in {clip}. distinct: " in " ".join(err.split())
    assert len(row) == 3 + 5 * 2 and sum(last.counts.distinct.values())
    for kind, counts in last.counts.to_dict().items():
        assert {name: int(row[f"{kind}:{name}"]) for name in counts} == counts
    assert cli("predict", trained, clip, "--line", "1,2,x")[0] == 2
