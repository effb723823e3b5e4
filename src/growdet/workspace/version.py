"""The model that a folder's marks are enrolled into: the one given, or one that was trained there."""

from dataclasses import dataclass, field
from itertools import takewhile

from growdet.workspace.marks import Mark


@dataclass(frozen=True)
class ModelVersion:
    model: str  # "base", or a path
    start: str  # what training starts from
    # These are for a model that was trained on the folder.
    classes: dict[int, str] = field(default_factory=dict)  # their names at that time, by id
    photos: frozenset[str] = frozenset()
    revision: int = 0
    run: str = ""  # its folder, within the store's
    made: str = ""  # when, in ISO 8601
    # These are for a model that learnt by itself.
    by_itself: bool = False
    forebears: tuple[str, ...] = ()  # the runs that it went on from, the latest first
    earlier_photos: frozenset[str] = frozenset()  # those runs learnt them, and its prototypes did not

    @property
    def key(self) -> str:
        """Tells it from the folder's other models."""
        return self.run or self.start

    @property
    def taught(self) -> frozenset[str]:
        return self.photos | self.earlier_photos

    def after(self, other: ModelVersion) -> list[str]:
        """Its own key, and those of its forebears that came after `other`."""
        return list(takewhile(lambda key: key != other.key, [self.key, *self.forebears]))

    def enrols(self, photo: str, mark: Mark, done: bool) -> bool:
        """Whether the mark is enrolled into this model, and not left to its training.

        A rejected box in a done photo is background to the next round. As a negative, one that is only an
        unlabelled object would take the name from many true ones.
        """
        if mark.label not in self.classes:  # it is new, or was forgotten when the model was trained
            return True
        if self.by_itself and done and mark.state == "rejected":
            return False
        return photo not in self.photos or mark.revision > self.revision
