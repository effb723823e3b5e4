"""Writing a data set, with its images, as COCO, YOLO or VOC."""

import json
import shutil
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal, get_args

import yaml

from growdet.data.dataset import Dataset, Sample
from growdet.data.formats import coco, voc, yolo
from growdet.data.formats.source import CLASS_LIST, MODEL_LABELLED, WHOLE, split_role
from growdet.data.images import inspect_image, read_image
from growdet.data.inputs import Inputs
from growdet.data.naming import UniqueStems, class_list
from growdet.data.output_folder import OutputFolder, write_record
from growdet.data.recognising_output import dataset_files
from growdet.errors import DataError
from growdet.files import PathLike, atomic, files_under, refuse_existing

DatasetFormat = Literal["coco", "yolo", "yolo-obb", "voc"]
_JPEG_SUFFIXES = ".jpg", ".jpeg", ".jfif", ".mpo"


@dataclass(eq=False)
class _Item:
    """One image of the output. Splits that overlap share it."""

    sample: Sample
    stem: str

    @cached_property
    def turned(self) -> bool:
        """Other tools ignore an EXIF turn, so it is applied to the pixels, unless they have more than 8 bits."""
        header = inspect_image(self.sample.path)
        return header.orientation > 1 and not header.deep

    @property
    def name(self) -> str:
        suffix = self.sample.path.suffix
        return self.stem + (".png" if self.turned and suffix.lower() not in _JPEG_SUFFIXES else suffix)


@dataclass
class _Plan:
    classes: list[str]
    category_ids: list[int]
    items: list[_Item]
    splits: dict[str, list[_Item]]
    model_labelled: bool


def claim_dataset_folder(out: PathLike, inputs: Inputs, overwrite: bool) -> None:
    """Stop unless all in the folder may go, since a data set replaces it whole."""
    OutputFolder(out, inputs, dataset_files).claim(["."], overwrite)


def check_format(format: str, masks: bool = False) -> None:
    if format not in (formats := get_args(DatasetFormat)):
        raise DataError(f"cannot write a data set as {format}: choose one of {', '.join(formats)}")
    if masks and format == "voc":
        raise DataError("voc has no place for outlines: with --masks, choose coco, yolo or yolo-obb")


def write_dataset(
    splits: Mapping[str, Dataset],
    format: DatasetFormat,
    out: Path,
    *,
    model_labelled: bool = False,
    overwrite: bool = False,
) -> None:
    """Make the folder `out`, whole or not at all. `overwrite` replaces one that growdet wrote."""
    check_format(format)
    # Polygons that only repeat their boxes do not make a set of boxes a set of outlines.
    every = (
        each for own in splits.values() for sample in own.samples for each in sample.boxes.outlines or ()
    )
    style = yolo.row_style(format, any(each and (each.origin == "box" or not each.is_box) for each in every))
    write = {"coco": _write_coco, "voc": _write_voc}.get(format) or partial(_write_yolo, style=style)
    out = out.resolve()
    refuse_existing(out, overwrite)
    plan = _plan(splits, model_labelled)
    earlier = out.with_name(f".replaced-{uuid.uuid4().hex[:12]}")
    try:
        with atomic(out) as folder:
            write(plan, folder)
            write_record(folder, files_under(folder))
            claim_dataset_folder(out, Inputs(files=[item.sample.path for item in plan.items]), overwrite)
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


def _put(path: Path, content: str | _Item) -> None:
    """Write text or an image."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        path.write_bytes(content.encode())
    elif not content.turned:
        shutil.copyfile(content.sample.path, path)
    elif path.suffix == ".png":
        read_image(content.sample.path).save(path)
    else:
        read_image(content.sample.path).save(path, "JPEG", quality=95, subsampling=0)


def _lines(lines: Iterable[str]) -> str:
    return "".join(f"{line}\n" for line in lines)


def write_labels_only(dataset: Dataset, file: Path) -> None:
    """A COCO file that names each image by its absolute path, so that none is copied."""
    _put(file, _coco_text(_plan({WHOLE: dataset}, False), lambda item: str(item.sample.path.absolute())))


def _write_coco(plan: _Plan, folder: Path) -> None:
    for item in plan.items:
        _put(folder / "images" / item.name, item)
    _put(folder / "annotations.json", _coco_text(plan, lambda item: f"images/{item.name}"))


def _coco_text(plan: _Plan, file_name: Callable[[_Item], str]) -> str:
    ids = dict(zip(plan.items, coco.number_images([item.sample for item in plan.items]), strict=True))
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for item in plan.items:
        sample, name = item.sample, file_name(item)
        image = {"id": ids[item], "file_name": name, "width": sample.width, "height": sample.height}
        images.append(image | ({} if sample.target else {"unlabelled": True}))
        size = sample.width, sample.height
        for found in coco.annotations(sample.boxes, size, ids[item], plan.category_ids, plan.model_labelled):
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
    return json.dumps(document)


def _write_yolo(plan: _Plan, folder: Path, style: yolo.RowStyle) -> None:
    places: dict[_Item, str] = {}
    kinds, values = {}, {}
    settings: dict[str, Any] = {}
    keys = _yaml_keys(list(plan.splits))
    # The usual splits come first, so that they are the ones that get folders.
    for split in sorted(plan.splits, key=lambda name: keys[name] not in ("train", "val", "test")):
        key, own = keys[split], plan.splits[split]
        fresh = [item for item in own if item not in places]
        for item in fresh:
            sample, label = item.sample, f"labels/{key}/{item.stem}.txt"
            places[item] = f"images/{key}/{item.name}"
            _put(folder / places[item], item)
            if sample.target:
                rows = yolo.label_rows(sample.boxes, sample.width, sample.height, style)
                _put(folder / label, _lines(rows))
                if marked := yolo.marked_rows(rows, sample.boxes):
                    kinds[label] = marked
        value = f"images/{key}"
        if len(fresh) < len(own) or not own:  # it shares images with another split, so it is a list
            value = f"{key}.txt"
            _put(folder / value, _lines(f"./{places[item]}" for item in own))
        section = settings if split_role(key) else settings.setdefault(yolo.OTHER_SPLITS, {})
        section[key] = values[key] = value
    # Ultralytics needs both keys. A missing split borrows another's images, and a null tells growdet to skip it.
    stand_in = values.get("train") or next(iter(values.values()))
    for key in ("train", "val"):
        if key not in settings:
            settings[key] = stand_in
            settings.setdefault(yolo.OTHER_SPLITS, {})[key] = None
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
        _put(folder / "JPEGImages" / item.name, item)
        if sample.target:
            size = sample.width, sample.height
            text = voc.label_xml(item.name, size, sample.boxes, plan.classes, plan.model_labelled)
            _put(folder / "Annotations" / f"{item.stem}.xml", text)
    for split, own in plan.splits.items():
        _put(folder / "ImageSets" / "Main" / f"{split}.txt", _lines(item.stem for item in own))
    _put(folder / CLASS_LIST, class_list(plan.classes))
