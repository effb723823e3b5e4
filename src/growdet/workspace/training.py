"""What a training on the page learns from, and the files that hand it to the verbs."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from growdet.data.dataset import Dataset, Sample
from growdet.data.writing import write_labels_only
from growdet.errors import DataError
from growdet.workspace.labels import Labels
from growdet.workspace.marks import Class
from growdet.workspace.saving import samples_of
from growdet.workspace.version import ModelVersion

if TYPE_CHECKING:
    from growdet.workspace.trials import Verdict

MOST_FOREBEARS = 200
# In a shorter run, the labelled photos alone can use all of the time.
POOL_MINUTES, POOL_MINUTES_A_PHOTO = 8.0, 0.05
LEAST_WITH_POOL = 3  # done photos; with fewer, nothing can test whether the pool helps


def minutes_for_pool(done: int) -> float | None:
    """The shortest training on so many done photos that also takes the unlabelled ones."""
    return max(POOL_MINUTES, POOL_MINUTES_A_PHOTO * done) if done >= LEAST_WITH_POOL else None


def _spelling(classes: Sequence[Class], inherited: dict[int, str]) -> dict[int, str]:
    """The names that a new model gives the classes, by id. The `inherited` ones come first."""
    spelling = dict(inherited)
    for each in classes:
        taken = each.name in spelling.values()  # by a class that has been renamed or forgotten since
        spelling.setdefault(each.id, f"{each.name} ({each.id})" if taken else each.name)
    return spelling


@dataclass(frozen=True)
class RoundSet:
    """For a round of online learning. Forgotten classes keep their places, so that no number changes."""

    samples: dict[str, Sample]  # the done training photos, those edited last first
    spelling: dict[int, str]
    inherited: dict[int, str]
    revision: int

    @classmethod
    def of(cls, labels: Labels, inherited: dict[int, str]) -> RoundSet | None:
        """None if there is no box to learn from."""
        with labels.lock:
            revision, spelling = labels.revision, _spelling(labels.classes(even_forgotten=True), inherited)
            marks = {name: labels.record(name).having("confirmed") for name in labels.done("train")}
        samples = samples_of(labels.photos, marks, list(spelling))
        shows = any(len(sample.boxes.objects) for sample in samples.values())
        return cls(samples, spelling, inherited, revision) if shows else None

    @property
    def dataset(self) -> Dataset:
        """As in `learn`, an inherited class that has no box in any photo is unlabelled, and not absent."""
        dataset = Dataset(list(self.spelling.values()), list(self.samples.values()))
        unlabelled = {name for name, count in dataset.box_counts().items() if not count}
        unlabelled &= set(self.inherited.values())
        return (
            dataset.with_known([n for n in dataset.classes if n not in unlabelled]) if unlabelled else dataset
        )

    def version(self, parent: ModelVersion, learnt: Collection[Path]) -> ModelVersion:
        """Of the model that went on from `parent` with these photos. `History.finished` fills in its folder."""
        samples = {name: sample for name, sample in self.samples.items() if sample.path in learnt}
        counts = replace(self.dataset, samples=list(samples.values())).box_counts()
        classes = {label: name for label, name in self.spelling.items() if counts[name]}
        return ModelVersion(
            "",
            parent.start,
            self.inherited | classes,
            frozenset(samples),
            self.revision,
            by_itself=True,
            forebears=(parent.run, *parent.forebears)[:MOST_FOREBEARS] if parent.run else (),
            earlier_photos=parent.taught.difference(samples),
        )


@dataclass(frozen=True)
class TrainingSet:
    version: ModelVersion  # of the model to come; `History.finished` fills in its folder
    splits: dict[str, Dataset]  # the done photos: "train", and "val" if the folder has such
    pool: list[str]

    @classmethod
    def of(cls, labels: Labels, start: str, inherited: dict[int, str], minutes: float) -> TrainingSet:
        """`inherited` are the classes of the starting model that it keeps, by id and as it spells them."""
        with labels.lock:
            revision, classes = labels.revision, labels.classes()
            records = {name: labels.record(name) for name in labels.photos.paths}
        spelling = _spelling(classes, inherited)
        done = {
            role: {name: r.having("confirmed") for name, r in records.items() if r.done and r.role == role}
            for role in ("train", "val")
        }
        training, validation = (samples_of(labels.photos, marks, list(spelling)) for marks in done.values())
        dataset = Dataset(list(spelling.values()), list(training.values()))
        shown = [name for name, count in dataset.box_counts().items() if count]
        if not shown:
            raise DataError(
                "training needs a photo that has a box and is marked done, and is not for validation or test"
            )
        splits = {"train": dataset.with_classes(shown)}
        kept = {label: name for label, name in spelling.items() if name in shown or label in inherited}
        scored = Dataset(dataset.classes, list(validation.values())).with_classes(list(kept.values()))
        if any(scored.box_counts().values()):
            splits["val"] = scored
        least = minutes_for_pool(len(training))
        others = [name for name, record in records.items() if record.role == "train" and not record.done]
        pool = others if least and minutes >= least else []
        return cls(ModelVersion("", start, kept, frozenset(training), revision), splits, pool)

    def write(self, labels: Labels, folder: Path) -> dict[str, Any]:
        """Returns the options of `train` or `learn` that name the files."""
        for split, dataset in self.splits.items():
            write_labels_only(dataset, folder / f"{split}.json")
        pool = samples_of(labels.photos, {name: [] for name in self.pool}, [])
        (folder / "pool.txt").write_bytes(b"\n".join(os.fsencode(sample.path) for sample in pool.values()))
        return {
            "data": folder / "train.json",
            "val": folder / "val.json" if "val" in self.splits else None,
            "unlabeled": [folder / "pool.txt"] if pool else [],
        }

    def summary(self, verdict: Verdict | None) -> str:
        count = len(self.version.photos)
        pool = " The report says whether the unlabelled photos helped." if self.pool else ""
        return f"Trained on {count} done photo{'s' * (count != 1)}. {_outcome(verdict)}{pool}"


def _outcome(verdict: Verdict | None) -> str:
    later = "It takes over if it does better on the next photos that you mark done."
    if not verdict:
        return f"There are too few to test it, so the model in use stays. {later}"
    measure = f"AP on {verdict.photos} unseen photos" if verdict.photos else "AP50 on unseen photos"
    scores = f"{100 * verdict.challenger:.0f} against {100 * verdict.champion:.0f} {measure}"
    if verdict.won:
        return f"It tested better, {scores}, and now makes the suggestions."
    return f"It tested no better, {scores}, so the model in use stays."
