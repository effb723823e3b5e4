"""What a user does to the page."""

from playwright.sync_api import expect
from ui.workbench import SIZE

PATIENCE = 120_000  # milliseconds; only a failing test waits for so long


def drag(page, x1, y1, x2, y2):
    """In pixels of the photo."""
    expect(page.locator("#canvas")).to_be_visible()
    canvas = page.locator("#canvas").bounding_box()
    scale = canvas["width"] / SIZE[0]
    page.mouse.move(canvas["x"] + x1 * scale, canvas["y"] + y1 * scale)
    page.mouse.down()
    page.mouse.move(canvas["x"] + x2 * scale, canvas["y"] + y2 * scale, steps=2)
    page.mouse.up()


def name_it(page, name):
    page.locator("#picker-name").fill(name)
    page.keyboard.press("Enter")
    expect(page.locator(".box.selected .name")).to_have_text(name)
    expect(page.locator("#picker")).to_be_hidden()


def saved(page):
    expect(page.locator("#saved")).to_have_text("Saved")


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
    saved(page)
