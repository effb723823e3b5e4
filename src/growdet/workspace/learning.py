"""A folder whose model learns: by itself in rounds of seconds, and for minutes on request.

The model in use is the champion. The newest one is the challenger, which takes over only if it tests better.
"""

import math
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from growdet.data.dataset import Sample
from growdet.errors import GrowdetError, Interrupted
from growdet.inference.stored import open_model
from growdet.models.estimate import Estimate
from growdet.models.locating import MODEL_FILE, locate
from growdet.workspace.folder import LabelledFolder
from growdet.workspace.job import Job
from growdet.workspace.training import RoundSet, TrainingSet
from growdet.workspace.version import ModelVersion

if TYPE_CHECKING:
    from growdet.evaluation.advice import Advice
    from growdet.workspace.assistant import Assistant
    from growdet.workspace.online import OnlineTrainer
    from growdet.workspace.suspects import Fix
    from growdet.workspace.trials import Trials, Verdict

ROUND_SECONDS = 10.0
FINISH_SHARE = 0.08  # of a round, for storing and testing its model
MOST_FINISH_SECONDS = 3.0  # a training keeps the same share, up to this
READ_AHEAD_SHARE = 0.15  # of a training, at most, for reading the photos that test the model in use


class LearningFolder(LabelledFolder, ABC):
    training: Job | None = None  # the latest `train` or `audit`
    learning: Job | None = None  # the latest `learn`
    estimate: Estimate | None = None  # of the model in use, as of the latest job
    advice: Advice | None = None  # from its mistakes in the photos that tested it here
    _challenger: Assistant | None = None
    _trainer: OnlineTrainer | None = None
    _learnt: tuple[int, frozenset[str]] | None = None  # the revision and the done photos at the last `learn`
    _tested: object = None  # `_test_basis` at the last test
    _closing = False

    @abstractmethod
    def run_training(self, start: str, **options: Any) -> None:
        """The verb `train` from `base`, and `learn` from any other model."""

    @abstractmethod
    def memory_of(self, start: str) -> Sequence[Sample]:
        """The images that a model's run remembers, numbered by the model's classes."""

    def _trials(self, job: Job | None = None) -> Trials:
        from growdet.workspace.trials import Trials

        return Trials(self.labels, job.stop if job else None)

    def close(self) -> None:
        self._closing = True
        with self._changing_model:
            _stop(self.learning)
            _stop(self.training)
        super().close()

    @property
    def learns_by_itself(self) -> bool:
        """Whether `learn_if_due` trains. It is kept with the folder."""
        return not self.store.fact("learning is off")

    @learns_by_itself.setter
    def learns_by_itself(self, on: bool) -> None:
        self.store.put_facts(**{"learning is off": not on})
        if not on and self.learning:
            self.learning.cancel()

    @property
    def growth(self) -> list[dict[str, Any]]:
        """The estimate at each number of done photos at which there was one."""
        return self.store.fact("growth") or []

    @property
    def report(self) -> Path | None:
        """Of the latest training."""
        trained = [each for each in self.history.models if not each.by_itself]
        return Path(trained[-1].model, "report.html") if trained else None

    def _make_way(self) -> None:
        """Cancel a round, or refuse if a training or an audit is running. The caller holds the lock."""
        if self.training and _runs(self.training):
            raise GrowdetError(f"the {self.training.name} is already running")
        _stop(self.learning)

    def use_model(self, run: str | None) -> None:
        """Put one of `history.models` in use, by its `run`. None is the model that training starts from."""
        with self._changing_model:
            self._make_way()
            version = self.history.find(run) if run else ModelVersion(self.version.start, self.version.start)
            self._promote(self._assistant_for(version))
            self.estimate = self.advice = None

    def _promote(self, assistant: Assistant) -> None:
        self.history.use(assistant.version)
        self._challenger = None
        self._take(assistant)

    def learn_if_due(self) -> None:
        """Start a round if a done photo has come or changed, or only a test if something else has."""
        if not self._changing_model.acquire(blocking=False):
            return
        try:
            if not self._assistant or self._closing or _runs(self.training) or _runs(self.learning):
                return
            revision, done = self._learnt or (self._opened_at, frozenset())
            changed = {name: self.labels.stored(name) for name in self.labels.touched(after=revision)}
            changed = {name: record for name, record in changed.items() if record.done or name in done}
            if changed or self._tested != self._test_basis():
                teaches = any(record.done and record.role == "train" for record in changed.values())
                self._start_round(ROUND_SECONDS if teaches and self.learns_by_itself else 0.0)
        finally:
            self._changing_model.release()

    def _test_basis(self) -> object:
        """What an estimate rests on, beside the done photos. Label files are enrolled as their photos are read."""
        return self.labels.classes(), self.version, self.assistant.ready >= len(self.photos.paths)

    def learn(self, seconds: float = ROUND_SECONDS) -> Job:
        """One round, in the background: test the models on the photos that are newly done, and then train."""
        with self._changing_model:
            self._make_way()
            return self._start_round(seconds)

    def _start_round(self, seconds: float) -> Job:
        def work(job: Job) -> str:
            try:
                with self._resting():
                    self._try_challenger(job)
                    if seconds and (round_set := RoundSet.of(self.labels, self._inherited())):
                        self._measure(job)
                        self._train_round(round_set, job)
                        self._try_challenger(job)
                    self._measure(job)
            except Interrupted:
                self._tested = None  # so that `learn_if_due` finishes the test
                raise
            return ""

        revision, done = self.labels.revision, [*self.labels.done("train"), *self.labels.done("val")]
        self._learnt, self._tested = (revision, frozenset(done)), self._test_basis()
        self.learning = Job(work, seconds, "learning")
        return self.learning

    def _inherited(self) -> dict[int, str]:
        """The classes of the starting model that are kept, by id and as it spells them."""
        start = self.version.start
        names = [] if start == "base" else open_model(locate(start)).card.classes
        return dict(zip(self.labels.adopt(names), names, strict=True))

    def _newest(self) -> Assistant:
        version = self.history.challenger(self.version.start)
        if version and not (self._challenger and self._challenger.version == version):
            self._challenger = self._assistant_for(version)
        return self._challenger if version and self._challenger else self.assistant

    def _train_round(self, round_set: RoundSet, job: Job) -> None:
        from growdet.models.file import load_detector, save_detector
        from growdet.workspace.online import OnlineTrainer

        newest, start = self._newest(), self.version.start
        if not self._trainer:
            memory = [] if start == "base" else self.memory_of(start)
            self._trainer = OnlineTrainer(
                load_detector(locate(start)), start != "base", memory, newest.device
            )
        until = job.started + (1 - FINISH_SHARE) * job.seconds
        model, paths = self._trainer.round(
            newest.start, len(newest.version.taught), round_set.dataset, until, job
        )
        out = self.history.new_run()
        version = self.history.finished(round_set.version(newest.version, paths), out)
        model.card = self._trials().calibrated(model.card, version)
        save_detector(model, out / MODEL_FILE)
        self.history.challenge(version)

    def _try_challenger(self, job: Job, until: float = math.inf) -> Verdict | None:
        self._trials(job).test(self.assistant, until=until)
        if (newest := self._newest()) is self.assistant:
            return None
        verdict = self._trials(job).compare(newest, self.assistant)
        if verdict and verdict.won:
            self._promote(newest)
        return verdict

    def _measure(self, job: Job) -> None:
        self._tested = self._test_basis()
        self.estimate, self.advice = self._trials(job).accuracy(self.assistant)
        if estimate := self.estimate:
            done = len(self.labels.done("train"))
            point = {"photos": done} | estimate.model_dump(include={"ap", "ap_range", "ap50", "ap50_range"})
            self.store.put_facts(growth=[*(each for each in self.growth if each["photos"] < done), point])

    def suspects(self) -> tuple[list[Fix], int]:
        """Likely mistakes in the done photos, likeliest first, and how many of those photos were tested."""
        from growdet.workspace.suspects import fixes

        challenger = self.history.challenger(self.version.start)
        others = [*filter(None, [challenger]), *reversed(self.history.models)]
        photos, unseen = self._trials().audited(self.assistant, others)
        return fixes(self.labels, photos, unseen, self._trials().names()), len(photos)

    def audit(self, minutes: float | None = None) -> Job:
        """Test every done photo by cross-validation, in the background, for better `suspects`. No model is kept."""
        from growdet.workspace.suspects import cross_validated, minutes_to_audit
        from growdet.workspace.trials import AUDIT

        def work(job: Job) -> str:
            with self._resting():
                findings = cross_validated(self.labels, self._trials().names(), device, job)
            job.commit()
            self.store.put_findings(AUDIT, findings)
            return f"Tested {len(findings)} done photos. Suspects lists what it doubts."

        with self._changing_model:
            self._make_way()
            device = self.assistant.device
            self.training = Job(work, 60 * (minutes or minutes_to_audit(self.labels)), "audit")
            return self.training

    def train(self, minutes: float = 2.0) -> Job:
        """Train in the background on the training photos that are marked done.

        If the time is enough for a pool to pay, the other training photos are one. The job's model makes the
        suggestions if it tests better than the one in use. A cancelled job changes nothing.
        """
        if not 0 < minutes <= 24 * 60:
            raise GrowdetError("training takes more than 0 minutes, and at most a day")
        with self._changing_model:
            self._make_way()
            asked, start = time.monotonic(), self.assistant.version.start
            training_set = TrainingSet.of(self.labels, start, self._inherited(), minutes)
            out = self.history.begin()

            def work(job: Job) -> str:
                with self._resting():
                    try:
                        self._trials(job).read_ahead(self.assistant, asked + READ_AHEAD_SHARE * job.seconds)
                        self._train(job, training_set, out)
                        trained = self._assistant_for(self.history.finished(training_set.version, out))
                        job.commit()
                        self.history.challenge(trained.version)
                    except BaseException:
                        self.history.abandon(out, lost=self._closing)
                        raise
                    self._challenger = trained
                    verdict = self._try_trained(trained, job)
                    self._measure(job)
                return training_set.summary(verdict)

            self.training = Job(work, 60 * minutes, "training", asked)
            return self.training

    def _try_trained(self, trained: Assistant, job: Job) -> Verdict | None:
        """A training has seen every done photo. With no other photo to test it on, its own estimate is used."""
        from growdet.workspace.trials import Verdict

        if verdict := self._try_challenger(job, until=0):
            return verdict
        new, old = trained.start.card.estimate, self._trials(job).accuracy(self.assistant)[0]
        verdict = Verdict(new.ap50, old.ap50, None) if new and old else None
        if verdict and verdict.won:
            self._promote(trained)
        return verdict

    def _train(self, job: Job, training_set: TrainingSet, out: Path) -> None:
        with tempfile.TemporaryDirectory(prefix="growdet-") as scratch:
            self.run_training(
                training_set.version.start,
                **training_set.write(self.labels, Path(scratch)),
                out=out,
                minutes=(job.seconds - min(FINISH_SHARE * job.seconds, MOST_FINISH_SECONDS)) / 60,
                started=job.started,
                device=self.device_options[0],
                precision=self.device_options[1],
                watcher=job,
                stop=job.stop,
            )


def _runs(job: Job | None) -> bool:
    return job is not None and job.state == "running"


def _stop(job: Job | None) -> None:
    if job:
        job.cancel()
        job.wait()
