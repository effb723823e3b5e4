import base64
import html
import io
import re

import numpy as np
import pytest
from PIL import Image

from growdet.data.dataset import Dataset, Problem, Sample
from growdet.evaluation.charts import training_charts
from growdet.evaluation.confusion import confusion_matrix
from growdet.evaluation.matching import match_image
from growdet.evaluation.metrics import evaluate
from growdet.evaluation.report import Section, write_report
from growdet.structures import Boxes, Target

A, B, C = [100, 200, 300, 400], [450, 200, 650, 400], [800, 200, 1000, 400]


@pytest.fixture
def report(tmp_path):
    """Write a report on images that are all one file, and return its text."""
    Image.new("RGB", (1120, 600)).save(tmp_path / "a.jpg")

    def write(truths, found, classes=("a", "b"), file="a.jpg", problems=(), **given):
        samples = [Sample(tmp_path / file, 1120, 600, Target(truth)) for truth in truths]
        write_report(
            tmp_path / "report.html",
            dataset=Dataset(list(classes), samples, list(problems)),
            found=found,
            metrics=evaluate(truths, found, classes, 0.5),
            threshold=0.5,
            **{"title": "Parts", "facts": {}, "history": [], "scored_on": "some images"} | given,
        )
        return (tmp_path / "report.html").read_text("utf-8")

    return write


def rows(page, table):
    body = re.search(rf'<table id="{table}">(.*?)</table>', page, re.S)[1]
    return [html.unescape(re.sub("<.*?>", " ", row)).split() for row in body.split("</tr>")[1:-1]]


def test_tables_and_pictures_tell_hits_misses_and_false_alarms_apart(report):
    page = report([Boxes.of([A, B], [0, 1])], [Boxes.of([A, C], 0, [0.9, 0.8])], scored_on="1 training image")
    assert "Scored on <strong>1 training image</strong>" in page
    assert rows(page, "classes") == [
        ["b", "1", "0.0", "0.0", "–", "0.0"],
        ["a", "1", "100.0", "100.0", "50.0", "100.0"],
    ]
    assert rows(page, "images") == [["a.jpg", "1", "1", "1"]]

    (jpeg,) = re.findall(r'src="data:image/jpeg;base64,(.*?)"', page)
    pixels = np.asarray(Image.open(io.BytesIO(base64.b64decode(jpeg))), int)
    edges = pixels[150, [box[0] // 2 for box in (A, B, C)]]
    assert np.abs(edges - [(74, 222, 128), (251, 191, 36), (251, 113, 133)]).max() < 40  # green, amber, red


def test_users_text_stays_text_and_nothing_is_fetched(report, tmp_path):
    text = "\"'><script>{{ 7 * 7 }}猫"
    page = report(
        [Boxes.of([A, B], [0, 1])],
        [Boxes.of([B, C], [0, 2])],
        classes=[text, text + "1", text + "2", text + "3"],
        file=text + "\udcff.jpg",
        problems=[Problem(text, text, text, text, 3)],
        title=text,
        scored_on=text,
        facts={text: text},
        history=[{"step": 1, "seconds": 1, f"{text}/{text}": 1}],
        sections=[Section(text, text, [[text], [text]], [(Image.new("RGBA", (9, 9)), text)])],
    )
    assert "<script" not in page and "\"'>" not in page
    assert html.unescape(page).count(text) == page.count("猫") > 20
    assert not re.search(r'https?:|href=|url\(|src="(?!data:)', page)
    assert str(tmp_path) not in page
    assert "can no longer be read" in page


@pytest.mark.parametrize(
    ("truths", "found", "words"),
    [
        ([], [], "0 of 0 images"),
        ([Boxes.of()], [Boxes.of()], "No mistake in 1 of 1 image"),
        ([Boxes.of()], [Boxes.of([A])], "A false alarm in 1 of the 1 image with no objects"),
        ([Boxes.of([A])], [Boxes.of()], "0 of 1 object found"),
        ([Boxes.of([A] * 101)], [Boxes.of([A] * 101)], "the best 202 detections"),
    ],
)
def test_edge_cases_are_put_into_words(report, truths, found, words):
    assert words in report(truths, found, ["a"])


def test_a_large_set_with_hundreds_of_classes_stays_small(report):
    truths = [Boxes.of([A], label) for label in range(300)]
    problems = [Problem("clipped", "a.txt", "a box was clipped")] * 5000
    page = report(truths, [Boxes.of([A], 0)] * 300, [f"c{i}" for i in range(300)], problems=problems)
    assert [len(rows(page, table)) for table in ("classes", "images", "confusion")] == [300, 200, 22]
    assert len(page) < 500_000


def test_confusion_counts_each_object_and_each_stray_detection_once():
    match = match_image(Boxes.of([A, B, C], [0, 0, 1]), Boxes.of([A, A, B], [0, 0, 1]), 0.5)
    confusion = confusion_matrix([match], ["a", "b", "unused"])
    assert confusion.names == ["a", "b", "background"]
    assert confusion.counts.tolist() == [[1, 1, 0], [0, 0, 1], [1, 0, 0]]


def test_confusion_of_many_classes_keeps_the_confused_ones_and_the_total():
    matches = [match_image(Boxes.of([A], c), Boxes.of([A], min(c, 48)), 0.5) for c in range(50)]
    confusion = confusion_matrix(matches, [str(c) for c in range(50)])
    assert confusion.names[-4:] == ["48", "49", "30 more", "background"]
    assert (confusion.counts[-3, -4], confusion.counts.sum()) == (1, 50)


def test_training_charts_group_by_prefix_and_pass_over_gaps():
    history = [
        {"step": 0, "seconds": 0, "loss/box": 5, "loss/class": float("nan")},
        {"step": 50, "seconds": 1, "loss/box": 2.5, "flat": 0},
        {"step": 100, "seconds": 2, "loss/box": 0, "loss/class": 1},
    ]
    loss, flat = training_charts(history)
    assert loss.lines == {"box": [[0, 0], [50, 50], [100, 100]], "class": [[100, 80]]}
    assert (loss.y_ticks[0], loss.y_ticks[-1]) == ((100, "0"), (0, "5"))
    assert flat.lines == {"flat": [[100, 100]]}
