"""`--masks`, with the real SAM 2.1 on drawn shapes."""

import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image, ImageDraw
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from video_files import video

import growdet
from growdet.data import rle
from growdet.data.dataset import Dataset, Sample
from growdet.data.images import read_image
from growdet.data.reading import read_dataset
from growdet.data.writing import write_dataset
from growdet.inference.masks import outliner
from growdet.inference.masks.outliner import load_outliner
from growdet.structures import Boxes, Kind, Outline, RotatedBox, Target

pytestmark = [
    pytest.mark.torch_engine,
    pytest.mark.filterwarnings("ignore:__array__:DeprecationWarning"),  # in pycocotools
]
BARS = RotatedBox(200, 150, 220, 60, 30), RotatedBox(520, 330, 40, 12, 120), RotatedBox(620, 20, 36, 16, 45)
SHAPES = [Outline((bar.corners,)) for bar in BARS]
BOXES = Boxes.of([shape.bounds for shape in SHAPES])


@pytest.fixture(scope="module")
def bars():
    picture = Image.new("RGB", (2560, 1600), "#d8d0c0")
    for bar in BARS:
        ImageDraw.Draw(picture).polygon((4 * bar.corners).ravel().tolist(), "#204080")
    return picture.reduce(4)


@pytest.fixture(scope="module")
def photo(parts):
    return read_dataset(parts, purpose="eval").samples[0].path


@pytest.fixture(autouse=True)
def small_view(monkeypatch):
    """The photos are no larger than this, and SAM's time goes with the area of its view."""
    monkeypatch.setattr(outliner, "WHOLE_VIEW", 224)


def test_large_and_small_objects_are_measured(bars, monkeypatch):
    monkeypatch.undo()  # at the product's own size of view
    for bar, shape, found in zip(BARS, SHAPES, load_outliner()(bars, BOXES).outlines, strict=True):
        true, own = (rle.pixels(each, *bars.size) for each in (shape, found))
        assert found.origin == "model" and (true & own).sum() / (true | own).sum() > 0.88
        assert list(found.rotated_box) == pytest.approx(list(bar), abs=3)
        assert found.area == pytest.approx(shape.area, rel=0.1)
        assert len(found.polygon) < 120


@pytest.mark.parametrize(
    "patch", [np.s_[:0], np.s_[60:66, 60:66], np.s_[:8, :8]], ids=["empty", "small", "elsewhere"]
)
def test_a_mask_that_is_far_from_its_box_gives_way_to_it(patch, bars, monkeypatch):
    logits = np.full((128, 128), -9, np.float32)
    logits[patch] = 9
    monkeypatch.setattr(load_outliner().sam, "decode", lambda features, boxes: logits[None])
    boxes = Boxes.of([[200, 100, 400, 300], [5, 5, 5, 9]])
    outlines = load_outliner()(bars, boxes).outlines
    assert [each.origin for each in outlines] == ["box", "box"]
    assert [each.bounds.tolist() for each in outlines] == boxes.xyxy.tolist()


def test_every_output_has_the_same_outlines(trained, photo, tmp_path, cli):
    found = growdet.load(trained).predict(photo, masks=True)
    line, size = found.to_dict(), (found.width, found.height)
    assert len(found) and not any(each.from_box for each in found)
    plain = growdet.load(trained).predict(photo)
    assert [
        {key: each[key] for key in ("class", "score", "box")} for each in line["detections"]
    ] == plain.to_dict()["detections"]
    assert np.array(found.draw()).tobytes() != np.array(plain.draw()).tobytes()

    def written(format):
        assert (
            cli("predict", trained, photo, "--masks", "--format", format, "--out", tmp_path / format)[0] == 0
        )
        file = tmp_path / format / f"{photo.stem}.txt" if "yolo" in format else tmp_path / format
        return file.read_text()

    assert json.loads(written("jsonl")) == line
    detections, results = found.to_supervision(), json.loads(written("coco"))
    segments, oriented = (written(format).splitlines() for format in ("yolo", "yolo-obb"))
    for index, each in enumerate(found):
        assert (coco_mask.decode(results[index]["segmentation"]) == detections.mask[index]).all()
        assert detections.mask[index].sum() == pytest.approx(each.area, rel=0.05)
        assert np.array(segments[index].split()[1:], float).reshape(-1, 2) * size == pytest.approx(
            np.array(each.polygon), abs=0.01
        )
        corners = detections.data["xyxyxyxy"][index].clip(0, size)
        assert np.array(oriented[index].split()[1:], float).reshape(4, 2) * size == pytest.approx(
            corners, abs=0.01
        )


def test_tiles_video_and_empty_pictures(trained, photo, tmp_path):
    model, picture = growdet.load(trained), read_image(photo)
    wide = Image.new("RGB", (448, 168), picture.getpixel((0, 0)))
    wide.paste(picture, (224, 0))
    frames = list(model.predict(video(tmp_path / "a.mp4", [np.array(picture)] * 2), masks=True, track=True))
    for result in model.predict(wide, masks=True, tile_size=224), *frames:
        assert len(result)
        for each in result:
            assert each.outline.bounds == pytest.approx(
                each.box, abs=0.4 * max(np.subtract(each.box[2:], each.box[:2]))
            )
    nothing = model.predict(picture, masks=True, conf=1)
    assert nothing.to_supervision().mask.shape == (0, 168, 224)


def test_convert_outlines_what_has_only_a_box(bars, tmp_path, cli):
    bars.save(tmp_path / "a.png")
    boxes = Boxes.of(BOXES.xyxy, kinds=[Kind.CROWD, 0, 0]).with_outlines([None, None, SHAPES[2]])
    write_dataset(
        {"train": Dataset(["bar"], [Sample(tmp_path / "a.png", *bars.size, Target(boxes))])},
        "coco",
        tmp_path / "in",
    )
    assert cli("convert", tmp_path / "in", "--masks", "--format", "coco", "--out", tmp_path / "out")[0] == 0
    written = json.loads((tmp_path / "out/annotations.json").read_text())
    crowd, made, drawn = written["annotations"]
    assert "model-labelled" in written["info"]["description"]
    assert [each.get("outline") for each in (crowd, made, drawn)] == ["box", "model", None]
    assert made["area"] == pytest.approx(SHAPES[1].area, rel=0.1)
    assert drawn["segmentation"] == [BARS[2].corners.round(3).ravel().tolist()]
    assert read_dataset(tmp_path / "out").samples[0].boxes.xyxy == pytest.approx(BOXES.xyxy, abs=0.01)


def test_label_writes_polygons(trained, photo, tmp_path):
    out = growdet.label(trained, photo, masks=True, format="yolo", out=tmp_path / "out")
    assert "model-labelled" in (out / "data.yaml").read_text()
    outlines = read_dataset(out, outlines=True).samples[0].boxes.outlines
    assert outlines and not any(each.is_box for each in outlines)


def test_mask_ap_equals_pycocotools(trained, parts, tmp_path, cli):
    dataset = read_dataset(parts, purpose="eval")
    samples = []
    for sample in dataset.samples[:2]:
        turns = np.linspace(0, 2 * np.pi, 12, endpoint=False)
        ring, boxes = np.column_stack([np.cos(turns), np.sin(turns)]) / 2, sample.boxes
        ellipses = [
            Outline((centre + ring * sides,))
            for centre, sides in zip(boxes.centres, boxes.sizes, strict=True)
        ]
        crowd = Boxes.of([0, 0, 60, 60], kinds=Kind.CROWD).with_outlines(
            [Outline((np.array([[0, 0], [60, 0], [0, 60]]),), "mask")]
        )
        samples.append(
            Sample(sample.path, *(224, 168), Target(Boxes.join([boxes.with_outlines(ellipses), crowd])))
        )
    write_dataset({"all": Dataset(dataset.classes, samples)}, "coco", data := tmp_path / "data")
    code, out, _ = cli("eval", trained, data, "--masks", "--json")
    growdet.predict(trained, data / "images", conf=0.001, masks=True).save(tmp_path / "found.json")
    truth = COCO(data / "annotations.json")
    scorer = COCOeval(truth, truth.loadRes(str(tmp_path / "found.json")), "segm")
    scorer.evaluate(), scorer.accumulate(), scorer.summarize()
    scores = [json.loads(out)[key] for key in ("mask_ap", "mask_ap50", "mask_ap75")]
    assert code == 0 and 0 < scores[0] < 1
    assert scores == pytest.approx(scorer.stats[:3], abs=1e-9)


def test_what_cannot_have_outlines_is_refused(trained, parts, photo, tmp_path, cli):
    out = "--out", tmp_path / "out"
    for reason, *words in (
        ("no polygons", "eval", trained, parts, "--masks"),
        ("no place for outlines", "convert", parts, "--masks", "--format", "voc", *out),
        ("no place for outlines", "predict", trained, photo, "--masks", "--format", "voc", *out),
        ("add --masks", "predict", trained, photo, "--format", "yolo-obb", *out),
    ):
        code, _, err = cli(*words)
        assert code == 1 and reason in err and not out[1].exists()


def test_the_extra_is_needed_for_masks_alone(parts, tmp_path):
    program = (
        "import sys; sys.modules['transformers'] = None; from growdet.cli import main;"
        "words = ['convert', sys.argv[1], '--format', 'coco', '--overwrite', '--out', sys.argv[2]];"
        "assert main(words) == 0 and 'torch' not in sys.modules; sys.exit(main([*words, '--masks']))"
    )
    done = subprocess.run(
        [sys.executable, "-c", program, parts, tmp_path / "out"], capture_output=True, text=True
    )
    assert (
        done.returncode == 1 and "needs the 'masks' extra" in done.stderr and "Traceback" not in done.stderr
    )
