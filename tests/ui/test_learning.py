"""What the page shows of a model that learns by itself."""

import re

import pytest
from playwright.sync_api import expect
from ui.hands import press, saved
from ui.workbench import finish

from growdet.api.workspace import Edit
from growdet.structures import Boxes
from growdet.workspace.marks import Finding
from growdet.workspace.trials import AUDIT

pytestmark = pytest.mark.usefixtures("small_work")


@pytest.mark.slow
def test_a_done_photo_starts_a_round_and_the_panel_shows_the_estimate(serve, tab, truth):
    workspace, address = serve()
    for name in list(truth)[:4]:
        finish(workspace, name, truth[name])
    finish(workspace, "0.jpg", {"speck": [[2, 2, 20, 20]]})
    finish(workspace, "1.jpg", {"speck": [[298, 2, 318, 20]]})
    workspace.labels.edit("3.jpg", Edit(done=False))
    workspace.load_model()
    workspace.learn(0).wait()
    page = tab(address + "#3.jpg")
    expect(page.locator("#estimate-facts")).to_contain_text("In 3 unseen photos")
    expect(page.locator("#ap50")).to_have_text(str(round(100 * workspace.estimate.ap50)))

    press(page, "d")
    expect(page.locator("#learning-state")).to_have_text("Learning…")
    expect(page.locator("#growth")).to_contain_text("at 4 photos")
    expect(page.locator("#ap50-range")).to_have_text(re.compile(r"likely \d+ to \d+"))
    expect(page.locator("#advice")).to_contain_text(re.compile("weakest class is .speck.: .* Label more"))
    expect(page.locator("#learning-state")).to_be_empty()
    assert "3.jpg" in workspace.history.challenger("base").photos

    page.get_by_label("Learn after each done photo").uncheck()
    press(page, "ArrowLeft")
    expect(page.locator("#photo-name")).to_have_text("3.jpg")
    while workspace.learns_by_itself:
        page.wait_for_timeout(20)
    page.reload()
    expect(page.locator("#ap50")).to_be_visible()
    expect(page.get_by_label("Learn after each done photo")).not_to_be_checked()


def test_each_suspect_is_fixed_or_left_with_one_key(serve, tab, truth):
    workspace, address = serve()
    workspace.learns_by_itself = False
    nut, bolt, loose = (10, 10, 60, 60), (100, 100, 150, 150), (100, 100, 190, 170)
    drawn = [
        {"nut": [nut], "bolt": [bolt]},
        {"bolt": [nut, bolt]},
        {"nut": [nut]},
        {"nut": [nut], "bolt": [loose]},
        {"bolt": [bolt]},
    ]
    for name, boxes in zip(truth, drawn, strict=True):
        finish(workspace, name, boxes)
    found = Finding(Boxes.of([nut, bolt], [0, 1], 0.95), [0, 1])
    workspace.store.put_findings(AUDIT, dict.fromkeys(truth, found))
    workspace.load_model()
    page = tab(address)

    def boxes(name):
        return sorted((mark.label, mark.box) for mark in workspace.labels.record(name).having("confirmed"))

    press(page, "l")
    expect(page.locator("#order-note")).to_contain_text("4 suspects in 5 tested photos")
    for name in [fix.photo for fix in workspace.suspects()[0]]:
        expect(page.locator("#photo-name")).to_have_text(name)
        expect(page.locator(".box.suspect.focused")).to_be_visible()
        press(page, "x" if name == "4.jpg" else "a")
    expect(page.locator(".box.suspect")).to_have_count(0)
    assert [boxes(name) for name in truth] == [[(0, nut), (1, bolt)]] * 4 + [[(1, bolt)]]
    assert {mark.id for mark in workspace.labels.record("1.jpg").marks} == {"bolt 0", "bolt 1"}
    assert len(workspace.labels.done()) == 5 and not workspace.suspects()[0]

    page.keyboard.press("Control+z")
    saved(page)
    expect(page.locator(".box.suspect")).to_have_count(1)
