"""The page, in a real browser."""

import json
import re
import signal
import subprocess
import sys
import zipfile
from contextlib import contextmanager
from urllib.parse import urlsplit

import numpy as np
import pytest
from label_files import put
from playwright.sync_api import expect
from ui.hands import PATIENCE, drag, name_it, press, saved
from ui.workbench import fingerprint, finish, photos

import growdet
from growdet.data.reading import read_dataset
from growdet.structures import box_iou


def download(page, what, folder):
    with page.expect_download() as event:
        page.locator(f"[data-what={what}]").click()
    event.value.save_as(path := folder / event.value.suggested_filename)
    return path


@pytest.mark.usefixtures("small_work")
def test_from_bare_photos_to_a_model_and_a_data_set(serve, tab, folder, truth, tmp_path):
    before = fingerprint(folder)
    workspace, address = serve()
    workspace.load_model()
    workspace.learns_by_itself = False
    page, record = tab(address), workspace.labels.record
    drag(page, *truth["0.jpg"]["gear"][0])
    name_it(page, "gear")
    for photo in "1.jpg", "2.jpg":
        expect(page.locator(f".tile[title='{photo}'] rect.open").first).to_be_attached()

    press(page, "ArrowRight")
    expect(page.locator("#photo-name")).to_have_text("1.jpg")
    expect(page.locator(".box.suggested.focused")).to_have_css("outline-style", "dashed")
    press(page, "a")
    expect(page.locator(".box.confirmed")).to_have_css("outline-style", "none")
    (accepted,) = record("1.jpg").marks
    assert box_iou(np.array([accepted.box]), np.array(truth["1.jpg"]["gear"])).max() > 0.5

    press(page, "d")
    expect(page.locator("#photo-name")).to_have_text("2.jpg")
    expect(page.locator("#done-count")).to_have_text("1 of 5 done")
    page.locator("#confidence").fill("0.95")
    expect(page.locator(".box.suggested")).to_have_count(0)
    page.locator("#confidence").fill("0.2")
    expect(page.locator(".box.focused")).to_be_visible()
    press(page, "x")
    assert [mark.state for mark in record("2.jpg").marks] == ["rejected"]
    page.get_by_text("Restore 1 rejected").click()
    saved(page)
    assert not record("2.jpg").marks

    workspace.wait()
    press(page, "w")
    expect(page.locator(".badge.rank")).to_have_count(4)
    expect(page.locator("#photo-name")).to_have_text(workspace.what_next()[0])
    press(page, "m")
    expect(page.locator("#order-note")).to_contain_text("“gear” is found in")

    page.locator("#confidence").fill("0.95")
    expect(page.locator("#order-note")).to_contain_text("in 0 photos")
    page.locator("#confidence").fill("0.2")

    page.set_viewport_size({"width": 960, "height": 600})
    with pytest.MonkeyPatch.context() as patch:  # this one runs until it is cancelled
        patch.setattr(
            workspace, "run_training", lambda *_, watcher, stop, **__: stop.wait() and watcher.commit()
        )
        press(page, "t", "Enter")
        expect(page.locator("#training-bar")).to_be_in_viewport()
        expect(page.locator("#training-left")).to_contain_text("left")
        page.locator("#cancel-train").click()
        expect(page.locator("#training-stage")).to_have_text("Training cancelled")
    page.locator("#open-train").click()
    page.locator("#minutes :checked").evaluate("choice => choice.value = 0.1")
    page.locator("#start-train").click()
    expect(page.locator("#training-outcome")).to_contain_text("Trained on 1 done photo. There are too few")
    page.locator("#models summary").click()
    page.get_by_role("button", name="Use", exact=True).click()
    expect(page.locator("#models li", has_text="In use")).to_contain_text("Trained on 1 photo")

    press(page, "s")
    model = growdet.load(download(page, "model", tmp_path))
    assert model.card.threshold == 0.2
    assert model.classes == ["gear"] and "train" in [step["verb"] for step in model.card.lineage]
    assert growdet.load(download(page, "onnx", tmp_path)).classes == ["gear"]
    assert "<html" in download(page, "report", tmp_path).read_text()
    labels = download(page, "labels", tmp_path)
    assert "annotations.json" in zipfile.ZipFile(labels).namelist()
    (sample,) = read_dataset(labels).samples
    np.testing.assert_allclose(sample.boxes.xyxy, [accepted.box], atol=0.01)
    page.keyboard.press("Escape")
    page.get_by_role("button", name="Use", exact=True).click()
    expect(page.locator("#models li", has_text="In use")).to_contain_text("base")
    assert fingerprint(folder) == before


def test_boxes_download_as_model_labelled_polygons(serve, tab, truth, tmp_path):
    workspace, address = serve()
    finish(workspace, "0.jpg", {"gear": truth["0.jpg"]["gear"]})
    page = tab(address)
    press(page, "s")
    page.locator("#format").select_option("coco polygons")
    text = zipfile.ZipFile(download(page, "labels", tmp_path)).read("annotations.json")
    assert b"model-labelled" in text.lower()
    for annotation, box in zip(json.loads(text)["annotations"], truth["0.jpg"]["gear"], strict=True):
        points = np.concatenate(annotation["segmentation"]).reshape(-1, 2)
        assert len(points) > 8
        np.testing.assert_allclose([*points.min(0), *points.max(0)], box, atol=5)


def test_boxes_are_edited_by_pointer_and_by_keys(serve, tab):
    workspace, address = serve()
    page = tab(address)

    def boxes():
        saved(page)
        return [[mark.label, *np.round(mark.box)] for mark in workspace.labels.record("0.jpg").marks]

    drag(page, 100, 90, 40, 30)
    name_it(page, "nut")
    assert boxes() == [[0, 40, 30, 100, 90]]
    drag(page, 70, 60, 80, 80)
    assert boxes() == [[0, 50, 50, 110, 110]]
    drag(page, 56, 56, 70, 70)  # inside the selected box
    assert boxes() == [[0, 50, 50, 110, 110], [0, 56, 56, 70, 70]]
    press(page, "Delete", "ArrowDown")
    drag(page, 110, 110, 150, 130)
    assert boxes() == [[0, 50, 50, 150, 130]]
    press(page, "r")
    name_it(page, "bolt")
    assert boxes() == [[1, 50, 50, 150, 130]]
    press(page, "1", "Delete")
    assert boxes() == []
    press(page, "Control+z")
    assert boxes() == [[0, 50, 50, 150, 130]]
    press(page, *["Control+z"] * 6, "Control+Shift+z")
    assert boxes() == [[0, 50, 50, 110, 110]]

    press(page, "Escape", "ArrowDown", "Shift+ArrowRight", "Alt+Shift+ArrowDown")
    ((_, x1, y1, x2, y2),) = boxes()
    assert x1 > 50 and x2 - x1 == 60 and y1 == 50 and y2 > 110

    width = page.locator("#canvas").bounding_box()["width"]
    press(page, "Delete", "+", "+")
    assert page.locator("#canvas").bounding_box()["width"] == pytest.approx(2.25 * width, abs=1)
    drag(page, 140, 100, 180, 130)
    assert boxes() == [[0, 140, 100, 180, 130]]
    press(page, "0", "b")
    assert len(boxes()) == 2

    press(page, "F2")
    page.get_by_label("New name").fill("hex nut")
    press(page, "Enter")
    expect(page.locator(".box .name")).to_have_text(["hex nut"] * 2)
    expect(page.locator("#classes img")).to_have_count(2)
    page.get_by_label("Forget hex nut").click()
    expect(page.locator("#toast")).to_contain_text("Forgot")
    expect(page.locator(".box")).to_have_count(0)
    press(page, "Control+z")
    expect(page.locator(".box")).to_have_count(2)


def test_names_stay_text_and_a_bad_photo_gets_its_reason(serve, tab, folder):
    markup, name = "<img src=x onerror=alert(1)>#%.jpg", "<script>alert(1)</script>"
    put(folder / markup, "no image")
    page = tab(serve()[1])
    drag(page, 40, 30, 100, 90)
    name_it(page, name)
    expect(page.locator("#classes .name")).to_have_text(name)
    page.locator(".tile", has_text="it is empty, damaged or not an image").click()
    saved(page)
    page.reload()
    expect(page.locator("#photo-name")).to_have_text(markup)
    expect(page.locator("#fault")).to_contain_text("it is empty, damaged or not an image")
    expect(page.locator("#done")).to_be_disabled()
    assert page.locator("script").count() == 1

    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_a_large_folder_shows_only_the_tiles_in_sight(serve, tab, folder):
    for index in range(2000):
        (folder / f"copy{index:04}.jpg").hardlink_to(folder / "0.jpg")
    page = tab(serve()[1])
    page.locator("#scroller").evaluate("list => list.scrollTop = list.scrollHeight")
    page.get_by_title("copy1999.jpg").click()
    expect(page.locator("#photo-name")).to_have_text("copy1999.jpg")
    assert page.locator(".tile").count() < 40


@contextmanager
def command(folder, port):
    """`growdet ui` in a process of its own, and its address."""
    words = [sys.executable, "-m", "growdet", "ui", folder, "--no-browser", "--port", str(port)]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield (
                process,
                next(found[0] for line in process.stderr if (found := re.search(r"http://\S+", line))),
            )
        finally:
            process.kill()


def test_edits_survive_a_second_tab_a_killed_server_and_a_reload(tab, folder):
    photos(folder, 1)
    with command(folder, 0) as (process, address):
        assert urlsplit(address).hostname == "127.0.0.1"
        first, second = tab(address), tab(address)
        drag(first, 10, 10, 40, 40)
        name_it(first, "nut")
        expect(second.locator(".box.confirmed")).to_have_count(1)
        drag(second, 50, 10, 80, 40)
        drag(first, 90, 10, 120, 40)
        for page in first, second:
            expect(page.locator(".box.confirmed")).to_have_count(3)
            saved(page)
        second.close()
        drag(first, 130, 10, 160, 40)
        saved(first)

    drag(first, 170, 10, 200, 40)
    expect(first.locator("#saved")).to_have_text("Not saved")
    expect(first.locator("#alarm")).to_contain_text("1 edit not saved")
    with command(folder, urlsplit(address).port) as (process, _):
        saved(first)
        first.reload()
        expect(first.locator(".box.confirmed")).to_have_count(5)
        expect(first.locator("#reading")).to_be_empty()
        process.send_signal(signal.SIGINT)
        assert (process.wait(PATIENCE / 1000), process.stderr.read()) == (130, "stopped\n")
