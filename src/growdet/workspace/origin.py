"""The model that a folder's marks are enrolled into: the one given, or the last that was trained there."""

from dataclasses import dataclass, field

from growdet.models.locating import MODEL_FILE
from growdet.workspace.marks import Mark
from growdet.workspace.store import Store

CONFIDENCE = 0.3  # the default threshold of classes that are enrolled into `base`


@dataclass(frozen=True)
class Origin:
    model: str  # "base", or a path
    start: str  # what training starts from
    # These are for a model that was trained on the folder.
    classes: dict[int, str] = field(default_factory=dict)  # their names at that time, by id
    photos: frozenset[str] = frozenset()
    revision: int = 0

    def was_trained_on(self, photo: str, mark: Mark) -> bool:
        return photo in self.photos and mark.state == "confirmed" and mark.revision <= self.revision

    def keep(self, store: Store, run: str) -> None:
        classes, photos = list(self.classes.items()), sorted(self.photos)
        facts = {"run": run, "start": self.start, "classes": classes, "photos": photos}
        store.put_fact("trained", facts | {"revision": self.revision})

    @classmethod
    def of(cls, store: Store, given: str | None) -> Origin:
        """A model that is `given` wins over a trained one, unless that was trained from it."""
        facts = store.fact("trained")
        if facts and given in (None, facts["start"]) and (store.home / facts["run"] / MODEL_FILE).is_file():
            run = str(store.home / facts["run"])
            return cls(
                run, facts["start"], dict(facts["classes"]), frozenset(facts["photos"]), facts["revision"]
            )
        return cls(given or "base", given or "base")
