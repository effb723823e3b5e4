"""Telling a data set's format from what is on disk."""

import os
from itertools import chain
from pathlib import Path

from growdet.data.formats import voc, yolo_layouts
from growdet.data.formats.archive import unpack
from growdet.data.formats.box_csv import BoxCsv
from growdet.data.formats.coco import Coco, find_coco_files
from growdet.data.formats.crops import Crops, are_splits, refuse_unread_labels
from growdet.data.formats.cvat import Cvat
from growdet.data.formats.finding_listings import LISTINGS, find_listing
from growdet.data.formats.labelme import LabelMe
from growdet.data.formats.locating import (
    IMAGE_FOLDERS,
    LABEL_FOLDERS,
    child,
    children,
    exists,
    image_folder_for,
)
from growdet.data.formats.parsing import peek
from growdet.data.formats.source import Source, SplitFolders, main_split, split_role, split_word
from growdet.data.formats.unread import LABEL_SUFFIXES, possible_label_files, why_unread
from growdet.data.formats.yolo_pairing import label_files
from growdet.data.images import IMAGE_SUFFIXES
from growdet.data.walking import find_files
from growdet.errors import DataError
from growdet.files import PathLike, expand_home

_FORMATS = (
    "labels as YOLO, COCO, VOC, CVAT XML, LabelMe, Label Studio, Create ML, NDJSON, metadata.jsonl or a CSV of "
    "boxes, a folder per class, or a zip of one of these"
)
_MAX_WRAPPERS = 4  # folders that hold nothing but the next one, as zips often do


def open_source(path: PathLike, images: PathLike | None = None, landmarks: bool = False) -> Source:
    place = _absolute(path)
    folder = None if images is None else _absolute(images)
    if not exists(place):
        raise DataError(f"{path} does not exist: name {_FORMATS}")
    if folder and not folder.is_dir():
        raise DataError(f"--images {images} is not a folder")
    if place.is_file() and place.suffix.lower() == ".zip":
        place = unpack(place)
    source = _from_folder(place, folder) if place.is_dir() else _from_file(place, folder)
    if source.format == "crops":
        refuse_unread_labels(place, source)
    source.place = place if place.is_dir() else place.parent
    if landmarks:
        source.read_landmarks()
    return source


def _absolute(path: PathLike) -> Path:
    """Links are not resolved: labels lie beside the link to a folder of images, not beside its target."""
    return Path(os.path.abspath(expand_home(path)))  # noqa: PTH100


def _from_file(file: Path, images: Path | None) -> Source:
    suffix = file.suffix.lower()
    if suffix in yolo_layouts.YAML_SUFFIXES:
        return yolo_layouts.from_yaml(file, images)
    if suffix == ".data":
        return yolo_layouts.from_darknet(file, images)
    for reader in LISTINGS:
        if suffix in reader.suffixes and (reader is BoxCsv or reader.recognises(file)):
            return reader([file], images)
    if suffix == ".json":
        return Coco([file], images)
    if suffix == ".xml" and _is_cvat(file):
        return Cvat(file, images)
    if suffix == ".txt":
        root = next((folder for folder in file.parents[:3] if _is_voc_root(folder)), None)
        if root and (root == file.parent or "ImageSets" in file.parts):
            return voc.from_root(root, images, file)
        return yolo_layouts.from_place(file, images)
    raise DataError(f"{file} is not a data set: name its folder, or {_FORMATS}")


def _from_folder(folder: Path, images: Path | None, wrappers: int = 0) -> Source:
    yaml = yolo_layouts.find_yaml(folder)
    if yaml and yolo_layouts.names_images(yaml):
        return yolo_layouts.from_yaml(yaml, images)
    if darknet := [file for file in children(folder, ".data") if b"train" in peek(file)]:
        return yolo_layouts.from_darknet(darknet[0], images)
    if files := find_coco_files(folder):
        return Coco(files, images)
    if cvat := [file for file in children(folder, ".xml")[:5] if _is_cvat(file)]:
        return _from_cvat(cvat, images)
    if _is_voc_root(folder):
        return voc.from_root(folder, images)
    if listing := find_listing(folder, images):
        return listing
    inner = children(folder)
    splits = [path for path in inner if split_role(path.name)]
    # Among many folders, or with nothing but images in it, "train" is a class.
    if len(splits) * 3 >= len(inner) and any(map(_is_more_than_images, splits)):
        return _from_splits(splits, images, wrappers)
    if len(inner) == 1 and wrappers < _MAX_WRAPPERS and _is_wrapper(folder, inner[0]):
        return _from_folder(inner[0], images, wrappers + 1)
    return _by_label_files(folder, images)


def _from_cvat(files: list[Path], images: Path | None) -> Source:
    if len(files) == 1:
        return Cvat(files[0], images)
    splits = {word: file for file in files if (word := split_word(file.stem))}
    if len(splits) < len(files):
        raise DataError(f"{files[0].parent} holds {' and '.join(f.name for f in files)}: name the one to use")
    return SplitFolders({split: Cvat(file, images) for split, file in splits.items()})


def _from_splits(folders: list[Path], images: Path | None, wrappers: int) -> Source:
    def images_of(split: Path) -> Path | None:
        return images and (child(images, [split.name.lower()]) or images)

    if wrappers >= _MAX_WRAPPERS:
        raise DataError(f"{folders[0]} is nested too deeply: name the data set's own folder")
    parts = {path.name: _from_folder(path, images_of(path), wrappers + 1) for path in folders}
    # Beside a split that has label files, folders of images are not classes.
    others = [path for path in folders if parts[path.name].format != "crops"]
    if not all(map(_is_bare, others)) or parts[main_split(list(parts))].format != "crops":
        crops = [path for path in folders if path not in others]
        parts |= {path.name: yolo_layouts.from_place(path, images_of(path)) for path in crops}
    return SplitFolders(parts)


def _by_label_files(folder: Path, images: Path | None) -> Source:
    labels = child(folder, LABEL_FOLDERS) or folder
    if folder.name.lower() in IMAGE_FOLDERS or folder.parent.name.lower() in IMAGE_FOLDERS:
        top = folder if folder.name.lower() in IMAGE_FOLDERS else folder.parent
        if (apart := child(top.parent, LABEL_FOLDERS)) and (apart / folder.relative_to(top)).is_dir():
            labels = apart / folder.relative_to(top)
    found = find_files(labels, (".xml", ".json"))
    for reader, mark in ((voc.Voc, b"<annotation"), (LabelMe, b'"shapes"')):
        own = [file for file in found if file.name.lower().endswith(reader.suffix)]
        if any(mark in peek(file) for file in own[:5]):
            parts = {path.name: path for path in children(labels) if split_role(path.name)}
            if parts:
                return SplitFolders({n: reader(p, images or image_folder_for(p)) for n, p in parts.items()})
            return reader(labels, images or image_folder_for(labels))
    if not any(label_files(labels)):
        has_parts = (
            children(folder, *IMAGE_SUFFIXES)
            or child(folder, (*IMAGE_FOLDERS, *LABEL_FOLDERS))
            or are_splits(children(folder))
        )
        if not has_parts and (crops := Crops(folder)).members:
            return crops
        if unknown := next(chain(possible_label_files(labels), possible_label_files(folder)), None):
            raise DataError(why_unread(unknown))
        if not has_parts:
            raise DataError(f"{folder} holds no data set: name {_FORMATS}")
    return yolo_layouts.from_place(folder, images)


def _is_bare(folder: Path) -> bool:
    return not any(label_files(folder)) and not any(possible_label_files(folder))


def _is_cvat(file: Path) -> bool:
    return b"<annotations" in peek(file)


def _is_voc_root(folder: Path) -> bool:
    labels = child(folder, ["annotations"])
    return labels is not None and ((folder / "ImageSets").is_dir() or bool(children(labels, ".xml")))


def _is_more_than_images(folder: Path) -> bool:
    return bool(children(folder) or children(folder, ".txt", *LABEL_SUFFIXES))


def _is_wrapper(folder: Path, only: Path) -> bool:
    """False where the one folder inside is a part of the set, or a single class of crops."""
    is_part = only.name.lower() in (*IMAGE_FOLDERS, *LABEL_FOLDERS) and not children(only, ".yaml", ".json")
    has_own = children(folder, *IMAGE_SUFFIXES, ".names") or (folder / "classes.txt").exists()
    return not is_part and not has_own and _is_more_than_images(only)
