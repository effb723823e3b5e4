"""A run: its folder, its plan, and its line to whoever is watching."""

import json
import signal
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from growdet.errors import GrowdetError, Interrupted
from growdet.files import write_atomic
from growdet.models.detector import Detector
from growdet.models.device import Device
from growdet.models.file import save_detector
from growdet.models.locating import MODEL_FILE
from growdet.progress import Progress, Watcher
from growdet.training.plan import Plan
from growdet.training.process_group import ProcessGroup

SETTINGS_FILE = "settings.json"
REPORT_FILE = "report.html"
PLAN_FILE = "plan.json"
CHECKPOINTS = "checkpoints"
LOG_FILE = "metrics.jsonl"


def read_rows(path: Path) -> list[dict[str, Any]]:
    """The objects of a run's file, one a line. A missing file has none."""
    try:
        return (
            [dict(json.loads(line)) for line in path.read_bytes().splitlines() or [b""]]
            if path.exists()
            else []
        )
    except (ValueError, TypeError) as error:
        raise GrowdetError(
            f"{path} is damaged, so the run cannot go on: start again with --overwrite"
        ) from error


@dataclass
class Run:
    folder: Path
    device: Device
    seed: int
    watcher: Watcher
    stop: threading.Event  # set it to end the run at the next safe moment
    plan: Plan
    resumed: bool = False
    overwrites: bool = False
    group: ProcessGroup = field(default_factory=ProcessGroup)
    history: list[dict[str, float]] = field(default_factory=list)
    held: ExitStack = field(default_factory=ExitStack)  # what is let go when the run ends
    _warned: set[str] = field(default_factory=set)
    _stage: tuple[str, float, float] = ("", 0.0, 0.0)  # its name, and the time and share done when first seen

    @property
    def has_checkpoints(self) -> bool:
        return any((self.folder / CHECKPOINTS).glob("*.safetensors"))

    def turn(self, step: int) -> int:
        """The number of this process's batch at `step`, among the batches of all processes."""
        return step * self.group.size + self.group.rank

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
        left = self.plan.seconds_left
        if left is None and done > before:
            left = (now - since) * (1 - done) / (done - before)
        self.watcher.advance(Progress(stage, min(done, 1.0), left))
        if self.stop.is_set():
            raise Interrupted(f"stopped; add --resume to the same command to go on with {self.folder}")

    def decide[T](self, name: str, choose: Callable[[], T], file: str = PLAN_FILE) -> T:
        """Make a choice once. It is kept as JSON, so that a resumed run and the whole group make the same one."""
        path = self.folder / file

        def read() -> dict[str, Any]:
            return next(iter(read_rows(path)), {})

        def keep(choice: T) -> dict[str, Any]:
            write_atomic(path, json.dumps(read() | {name: choice}) + "\n")
            return read()

        plan = self.group.agree(read)
        if name not in plan:
            choice = choose()
            plan = self.group.agree(lambda: keep(choice))
        return plan[name]

    def write_log(self) -> None:
        if self.history:
            write_atomic(self.folder / LOG_FILE, "".join(json.dumps(row) + "\n" for row in self.history))

    def save(self, model: Detector, name: str = MODEL_FILE) -> None:
        if self.group.is_rank_zero:
            save_detector(model, self.folder / name)

    def __enter__(self) -> Self:
        """The first Ctrl-C then waits for a safe moment; a second does not."""

        def ask_to_stop(*_: object) -> None:
            self.stop.set()
            signal.signal(signal.SIGINT, signal.default_int_handler)

        if threading.current_thread() is threading.main_thread():
            self.held.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, ask_to_stop))
        return self

    def __exit__(self, *_: object) -> None:
        self.held.close()
