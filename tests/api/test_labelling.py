import json
import shutil
from fractions import Fraction

import numpy as np
import pytest
from label_files import put
from PIL import Image
from ui.workbench import fingerprint

import growdet
from growdet.api.workspace import Workspace
from growdet.data.reading import read_dataset
from growdet.data.video import write_video
from growdet.data.views import InputRule
from growdet.methods.selection import Objects, most_useful
from growdet.models import catalog


@pytest.fixture(scope="module")
def model(trained):
    return growdet.load(trained, engine="torch")


@pytest.fixture
def pool(parts, tmp_path):
    (tmp_path / "pool").mkdir()
    for path in sorted(parts.parent.glob("val/images/*"))[:4]:
        shutil.copy(path, tmp_path / "pool")
    return tmp_path / "pool"


def names(folder):
    return [sample.path.name for sample in read_dataset(folder).samples]


@pytest.mark.parametrize("format", ["coco", "yolo", "voc"])
def test_the_set_holds_the_predictions_and_opens_as_drafts(model, pool, tmp_path, format):
    before = fingerprint(pool)
    out = growdet.label(model, pool, out=tmp_path / "out", format=format, conf=0.05)
    dataset = read_dataset(out)
    assert dataset.classes == model.classes and sum(dataset.box_counts().values())
    for sample, result in zip(dataset.samples, model.predict(pool, conf=0.05), strict=True):
        np.testing.assert_allclose(sample.boxes.xyxy, result.boxes.xyxy, atol=0.1)
    assert fingerprint(pool) == before
    with Workspace(out) as workspace:
        records = [workspace.labels.record(name) for name in workspace.photos.paths]
    assert {mark.state for record in records for mark in record.marks} == {"draft"}
    assert not any(record.done for record in records)


def test_next_passes_over_copies_labelled_and_unreadable_images(cli, trained, pool, tmp_path):
    first, second, *others = sorted(pool.iterdir())
    put(first.with_suffix(".txt"), "0 0.5 0.5 0.2 0.4")
    shutil.copy(first, pool / "a copy of the labelled.jpg")
    shutil.copy(second, pool / "z copy.jpg")
    put(pool / "empty.jpg", b"")
    code, out, err = cli("label", trained, pool, "--out", tmp_path / "out", "--next", 9)
    assert (code, "model-labelled" in out, "empty.jpg" in err) == (0, True, True)
    assert sorted(names(tmp_path / "out")) == [path.name for path in (second, *others)]
    assert (
        "model-labelled" in json.loads((tmp_path / "out/annotations.json").read_text())["info"]["description"]
    )


def test_next_prefers_objects_to_a_bare_picture(model, pool, tmp_path):
    Image.new("RGB", (224, 168), "gray").save(pool / "a bare one.png")
    chosen = names(growdet.label(model, pool, out=tmp_path / "out", next=2))
    assert len(chosen) == 2 and "a bare one.png" not in chosen


@pytest.fixture(scope="module")
def yolo_model():
    """Untrained. It takes the values of deep images from 0 to 4,000."""
    detector = catalog.build_named("yolov9-t", ["a"]).eval()
    detector.card = detector.card.but(input=InputRule(64, "letterbox", 32, 4000, scaling="fixed"))
    return growdet.Model(detector, engine="torch")


def test_next_works_for_a_model_with_no_prototypes(yolo_model, pool, tmp_path):
    assert len(names(growdet.label(yolo_model, pool, out=tmp_path / "out", next=3))) == 3


def test_deep_frames_are_scaled_as_the_model_predicts_on_them(yolo_model, tmp_path):
    page = Image.fromarray(np.full((48, 64), 1000, np.uint16))
    page.save(tmp_path / "stack.tif", save_all=True, append_images=[page])
    out = growdet.label(yolo_model, tmp_path / "stack.tif", out=tmp_path / "out")
    assert [Image.open(each.path).getpixel((0, 0))[0] for each in read_dataset(out).samples] == [64, 64]


def test_a_video_gives_a_frame_a_second(model, tmp_path):
    frames = ((Image.new("RGB", (64, 48), (20 * n, 0, 0)), n / 4) for n in range(9))
    write_video(frames, tmp_path / "clip.mp4", Fraction(4))
    out = growdet.label(model, tmp_path / "clip.mp4", out=tmp_path / "out")
    assert names(out) == ["clip_000000.jpg", "clip_000004.jpg", "clip_000008.jpg"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("{pool} --out {out} --next 0", "--next"),
        ("{pool} --out {out} --conf 2", "--conf"),
        ("{pool}/none --out {out}", "no image"),
        ("{pool} --out {pool}", "already exists"),
        ("{pool} --out {pool} --overwrite", "what is being read"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(cli, trained, pool, tmp_path, flags, message):
    before = fingerprint(tmp_path)
    code, _, err = cli("label", trained, *flags.format(pool=pool, out=tmp_path / "out").split())
    assert code and message in err.splitlines()[-1]
    assert fingerprint(tmp_path) == before


def showing(*kinds, weight=1.0):
    return Objects(np.eye(4)[list(kinds)], np.full(len(kinds), weight))


def test_selection_covers_every_kind_before_it_repeats_one():
    images = [showing(), *[showing(0)] * 6, *[showing(1)] * 3, *[showing(2)] * 3]
    order = most_useful(images, 99)
    assert sorted(order) == list(range(13)) and order[-1] == 0
    assert sorted(images[index].embeddings.argmax() for index in order[:3]) == [0, 1, 2]


def test_selection_prefers_what_the_model_has_not_had():
    images = [*[showing(0)] * 9, *[showing(1)] * 4]
    assert most_useful(images, 1)[0] < 9 <= most_useful(images, 1, known=showing(0, weight=20))[0]
    assert most_useful([], 3) == [] and most_useful([showing()] * 2, 3) == [0, 1]
