"""How long work tells a front end where it is."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    stage: str
    done: float  # share of the stage, from 0 to 1
    seconds_left: float | None = None  # of the whole command if it has a deadline, else of the stage


class Watcher:
    """Ignores everything. A front end overrides what it wants to show."""

    def say(self, message: str) -> None:
        """A fact or a warning, in one line."""

    def advance(self, progress: Progress) -> None:
        """Called often."""
