"""The changes that a page sends. Each has an id, so one that is sent again does nothing more."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from growdet.api.workspace import Edit, Mark
from growdet.errors import DataError
from growdet.workspace.effects import Effect
from growdet.workspace.labels import Labels

Id = Annotated[str, Field(min_length=1, max_length=100)]
Edge = Annotated[float, Field(ge=-1e6, le=1e6)]
Label = int | Id  # a class's id or, until the page has heard that, the id of the change that made the class


def _class_id(label: int | str, labels: Labels) -> int:
    if isinstance(label, int):
        return label
    if (effect := labels.store.effect(label)) and effect.label is not None:
        return effect.label
    raise DataError("its class was not saved")


class MarkSent(BaseModel):
    id: Id
    label: Label
    box: tuple[Edge, Edge, Edge, Edge]
    state: Literal["confirmed", "rejected", "draft"] = "confirmed"
    kind: int = Field(0, ge=0, le=2)


class EditPhoto(BaseModel):
    type: Literal["edit"]
    id: Id
    photo: str
    put: list[MarkSent] = Field([], max_length=10_000)
    only: list[Literal["label", "box", "state", "kind"]] = ["label", "box", "state", "kind"]
    remove: list[str] = []
    done: bool | None = None

    def apply(self, labels: Labels) -> None:
        marks = [Mark(**vars(mark))._replace(label=_class_id(mark.label, labels)) for mark in self.put]
        labels.edit(self.photo, Edit(marks, self.remove, self.done, self.only), self.id)


class AddClass(BaseModel):
    type: Literal["add"]
    id: Id
    name: str

    def apply(self, labels: Labels) -> None:
        labels.add_class(self.name, self.id)


class RenameClass(BaseModel):
    type: Literal["rename"]
    id: Id
    label: Label
    name: str

    def apply(self, labels: Labels) -> None:
        labels.rename_class(_class_id(self.label, labels), self.name, self.id)


class ForgetClass(BaseModel):
    type: Literal["forget", "restore"]
    id: Id
    label: Label

    def apply(self, labels: Labels) -> None:
        act = labels.forget_class if self.type == "forget" else labels.restore_class
        act(_class_id(self.label, labels), self.id)


class Undo(BaseModel):
    type: Literal["undo"]
    id: Id
    earlier: Id

    def apply(self, labels: Labels) -> None:
        labels.undo(self.earlier, self.id)


Change = Annotated[EditPhoto | AddClass | RenameClass | ForgetClass | Undo, Field(discriminator="type")]


def apply_once(change: Change, labels: Labels) -> Effect:
    with labels.lock:
        if not labels.store.effect(change.id):
            change.apply(labels)
        return labels.store.effect(change.id) or Effect()
