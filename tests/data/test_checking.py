import json

import pytest
from label_files import ROW, image, kinds, put, voc

from growdet import check
from growdet.errors import DataError


def test_a_report_lists_every_problem_without_stopping(tmp_path):
    labels = {
        "train/a": f"{ROW}\n7{ROW[1:]}\n0 50 50 20 40",
        "train/b": "",
        "train/c": None,
        "train/cut": ROW,
    }
    labels |= {"val/copy": ROW, "val/d": "1 0.5 0.5 1 1"}
    for seed, (name, text) in enumerate(labels.items()):
        image(tmp_path / f"images/{name}.jpg", seed=seed % 4 if name != "val/d" else 9)
        if text is not None:
            put(tmp_path / f"labels/{name}.txt", text)
    cut = tmp_path / "images/train/cut.jpg"
    put(cut, cut.read_bytes()[:3000]), put(tmp_path / "labels/train/orphan.txt", ROW)
    settings = "train: images/train\nval: images/val\ntest: images/test\nnames: [cat, dog]"
    report = json.loads(json.dumps(check(put(tmp_path / "data.yaml", settings)).to_dict()))
    assert (report["images"], report["boxes"], report["classes"]) == (5, 3, {"cat": 2, "dog": 1})
    train = report["splits"]["train"]
    assert (train["images"], train["boxes"], train["no_objects"], train["no_label_file"]) == (3, 1, 1, 1)
    assert [report["box_sizes"][key] for key in ("small", "medium", "large", "max_side")] == [2, 0, 1, 100]
    assert report["repeated"] == [[str(tmp_path / f"images/{name}.jpg") for name in ("train/a", "val/copy")]]
    once = (
        "missing_split",
        "missing_image",
        "no_label_file",
        "bad_image",
        "repeated_image",
        "untaught_class",
    )
    assert report["problem_counts"] == {"bad_label": 2} | dict.fromkeys(once, 1)
    assert [p["line"] for p in report["problems"] if p["kind"] == "bad_label"] == [2, 3]
    assert not report["usable"]


def test_lists_that_overlap_by_design_count_each_image_once(tmp_path):
    for seed, stem in enumerate("abc"):
        (
            image(tmp_path / f"JPEGImages/{stem}.jpg", seed=seed),
            put(tmp_path / f"Annotations/{stem}.xml", voc()),
        )
    for split, stems in {"trainval": "ab", "train": "a", "val": "b", "test": "c"}.items():
        put(tmp_path / f"ImageSets/Main/{split}.txt", "\n".join(stems))
    report = check(tmp_path)
    assert (report.images, report.boxes, report.problems, report.usable) == (3, 3, [], True)
    put(tmp_path / "ImageSets/Main/test.txt", "a\nc")
    assert kinds(check(tmp_path)) == ["repeated_image"]
    assert check(tmp_path, split="val").images == 1


def test_many_problems_of_one_kind_share_a_line(tmp_path):
    for number in range(30):
        put(tmp_path / f"{number}.jpg", ""), put(tmp_path / f"{number}.txt", ROW)
    image(tmp_path / "a.jpg"), put(tmp_path / "a.txt", f"{ROW}\n{ROW}")
    report = check(tmp_path)
    many, one = report.problem_lines()
    assert many.startswith("warning: 30 like this") and "0.jpg" in many
    assert one == f"warning: {report.problems[-1]}" and "repeated" in one
    assert len(report.to_dict()["problems"]) == 31


def test_nothing_to_read_is_an_error(tmp_path):
    with pytest.raises(DataError, match="cannot find images"):
        check(put(tmp_path / "data.yaml", "train: images"))
