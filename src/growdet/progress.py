"""How long work tells a front end where it is."""

import warnings
from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    stage: str
    done: float  # share of the stage, from 0 to 1
    seconds_left: float | None = None  # of the whole command if it has a deadline, else of the stage


class Watcher:
    """Passes warnings to Python's own, and ignores the rest. A front end overrides what it shows."""

    def say(self, message: str) -> None:
        """A fact, in one line."""

    def warn(self, message: str) -> None:
        """Something that was skipped, repaired or is doubtful, in one line."""
        warnings.warn(message, stacklevel=2)

    def advance(self, progress: Progress) -> None:
        """Called often."""


class Follower(Watcher):
    """The watcher of every rank but 0 under torchrun. It shows nothing."""

    def warn(self, message: str) -> None:
        """Rank 0 has said it."""


SILENT = Watcher()
