import socket
from contextlib import ExitStack

import pytest
from ui.workbench import photos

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
