from pathlib import Path

import pytest

from growdet.data.dataset import Sample
from growdet.data.views import InputRule
from growdet.evaluation.advice import Effort, Weakness, advise
from growdet.evaluation.estimate import Unseen
from growdet.structures import Boxes, Target

CLASSES = ["nut", "key"]
NUT, KEY, ELSEWHERE = [0, 0, 100, 100], [200, 0, 300, 100], [0, 200, 100, 300]
TINY = [200, 200, 230, 230]
RULE = InputRule(448, "stretch", 14)


def advice(truth, found, *, side=1000, photos=8, rule=RULE, effort=None):
    samples = [Sample(Path(f"{index}.jpg"), side, side, Target(truth)) for index in range(photos)]
    unseen = Unseen(samples, [found] * photos, "validation")
    return advise(unseen, unseen.metrics(CLASSES, 0.5, "boxes"), CLASSES, rule, effort=effort)


@pytest.mark.parametrize(
    ("boxes", "labels", "scores", "expected"),
    [
        ([NUT, KEY], [0, 1], [0.9, 0.9], None),
        ([NUT], [0], [0.9], Weakness("key", 8, "missed", 8)),
        ([NUT, KEY], [0, 1], [0.9, 0.4], Weakness("key", 8, "missed", 8)),
        ([NUT, KEY], [0, 0], [0.9, 0.8], Weakness("key", 8, "confused", 8, "nut")),
        ([NUT, [200, 0, 230, 100]], [0, 1], [0.9, 0.9], Weakness("key", 8, "badly boxed", 8)),
        ([NUT, [200, 0, 255, 100]], [0, 1], [0.9, 0.9], Weakness("key", 8, "badly boxed", 8)),
        ([NUT, KEY, ELSEWHERE], [0, 1, 0], [0.8, 0.8, 0.9], Weakness("nut", 8, "false alarms", 8)),
    ],
)
def test_the_weakest_class_is_named_with_its_commonest_mistake(boxes, labels, scores, expected):
    given = advice(Boxes.of([NUT, KEY], [0, 1]), Boxes.of(boxes, labels, scores))
    assert (given.weakest, given.remedy) == (expected, "labels")
    assert not expected or all(f"'{expected.name}'" in line for line in given.lines)


@pytest.mark.parametrize(
    ("found", "options", "remedy"),
    [
        ([NUT], {}, "pixels"),
        ([NUT], {"side": 448}, "labels"),  # the photos have no more to give
        ([NUT], {"photos": 1}, "labels"),  # one miss may be chance
        ([NUT], {"rule": InputRule(448, "stretch", 14, tile=900)}, "labels"),
        ([TINY], {}, "labels"),
        ([NUT, TINY], {}, "labels"),
        ([NUT], {"effort": Effort(minutes=1, useful_minutes=5)}, "time"),
    ],
)
def test_more_pixels_are_advised_only_if_small_objects_do_worse_and_can_grow(found, options, remedy):
    given = advice(Boxes.of([NUT, TINY]), Boxes.of(found), **options)
    assert given.remedy == remedy
    assert ("--imgsz 672" in given.action) == (remedy == "pixels")


FALLING = [{"step": step, "loss/box": 0.9**step} for step in range(30)]
LEVEL = [{"step": step, "loss/box": 1 + 0.5**step} for step in range(30)]


@pytest.mark.parametrize(
    ("effort", "flag"),
    [
        (Effort(LEVEL, minutes=1, useful_minutes=4.2), "--minutes 5"),
        (Effort(LEVEL, minutes=2, useful_minutes=311), "--minutes 10"),
        (Effort(FALLING, minutes=3, useful_minutes=4), "--minutes 6"),
        (Effort(FALLING, epochs=5), "--epochs 10"),
        (Effort(LEVEL, minutes=3, useful_minutes=4), None),
        (Effort(LEVEL, epochs=5), None),
        (Effort(FALLING, minutes=5, useful_minutes=4), None),
        (Effort(FALLING), None),
    ],
)
def test_more_time_is_advised_only_for_a_run_that_a_limit_cut_short(effort, flag):
    given = advice(Boxes.of([NUT, KEY]), Boxes.of([NUT]), effort=effort)
    assert given.remedy == ("time" if flag else "labels")
    assert not flag or given.action.endswith(f"{flag}.")
