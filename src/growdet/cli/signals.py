"""Ctrl-C and SIGTERM ask a command to save its work and stop. One that does not stop is killed."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from growdet.cli import watchdog

SECONDS_TO_STOP = 10
SECONDS_TO_STOP_TRAINING = 120  # it ends its step before it saves


@contextmanager
def sigterm_as_ctrl_c() -> Iterator[None]:
    def interrupt(_: int, frame: FrameType | None) -> None:
        handler = signal.getsignal(signal.SIGINT)  # a background job ignores Ctrl-C
        (handler if callable(handler) else signal.default_int_handler)(signal.SIGINT, frame)

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def start_watchdog(seconds: float) -> None:
    """For the rest of this process's life. Python's C handler writes to the pipe, with no need of the GIL."""
    reader, writer = os.pipe()
    command = [sys.executable, "-I", "-S", watchdog.__file__, str(os.getpid()), str(seconds)]
    subprocess.Popen(command, stdin=reader, stdout=subprocess.DEVNULL, start_new_session=True)
    os.close(reader)
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer)
