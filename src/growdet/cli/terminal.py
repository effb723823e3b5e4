"""Progress, facts and warnings on standard error, which leaves standard output to the results."""

import sys
import time
from collections.abc import Sequence

from rich.console import Console
from rich.progress import BarColumn, TaskProgressColumn, TextColumn
from rich.progress import Progress as Bar
from rich.table import Table

from growdet.data.naming import plain_text
from growdet.progress import Progress, Watcher

LOG_SECONDS = 15  # between progress lines, where there is no terminal to redraw


def _console(stderr: bool) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def show(*lines: str) -> None:
    for line in lines:
        print(plain_text(line))


def show_table(heading: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    table = Table(box=None, pad_edge=False)
    for position, title in enumerate(heading):
        table.add_column(title, justify="right" if position else "left", overflow="fold")
    for row in rows:
        table.add_row(*(plain_text(str(cell)) for cell in row))
    _console(stderr=False).print(table)


class Terminal(Watcher):
    def __init__(self) -> None:
        self.console = _console(stderr=True)
        columns = (
            TextColumn("{task.description}"),
            BarColumn(),
            TaskProgressColumn(),
            TextColumn("{task.fields[left]}"),
        )
        self.bar = Bar(
            *columns, console=self.console, transient=True, redirect_stdout=False, refresh_per_second=4
        )
        self.task = self.bar.add_task("", total=1, left="")
        self.logged = time.monotonic()

    def __enter__(self) -> Terminal:
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()

    def clear(self) -> None:
        """Take the bar away, before results are printed."""
        if self.bar.live.is_started:
            self.bar.stop()

    def say(self, message: str) -> None:
        self.console.print(plain_text(message))

    def warn(self, message: str) -> None:
        self.console.print(f"warning: {plain_text(message)}", style="yellow")

    def advance(self, progress: Progress) -> None:
        seconds = progress.seconds_left
        left = "" if seconds is None else f"{int(seconds) // 60}:{int(seconds) % 60:02d} left"
        if sys.stderr.isatty():
            self.bar.start()
            self.bar.update(self.task, description=progress.stage, completed=progress.done, left=left)
        elif time.monotonic() - self.logged > LOG_SECONDS:
            self.logged = time.monotonic()
            self.say(f"{progress.stage}: {progress.done:.0%} {left}".rstrip())
