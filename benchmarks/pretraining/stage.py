"""What the stages of pretraining share: their arguments, their views and their run folder."""

import argparse
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.pretraining.corpus import read_corpus
from benchmarks.pretraining.store import Store
from benchmarks.pretraining.views import SIDE, Views
from growdet.cli.terminal import Terminal
from growdet.models.detector import Detector
from growdet.models.device import Device
from growdet.training.loop import Loop, Method, Schedule
from growdet.training.plan import Plan
from growdet.training.run import Run


@dataclass(frozen=True)
class Stage:
    arguments: argparse.Namespace
    views: Views
    run: Run

    def store(self, model: Detector) -> Store:
        return Store(self.arguments.run / "views", self.views, model, self.run.device)

    def fit(self, method: Method, rate: float, steps: int | None = None) -> Detector:
        return Loop(method, Schedule(rate, steps or self.arguments.steps), self.run).fit()


@contextmanager
def open_stage(description: str | None, name: str, side: int = SIDE, **counts: int) -> Iterator[Stage]:
    """Each of `counts` is an option, with its default."""
    parser = argparse.ArgumentParser(
        description=description,
        epilog="A run that is stopped goes on from its last checkpoint. An encoded view takes 1.3 MB of disk.",
        formatter_class=argparse.RawTextHelpFormatter,
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("clones", type=Path, help="holds each repository of sources.csv at owner/name")
    parser.add_argument("--run", type=Path, default=Path("runs/base"))
    for option, default in counts.items():
        parser.add_argument(f"--{option.replace('_', '-')}", type=int, default=default)
    arguments = parser.parse_args()
    views = Views(read_corpus(arguments.data, arguments.clones, arguments.run / "corpus.pickle"), side)
    with Terminal() as terminal:
        plan = Plan(time.monotonic())
        yield Stage(
            arguments, views, Run(arguments.run / name, Device.choose(), 0, terminal, threading.Event(), plan)
        )
