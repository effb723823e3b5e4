"""Writing a data set, with its images, as COCO, YOLO or VOC."""

import json
import shutil
import uuid
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import yaml

from growdet.data.dataset import Dataset, Sample
from growdet.data.formats import coco, voc, yolo
from growdet.data.formats.source import CLASS_LIST, MODEL_LABELLED, WHOLE, split_role
from growdet.data.naming import UniqueStems, class_list
from growdet.data.predictions import write_results
from growdet.errors import DataError
from growdet.files import atomic, refuse_existing

__all__ = ["DatasetFormat", "UniqueStems", "write_dataset", "write_results"]

DatasetFormat = Literal["coco", "yolo", "voc"]
_OWN_NAMES = {"images", "labels", "JPEGImages", "Annotations", "ImageSets", "annotations.json", "data.yaml"}
_OWN_NAMES |= {CLASS_LIST, yolo.KINDS_FILE, ".DS_Store"}


@dataclass(eq=False)
class _Item:
    """One image of the output. Splits that overlap share it."""

    sample: Sample
    stem: str

    @property
    def name(self) -> str:
        return self.stem + self.sample.path.suffix


@dataclass
class _Plan:
    classes: list[str]
    category_ids: list[int]
    items: list[_Item]
    splits: dict[str, list[_Item]]
    model_labelled: bool


def write_dataset(
    splits: Mapping[str, Dataset],
    format: DatasetFormat,
    out: Path,
    *,
    model_labelled: bool = False,
    overwrite: bool = False,
) -> None:
    """Make the folder `out`, whole or not at all. `overwrite` replaces a folder that is only a data set."""
    writers = {"coco": _write_coco, "yolo": _write_yolo, "voc": _write_voc}
    if format not in writers:
        raise DataError(f"cannot write a data set as {format}: choose one of {', '.join(writers)}")
    out = out.resolve()
    refuse_existing(out, overwrite)
    plan = _plan(splits, model_labelled)
    _refuse_to_lose(out, plan)
    earlier = out.with_name(f".replaced-{uuid.uuid4().hex[:12]}")
    try:
        with atomic(out) as folder:
            writers[format](plan, folder)
            if out.exists():
                out.rename(earlier)
    except OSError as error:
        raise DataError(f"cannot write {out}: {error}") from error
    finally:
        if earlier.exists() and not out.exists():
            earlier.rename(out)
    shutil.rmtree(earlier, ignore_errors=True)


def _plan(splits: Mapping[str, Dataset], model_labelled: bool) -> _Plan:
    classes = list(dict.fromkeys(name for dataset in splits.values() for name in dataset.classes))
    stems, split_stems = UniqueStems(), UniqueStems()
    items: dict[object, _Item] = {}
    members = {}
    for name, dataset in splits.items():
        own = []
        for sample in dataset.with_classes(classes).samples:
            boxes = sample.boxes
            key = sample.path, sample.target is None, boxes.xyxy.tobytes(), boxes.labels.tobytes()
            if key not in items:
                items[key] = _Item(sample, stems.take(sample.path))
            own.append(items[key])
        members[split_stems.take(name or WHOLE)] = list(dict.fromkeys(own))
    if not items:
        raise DataError("there are no images to write")
    given = {name: number for dataset in splits.values() for name, number in dataset.category_ids.items()}
    return _Plan(classes, coco.number_classes(classes, given), list(items.values()), members, model_labelled)


def _refuse_to_lose(out: Path, plan: _Plan) -> None:
    """Replacing a folder deletes it, so it must hold only what is written here, and none of the input."""
    if not out.exists():
        return
    if any(
        folder.resolve().is_relative_to(out) for folder in {item.sample.path.parent for item in plan.items}
    ):
        raise DataError(f"{out} holds the images being read: choose another --out")
    entries = list(out.iterdir()) if out.is_dir() else [out]
    split_lists = {f"{name}.txt" for name in (*plan.splits, *_yaml_keys(list(plan.splits)).values())}
    if foreign := [path for path in entries if path.name not in _OWN_NAMES | split_lists]:
        raise DataError(f"{foreign[0]} is no part of a data set and would be lost: choose another --out")


def _put(path: Path, content: str | Path) -> None:
    """Write text, or copy a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, Path):
        shutil.copyfile(content, path)
    else:
        path.write_bytes(content.encode())


def _lines(lines: Iterable[str]) -> str:
    return "".join(f"{line}\n" for line in lines)


def _write_coco(plan: _Plan, folder: Path) -> None:
    ids = dict(zip(plan.items, coco.number_images([item.sample for item in plan.items]), strict=True))
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for item in plan.items:
        sample, name = item.sample, f"images/{item.name}"
        _put(folder / name, sample.path)
        image = {"id": ids[item], "file_name": name, "width": sample.width, "height": sample.height}
        images.append(image | ({} if sample.target else {"unlabelled": True}))
        for found in coco.annotations(sample.boxes, ids[item], plan.category_ids, plan.model_labelled):
            annotations.append({"id": len(annotations) + 1} | found)
    document: dict[str, Any] = {}
    if list(plan.splits) != [WHOLE]:
        document[coco.SPLITS_KEY] = {name: [ids[item] for item in own] for name, own in plan.splits.items()}
    categories = zip(plan.category_ids, plan.classes, strict=True)
    document |= {
        "info": {"description": MODEL_LABELLED if plan.model_labelled else ""},
        "licenses": [],
        "categories": [{"id": number, "name": name, "supercategory": ""} for number, name in categories],
        "images": images,
        "annotations": annotations,
    }
    _put(folder / "annotations.json", json.dumps(document))


def _write_yolo(plan: _Plan, folder: Path) -> None:
    places: dict[_Item, str] = {}
    kinds = {}
    settings: dict[str, Any] = {}
    keys = _yaml_keys(list(plan.splits))
    # The usual splits come first, so that they are the ones that get folders.
    for split in sorted(plan.splits, key=lambda name: keys[name] not in ("train", "val", "test")):
        key, own = keys[split], plan.splits[split]
        fresh = [item for item in own if item not in places]
        for item in fresh:
            sample, label = item.sample, f"labels/{key}/{item.stem}.txt"
            places[item] = f"images/{key}/{item.name}"
            _put(folder / places[item], sample.path)
            if sample.target:
                rows = yolo.label_rows(sample.boxes, sample.width, sample.height)
                _put(folder / label, _lines(rows))
                if marked := yolo.marked_rows(rows, sample.boxes):
                    kinds[label] = marked
        value = f"images/{key}"
        if len(fresh) < len(own) or not own:  # it shares images with another split, so it is a list
            value = f"{key}.txt"
            _put(folder / value, _lines(f"./{places[item]}" for item in own))
        (settings if split_role(key) else settings.setdefault(yolo.OTHER_SPLITS, {}))[key] = value
    settings["names"] = dict(enumerate(plan.classes))
    if plan.model_labelled:
        settings["description"] = MODEL_LABELLED
    _put(folder / "data.yaml", yaml.safe_dump(settings, sort_keys=False, allow_unicode=True))
    _put(folder / CLASS_LIST, class_list(plan.classes))
    if kinds:
        _put(folder / yolo.KINDS_FILE, json.dumps(kinds))


def _yaml_keys(splits: Sequence[str]) -> dict[str, str]:
    """Other tools know only train, val and test."""
    roles = {name: split_role(name) for name in splits}
    if "train" not in roles.values():
        roles |= {
            name: "train"
            for name, role in roles.items()
            if role == "trainval" or (not role and len(splits) == 1)
        }
    counts = Counter(roles.values())
    return {name: role if role and counts[role] == 1 else name for name, role in roles.items()}


def _write_voc(plan: _Plan, folder: Path) -> None:
    (folder / "Annotations").mkdir(parents=True)
    for item in plan.items:
        sample = item.sample
        _put(folder / "JPEGImages" / item.name, sample.path)
        if sample.target:
            size = sample.width, sample.height
            text = voc.label_xml(item.name, size, sample.boxes, plan.classes, plan.model_labelled)
            _put(folder / "Annotations" / f"{item.stem}.xml", text)
    for split, own in plan.splits.items():
        _put(folder / "ImageSets" / "Main" / f"{split}.txt", _lines(item.stem for item in own))
    _put(folder / CLASS_LIST, class_list(plan.classes))
