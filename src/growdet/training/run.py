"""A run: its folder, its clock, and its line to whoever is watching."""

import json
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from growdet.errors import Interrupted
from growdet.files import write_atomic
from growdet.models.detector import Detector
from growdet.models.device import Device
from growdet.models.file import save_detector
from growdet.models.locating import MODEL_FILE
from growdet.progress import Progress, Watcher
from growdet.training.team import Team

SETTINGS_FILE = "settings.json"
REPORT_FILE = "report.html"
PLAN_FILE = "plan.json"
CHECKPOINTS = "checkpoints"
LOG_FILE = "metrics.jsonl"


@dataclass
class Run:
    folder: Path
    device: Device
    seed: int
    watcher: Watcher
    stop: threading.Event  # set it to end the run at the next safe moment
    started: float  # by time.monotonic
    deadline: float | None  # of the whole command, if it has one
    resumed: bool = False
    team: Team = field(default_factory=Team)
    history: list[dict[str, float]] = field(default_factory=list)
    _warned: set[str] = field(default_factory=set)
    _stage: tuple[str, float, float] = ("", 0.0, 0.0)  # its name, and the time and share done when first seen

    def seconds_left(self) -> float | None:
        return None if self.deadline is None else max(0.0, self.deadline - time.monotonic())

    def until(self, share: float) -> float:
        """The moment when `share` of the time now left will have passed; never, with no deadline."""
        left = self.seconds_left()
        return math.inf if left is None else time.monotonic() + share * left

    def by(self, part: float) -> float:
        """The moment when `part` of the whole time will have passed; never, with no deadline."""
        return math.inf if self.deadline is None else self.started + part * (self.deadline - self.started)

    def share_until(self, moment: float) -> float:
        """The share of the time now left that lies before `moment`; 1, with no deadline."""
        left = self.seconds_left()
        return 1.0 if left is None else max(0.0, moment - time.monotonic()) / max(left, 1e-3)

    def turn(self, step: int) -> int:
        """The number of this process's batch at `step`, among the batches of all processes."""
        return step * self.team.size + self.team.rank

    def say(self, message: str) -> None:
        self.watcher.say(message)

    def warn(self, message: str) -> None:
        """Each message is shown once."""
        if message not in self._warned:
            self._warned.add(message)
            self.watcher.warn(message)

    def advance(self, stage: str, done: float) -> None:
        """Report progress. This is the safe moment at which a stop takes effect."""
        now = time.monotonic()
        if self._stage[0] != stage:
            self._stage = stage, now, done
        _, since, before = self._stage
        left = self.seconds_left()
        if left is None and done > before:
            left = (now - since) * (1 - done) / (done - before)
        self.watcher.advance(Progress(stage, min(done, 1.0), left))
        if self.stop.is_set():
            raise Interrupted(f"stopped; add --resume to the same command to go on with {self.folder}")

    def decide[T](self, name: str, choose: Callable[[], T], file: str = PLAN_FILE) -> T:
        """Make a choice once. It is kept as JSON, so that a resumed run and the whole team make the same one."""
        path = self.folder / file

        def read() -> dict[str, Any]:
            return json.loads(path.read_bytes()) if path.exists() else {}

        def keep(choice: T) -> dict[str, Any]:
            write_atomic(path, json.dumps(read() | {name: choice}) + "\n")
            return read()

        plan = self.team.agree(read)
        if name not in plan:
            choice = choose()
            plan = self.team.agree(lambda: keep(choice))
        return plan[name]

    def write_log(self) -> None:
        write_atomic(self.folder / LOG_FILE, "".join(json.dumps(row) + "\n" for row in self.history))

    def save(self, model: Detector, name: str = MODEL_FILE) -> None:
        if self.team.leads:
            save_detector(model, self.folder / name)

    @contextmanager
    def stopping_on_ctrl_c(self) -> Iterator[None]:
        """The first Ctrl-C waits for a safe moment; a second does not."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return

        def ask_to_stop(*_: object) -> None:
            self.stop.set()
            signal.signal(signal.SIGINT, signal.default_int_handler)

        previous = signal.signal(signal.SIGINT, ask_to_stop)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, previous)
