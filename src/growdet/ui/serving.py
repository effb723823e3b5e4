"""Listening: the socket, the address to open, and a clean stop."""

import errno
import ipaddress
import secrets
import socket
import threading
import time
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager

from growdet.api.workspace import Workspace
from growdet.errors import GrowdetError, import_extra
from growdet.files import PathLike
from growdet.progress import SILENT, Watcher

PORT = 8765
HEAD_START_SECONDS = 1.0  # for the page to load before PyTorch does, which holds up every other thread


def _listen(host: str, port: int | None) -> socket.socket:
    if port is not None and not 0 <= port <= 65535:
        raise GrowdetError(f"--port is {port}, and must be from 0 to 65535")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, PORT if port is None else port), family=family)
    except OSError as error:
        if port is None and error.errno == errno.EADDRINUSE:
            return _listen(host, 0)
        raise GrowdetError(
            f"cannot listen on {host}: {error.strerror}; choose another --port or --host"
        ) from error
    # Connections inherit this. Without it, each reply's body waits 40 ms for its header to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@contextmanager
def running(workspace: Workspace, listener: socket.socket, host: str = "127.0.0.1") -> Iterator[str]:
    """Serve the page from a thread. Yields its address, which holds a token if it reaches beyond loopback."""
    import_extra("fastapi", "ui", "the web page")
    uvicorn = import_extra("uvicorn", "ui", "the web page")
    from growdet.ui.app import build_app
    from growdet.ui.guard import Guard

    bound, port = listener.getsockname()[:2]
    address = ipaddress.ip_address(bound)
    token = None if address.is_loopback else secrets.token_urlsafe(24)
    app = Guard(build_app(workspace), token, host)
    options = {"log_level": "warning", "ws": "none", "proxy_headers": False, "timeout_graceful_shutdown": 3}
    server = uvicorn.Server(uvicorn.Config(app, **options))
    thread = threading.Thread(target=server.run, args=[[listener]], name="growdet-ui", daemon=True)
    thread.start()
    name = socket.gethostname() if address.is_unspecified else f"[{host}]" if ":" in host else host
    try:
        yield f"http://{name}:{port}/" + (f"?token={token}" if token else "")
    finally:
        server.should_exit = True
        thread.join()


def serve(
    folder: PathLike,
    *,
    model: PathLike | None = None,
    port: int | None = None,
    host: str | None = None,
    browser: bool = True,
    device: str | None = None,
    precision: str | None = None,
    watcher: Watcher = SILENT,
) -> None:
    """Serve the page for `folder` until Ctrl-C."""
    host = host or "127.0.0.1"
    with (
        _listen(host, port) as listener,
        Workspace(folder, model, device=device, precision=precision, watcher=watcher) as workspace,
        running(workspace, listener, host) as address,
    ):
        watcher.say(f"{len(workspace.photos.paths)} photos. Edits are kept in {workspace.store.home}")
        watcher.say(f"Open {address} and press Ctrl-C here to stop.")
        if "token" in address:
            watcher.warn("anyone with that address can see and label the photos, and it is not encrypted")
        if browser:  # a text browser would hold the thread
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
        time.sleep(HEAD_START_SECONDS)
        workspace.load_model()
        threading.Event().wait()
