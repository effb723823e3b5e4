"""The models that were trained on a folder. The newest are kept, so that an earlier one can be put back."""

import shutil
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from growdet.errors import ModelError
from growdet.models.locating import MODEL_FILE
from growdet.workspace.origin import Origin
from growdet.workspace.store import Store

RUNS = "runs"
MOST_MODELS, MOST_BYTES = 10, 200 * 2**20


class History:
    """Three facts of the store: "trained" is the model in use, "models" all that are kept, and "training" the
    run under way.
    """

    def __init__(self, store: Store) -> None:
        self.store = store
        self.lost_training = bool(unfinished := store.fact("training"))
        if unfinished:
            self.abandon(store.home / unfinished)
        in_use = store.fact("trained")
        stored = store.fact("models") or ([in_use] if in_use else [])
        self.models = [self._origin(facts) for facts in stored if self._exists(facts)]  # oldest first

    def _exists(self, facts: dict[str, Any]) -> bool:
        if facts["run"]:
            return (self.store.home / facts["run"] / MODEL_FILE).is_file()
        return facts["start"] == "base" or Path(facts["start"]).exists()

    def _origin(self, facts: dict[str, Any]) -> Origin:
        model = str(self.store.home / facts["run"]) if facts["run"] else facts["start"]
        known: dict[str, Any] = facts | {
            "classes": dict(facts["classes"]),
            "photos": frozenset(facts["photos"]),
        }
        return Origin(model, **known)

    @staticmethod
    def _facts(origin: Origin) -> dict[str, Any]:
        facts = {name: value for name, value in vars(origin).items() if name != "model"}
        return facts | {"classes": list(origin.classes.items()), "photos": sorted(origin.photos)}

    def in_use(self, given: str | None) -> Origin:
        """A model that is `given` wins over a trained one, unless that was trained from it."""
        facts = self.store.fact("trained")
        if facts and given in (None, facts["start"]) and self._exists(facts):
            return self._origin(facts)
        return Origin(given or "base", given or "base")

    def find(self, run: str) -> Origin:
        if origin := next((each for each in self.models if each.run == run), None):
            return origin
        raise ModelError("that model is no longer kept")

    def begin(self) -> Path:
        """The folder for a new run. Until `use` or `abandon`, a restart counts the run as lost."""
        taken = (int(path.name) for path in (self.store.home / RUNS).glob("*") if path.name.isdecimal())
        run = f"{RUNS}/{max(taken, default=0) + 1}"
        self.store.put_facts(training=run)
        self.lost_training = False
        return self.store.home / run

    def abandon(self, folder: Path, lost: bool = False) -> None:
        """With `lost`, the next start says that the run did not finish."""
        shutil.rmtree(folder, ignore_errors=True)
        if not lost:
            self.store.put_facts(training=None)

    def finished(self, origin: Origin, folder: Path) -> Origin:
        """`origin` as the model of the run in `folder`."""
        run, now = folder.relative_to(self.store.home).as_posix(), datetime.now(UTC).isoformat("T", "seconds")
        return replace(origin, model=str(folder), run=run, made=now)

    def use(self, origin: Origin) -> None:
        """Make this the model in use, also after a restart. A new one pushes the oldest out."""
        if not origin.run or origin in self.models:
            self.store.put_facts(trained=self._facts(origin), models=list(map(self._facts, self.models)))
            return
        for run in (self.store.home / RUNS).iterdir():
            _slim(run)
        kept, dropped = self._within_bounds([*self.models, origin])
        self.store.put_facts(trained=self._facts(origin), models=list(map(self._facts, kept)), training=None)
        self.models = kept
        for each in dropped:
            shutil.rmtree(each.model, ignore_errors=True)

    @staticmethod
    def _within_bounds(models: list[Origin]) -> tuple[list[Origin], list[Origin]]:
        """Those to keep and those to drop. The newest stays, and so does the one that it started from."""
        newest, size, dropped = models[-1], 0, []
        for count, each in enumerate(reversed(models), 1):
            size += sum(path.stat().st_size for path in Path(each.model).rglob("*"))
            needed = each is newest or Path(newest.start).is_relative_to(each.model)
            if not needed and (count > MOST_MODELS or size > MOST_BYTES):
                dropped.append(each)
        return [each for each in models if each not in dropped], dropped


def _slim(run: Path) -> None:
    """Remove what only resuming needs, which is most of a run folder."""
    shutil.rmtree(run / "checkpoints", ignore_errors=True)
    for file in run.glob("*.safetensors"):
        if file.name != MODEL_FILE:
            file.unlink()
