"""The model that a folder's marks are enrolled into: the one given, or one that was trained there."""

from dataclasses import dataclass, field

from growdet.workspace.marks import Mark


@dataclass(frozen=True)
class Origin:
    model: str  # "base", or a path
    start: str  # what training starts from
    # These are for a model that was trained on the folder.
    classes: dict[int, str] = field(default_factory=dict)  # their names at that time, by id
    photos: frozenset[str] = frozenset()
    revision: int = 0
    run: str = ""  # its folder, within the store's
    made: str = ""  # when, in ISO 8601

    def was_trained_on(self, photo: str, mark: Mark) -> bool:
        return photo in self.photos and mark.state == "confirmed" and mark.revision <= self.revision
