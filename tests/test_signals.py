"""Real signals to real commands."""

import signal
import subprocess
import sys
import time

import pytest

import growdet

# `info` is replaced by a verb that waits in C, for a lock that it holds itself, and keeps the GIL meanwhile.
STUCK = """
import ctypes, os, signal, sys
from growdet.cli import main, signals, verbs
def stuck(*_, **__):
    libc, mutex = ctypes.PyDLL(None), ctypes.create_string_buffer(64)
    libc.pthread_mutex_lock(mutex)
    print(flush=True)
    libc.pthread_mutex_lock(mutex)
verbs.run_info, signals.SECONDS_TO_STOP = stuck, float(os.environ["SECONDS"])
sys.exit(main())
"""
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


@pytest.mark.skipif(sys.platform != "linux", reason="it deadlocks a mutex of Linux")
@pytest.mark.parametrize(
    ("seconds", "sent"), [(0.2, [signal.SIGINT]), (0.2, [signal.SIGTERM]), (600, [signal.SIGINT] * 2)]
)
def test_a_signal_ends_a_command_that_is_stuck_in_native_code(monkeypatch, seconds, sent):
    monkeypatch.setenv("SECONDS", str(seconds))
    with subprocess.Popen([sys.executable, "-c", STUCK, "info", "base"], **PIPES) as process:
        try:
            process.stdout.readline()
            for number in sent:
                time.sleep(0.5)
                process.send_signal(number)
            assert "stopped by force" in process.communicate(timeout=60)[1]
        finally:
            process.kill()


def test_sigterm_saves_a_training_and_ends_it_quietly(parts, tmp_path):
    options = ["--model", "yolov9-t", "--from", "scratch", "--imgsz", "64", "--epochs", "100"]
    code = "from growdet.training import loop; loop.CHECKPOINT_SECONDS = 0; import growdet.__main__"
    command = [sys.executable, "-c", code, "train", parts, *options, "--out", tmp_path]
    with subprocess.Popen(command, **PIPES) as process:
        try:
            while process.poll() is None and not (tmp_path / "metrics.jsonl").exists():
                time.sleep(0.1)
            process.terminate()
            error = process.communicate(timeout=120)[1]
        finally:
            process.kill()
    assert process.returncode == 130 and "--resume" in error.splitlines()[-1], error
    assert growdet.load(tmp_path).classes == ["nut", "key"]


def test_the_quick_exit_keeps_the_code_the_output_and_the_exit_handlers(monkeypatch):
    code = """
import atexit, sys
from growdet.cli import main, verbs
class Slow:
    def __del__(self):
        print("torn down")
def verb(*_, **__):
    atexit.register(print, "handler")
    print("result")
    return 3
verbs.run_info, slow = verb, Slow()
sys.exit(main())
"""
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    done = subprocess.run([sys.executable, "-c", code, "info", "base"], **PIPES)
    assert (done.returncode, done.stdout, done.stderr) == (3, "result\nhandler\n", "")
