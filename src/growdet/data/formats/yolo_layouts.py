"""How each tool lays out a YOLO set: where it keeps the class names and the splits."""

from pathlib import Path
from typing import Any

from growdet.data.formats.class_lists import ClassLists, distinct_names, first_list, settings_names
from growdet.data.formats.locating import (
    IMAGE_FOLDERS,
    child,
    children,
    exists,
    image_folder_for,
    places,
    portable,
)
from growdet.data.formats.parsing import FileFault, expecting, peek, read_lines, read_yaml
from growdet.data.formats.source import MAX_CLASSES, WHOLE, class_name, split_role
from growdet.data.formats.yolo import OTHER_SPLITS, Pose, Yolo
from growdet.errors import DataError

YAML_SUFFIXES = (".yaml", ".yml")


def from_yaml(file: Path, images: Path | None) -> Yolo:
    """Ultralytics, Roboflow, and CVAT's Ultralytics export."""
    settings = _settings(file)
    roots = [file.parent]
    if base := _text(settings.get("path", ""), "path", file):
        roots = list(dict.fromkeys([*filter(exists, places(base, roots)), *roots]))
    parts = {}
    others = settings.get(OTHER_SPLITS)
    usual = {key: value for key, value in settings.items() if _is_split(key, value)}
    for key, value in (usual | (others if isinstance(others, dict) else {})).items():
        if value not in ("", "null", "~", "None", []):
            parts[key] = [_text(part, key, file) for part in (value if isinstance(value, list) else [value])]
    if not parts:
        raise FileFault(file, "names no images", "add a line such as train: images/train")
    lists = ClassLists(roots, _yaml_names(settings, file))
    names = lists.names
    with expecting("nc to be a whole number", file):
        count = int(_text(settings.get("nc", ""), "nc", file) or len(names))
    if (names and count != len(names)) or not 0 <= count <= MAX_CLASSES:
        raise FileFault(file, f"nc is {count} but there are {len(names)} names", "correct or remove nc")
    if not names:
        lists = ClassLists(roots, [str(number) for number in range(count)])
    return Yolo(parts, roots, lists, pose=_pose(settings, file), images=images)


def from_darknet(file: Path, images: Path | None) -> Yolo:
    """Darknet's obj.data, which is also CVAT's YOLO 1.1 export."""
    pairs = (line.partition("=") for line in read_lines(file))
    settings = {key.strip(): value.strip() for key, _, value in pairs}
    parts = {key: [value] for key, value in settings.items() if _is_split(key, value) and value}
    if not parts:
        raise FileFault(file, "names no images", "add a line such as train = train.txt")
    listing = next(filter(Path.is_file, places(settings.get("names", ""), [file.parent])), None)
    names = distinct_names(read_lines(listing), listing) if listing else []
    return Yolo(parts, [file.parent], ClassLists([file.parent], names), images=images)


def from_place(place: Path, images: Path | None) -> Yolo:
    """A folder or a list of images with no settings file: Label Studio, LabelImg, or one split of a set."""
    folder = place if place.is_dir() else place.parent
    parts = {place.stem if place.is_file() else WHOLE: [place]}
    if place.is_dir():
        inner = child(place, IMAGE_FOLDERS) or (place if images else image_folder_for(place))
        splits = {path.name: [path] for path in children(inner) if split_role(path.name)}
        parts = splits or {WHOLE: [child(place, ["labels"]) or place if images else inner]}
    # A folder above is searched only while this one is plainly a part of the set there.
    nearby = [folder]
    while len(nearby) < 3 and (
        split_role(name := nearby[-1].name) or name.lower() in (*IMAGE_FOLDERS, "labels")
    ):
        nearby.append(nearby[-1].parent)
    names: list[str] = []
    pose = None
    for near in nearby:
        if file := find_yaml(near):
            settings = _settings(file)
            names, pose = _yaml_names(settings, file), _pose(settings, file)
        if names or first_list([near, near / "labels"]):
            break
    texts = {split: [str(path) for path in paths] for split, paths in parts.items()}
    return Yolo(texts, [folder], ClassLists(nearby, names), pose=pose, images=images)


def find_yaml(folder: Path) -> Path | None:
    found = [
        path
        for path in children(folder, *YAML_SUFFIXES)
        if b"names" in (text := peek(path)) or b"train:" in text
    ]
    usual = [path for path in found if path.stem in ("data", "dataset")]
    if len(usual or found) > 1:
        raise DataError(f"{folder} holds {' and '.join(path.name for path in found)}: name the one to use")
    return next(iter(usual or found), None)


def names_images(file: Path) -> bool:
    """Whether a YAML file gives splits, and not only class names."""
    return any(_is_split(key, value) or key == OTHER_SPLITS for key, value in _settings(file).items())


def _is_split(key: str, value: object) -> bool:
    """CVAT names a subset's list after the subset, whatever that is called."""
    is_own_list = isinstance(value, str) and portable(value).name == f"{key}.txt"
    return bool(split_role(key)) or (is_own_list and key not in ("names", "classes", "labels"))


def _settings(file: Path) -> dict[str, Any]:
    settings = read_yaml(file)
    if not isinstance(settings, dict):
        raise FileFault(file, "is not a data set's YAML", "give it the keys train, val and names")
    return settings


def _text(value: object, key: str, file: Path) -> str:
    if not isinstance(value, str):
        raise FileFault(file, f"{key} holds a list or a mapping where text belongs", "write it plainly")
    return value


def _yaml_names(settings: dict[str, Any], file: Path) -> list[str]:
    return settings_names(settings.get("names") or [], file)


def _pose(settings: dict[str, Any], file: Path) -> Pose:
    with expecting("kpt_shape to be [points, values]", file):
        points, values = map(int, settings.get("kpt_shape") or (0, 0))
        if not 0 <= points <= MAX_CLASSES:
            raise ValueError(f"it has {points} points")
    given = settings.get("kpt_names")
    lists = given.items() if isinstance(given, dict) else ()
    with expecting("kpt_names to list names", file):
        return Pose(
            points, values, {key: [*map(class_name, each)] for key, each in lists if len(each) == points}
        )
