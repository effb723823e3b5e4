"""The command line: parse, call the API, show. Nothing heavy loads until a verb runs."""

import atexit
import gc
import io
import os
import sys
import time
from collections.abc import Sequence
from contextlib import suppress

from growdet.cli import signals
from growdet.cli.parser import build_parser
from growdet.errors import GrowdetError, Interrupted, naming_train_extra

INTERRUPTED = 130  # the shell's own code for Ctrl-C
TRAINING_VERBS = "train", "learn", "distill", "demo", "ui"


def main(arguments: Sequence[str] | None = None) -> int:
    """With no `arguments`, this process is the command: it is killed if it outlasts a signal, and exits quickly."""
    if arguments is not None:
        return _run(arguments)
    codes: list[int] = []
    atexit.register(_skip_teardown, codes)  # before any library's handler, so that it runs after them
    codes.append(_run(None))
    return codes[0]


def _skip_teardown(codes: list[int]) -> None:
    """Exit without freeing PyTorch's objects one by one, which is slow. `codes` is empty after a crash."""
    if codes:
        with suppress(OSError):  # Python then reports the failed flush itself
            for stream in filter(None, (sys.stdout, sys.stderr)):
                stream.flush()
            os._exit(codes[0])


def _run(arguments: Sequence[str] | None) -> int:
    started = time.monotonic()
    options = vars(build_parser().parse_args(arguments))
    verb = options.pop("verb")
    if "minutes" in options:
        options["started"] = started
    # A console that cannot show a class's name must not stop a verb.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Collecting among the libraries' long-lived objects, as they load, slows every command.
    gc.set_threshold(100_000)
    try:
        if arguments is None:
            signals.start_watchdog(
                signals.SECONDS_TO_STOP_TRAINING if verb in TRAINING_VERBS else signals.SECONDS_TO_STOP
            )
        from growdet.cli import verbs
        from growdet.cli.terminal import Terminal

        with signals.sigterm_as_ctrl_c(), naming_train_extra(verb), Terminal() as terminal:
            return getattr(verbs, f"run_{verb}")(terminal, **options) or 0
    except KeyboardInterrupt:
        return _fail("stopped", INTERRUPTED)
    except Interrupted as error:
        return _fail(str(error), INTERRUPTED)
    except BrokenPipeError:  # the reader, such as `head`, has all that it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (GrowdetError, OSError) as error:
        return _fail(f"error: {error}", 1)


def _fail(message: str, code: int) -> int:
    from growdet.data.naming import plain_text

    print(plain_text(message), file=sys.stderr)
    return code
