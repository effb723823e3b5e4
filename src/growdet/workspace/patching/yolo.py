"""Patching YOLO's label files, lists of images and lists of names."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import yaml

from growdet.data.formats.class_lists import NAME_FILES
from growdet.data.formats.locating import IMAGE_FOLDERS
from growdet.data.formats.source import CLASS_LIST, MODEL_LABELLED, Row, plain_name, split_role
from growdet.data.formats.yolo import Yolo
from growdet.data.formats.yolo_layouts import YAML_SUFFIXES
from growdet.workspace.existing import Existing
from growdet.workspace.marks import Box
from growdet.workspace.patching.rows import Patch, box_of
from growdet.workspace.patching.text import Text, Texts, listed

_FIELD = re.compile(r"\S+")


def patch_yolo(patch: Patch, existing: Existing) -> Texts:
    texts, highest = Texts(), 0  # of the ids that are written
    for photo in patch.photos:
        changed = [
            (old, new)
            for old, new in photo.changed
            if not new or new[0] != patch.renamed[old[0]] or box_of(new) != box_of(old)
        ]
        if not changed and not photo.added and photo.entry.rows is not None:
            continue
        file = Path(photo.entry.file)
        reader, _ = existing.readers[file.parent]
        assert isinstance(reader, Yolo)
        numbers = {name: id for id, name in enumerate(_completed(reader.lists.of(file.parent), patch))}
        lines = texts[file].lines
        for old, new in changed:
            index = (old[6] or 0) - 1
            lines[index] = _rewritten(lines[index], old, new, numbers[new[0]]) if new else ""
        texts[file].content = "".join(lines)
        unseen = ["0"] * reader.keypoints
        texts[file].append(
            " ".join([str(numbers[row[0]]), *_shares(box_of(row)), *unseen]) for row in photo.added
        )
        highest = max(
            [highest, *(numbers[row[0]] for row in (*photo.added, *(new for _, new in changed)) if row)]
        )
    _enlist(patch, texts)
    _describe(patch, texts, highest)
    return texts


def _completed(names: Sequence[str], patch: Patch) -> list[str]:
    """A list of names as it will be: renamed, and with the classes that it lacks at its end."""
    return list(
        dict.fromkeys([*(patch.renamed.get(plain_name(name), name) for name in names), *patch.classes])
    )


def _centred(box: Box) -> list[float]:
    x1, y1, x2, y2 = box
    return [(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1]


def _shares(box: Box) -> list[str]:
    return [f"{value:.6f}" for value in _centred(box)]


def _rewritten(line: str, old: Row, new: Row, number: int) -> str:
    """A polygon is stretched to its new box. Keypoints, a score, a comment and the spacing stay."""
    row = line.partition("#")[0].rstrip()
    rest, fields = line[len(row) :], row.split()
    if "," in row:
        return " ".join([str(number), *_shares(box_of(new))]) + rest
    fields[0] = fields[0] if float(fields[0]) == number else str(number)
    if box_of(new) != box_of(old):
        values = np.array(fields[1:], float)
        if np.allclose(values[:4], _centred(box_of(old))):
            fields[1:5] = _shares(box_of(new))
        else:
            (old_low, old_high), (low, high) = np.reshape([box_of(old), box_of(new)], (2, 2, 2))
            points = low + (values.reshape(-1, 2) - old_low) * (high - low) / (old_high - old_low)
            fields[1:] = [f"{value:.6f}" for value in points.flat]
    words = iter(fields)
    return _FIELD.sub(lambda _: next(words), row) + rest


def _enlist(patch: Patch, texts: Texts) -> None:
    """Where a split is a list of images, a new photo goes into each list that has its neighbour."""
    newcomers = [(photo.neighbour.image, photo.entry.image) for photo in patch.photos if photo.neighbour]
    lists = [file for file in patch.files if file.suffix == ".txt"] if newcomers else []
    for file in lists:
        lines = listed(file)
        for known, new in newcomers:
            if line := next((line for line in lines if _names(line, known)), None):
                texts[file].append([line.removesuffix(known.name) + new.name])


def _names(line: str, image: Path) -> bool:
    """Lists are often written on another computer, so only the last parts of a path count."""
    if not line.endswith(image.name):
        return False
    parts = [part for part in re.split(r"[/\\]", line) if part not in (".", "..")]
    telling = (
        parts[-3:]
        if image.parent.name.lower() in IMAGE_FOLDERS and split_role(image.parts[-3])
        else parts[-2:]
    )
    return tuple(telling) == image.parts[-len(telling) :]


def _describe(patch: Patch, texts: Texts, highest: int) -> None:
    """Bring each list of names up to date, and start one if the set has none."""
    settings = [file for file in patch.files if file.suffix in YAML_SUFFIXES and _entries(Text.read(file))]
    if patch.model_labelled:
        texts[settings[0] if settings else patch.root / "data.yaml"].append([f"# {MODEL_LABELLED}"])
    files = (file for file in patch.files if file.name in NAME_FILES or file.suffix == ".names")
    lists = {file: listed(file) for file in files if {*map(plain_name, listed(file))} <= {*patch.renamed}}
    for file, names in lists.items():
        if patch.classes_changed or highest >= len(names):
            texts.rename_lines(file, patch.renamed, _completed(names, patch)[len(names) :])
    if patch.classes_changed:
        for file in settings:
            _set_names(texts[file], patch, add=not lists)
        if not lists and not settings:
            texts[patch.root / CLASS_LIST].append(patch.classes)


def _entries(text: Text) -> dict[str, tuple[yaml.Node, yaml.Node]]:
    """The keys of a data set's YAML with their nodes. Any other YAML has none."""
    try:
        root = yaml.compose(text.content.replace("\xa0", " "), yaml.BaseLoader)
    except yaml.YAMLError:
        return {}
    pairs = root.value if isinstance(root, yaml.MappingNode) else []
    entries = {str(key.value): (key, value) for key, value in pairs}
    return entries if entries.keys() & {"names", "train"} else {}


def _set_names(text: Text, patch: Patch, add: bool) -> None:
    """In a YAML file. If it has no names, it gets them only with `add`."""
    names = patch.classes
    if nodes := _entries(text).get("names"):
        key, value = nodes
        numbered = isinstance(value, yaml.MappingNode)
        items = (
            {int(id.value): item for id, item in value.value} if numbered else dict(enumerate(value.value))
        )
        names = _completed([items[id].value for id in sorted(items)], patch)
        block = bool(items) and not getattr(value, "flow_style", True)
        last = [*items.values()][-1] if block else value  # a block runs on to the next key, over any comments
        new = yaml.safe_dump(
            {"names": dict(enumerate(names)) if numbered else names},
            default_flow_style=False if block else None,
            allow_unicode=True,
        )
        text.splice(key.start_mark.index, last.end_mark.index, new.rstrip())
    elif add:
        text.append(yaml.safe_dump({"names": names}, allow_unicode=True).splitlines())
    if nodes := _entries(text).get("nc"):
        text.splice(nodes[1].start_mark.index, nodes[1].end_mark.index, str(len(names)))
