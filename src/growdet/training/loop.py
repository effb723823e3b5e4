"""The one training loop. A method gives it named losses; it does the rest."""

import copy
import json
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from growdet.errors import Interrupted, TrainingError
from growdet.models.detector import Detector
from growdet.models.device import PRECISIONS
from growdet.models.file import load_strictly, read_tensors, write_tensors
from growdet.training.optimiser import Optimiser
from growdet.training.run import CHECKPOINTS, Run

CHECKPOINT_SECONDS = 20
MOST_BAD_STEPS = 20  # in a row, with a loss or gradient that is not finite
LOG_ROWS = 50


@dataclass(frozen=True)
class Schedule:
    """A phase ends after `steps` or at `until`, whichever comes first."""

    rate: float  # at the peak
    steps: float = float("inf")
    until: float = float("inf")  # by time.monotonic
    decay: float = 0.05
    final: float = 0.02  # share of the peak at the end
    keeps_statistics: bool = False  # batch norm stays as it is

    def rate_at(self, progress: float, step: int) -> float:
        warm = min(1.0, max(progress / 0.05, (step + 1) / 100))
        return self.rate * warm * (1 - (1 - self.final) * progress)


class Method(ABC):
    """One objective. Its batches must follow from the step number alone, which makes resuming exact."""

    name = "training"  # of the phase, in progress lines and the checkpoint's file name
    pace = 1.0  # factor on the learning rate
    publishes = True  # its EMA is the run's model so far

    def __init__(self, model: Detector) -> None:
        self.model = model.requires_grad_()
        model.backbone.requires_grad_(not model.family.frozen_backbone)
        self.ema = copy.deepcopy(model).eval().requires_grad_(False)  # it is what is kept, and any teacher

    @abstractmethod
    def losses(self, step: int, progress: float) -> dict[str, Tensor]:
        """The terms to sum, for a step that starts `progress` (0 to 1) through the phase."""

    def parameters(self) -> list[nn.Parameter]:
        """What the optimiser changes."""
        frozen = set(self.model.backbone.parameters() if self.model.family.frozen_backbone else ())
        return [each for each in self.model.parameters() if each not in frozen]

    def begin(self) -> None:
        """Set training modes. Override it to keep parts frozen."""
        self.model.train().backbone.train(not self.model.family.frozen_backbone)

    def measures(self) -> dict[str, float]:
        """More values for the log."""
        return {}

    def state(self) -> dict[str, Tensor]:
        """What it must remember to resume, beside the model and its EMA."""
        return {}

    def restore(self, state: dict[str, Tensor]) -> None:  # noqa: B027
        """Take back what `state` gave."""


def batch_norms(model: nn.Module) -> list[nn.BatchNorm2d]:
    return [part for part in model.modules() if isinstance(part, nn.BatchNorm2d)]


def _statistics(model: nn.Module) -> list[Tensor]:
    return [buffer for norm in batch_norms(model) for buffer in norm.buffers() if buffer.is_floating_point()]


def averaged_tensors(model: nn.Module) -> list[Tensor]:
    return [*model.parameters(), *_statistics(model)]


class Loop:
    def __init__(self, method: Method, schedule: Schedule, run: Run) -> None:
        self.method, self.schedule, self.run = method, schedule, run
        self.path = run.folder / CHECKPOINTS / f"{method.name.replace(' ', '-')}.safetensors"
        self.optimiser = Optimiser(method.parameters(), schedule.decay, PRECISIONS[run.device.precision])
        self.statistics = _statistics(method.model)
        self.followed = averaged_tensors(method.model)
        self.ema_tensors = averaged_tensors(method.ema)
        self.step, self.progress, self.bad_steps = 0, 0.0, 0
        self.recent: dict[str, list[float]] = defaultdict(list)

    def fit(self) -> Detector:
        """Train to the end of the schedule, from the checkpoint if there is one. Returns the EMA."""
        if checkpoint := self.run.group.agree(lambda: self.path.exists() and read_tensors(self.path)):
            self._restore(*checkpoint)
        self.method.begin()
        for norm in batch_norms(self.method.model) if self.schedule.keeps_statistics else ():
            norm.eval()
        began = saved = time.monotonic()
        resumed_at = self.progress
        try:
            while self.progress < 1:
                self.run.advance(self.method.name, self.progress)
                self._step()
                now, before = time.monotonic(), self.progress
                spent = self.run.group.agree(
                    lambda: (time.monotonic() - began) / max(self.schedule.until - began, 1e-9)
                )
                self.progress = min(
                    1.0, max(self.step / self.schedule.steps, resumed_at + (1 - resumed_at) * spent)
                )
                if int(self.progress * LOG_ROWS) > int(before * LOG_ROWS):
                    self._log()
                if now - saved > CHECKPOINT_SECONDS or self.progress == 1:
                    self._save()
                    saved = now
        except Interrupted:
            self._save()
            raise
        return self.method.ema

    def _step(self) -> None:
        torch.manual_seed(self.run.seed * 1_000_003 + self.run.turn(self.step))
        statistics = torch._foreach_mul(self.statistics, 1.0) if self.statistics else []
        with self.run.device.autocast():
            losses = self.method.losses(self.step, self.progress)
        total = torch.stack(list(losses.values())).sum()
        torch._foreach_zero_(self.optimiser.gradients)
        total.backward()
        total = total.detach()
        self.run.group.average([total, *self.statistics, *self.optimiser.gradients])
        norm = nn.utils.clip_grad_norm_(
            self.optimiser.parameters, 10.0, foreach=self.run.device.kind != "mps"
        )
        self.step += 1
        if not torch.isfinite(total + norm):
            for buffer, earlier in zip(self.statistics, statistics, strict=True):
                buffer.copy_(earlier)
            self.bad_steps += 1
            if self.bad_steps >= MOST_BAD_STEPS:
                self._save()
                raise TrainingError(
                    f"the loss was not finite for {MOST_BAD_STEPS} steps in a row; the last good model is in "
                    f"{self.run.folder}. Try --precision float32"
                )
            return
        self.bad_steps = 0
        self.optimiser.step(self.method.pace * self.schedule.rate_at(self.progress, self.step - 1))
        with torch.no_grad():  # the EMA spans about the last tenth of the steps, whatever their number
            torch._foreach_lerp_(self.ema_tensors, self.followed, max(10 / (self.step + 9), 1e-4))
        for name, value in losses.items():
            self.recent[name].append(value.item())

    def _log(self) -> None:
        last = self.run.history[-1] if self.run.history else {"step": 0}
        steps = max(map(len, self.recent.values()), default=0)
        means = {f"loss/{name}": round(sum(values) / len(values), 4) for name, values in self.recent.items()}
        row = {"step": last["step"] + steps, "seconds": round(self.run.plan.elapsed, 1)}
        self.run.history.append(row | means | self.method.measures())
        self.recent.clear()

    def _parts(self) -> dict[str, dict[str, Tensor]]:
        return {
            "model": self.method.model.state_dict(),
            "average": self.method.ema.state_dict(),
            "optimiser": self.optimiser.state(),
            "method": self.method.state(),
        }

    def _save(self) -> None:
        if not self.run.group.is_rank_zero:
            return
        tensors = {f"{part}/{name}": t for part, table in self._parts().items() for name, t in table.items()}
        position = [self.step, self.progress, self.recent, self.run.history]
        if self.method.publishes:
            self.run.save(self.method.ema)
        write_tensors(self.path, tensors, {"position": json.dumps(position)})
        self.run.write_log()

    def _restore(self, tensors: dict[str, Tensor], metadata: dict[str, str]) -> None:
        parts: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in tensors.items():
            part, _, name = key.partition("/")
            parts[part][name] = tensor
        load_strictly(self.method.model, parts["model"], self.path)
        load_strictly(self.method.ema, parts["average"], self.path)
        for name, tensor in self.optimiser.state().items():
            tensor.copy_(parts["optimiser"][name])
        self.method.restore(parts["method"])
        self.step, self.progress, recent, self.run.history = json.loads(metadata["position"])
        self.recent.update(recent)
