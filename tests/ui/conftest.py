import shutil
import socket
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright
from ui.hands import PATIENCE
from ui.workbench import photos, small_work  # noqa: F401

from growdet.api.workspace import Workspace
from growdet.ui.serving import running


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "photos"


@pytest.fixture
def truth(folder):
    return photos(folder)


@pytest.fixture
def serve(folder, truth):
    """Start a real server on a free port. Returns its workspace, with no model loaded, and its address."""
    with ExitStack() as stack:

        def start(host="127.0.0.1"):
            workspace = stack.enter_context(Workspace(folder))
            listener = stack.enter_context(socket.create_server((host, 0)))
            return workspace, stack.enter_context(running(workspace, listener, host))

        yield start


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if not program:
        pytest.skip("Chromium is not installed")
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])


@pytest.fixture
def tab(browser):
    """Open an address in a new tab. No tab may throw, raise an alert, or ask another server for anything."""
    context, faults = browser.new_context(viewport={"width": 1280, "height": 760}), []
    context.set_default_timeout(PATIENCE)

    def answer(dialog):
        if dialog.type != "beforeunload":
            faults.append(dialog.message)
        dialog.accept()

    def open_tab(address):
        page, server = context.new_page(), address.partition("#")[0]
        page.on("pageerror", faults.append)
        page.on("dialog", answer)
        page.on("request", lambda request: request.url.startswith(server) or faults.append(request.url))
        page.goto(address)
        expect(page.locator("#photo")).to_be_visible()
        return page

    yield open_tab
    context.close()
    assert not faults
