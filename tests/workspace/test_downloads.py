"""Open a data set, edit it, download it: only the edits differ."""

import json

import numpy as np
import pytest
from label_files import coco, image, put, voc, voc_object, yolo

from growdet.api.workspace import Edit, Mark, Workspace
from growdet.data.reading import read_splits
from growdet.structures import Boxes
from growdet.workspace.marks import teaching
from growdet.workspace.training import TrainingSet

FORMATS = ["yolo", "coco", "voc"]
SPLITS = "train", "valid", "test"
POLYGON = "2 0.1 0.1 0.3 0.1 0.2 0.4"
YAML = "# by us\ntrain: train/images\nval: valid/images\ntest: test/images\n"
YAML += "nc: 3\nnames:\n  - cat\n  - dog\n  - owl\n# end\n"


def data_set(root, format):
    """Three splits of two photos. Each photo has a cat at (40, 30, 60, 70) and an owl at (10, 10, 30, 40)."""
    put(root / "README.md", "ours")
    for split in SPLITS:
        names = [f"{split} {letter}.v2" for letter in "ab"]
        for name in names:
            if format == "yolo":
                image(root / split / f"images/{name}.jpg")
                put(root / split / f"labels/{name}.txt", f"\ufeff0 0.5 0.5 0.2 0.4\r\n{POLYGON}")
            elif format == "coco":
                image(root / split / f"{name}.jpg")
            else:
                image(root / f"JPEGImages/{name}.jpg")
                part = "<part><name>head</name><bndbox><xmin>2</xmin></bndbox></part>"
                objects = voc_object("cat", [41, 31, 60, 70], part) + voc_object("owl", [11, 11, 30, 40])
                put(root / f"Annotations/{name}.xml", "<?xml version='1.0'?>\n" + voc(objects, f"{name}.jpg"))
        if format == "voc":
            put(root / f"ImageSets/Main/{split}.txt", "\n".join(names))
        elif format == "coco":
            boxes = [(1, [40, 30, 20, 40], []), (5, [10, 10, 20, 30], [[10, 10, 30, 10, 20, 40]])]
            document = {
                "info": {"by": "us é"},
                "categories": [{"id": id, "name": name} for id, name in ((1, "cat"), (2, "dog"), (5, "owl"))],
                "images": [{"id": 7 + n, "file_name": f"{name}.jpg"} for n, name in enumerate(names)],
                "annotations": [
                    {
                        "id": 10 * id + label,
                        "image_id": id,
                        "category_id": label,
                        "bbox": box,
                        "segmentation": s,
                    }
                    for id in (7, 8)
                    for label, box, s in boxes
                ],
            }
            put(root / split / "_annotations.coco.json", json.dumps(document, indent=1, ensure_ascii=False))
    if format == "yolo":
        put(root / "data.yaml", YAML)
    return root


def files(root):
    paths = (path for path in root.rglob("*") if path.is_file() and ".growdet" not in path.parts)
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in paths}


def differences(before, after):
    """The files of `after` that are new or changed. None may be missing."""
    old, new = files(before), files(after)
    assert old.keys() <= new.keys()
    return {name: content.decode() for name, content in new.items() if old.get(name) != content}


def named(workspace, part):
    return next(name for name in workspace.photos.paths if part in name)


def change(workspace, photo, number, **fields):
    mark = workspace.labels.record(photo).marks[number]
    workspace.labels.edit(photo, Edit([mark._replace(**fields)], only=list(fields)))


def contents(workspace):
    names = {each.id: each.name for each in workspace.labels.classes()}
    records = {name.rpartition("/")[2]: workspace.labels.record(name) for name in workspace.photos.paths}
    return {
        photo: (record.role, sorted((names[m.label], *np.round(m.box, 1)) for m in record.marks))
        for photo, record in records.items()
    }


@pytest.mark.parametrize(
    ("format", "old", "new"),
    [
        ("yolo", "0 0.5 0.5 0.2 0.4", "0 0.550000 0.500000 0.300000 0.400000"),
        ("coco", "    30,\n    20,\n    40", "    30,\n    30,\n    40"),
        ("voc", "<xmax>60<", "<xmax>70<"),
    ],
)
def test_one_edited_box_is_the_only_difference(tmp_path, format, old, new):
    root = data_set(tmp_path / "set", format)
    with Workspace(root) as workspace:
        workspace.save_labels(tmp_path / "same", format)
        change(workspace, named(workspace, "valid a"), 0, box=(40, 30, 70, 70))
        workspace.save_labels(tmp_path / "out", format)
    assert files(tmp_path / "same") == files(root)
    ((name, text),) = differences(root, tmp_path / "out").items()
    assert "valid" in name and text == files(root)[name].decode().replace(old, new, 1)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("seed", range(3))
def test_any_edits_come_back_as_the_page_shows_them(tmp_path, format, seed):
    root, rng = data_set(tmp_path / "set", format), np.random.default_rng(seed)
    image(root / "late.jpg")
    with Workspace(root) as workspace:
        labels = workspace.labels
        labels.rename_class(labels.add_class("cat"), "lynx: é <&>")
        ids = [labels.add_class(name) for name in ("lynx: é <&>", "owl", "dog", "007")]
        for step in range(25):
            photo, label = rng.choice(list(workspace.photos.paths)).item(), rng.choice(ids).item()
            box, marks = (
                tuple(rng.integers((0, 0, 51, 51), (50, 50, 101, 101)).tolist()),
                labels.record(photo).marks,
            )
            if not marks or step % 4 == 0:
                labels.edit(photo, Edit([Mark(str(step), label, box)], done=True))
            elif step % 4 == 1:
                labels.edit(photo, Edit(remove=[marks[rng.integers(len(marks))].id]))
            else:
                change(
                    workspace,
                    photo,
                    rng.integers(len(marks)),
                    **({"box": box} if step % 2 else {"label": label}),
                )
        labels.edit("late.jpg", Edit([Mark("late", ids[3], (1, 2, 30, 40))], done=True))
        labels.forget_class(ids[seed])
        workspace.save_labels(tmp_path / "out", format)
        shown = contents(workspace)
    with Workspace(tmp_path / "out") as again:
        assert contents(again) == shown and not again.faults


@pytest.mark.parametrize("format", FORMATS)
def test_a_copy_with_suggestions_says_that_a_model_labelled_it(tmp_path, format, monkeypatch):
    with Workspace(data_set(tmp_path / "set", format)) as workspace:
        photo = named(workspace, "valid b")
        workspace.labels.edit(photo, Edit(done=False))
        monkeypatch.setattr(workspace, "wait", lambda: None)
        monkeypatch.setattr(workspace, "suggestions", lambda _: {photo: Boxes.of([(70, 70, 90, 90)], 1, 0.9)})
        workspace.save_labels(tmp_path / "out", format, "all")
    with Workspace(tmp_path / "out") as again:
        assert [mark.state for mark in again.labels.record(photo).marks] == ["draft"] * 3


def test_a_polygon_keeps_its_shape_and_the_settings_their_comments(tmp_path):
    root = data_set(tmp_path / "set", "yolo")
    with Workspace(root) as workspace:
        change(workspace, named(workspace, "train a"), 1, label=workspace.labels.add_class("bat"))
        change(workspace, named(workspace, "train b"), 1, box=(10, 10, 50, 40))
        workspace.save_labels(tmp_path / "out", "yolo")
    changed = differences(root, tmp_path / "out")
    assert changed["train/labels/train a.v2.txt"].endswith("\r\n3" + POLYGON[1:])
    row = changed["train/labels/train b.v2.txt"].splitlines()[1]
    assert list(map(float, row.split())) == [2, 0.1, 0.1, 0.5, 0.1, 0.3, 0.4]
    assert changed["data.yaml"].endswith("nc: 4\nnames:\n- cat\n- dog\n- owl\n- bat\n# end\n")


@pytest.mark.parametrize(("source", "format"), [("yolo", "coco"), ("coco", "voc"), ("voc", "yolo")])
def test_another_format_keeps_the_splits(tmp_path, source, format):
    with Workspace(data_set(tmp_path / "set", source)) as workspace:
        workspace.save_labels(tmp_path / "out", format)
        shown = contents(workspace)
    with Workspace(tmp_path / "out") as again:
        assert contents(again) == shown
    assert [len(split.samples) for split in read_splits(tmp_path / "out").values()] == [2, 2, 2]


def test_ids_with_no_names_keep_their_numbers_and_take_later_names(tmp_path):
    root = image(tmp_path / "set/images/a.jpg").parent.parent
    put(root / "labels/a.txt", "".join(f"{id} 0.5 0.5 0.{id} 0.4\n" for id in (1, 2, 5)))
    with Workspace(root) as workspace:
        change(workspace, "images/a.jpg", 0, label=2)
        workspace.save_labels(tmp_path / "out", "yolo")
    (text,) = differences(root, tmp_path / "out").values()
    assert [row[0] for row in text.splitlines()] == ["5", "2", "5"]
    put(root / "classes.txt", "\n".join("abcdef"))
    with Workspace(root) as workspace:
        assert sorted(each.name for each in workspace.labels.classes()) == list("abcdef")
        assert [row[0] for row in contents(workspace)["a.jpg"][1]] == ["c", "f", "f"]


def test_labels_in_the_stored_frame_of_a_turned_photo_stay_in_it(tmp_path):
    image(tmp_path / "set/a.jpg", (400, 300), orientation=6)
    put(tmp_path / "set/annotations.json", coco(boxes=[(1, [10, 20, 100, 50])], size=(400, 300)))
    with Workspace(tmp_path / "set") as workspace:
        change(workspace, "a.jpg", 0, box=(230, 10, 280, 120))
        workspace.save_labels(tmp_path / "out", "coco")
    (annotation,) = json.loads((tmp_path / "out/annotations.json").read_text())["annotations"]
    assert annotation["bbox"] == [10, 20, 110, 50]


def test_voc_that_counts_from_zero_goes_on_doing_so(tmp_path):
    for name, objects in ("a", voc_object(box=[0, 30, 60, 70])), ("b", ""):
        image(tmp_path / f"set/{name}.jpg")
        put(tmp_path / f"set/{name}.xml", voc(objects, f"{name}.jpg"))
    with Workspace(tmp_path / "set") as workspace:
        workspace.labels.edit("b.jpg", Edit([Mark("new", 0, (10, 20, 30, 40))]))
        workspace.save_labels(tmp_path / "out", "voc")
    assert "<xmin>10</xmin><ymin>20</ymin>" in (tmp_path / "out/b.xml").read_text()


def test_a_folder_of_images_comes_back_with_the_labels_beside_it(tmp_path):
    root = yolo(tmp_path / "set").parent
    with Workspace(root / "images") as workspace:
        workspace.save_labels(tmp_path / "out", "yolo")
    assert files(tmp_path / "out") == files(root)


def test_a_new_photo_joins_the_list_of_its_split(tmp_path):
    root = yolo(tmp_path / "set").parent
    put(root / "data.yaml", "train: train.txt\nnames: [cat]\n")
    put(root / "train.txt", "./images/a.jpg\n")
    image(root / "images/b.jpg")
    with Workspace(root) as workspace:
        workspace.labels.edit("images/b.jpg", Edit(done=True))
        workspace.save_labels(tmp_path / "out", "yolo")
    assert differences(root, tmp_path / "out") == {
        "train.txt": "./images/a.jpg\n./images/b.jpg\n",
        "labels/b.txt": "",
    }


@pytest.mark.parametrize(
    ("format", "old", "bad"),
    [
        ("yolo", "0 0.5 0.5 0.2 0.4", "9 0.5 0.5 0.2 0.4"),
        ("coco", '"category_id": 1', '"category_id": 9'),
        ("voc", "<xmax>60", "<xmax>sixty"),
    ],
)
def test_a_bad_row_marks_its_photo_and_costs_no_other_box(tmp_path, format, old, bad):
    root = data_set(tmp_path / "set", format)
    for name, content in files(root).items():
        if " b." not in name and old.encode() in content:
            put(root / name, content.replace(old.encode(), bad.encode(), 1))
    with pytest.warns(UserWarning, match="not loaded"), Workspace(root) as workspace:
        labels, flawed = workspace.labels, {named(workspace, f"{split} a") for split in SPLITS}
        assert labels.flaws.keys() == flawed
        for name in workspace.photos.paths:
            assert (len(labels.record(name).marks), labels.record(name).done) == (
                (1, False) if name in flawed else (2, True)
            )
        labels.edit(named(workspace, "train a"), Edit(remove=["file-0"]))
        workspace.save_labels(tmp_path / "out", format)
    (text,) = differences(root, tmp_path / "out").values()
    assert bad in text
    with pytest.warns(UserWarning, match="not loaded"), Workspace(tmp_path / "out") as again:
        assert not again.labels.record(named(again, "train a")).marks


@pytest.mark.parametrize("format", FORMATS)
def test_validation_and_test_photos_never_teach(tmp_path, format):
    root = data_set(tmp_path / "set", format)
    for name in "test/extra", "extra 1", "extra 2":
        image(root / f"{name}.jpg")
    with Workspace(root) as workspace:
        labels = workspace.labels
        labels.edit("extra 1.jpg", Edit(done=True))
        labels.edit(named(workspace, "valid b"), Edit(done=False))
        own = {named(workspace, "train a"), named(workspace, "train b")}
        assert {name for name in workspace.photos.paths if teaching(labels.stored(name))} == own
        long, brief = (TrainingSet.of(labels, "base", {}, minutes) for minutes in (10, 3))
    assert long.version.photos == {*own, "extra 1.jpg"} and len(long.splits["train"].samples) == 3
    assert [sample.path.name for sample in long.splits["val"].samples] == ["valid a.v2.jpg"]
    assert (long.pool, brief.pool) == (["extra 2.jpg"], [])
