"""The plan of a run: its phases in order, and the time that each may take. Every share of the clock is here."""

import math
import time
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import accumulate
from typing import NamedTuple


class Phase(Enum):
    LABELS = auto()
    POOL = auto()
    ALL_LABELS = auto()  # the images that were held out as a test rejoin
    GENERATOR = auto()
    MEMORY = auto()
    BALANCING = auto()
    COMPARING = auto()
    SCORING = auto()


class Stage(NamedTuple):
    """The first part of a phase."""

    phase: Phase
    share: float = 1.0  # of the time that is left in the phase
    work: float = 1.0  # with no deadline, as a multiple of the usual work of training


TEACHER_LABELLING = Stage(Phase.LABELS, 0.3)
MEMORY_ENCODING = Stage(Phase.LABELS, 0.25, 0.2)
ENCODING = Stage(Phase.LABELS, 0.5, 0.5)
TRAINING = Stage(Phase.LABELS)
POOL_DRAW = Stage(Phase.POOL, 0.12)
POOL_ENCODING = Stage(Phase.POOL, 0.6, 2.0)
POOL_TRAINING = Stage(Phase.POOL, 0.98)  # the rest is for scoring it
HELD_SCORING = Stage(Phase.ALL_LABELS, 0.4)
HELD_ENCODING = Stage(Phase.ALL_LABELS, 0.4, 0.1)
ALL_LABELS_TRAINING = Stage(Phase.ALL_LABELS, work=0.15)
GENERATOR_TRAINING = Stage(Phase.GENERATOR, work=0.5)
HERDING = Stage(Phase.MEMORY)
BALANCING = Stage(Phase.BALANCING, work=0.2)
COMPARING = Stage(Phase.COMPARING, 0.5)  # the earlier model; the new one then sees the same images
SCORING = Stage(Phase.SCORING, 0.85)  # the rest is for the report

# Of the whole time, for the phases that a run may have. The labels take what is left.
SHARES = {Phase.ALL_LABELS: 0.08, Phase.GENERATOR: 0.27, Phase.BALANCING: 0.08, Phase.COMPARING: 0.04}
SCORING_SHARES = {True: 0.08, False: 0.03}  # by whether scoring must encode its images
REPORT_SECONDS, MOST_FINISHING = 2.0, 0.3
LEAST_ALONE, MOST_ALONE = 0.15, 0.65  # of the time for the labels and the pool together


@dataclass(frozen=True)
class Folds:
    """Cross-validation, as shares of the time or work that encoding leaves."""

    training: float
    scoring: float

    def stages(self, index: int, count: int) -> tuple[Stage, Stage]:
        """To train one fold, and to score it. Each of the `count` folds gets the same time."""
        left = count - index * (self.training + self.scoring)
        training = Stage(Phase.LABELS, self.training / left, self.training / count)
        return training, Stage(Phase.LABELS, self.scoring / (left - self.training))


RUN_FOLDS, AUDIT_FOLDS = Folds(0.5, 0.2), Folds(0.6, 0.4)
TRAINING_AFTER_FOLDS = Stage(Phase.LABELS, work=1 - RUN_FOLDS.training)


@dataclass(frozen=True)
class Budget:
    """What one stage may spend."""

    until: float = math.inf  # by time.monotonic
    work: float = 1.0

    @property
    def seconds(self) -> float | None:
        """That are left; None with no deadline."""
        return None if self.until == math.inf else max(0.0, self.until - time.monotonic())

    @property
    def spent(self) -> bool:
        return time.monotonic() > self.until


@dataclass
class Plan:
    started: float  # by time.monotonic; a resumed run counts the time that it has spent
    seconds: float | None = None  # of the whole command, if it has a deadline
    ends: dict[Phase, float] = field(default_factory=lambda: dict.fromkeys(Phase, 1.0))  # as shares of it

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.started

    @property
    def seconds_left(self) -> float | None:
        return None if self.seconds is None else max(0.0, self.seconds - self.elapsed)

    def budget(self, stage: Stage) -> Budget:
        """Time that earlier phases did not use goes to this one."""
        if self.seconds is None:
            return Budget(work=stage.work)
        now, end = time.monotonic(), self.started + self.ends[stage.phase] * self.seconds
        return Budget(now + stage.share * max(0.0, end - now), stage.work)

    def labels_share(self, useful_seconds: float) -> float:
        """Beside a pool. It cannot make up for labels that there was no time to learn, so they come first."""
        return min(max(useful_seconds / max(self.seconds_left or math.inf, 1), LEAST_ALONE), MOST_ALONE)

    def lay_out(
        self,
        optional: set[Phase],
        *,
        memory_seconds: float,
        encodes_to_score: bool,
        labels_share: float = 1.0,
    ) -> None:
        """Share the time among the usual phases and the `optional` ones."""
        if self.seconds is None:
            return
        finishing = {
            Phase.MEMORY: memory_seconds / self.seconds,
            Phase.SCORING: REPORT_SECONDS / self.seconds + SCORING_SHARES[encodes_to_score],
        }
        squeeze = min(1.0, MOST_FINISHING / sum(finishing.values()))
        shares = {phase: SHARES[phase] for phase in optional} | {p: squeeze * s for p, s in finishing.items()}
        rest = 1 - sum(shares.values())
        shares |= {Phase.LABELS: rest * labels_share, Phase.POOL: rest * (1 - labels_share)}
        self.ends = dict(zip(Phase, accumulate(shares.get(phase, 0.0) for phase in Phase), strict=True))
