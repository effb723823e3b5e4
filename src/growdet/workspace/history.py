"""The models that were trained on a folder. The newest are kept, so that an earlier one can be put back."""

import shutil
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from growdet.errors import ModelError
from growdet.models.locating import MODEL_FILE
from growdet.workspace.store import Store
from growdet.workspace.version import ModelVersion

RUNS = "runs"
MOST_BYTES = 200 * 2**20


class History:
    """Facts of the store: "trained" is the model in use, "challenger" the newest if it is not in use, "models"
    all that can be put in use, and "training" the run under way.
    """

    def __init__(self, store: Store) -> None:
        self.store = store
        self.lost_training = bool(unfinished := store.fact("training"))
        if unfinished:
            self.abandon(store.home / unfinished)
        stored = store.fact("models") or [store.fact("trained")]  # 0.1.0 stored only the model in use
        runs = (facts for facts in stored if facts and facts["run"] and self._exists(facts))
        self.models = [self._version(facts) for facts in runs]  # oldest first

    def _exists(self, facts: dict[str, Any]) -> bool:
        if facts["run"]:
            return (self.store.home / facts["run"] / MODEL_FILE).is_file()
        return facts["start"] == "base" or Path(facts["start"]).exists()

    def _version(self, facts: dict[str, Any]) -> ModelVersion:
        model = str(self.store.home / facts["run"]) if facts["run"] else facts["start"]
        known: dict[str, Any] = facts | {
            "classes": dict(facts["classes"]),
            "photos": frozenset(facts["photos"]),
            "earlier_photos": frozenset(facts.get("earlier_photos", ())),
            "forebears": tuple(facts.get("forebears", ())),
        }
        return ModelVersion(model, **known)

    @staticmethod
    def _facts(version: ModelVersion) -> dict[str, Any]:
        facts = {name: value for name, value in vars(version).items() if name != "model"}
        photos = {"photos": sorted(version.photos), "earlier_photos": sorted(version.earlier_photos)}
        return facts | photos | {"classes": list(version.classes.items())}

    def in_use(self, given: str | None) -> ModelVersion:
        """A model that is `given` wins over a trained one, unless that was trained from it."""
        facts = self.store.fact("trained")
        if facts and given in (None, facts["start"]) and self._exists(facts):
            return self._version(facts)
        return ModelVersion(given or "base", given or "base")

    def find(self, run: str) -> ModelVersion:
        if version := next((each for each in self.models if each.run == run), None):
            return version
        raise ModelError("that model is no longer kept")

    def challenger(self, start: str) -> ModelVersion | None:
        facts = self.store.fact("challenger")
        return self._version(facts) if facts and facts["start"] == start and self._exists(facts) else None

    def new_run(self) -> Path:
        """Its folder. No number is used twice, since a run's tests outlive it."""
        taken = (int(path.name) for path in (self.store.home / RUNS).glob("*") if path.name.isdecimal())
        number = max([*taken, self.store.fact("runs") or 0]) + 1
        self.store.put_facts(runs=number)
        return self.store.home / RUNS / str(number)

    def begin(self) -> Path:
        """The folder for a training. Until `challenge` or `abandon`, a restart counts it as lost."""
        folder = self.new_run()
        self.store.put_facts(training=f"{RUNS}/{folder.name}")
        self.lost_training = False
        return folder

    def abandon(self, folder: Path, lost: bool = False) -> None:
        """With `lost`, the next start says that the run did not finish."""
        shutil.rmtree(folder, ignore_errors=True)
        if not lost:
            self.store.put_facts(training=None)

    def finished(self, version: ModelVersion, folder: Path) -> ModelVersion:
        """`version` as the model of the run in `folder`."""
        run, now = folder.relative_to(self.store.home).as_posix(), datetime.now(UTC).isoformat("T", "seconds")
        return replace(version, model=str(folder), run=run, made=now)

    def challenge(self, version: ModelVersion) -> None:
        """Make this the newest model. A training's is kept even if it never takes over."""
        if version.by_itself:
            self._store(self.models, challenger=self._facts(version))
            return
        for run in (self.store.home / RUNS).iterdir():
            _slim(run)
        self._store([*self.models, version], challenger=self._facts(version), training=None)

    def use(self, version: ModelVersion) -> None:
        """Make this the model in use, also after a restart. Learning goes on from it."""
        models = self.models if not version.run or version in self.models else [*self.models, version]
        self._store(models, trained=self._facts(version), challenger=None)

    def _store(self, models: list[ModelVersion], **changes: Any) -> None:
        """Also removes the runs that are no longer needed, or for which there is no room."""
        before = {name: self.store.fact(name) for name in ("trained", "challenger")}
        active = [self._version(facts) for name in before if (facts := changes.get(name, before[name]))]
        kept = _within_bounds(models, active)
        self.store.put_facts(models=list(map(self._facts, kept)), **changes)
        self.models = kept
        earlier = [self._version(before["challenger"])] if before["challenger"] else []
        for each in (*models, *earlier):
            if each not in (*kept, *active):
                shutil.rmtree(each.model, ignore_errors=True)


def _within_bounds(models: list[ModelVersion], active: list[ModelVersion]) -> list[ModelVersion]:
    """The models to keep in MOST_BYTES: first those of trainings, then those of rounds, the newest first.

    The `active` ones stay, and so do those that they started from.
    """
    size, kept = 0, []
    for each in sorted(models, key=lambda each: (each.by_itself, -models.index(each))):
        size += sum(path.stat().st_size for path in Path(each.model).rglob("*"))
        needed = each in active or any(Path(other.start).is_relative_to(each.model) for other in active)
        if needed or size <= MOST_BYTES:
            kept.append(each)
    return [each for each in models if each in kept]


def _slim(run: Path) -> None:
    """Remove what only resuming needs, which is most of a run folder."""
    shutil.rmtree(run / "checkpoints", ignore_errors=True)
    for file in run.glob("*.safetensors"):
        if file.name != MODEL_FILE:
            file.unlink()
