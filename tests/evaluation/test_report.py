import html
import re
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from growdet.data.dataset import Problem, Sample
from growdet.data.views import InputRule
from growdet.evaluation.advice import advise
from growdet.evaluation.charts import confidence_chart, training_charts
from growdet.evaluation.confusion import confusion_matrix
from growdet.evaluation.estimate import Unseen, estimate
from growdet.evaluation.matching import match_image
from growdet.evaluation.pictures import FRAME, picture_of_mistakes
from growdet.evaluation.report import Section, write_report
from growdet.models.card import Card
from growdet.structures import Boxes, Target, box_iou

A, B, C = [100, 200, 300, 400], [450, 200, 650, 400], [800, 200, 1000, 400]


@pytest.fixture
def report(tmp_path):
    """Write a report on images that are all one file, and return its text."""
    Image.new("RGB", (1120, 600)).save(tmp_path / "a.jpg")

    def write(truths, found, classes=("a", "b"), file="a.jpg", corrected=None, **given):
        samples = [Sample(tmp_path / file, 1120, 600, Target(truth)) for truth in truths]
        unseen, rule = Unseen(samples, found, "validation"), InputRule(448, "stretch", 14)
        card = Card(architecture="grow-s", classes=classes, input=rule, threshold=0.5)
        metrics = unseen.metrics(classes, 0.5, "boxes")
        if unseen.suffices:
            card = card.but(estimate=estimate(unseen, metrics, classes, "boxes").model_copy(update=corrected))
            metrics = replace(metrics, advice=advise(unseen, metrics, classes, rule))
        options = {"title": "Parts", "facts": {}, "card": card, "unseen": unseen, "metrics": metrics}
        write_report(tmp_path / "report.html", **options | given)
        return (tmp_path / "report.html").read_text("utf-8")

    return write


def words(page):
    return " ".join(html.unescape(re.sub("<.*?>", " ", page.split("</style>")[-1])).split())


def rows(page, table):
    body = re.search(rf'<table id="{table}">(.*?)</table>', page, re.S)[1]
    return [words(row).split() for row in body.split("</tr>")[1:-1]]


def test_the_report_leads_with_the_cards_estimate_and_the_advice(report):
    corrected = {"recall": 0.61, "recall_range": (0.4, 0.8), "ap": 0.57, "per_class": {"a": 0.93, "b": 0.21}}
    page = report([Boxes.of([A, B], [0, 1])] * 3, [Boxes.of([A, C], 0, [0.9, 0.8])] * 3, corrected=corrected)
    text = words(page)
    assert re.match(r"growdet report Parts \d+ \w+ 20\d\d, [\d:]+ On new photos", text)
    assert "finds about 61% of the objects. About 50% of what it reports is right" in text
    assert "Tested on 3 validation photos" in text and "Recall 61% 40 to 80%" in text and "AP 57 " in text
    assert "The weakest class is 'b': 3 of 3 are missed." in text
    assert [row[:3] + row[-3:] for row in rows(page, "classes")] == [
        ["b", "3", "21", "0", "–", "0%"],
        ["a", "3", "93", "100", "50%", "100%"],
    ]
    assert rows(page, "images") == [["a.jpg", "1", "1", "1"]] * 3


def test_too_few_photos_give_no_score(report):
    for given in {}, {"unseen": None, "metrics": None}:
        text = words(report([Boxes.of([A])], [Boxes.of([A])], **given))
        assert "Too few photos" in text and not re.search(r"%|AP|[Pp]recision", text)


def test_a_score_of_taught_photos_promises_nothing(report):
    text = words(report([Boxes.of([A])] * 3, [Boxes.of([A])] * 3, taught=2))
    assert "was trained on 2 of these 3 photos" in text and "On new photos" not in text


def test_the_likeliest_faults_of_the_labels_are_pictured(report):
    truths = [Boxes.of([A], 0), Boxes.of([A], 0), Boxes.of([A], 1)]
    page = report(truths, [Boxes.of([A]), Boxes.of([A, C], 0, 0.95), Boxes.of([A], 0, 0.9)])
    section = re.search(r'<section id="suspects">(.*?)</section>', page, re.S)[1]
    assert re.findall(r"At (.*?)\.", words(section)) == [
        "800, 200, 'a' may be missing",
        "100, 200, 'b' may be 'a'",
    ]
    assert section.count("data:image/jpeg") == 2


@pytest.mark.parametrize("size", [(1120, 600), (300, 900), (40, 30)])
def test_boxes_lie_on_their_objects_and_no_tag_covers_one(tmp_path, size):
    rng = np.random.default_rng(0)
    Image.new("RGB", size).save(tmp_path / "a.png")
    for count in 3, 10, 60:
        corners = rng.uniform(0, 0.9, (2 * count, 2))
        boxes = Boxes.of(np.hstack([corners, corners + 0.1]) * (size * 2), rng.integers(0, 2, 2 * count))
        match = match_image(boxes[:count], boxes[count - 1 :], 0.5)
        picture = picture_of_mistakes(Sample(tmp_path / "a.png", *size), match, ["a", "猫"], None)
        drawn = np.array([mark.box for mark in picture.marks])
        tags = np.array([mark.tag for mark in picture.marks if mark.tag is not None])
        origin, zoom = np.tile(picture.box[:2], 2), (picture.box[2] - picture.box[0]) / size[0]
        assert box_iou((drawn - origin) / zoom, boxes.xyxy).max(1) == pytest.approx(1, abs=1e-3)
        assert not box_iou(tags, drawn).any() and (box_iou(tags, tags) > 0).sum() == len(tags)
        assert tags.min() >= 0 and (tags[:, 2:] <= FRAME).all()


@pytest.mark.parametrize("readable", [True, False])
def test_users_text_stays_text_and_nothing_is_fetched(report, tmp_path, readable):
    text = "\"'><script>{{ 7 * 7 }}猫"
    if readable:
        (tmp_path / "a.jpg").rename(tmp_path / f"{text}\udcff.jpg")
    page = report(
        [Boxes.of([A, B], [0, 1])] * 3,
        [Boxes.of([B, C], [0, 2])] * 3,
        classes=[text, text + "1", text + "2", text + "3"],
        file=text + "\udcff.jpg",
        problems=[Problem(text, text, text, text, 3)],
        title=text,
        facts={text: text},
        history=[{"step": 1, "seconds": 1, f"loss/{text}": 1}],
        sections=[Section(text, text, [[text], [text]], [(Image.new("RGBA", (9, 9)), text)])],
    )
    assert "<script" not in page and "\"'>" not in page
    assert html.unescape(page).count(text) == page.count("猫") > 20
    assert not re.search(r'https?:|url\(|(src|href)="(?!data:)', page)
    assert str(tmp_path) not in page
    assert ("can no longer be read" in page) != readable


@pytest.mark.parametrize(
    ("truth", "found", "expected"),
    [
        (Boxes.of(), Boxes.of(), "No mistake in 3 of 3 photos"),
        (Boxes.of(), Boxes.of([A]), "A false alarm in 3 of the 3 photos with no objects"),
        (Boxes.of([A]), Boxes.of(), "the model finds nothing"),
        (Boxes.of([A] * 101), Boxes.of([A] * 101), "the best 202 detections"),
    ],
)
def test_edge_cases_are_put_into_words(report, truth, found, expected):
    assert expected in words(report([truth] * 3, [found] * 3, ["a"]))


def test_a_large_set_with_hundreds_of_classes_stays_small(report):
    truths = [Boxes.of([A], label) for label in range(300)]
    problems = [Problem("clipped", "a.txt", "a box was clipped")] * 5000
    page = report(truths, [Boxes.of([A], 0)] * 300, [f"c{i}" for i in range(300)], problems=problems)
    assert [len(rows(page, table)) for table in ("classes", "images", "confusion")] == [300, 200, 22]
    assert len(page) < 500_000


def test_the_confidence_chart_shows_what_each_threshold_would_give():
    chart = confidence_chart([Boxes.of([A, B])] * 5, [Boxes.of([A, C, B], 0, [0.9, 0.6, 0.3])] * 5, 0.4)
    precision, recall = ({x: 100 - y for x, y in chart.lines[name]} for name in ("precision", "recall"))
    assert [(precision[x], recall[x]) for x in (20, 40, 80)] == [(66.7, 100), (50, 50), (100, 50)]
    assert chart.marker == 40 and 96 not in precision


def test_confusion_counts_each_object_and_each_stray_detection_once():
    match = match_image(Boxes.of([A, B, C], [0, 0, 1]), Boxes.of([A, A, B], [0, 0, 1]), 0.5)
    confusion = confusion_matrix([match], ["a", "b", "unused"])
    assert confusion.names == ["a", "b", "background"]
    assert confusion.counts.tolist() == [[1, 1, 0], [0, 0, 1], [1, 0, 0]]


def test_confusion_of_many_classes_keeps_the_confused_ones_and_the_total():
    matches = [match_image(Boxes.of([A], c), Boxes.of([A], min(c, 48)), 0.5) for c in range(50)]
    confusion = confusion_matrix(matches, [str(c) for c in range(50)]).at_most(20)
    assert confusion.names[-4:] == ["48", "49", "30 more", "background"]
    assert (confusion.counts[-3, -4], confusion.counts.sum()) == (1, 50)


def test_training_charts_group_by_prefix_and_pass_over_gaps():
    history = [
        {"step": 0, "seconds": 0, "loss/box": 5, "loss/class": float("nan")},
        {"step": 50, "seconds": 1, "loss/box": 2.5, "reliable labels/a": 0, "unexplained": 1},
        {"step": 100, "seconds": 2, "loss/box": 0, "loss/class": 1},
    ]
    loss, flat = training_charts(history)
    assert loss.lines == {"box": [[0, 0], [50, 50], [100, 100]], "class": [[100, 80]]}
    assert (loss.y_ticks[0], loss.y_ticks[-1]) == ((100, "0"), (0, "5"))
    assert flat.lines == {"a": [[100, 100]]}
