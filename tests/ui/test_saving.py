"""No edit is lost, whatever happens between the page and the server. None of these tests needs a model."""

import resource
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect
from ui.hands import drag, name_it, press, saved

from growdet.api.workspace import Edit, Mark
from growdet.data.dataset import Dataset, Sample
from growdet.data.writing import write_dataset
from growdet.structures import Boxes, Target

BOX = 40, 30, 120, 110


@pytest.fixture
def served(serve):
    """The labels and the address of a folder with the classes nut and starfish, and a nut in its first photo."""
    workspace, address = serve()
    labels = workspace.labels
    labels.edit("0.jpg", Edit([Mark("first", labels.add_class("nut"), BOX)]))
    labels.add_class("starfish")
    return labels, address


def boxes(labels, photo="0.jpg"):
    names = {each.id: each.name for each in labels.classes()}
    return [(names[mark.label], *map(round, mark.box)) for mark in labels.record(photo).marks]


@contextmanager
def cut_off(page, pattern="**/api/**"):
    page.route(pattern, lambda route: route.abort())
    yield
    page.unroute(pattern)


def keys(page, *each):
    for key in each:
        page.keyboard.press(key)


def rename(page, name):
    keys(page, "F2")
    page.get_by_label("New name").fill(name)
    keys(page, "Enter")


def test_class_changes_and_undo_wait_for_the_server_and_outlive_a_reload(served, tab):
    labels, address = served
    page = tab(address)
    drag(page, 150, 30, 200, 90)
    page.get_by_label("Forget nut").click()
    saved(page)
    with cut_off(page, "**/api/change"):
        keys(page, "Control+z")
        expect(page.locator(".box")).to_have_count(2)
        rename(page, "hex nut")
        keys(page, "c")
        drag(page, 210, 30, 260, 90)
        name_it(page, "bolt")
        rename(page, "screw")
        page.reload()
        expect(page.locator("#saved")).to_have_text("Not saved")
        expect(page.locator(".box .name")).to_have_text(["hex nut", "hex nut", "screw"])
    saved(page)
    assert boxes(labels) == [("hex nut", *BOX), ("hex nut", 150, 30, 200, 90), ("screw", 210, 30, 260, 90)]


def test_undo_before_a_slow_reply_takes_back_the_last_change(served, tab):
    labels, address = served
    page, held = tab(address), []
    drag(page, 150, 30, 200, 90)
    saved(page)
    page.route("**/api/change", lambda route: held.append((route, route.fetch())), times=1)
    rename(page, "hex nut")
    keys(page, "Control+z")
    expect(page.locator("#saved")).to_have_text("Saving…")
    while not held:
        page.wait_for_timeout(10)
    held[0][0].abort()  # it was stored, and its reply is lost
    saved(page)
    assert boxes(labels) == [("nut", *BOX), ("nut", 150, 30, 200, 90)]


def test_two_tabs_change_one_box_and_each_undoes_only_its_own(served, tab):
    labels, address = served
    first, second = tab(address), tab(address)
    with cut_off(second):
        keys(first, "ArrowDown")
        drag(first, 80, 70, 90, 70)
        saved(first)
        keys(second, "ArrowDown", "2")
    saved(second)
    assert boxes(labels) == [("starfish", 50, 30, 130, 110)]
    press(first, "Control+z")
    assert boxes(labels) == [("starfish", *BOX)]

    press(first, "Control+Shift+z")
    labels.edit("0.jpg", Edit([Mark("first", 1, (1, 2, 30, 40))]))
    press(first, "Control+z")
    expect(first.locator("#toast")).to_contain_text("Another tab")
    assert boxes(labels) == [("starfish", 1, 2, 30, 40)]


def test_a_suggestion_that_two_tabs_accept_is_stored_once(serve, tab, monkeypatch):
    workspace, address = serve()
    labels = workspace.labels
    labels.add_class("nut")
    labels.add_class("bolt")
    monkeypatch.setattr(workspace, "suggestions", lambda names: dict.fromkeys(names, Boxes.of([BOX], 0, 0.9)))
    first, second = tab(address), tab(address)
    press(first, "h", "a", "Shift+A", "h")
    assert not boxes(labels)
    with cut_off(second):
        press(first, "2")
        keys(second, "a")
    saved(second)
    assert boxes(labels) == [("bolt", *BOX)]
    press(second, "Control+z")
    assert boxes(labels) == [("bolt", *BOX)]


def test_boxes_of_a_class_that_another_tab_forgot_come_back_with_it(served, tab):
    labels, address = served
    first, second = tab(address), tab(address)
    with cut_off(second):
        first.get_by_label("Forget nut").dblclick()
        saved(first)
        drag(second, 150, 30, 200, 90)
        keys(second, "d")
    saved(second)
    expect(second.locator("#toast")).to_contain_text("has been forgotten")
    assert [each.name for each in labels.classes()] == ["starfish"]
    first.reload()
    first.get_by_label("Restore nut").click()
    saved(first)
    assert boxes(labels) == [("nut", *BOX), ("nut", 150, 30, 200, 90)]


def test_only_a_photo_that_was_seen_can_be_marked_done(served, tab):
    labels, address = served
    page = tab(address)
    page.locator("#done").dblclick(delay=150)
    with cut_off(page, "**/api/picture?photo=2.jpg*"):
        press(page, "ArrowRight", "d")
        expect(page.locator("#done")).to_be_disabled()
    assert [name for name in labels.photos.paths if labels.record(name).done] == ["0.jpg"]
    expect(page.locator("#done")).to_be_enabled()


def test_a_refused_edit_is_not_called_saved(served, tab, folder):
    labels, address = served
    page = tab(address)
    (folder / "0.jpg").rename(folder / "0.away")
    with cut_off(page, "**/api/state"):
        drag(page, 150, 30, 200, 90)
        expect(page.locator("#alarm")).to_contain_text("0.jpg: it is no longer there")
        (folder / "0.away").rename(folder / "0.jpg")
        keys(page, "d")
        expect(page.locator("#alarm")).to_contain_text("2 edits refused")
    page.reload()
    expect(page.locator("#saved")).to_have_text("Not saved")
    assert not labels.record("0.jpg").done
    page.locator("#dismiss").click()
    saved(page)


def test_an_edit_waits_out_a_full_disk(served, tab):
    labels, address = served
    page, limits = tab(address), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))  # no file of this process can grow
    try:
        drag(page, 150, 30, 200, 90)
        expect(page.locator("#alarm")).to_contain_text("1 edit not saved: cannot use")
        assert len(boxes(labels)) == 1
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    saved(page)
    assert len(labels.store.records()["0.jpg"].marks) == 2


def test_a_model_labelled_set_keeps_its_restored_boxes_and_has_matches(serve, tab, folder, tmp_path):
    sample = Sample(folder / "0.jpg", 320, 240, Target(Boxes.of([BOX, (150, 30, 200, 90)])))
    write_dataset({"all": Dataset(["nut"], [sample])}, "coco", tmp_path / "set", model_labelled=True)
    shutil.rmtree(folder)
    (tmp_path / "set").rename(folder)
    page = tab(serve()[1])
    press(page, "x", "x")
    page.get_by_text("Restore 2 rejected").click()
    press(page, "m")
    expect(page.locator("#order-note")).to_contain_text("found in 1 photo")
    expect(page.locator(".box.draft")).to_have_count(2)


def test_choices_outlive_a_reload_and_new_photos_appear(served, tab, folder):
    labels, address = served
    page = tab(address)
    page.locator("#confidence").fill("0.62")
    keys(page, "c")
    drag(page, 150, 30, 200, 90)
    page.locator("#picker-name").fill("star")
    press(page, "Enter")
    expect(page.locator(".box.selected .name")).to_have_text("starfish")
    saved(page)
    with cut_off(page, "**/api/picture?photo=3.jpg*"):
        page.reload()
        expect(page.locator(".tile[title='3.jpg'] img")).to_be_hidden()
    expect(page.locator("#confidence-value")).to_have_text("62%")
    expect(page.locator("#classes [aria-current=true] .name")).to_have_text("starfish")
    shutil.copy(folder / "0.jpg", folder / "late.jpg")
    for photo in "3.jpg", "late.jpg":
        expect(page.locator(f".tile[title='{photo}'] img")).to_be_visible()
    assert len(labels.classes()) == 2
