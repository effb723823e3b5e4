"""Long work in a thread of its own, which a front end can watch and cancel."""

import threading
import time
import traceback
from collections.abc import Callable
from typing import Literal

from growdet.errors import GrowdetError, Interrupted
from growdet.progress import Progress, Watcher

MOST_NOTES = 50


class Job(Watcher):
    def __init__(
        self, work: Callable[[Job], str], seconds: float, name: str, started: float | None = None
    ) -> None:
        """`work` reports to the job, heeds its `stop`, and returns a line about its result within `seconds`."""
        self.state: Literal["running", "finished", "cancelled", "failed"] = "running"
        self.progress = Progress("starting", 0.0)
        self.notes: list[str] = []
        self.outcome = ""
        self.stop = threading.Event()
        self.started, self.seconds, self.name = started or time.monotonic(), seconds, name
        self._committed, self._deciding = False, threading.Lock()
        self._thread = threading.Thread(target=self._run, args=[work], name="growdet-job", daemon=True)
        self._thread.start()

    def _run(self, work: Callable[[Job], str]) -> None:
        try:
            self.outcome, self.state = work(self), "finished"
        except Interrupted:
            self.state = "cancelled"
        except Exception as error:  # nobody is above this thread to tell the page
            self.outcome, self.state = str(error) or type(error).__name__, "failed"
            if not isinstance(error, GrowdetError | OSError):
                traceback.print_exc()

    @property
    def seconds_left(self) -> float:
        return max(0.0, self.started + self.seconds - time.monotonic())

    def warn(self, message: str) -> None:
        self.notes = [*self.notes, message][:MOST_NOTES]

    def advance(self, progress: Progress) -> None:
        self.progress = progress

    def commit(self) -> None:
        """For `work` to call before its result takes effect. A cancel comes either before this, or too late."""
        with self._deciding:
            if self.stop.is_set():
                raise Interrupted("cancelled")
            self._committed = True

    def cancel(self) -> bool:
        """False if it came too late."""
        with self._deciding:
            if not self._committed:
                self.stop.set()
            return self.stop.is_set()

    def wait(self) -> None:
        self._thread.join()
