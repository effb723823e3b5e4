"""What a change did to the store, and how to take back that much and no more."""

from dataclasses import dataclass, field
from typing import Any

from growdet.workspace.marks import Class, Mark, Record

type Fields = dict[str, Any]  # of one mark, one class, or a photo's done flag
type Step = tuple[Fields | None, Fields | None]  # before and after; None where the thing is absent


@dataclass(frozen=True)
class Effect:
    """It is stored as JSON with the change's id, so that a change acts once and can be undone later."""

    photo: str | None = None  # with None, the one step is of a class
    steps: dict[str, Step] = field(default_factory=dict)  # by key: see `parts_of`
    label: int | None = None  # the class that the change made or named
    note: str = ""  # for the user, where the change did less than it asked

    @classmethod
    def between(cls, before: dict[str, Fields], after: dict[str, Fields], **facts: Any) -> Effect:
        steps = {key: (before.get(key), after.get(key)) for key in before | after}
        return cls(steps={key: step for key, step in steps.items() if step[0] != step[1]}, **facts)

    def reverted(self, parts: dict[str, Fields]) -> tuple[dict[str, Fields], bool]:
        """`parts` without this effect, and whether all of it went. What has changed since stays as it is."""
        result: dict[str, Fields | None] = dict(parts)
        whole = True
        for key, (before, after) in self.steps.items():
            now = parts.get(key)
            if before and after and now:
                changed = [name for name in after if before[name] != after[name]]
                result[key] = now | {name: before[name] for name in changed if now[name] == after[name]}
                whole &= all(now[name] in (before[name], after[name]) for name in changed)
            elif now in (before, after):
                result[key] = before
            else:
                whole = False
        return {key: fields for key, fields in result.items() if fields}, whole


def parts_of(thing: Record | Class) -> dict[str, Fields]:
    """The parts that change apart from each other, as JSON holds them."""
    if isinstance(thing, Class):
        return {"class": {"name": thing.name, "forgotten": thing.forgotten}}
    marks = {f"mark {mark.id}": _fields(mark) for mark in thing.marks}
    return {"photo": {"done": thing.done}} | marks


def record_of(parts: dict[str, Fields], earlier: Record, revision: int) -> Record:
    """The inverse of `parts_of`. Marks that differ from the `earlier` ones get the new revision."""
    same = {mark.id: mark for mark in earlier.marks if parts.get(f"mark {mark.id}") == _fields(mark)}
    marks = (
        same.get(fields["id"]) or Mark(**fields)._replace(box=tuple(fields["box"]), revision=revision)
        for key, fields in parts.items()
        if key != "photo"
    )
    return Record(tuple(marks), parts["photo"]["done"], revision)


def _fields(mark: Mark) -> Fields:
    return {"id": mark.id, "label": mark.label, "box": list(mark.box), "state": mark.state, "kind": mark.kind}
