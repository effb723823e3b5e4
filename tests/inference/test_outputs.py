"""What the verbs leave on disk: nothing read or of the user's is lost, and results open elsewhere."""

import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from label_files import coco, image, put
from label_files import yolo as yolo_set
from PIL import Image
from pycocotools.coco import COCO
from video_files import video

import growdet
from growdet.api import demo
from growdet.cli.parser import VERBS, build_parser
from growdet.data.reading import read_dataset
from growdet.data.synthetic import draw_dataset

READ, FOREIGN = "could replace what is being read", "would be lost"


def on_disk():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def names(folder):
    return sorted(path.relative_to(folder).as_posix() for path in Path(folder).rglob("[!.]*.*"))


@pytest.fixture
def desk(tmp_path, monkeypatch, yolo, photos):
    """A user's files, and under `made` a data set that growdet wrote."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(yolo, "m.safetensors")
    yolo_set(Path("mine"))
    for name in ("made", "filmed"):
        growdet.convert("mine", format="coco", out=name)
    video(Path("filmed/images/clip.mp4"), [np.zeros((32, 32, 3), np.uint8)] * 2)
    for folder in ("originals", "flat", "photos"):
        image(Path(folder, "a.jpg"))
    put(Path("flat/a.txt"), "0 0.5 0.5 0.2 0.4\n")
    put(Path("list.txt"), "photos/a.jpg\n")
    put(Path("parts/drawing.step"), "years of work")
    put(Path("theirs/model.onnx"), "another tool's")
    put(Path("weights.bin"), "another tool's")
    for folder in ("picks", "twins"):
        Path(folder).mkdir()
    Path("picks/a.jpg").symlink_to("../originals/a.jpg")
    Path("twins/a.jpg").hardlink_to("originals/a.jpg")
    Path("alias").symlink_to("made")
    Path("m.onnx").symlink_to("m.safetensors")
    shutil.make_archive("set", "zip", "mine")
    Path("made/set.zip").hardlink_to("set.zip")
    growdet.convert("mine", format="yolo", out="edited")
    put(
        Path("edited/labels/train/a.txt"),
        Path("edited/labels/train/a.txt").read_text().replace("0 ", "1 ", 1),
    )


HARMFUL = [
    ("label m.safetensors filmed/images --out filmed", READ),
    ("label m.safetensors filmed/images/clip.mp4 --out filmed", READ),
    ("label m.safetensors photos --out mine", FOREIGN),
    ("convert made --images photos --format voc --out made", READ),
    ("convert mine --images photos --format voc --out mine", READ),
    ("convert alias --format voc --out made", READ),
    ("convert made --format voc --out alias", READ),
    ("convert made/set.zip --format voc --out made", READ),
    ("convert made --format voc --out mine", FOREIGN),
    ("convert mine --format voc --out filmed", FOREIGN),
    ("convert mine --format voc --out edited", FOREIGN),
    ("predict m.safetensors picks --out originals", READ),
    ("predict m.safetensors twins --out originals", READ),
    ("predict m.safetensors picks --out originals/a.jpg", READ),
    ("predict m.safetensors photos --out originals", FOREIGN),
    ("predict m.safetensors filmed/images/clip.mp4 --out filmed/images", READ),
    ("predict m.safetensors flat --format yolo --out flat", FOREIGN),
    ("predict m.safetensors mine/images --format yolo --out mine/labels", FOREIGN),
    ("predict m.safetensors photos --format csv --out m.safetensors", READ),
    ("predict m.safetensors list.txt --format csv --out list.txt", READ),
    ("predict m.safetensors made/images --out made/annotations.json", READ),
    ("eval m.safetensors mine --conf 0.5 --out m.safetensors", READ),
    ("export m.safetensors --out m.onnx", READ),
    ("export m.safetensors --out theirs", FOREIGN),
    ("export m.safetensors --out weights.xml", FOREIGN),
    ("demo --out .", FOREIGN),
]


def call(line):
    """The Python call that does what a command line does."""
    options = vars(build_parser().parse_args(shlex.split(line)))
    verb = options.pop("verb")
    first = [options.pop("model"), *options.pop("sources", [])] if "model" in options else []
    if verb == "predict":
        return growdet.predict(*first).save(**options)
    return getattr(growdet, "evaluate" if verb == "eval" else verb)(*first, **options)


def test_overwrite_loses_nothing_read_and_nothing_of_the_users(desk, cli):
    before = on_disk()
    for line, cause in HARMFUL:
        code, _, error = cli(*shlex.split(line), "--overwrite")
        assert code == 1 and cause in error and error.count("\n") == 1, line
        with pytest.raises(growdet.GrowdetError, match=cause):
            call(f"{line} --overwrite")
        assert on_disk() == before, line


def test_every_verb_that_writes_is_tried():
    writing = {verb for verb, (_, flags) in VERBS.items() if "--overwrite" in flags}
    assert {line.split()[0] for line, _ in HARMFUL} == writing - {
        "train",
        "learn",
        "distill",
        "enroll",
        "forget",
    }


def test_a_generators_file_is_not_replaced(desk, model):
    before = on_disk()
    with pytest.raises(growdet.GrowdetError, match=READ):
        model.predict(map(Path, ["photos/a.jpg", "picks/a.jpg"])).save("originals/a.jpg", "csv", True)
    assert on_disk() == before


@pytest.mark.parametrize("format", ["images", "crops", "yolo", "voc"])
def test_earlier_results_are_replaced_and_the_users_files_stay(model, photos, tmp_path, format):
    model.predict(photos).save(tmp_path, format)
    written, notes = names(tmp_path), put(tmp_path / "notes.txt", "mine")
    first = tmp_path / written[0]
    inode = first.stat().st_ino
    with pytest.raises(growdet.GrowdetError, match="already exists"):
        model.predict(photos).save(tmp_path, format)
    assert model.predict(photos).save(tmp_path, format, overwrite=True) == 5
    assert first.stat().st_ino != inode and notes.read_text() == "mine"
    assert names(tmp_path) == sorted([*written, "notes.txt"])


@pytest.mark.parametrize("format", ["yolo", "voc"])
def test_label_files_with_no_record_are_known_by_their_content(model, photos, tmp_path, format):
    model.predict(photos).save(tmp_path, format)
    (tmp_path / ".growdet-files").unlink()
    assert model.predict(photos).save(tmp_path, format, overwrite=True) == 5


def test_a_demo_with_no_record_is_replaced_unless_it_was_added_to(tmp_path, monkeypatch):
    for name in ("parts", "more-parts"):
        data = draw_dataset(tmp_path / name, classes=["nut"], train=1, val=1, seed=0, size=(64, 48))
    put(tmp_path / "run/settings.json", {"verb": "train", "data": "growdet-demo/parts/data.yaml"})
    monkeypatch.setattr(demo, "train", lambda *_, **__: pytest.fail("training began"))
    added = image(data.parent / "train/images/mine.jpg")
    with pytest.raises(growdet.GrowdetError, match=r"mine\.jpg"):
        growdet.demo(tmp_path, overwrite=True)
    added.unlink()
    with pytest.raises(pytest.fail.Exception, match="training began"):
        growdet.demo(tmp_path, overwrite=True)
    assert len(read_dataset(data).samples) == 10


@pytest.mark.parametrize(("format", "suffix"), [("yolo", "txt"), ("voc", "xml")])
def test_label_files_keep_the_folders(yolo, tmp_path, cli, format, suffix):
    for name in ("x/a.jpg", "x/a.png", "x/a-2.jpg", "y/a.jpg", "z/a-2.jpg"):
        image(tmp_path / "in" / name)
    assert cli("predict", yolo, tmp_path / "in", "--format", format, "--out", tmp_path / "out")[0] == 0
    stems = "x/a", "x/a.png", "x/a-2", "y/a", "z/a-2"
    assert set(names(tmp_path / "out")) - {"classes.txt"} == {f"{stem}.{suffix}" for stem in stems}


@pytest.mark.parametrize(
    ("labels", "flags"),
    [
        ("data/val/_annotations.coco.json", []),
        ("data/annotations/instances_val.json", []),
        ("elsewhere/labels.json", ["--annotations", "elsewhere/labels.json"]),
    ],
)
def test_coco_results_load_against_the_datas_own_file(
    model, photos, tmp_path, monkeypatch, cli, labels, flags
):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(photos, "data/val")
    categories = list(enumerate(reversed(model.classes)))
    listed = [{"id": 70 - n, "file_name": f"{n}.png", "width": 224, "height": 168} for n in range(5)]
    put(Path(labels), coco(boxes=[], categories=categories) | {"images": listed, "info": {}})
    image(Path("data/train/0.png"))
    put(Path("data/annotations/instances_train.json"), coco("0.png", image_id=5))
    if flags:
        shutil.copy("data/val/0.png", "data/val/unlisted.png")
    assert cli("predict", model.path, "data/val", "--out", "r.json", *flags)[0] == 0
    truth = COCO(labels)
    loaded = truth.loadRes("r.json").anns.values()
    found = [(truth.imgs[a["image_id"]]["file_name"], truth.cats[a["category_id"]]["name"]) for a in loaded]
    assert found == [(Path(each.image).name, box.name) for each in model.predict(photos) for box in each]
    assert found


def test_classes_and_crops(model, photos, tmp_path, cli):
    photo = photos / "0.png"
    every = list(model.predict(photo))
    wanted = every[0].name
    kept = [found for found in every if found.name == wanted]
    assert list(model.predict(photo, classes=[wanted])) == kept
    others = list(model.predict(photo, classes=[name for name in model.classes if name != wanted]))
    assert others == [found for found in every if found.name != wanted]
    assert (
        cli("predict", model.path, photo, "--classes", wanted, "--format", "crops", "--out", tmp_path)[0] == 0
    )
    assert len(names(tmp_path)) == len(kept)
    x1, y1, x2, y2 = kept[0].box
    assert Image.open(next(tmp_path.glob("*/0_1.jpg"))).size == pytest.approx((x2 - x1, y2 - y1), abs=2)
    assert "no class 'owl'" in cli("predict", model.path, photo, "--classes", "owl")[2]


@pytest.mark.parametrize("container", [list, iter])
def test_a_bad_image_keeps_its_place_in_a_list(model, photos, tmp_path, container):
    inputs = [photos / "0.png", put(tmp_path / "bad.jpg", "not an image"), photos / "1.png"]
    results = list(model.predict(container(inputs)))
    assert [result.image for result in results] == list(map(str, inputs))
    assert [bool(len(result)) for result in results] == [True, False, True]
    assert "bad.jpg" in results[1].to_dict()["error"]
    assert model.predict(container(inputs)).save(tmp_path / "r.jsonl") == 2
    assert all("error" not in json.loads(line) for line in (tmp_path / "r.jsonl").read_text().splitlines())
