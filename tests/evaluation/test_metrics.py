import json

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from growdet.evaluation.metrics import Counts, best_f1, evaluate
from growdet.structures import Boxes, Kind

A, B, FAR = [0, 0, 100, 100], [200, 0, 300, 100], [500, 500, 600, 600]


def random_boxes(rng, count):
    corners = rng.uniform(0, 200, (count, 2))
    return np.hstack([corners, corners + rng.uniform(5, 120, (count, 2))])


def random_image(rng):
    """Class 2 is never true. Scores tie, and a few images pass COCO's cap."""
    count, noise = rng.integers(0, 9), rng.choice([0, 5, 20, 400])
    kinds = np.where(rng.random(count) < 0.15, Kind.CROWD, Kind.OBJECT)
    truth = Boxes.of(random_boxes(rng, count), rng.choice([0, 1, 3], count), kinds=kinds)
    seen = truth[rng.integers(0, max(count, 1), 2 * count)]
    near = seen.xyxy + rng.uniform(-0.15, 0.15, (len(seen), 4)) * np.tile(seen.sizes, 2)
    close = Boxes.of(near, seen.labels, rng.random(len(seen)).round(2))
    stray = Boxes.of(random_boxes(rng, noise), rng.integers(0, 4, noise), rng.random(noise).round(2) * 0.7)
    return truth, Boxes.join([close, stray])


def pycocotools_score(truths, found, cap=100):
    def records(images):
        return [
            {
                "image_id": image,
                "category_id": int(label),
                "bbox": [x1, y1, x2 - x1, y2 - y1],
                "area": (x2 - x1) * (y2 - y1),
                "score": float(score),
                "iscrowd": int(kind == Kind.CROWD),
            }
            for image, b in enumerate(images)
            for (x1, y1, x2, y2), label, score, kind in zip(
                b.xyxy.tolist(), b.labels, b.scores, b.kinds, strict=True
            )
        ]

    coco = COCO()
    coco.dataset = {
        "info": {},
        "images": [{"id": image} for image in range(len(truths))],
        "categories": [{"id": label} for label in range(4)],
        "annotations": [record | {"id": number} for number, record in enumerate(records(truths), 1)],
    }
    coco.createIndex()
    scorer = COCOeval(coco, coco.loadRes(records(found)), "bbox")
    scorer.params.maxDets = [1, 10, cap]
    scorer.evaluate()
    scorer.accumulate()
    scorer.summarize()
    return scorer


@pytest.mark.parametrize("seed", range(3))
def test_agrees_with_pycocotools(seed):
    rng = np.random.default_rng(seed)
    truths, found = zip(*(random_image(rng) for _ in range(12)), strict=True)
    metrics, reference = evaluate(truths, found, "abcd", 0.6), pycocotools_score(truths, found)

    assert [metrics.ap, metrics.ap50, metrics.ap75] == pytest.approx(reference.stats[:3], abs=1e-9)
    precision = reference.eval["precision"][..., 0, -1]
    for ours, table in [(metrics.per_class, precision), (metrics.per_class_ap50, precision[0])]:
        assert ours == pytest.approx({"abcd"[c]: table[..., c].mean() for c in (0, 1, 3)}, abs=1e-9)

    hits = false_alarms = 0
    for image in reference.evalImgs:
        if image and image["aRng"] == reference.params.areaRng[0]:
            counted = (np.array(image["dtScores"]) >= 0.6) & ~image["dtIgnore"][0].astype(bool)
            hits += (image["dtMatches"][0][counted] > 0).sum()
            false_alarms += (image["dtMatches"][0][counted] == 0).sum()
    assert (metrics.counts.hits, metrics.counts.false_alarms) == (hits, false_alarms)


@pytest.mark.parametrize(
    ("kind", "extra", "false_alarms"),
    [
        (Kind.CROWD, [], 0),
        (Kind.CROWD, [[210, 10, 220, 20], [230, 10, 240, 20]], 0),
        (Kind.DIFFICULT, [], 0),
        (Kind.DIFFICULT, [B], 0),
        (Kind.DIFFICULT, [B, B], 0),
        (Kind.DIFFICULT, [[210, 10, 220, 20]], 1),
    ],
)
def test_crowds_and_difficult_objects_are_neither_missed_nor_false(kind, extra, false_alarms):
    truth = Boxes.of([A, B], kinds=[Kind.OBJECT, kind])
    found = Boxes.join([Boxes.of(extra, scores=0.9), Boxes.of([A], scores=0.8)])
    metrics = evaluate([truth], [found], ["a"], 0.5)
    assert metrics.counts == Counts(hits=1, misses=0, false_alarms=false_alarms)
    assert metrics.ap == pytest.approx(1 / (1 + false_alarms))


def test_the_cap_rises_for_a_crowded_image():
    truth = Boxes.of([[10 * i, 0, 10 * i + 8, 8] for i in range(500)])
    metrics = evaluate([truth], [truth], ["a"], 0.5)
    assert (metrics.ap, metrics.recall) == pytest.approx((1, 1))
    assert metrics.to_dict()["max_detections"] >= 500


def test_counts_follow_the_threshold_and_ap_does_not():
    truths = [Boxes.of([A, B], [0, 1]), Boxes.of()]
    found = [Boxes.of([A, B], [0, 1], [0.9, 0.2]), Boxes.of([FAR], 2, 0.7)]
    scores = evaluate(truths, found, "abc", 0.5).to_dict()
    assert scores["per_class"] == pytest.approx({"a": 1, "b": 1})
    assert scores["per_class_recall"] == {"a": 1, "b": 0}
    assert scores["per_class_precision"] == {"a": 1, "b": 0, "c": 0}
    for key in ("precision", "recall", "misses_per_image", "false_alarms_per_image"):
        assert scores[key] == 0.5


@pytest.mark.parametrize(
    ("truths", "found", "per_class"),
    [
        ([], [], {}),
        ([Boxes.of()], [Boxes.of()], {}),
        ([Boxes.of()], [Boxes.of([A])], {}),
        ([Boxes.of([A])], [Boxes.of()], {"a": 0}),
        ([Boxes.of([A])], [Boxes.of([A], 1)], {"a": 0}),
        ([Boxes.of([A], kinds=Kind.CROWD)], [Boxes.of([A])], {}),
    ],
)
def test_nothing_to_find_or_nothing_found(truths, found, per_class):
    scores = json.loads(json.dumps(evaluate(truths, found, "ab", 0.5).to_dict(), allow_nan=False))
    assert (scores["ap"], scores["per_class"]) == (0, per_class)
    assert best_f1(truths, found) == 0


def test_the_best_f1_is_that_of_the_best_threshold():
    truths = [Boxes.of([A])] * 21
    found = [Boxes.of([A, FAR], scores=[0.8, 0.4])] * 20 + [Boxes.of([A, FAR], scores=[0.1, 0.9])]
    assert best_f1(truths, found) == pytest.approx(20 / 21)


def test_an_unnamed_class_is_wrong_on_a_labelled_object_and_ignored_elsewhere():
    def score(found):
        return evaluate([Boxes.of([A, B])], [found], ["a", "twin"], 0.5, unnamed=[1])

    elsewhere = score(Boxes.of([FAR, A, B], [1, 0, 0], [0.9, 0.8, 0.7]))
    assert (elsewhere.ap, elsewhere.counts, elsewhere.unnamed_note) == (1, Counts(2, 0, 0), "")

    taken = score(Boxes.of([A, B, A], [1, 0, 0], [0.9, 0.8, 0.3]))  # the old name is still the runner-up
    assert taken.ap == pytest.approx(2 / 3) and taken.counts == Counts(1, 1, 1)
    assert taken.unnamed == {"twin": 1} and "twin (1)" in taken.unnamed_note
    assert taken.to_dict()["confusion"] == {
        "classes": ["a", "twin", "background"],
        "matrix": [[1, 1, 0], [0, 0, 0], [0, 0, 0]],
    }


def test_giving_right_detections_to_an_unnamed_class_never_raises_a_score():
    rng = np.random.default_rng(0)
    for _ in range(10):
        truths = [Boxes.of([A, B], [0, 1])] * 6
        scores = rng.random((6, 3))
        found = [Boxes.of([A, B, FAR], [0, 1, 0], each) for each in scores]
        taken = [  # the old name keeps a part of its score
            Boxes.of([A, B, FAR, A], [2, 1, 0, 0], [*each, each[0] * rng.random()]) for each in scores[:3]
        ]
        before, after = (
            evaluate(truths, each, ["a", "b", "twin"], 0.3, unnamed=[2])
            for each in (found, taken + found[3:])
        )
        assert after.ap < before.ap and after.precision <= before.precision and after.recall <= before.recall


@pytest.mark.parametrize("task", ["classification", "landmarks"])
def test_an_unnamed_class_is_wrong_in_the_other_tasks_too(task):
    found = [Boxes.of([A], 1, 0.9), Boxes.of([A], 0, 0.8)]
    metrics = evaluate([Boxes.of([A])] * 2, found, ["a", "twin"], 0.5, task, unnamed=[1])
    assert metrics.unnamed == {"twin": 1} and list(metrics.own.values()) == [0.5]
    assert metrics.ap == pytest.approx(0.25, abs=0.01)


def test_no_images_give_an_accuracy_of_zero():
    assert evaluate([], [], ["a"], 0.5, "classification").own == {"accuracy": 0}
