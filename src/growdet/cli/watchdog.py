"""A program that kills its parent if that does not end in time after a signal.

It is a process of its own because a thread could not run while native code holds the GIL. Its arguments are the
parent's id and the seconds allowed. Its input gets a byte for each signal, and closes when the parent ends.
"""

import os
import signal
import sys
import threading

SIGNALS = signal.SIGINT, signal.SIGTERM
SECONDS_AFTER_REPEAT = 3


def kill(process: int) -> None:
    try:
        os.write(2, b"stopped by force, since it did not end in time\n")
    finally:
        os.kill(process, signal.SIGTERM if sys.platform == "win32" else signal.SIGKILL)


def watch(process: int, seconds: float) -> None:
    for number in SIGNALS:  # a service manager signals every process
        signal.signal(number, signal.SIG_IGN)
    while received := os.read(0, 1):
        if received[0] in SIGNALS:
            timer = threading.Timer(seconds, kill, [process])
            timer.daemon = True
            timer.start()
            seconds = SECONDS_AFTER_REPEAT


if __name__ == "__main__":
    watch(int(sys.argv[1]), float(sys.argv[2]))
