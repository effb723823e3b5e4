"""One box for each object, the input size, inputs in memory, and what a result offers."""

import inspect
import io
import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from video_files import video

import growdet
from growdet.data.images import read_image
from growdet.data.reading import read_dataset
from growdet.structures import Boxes, box_iou


@pytest.fixture(scope="module")
def model(trained):
    return growdet.load(trained, engine="torch")


@pytest.fixture(scope="module")
def photo(parts):
    return read_dataset(parts, purpose="eval").samples[0].path


def detections(result):
    return result.to_dict()["detections"]


@pytest.mark.filterwarnings("ignore:.*max-detections")
def test_an_object_gets_one_box(model, photo, monkeypatch):
    # One object under two names and in two sizes, and another that lies across it.
    corners = [[20, 20, 80, 80], [21, 20, 80, 81], [20, 20, 80, 54], [20, 32, 80, 92]]
    guesses = Boxes.of(corners, [0, 1, 0, 1], [0.9, 0.8, 0.7, 0.6])
    monkeypatch.setattr(type(model.engine), "__call__", lambda *_: guesses)

    def scores(**options):
        return [round(each.score, 1) for each in model.predict(photo, **options)]

    assert scores() == scores(conf=0.3) == [0.9, 0.6]
    assert scores(max_detections=2) == [0.9, 0.6] and scores(max_detections=1) == [0.9]
    assert scores(classes=model.classes[1:]) == [0.6]
    assert scores(iou=0.3) == scores(iou=0.3, conf=0.001) == [0.9]
    assert scores(conf=0.001) == [0.9, 0.8, 0.7, 0.6]


def test_iou_can_be_looser_than_the_network(yolo, photo):
    detector = growdet.load(yolo).detector
    for layer in detector.head.box_layers:  # a box is 8 cells wide, so its IoU with the next is 7/9
        layer.weight.data.zero_(), layer.bias.data.copy_(50 * (torch.arange(64) % 16 == 4))
    dense = growdet.Model(detector, engine="torch")

    def overlap(iou):
        boxes = dense.predict(photo, conf=0, iou=iou, imgsz=160, max_detections=2000).boxes
        uncut = ((boxes.xyxy > 0) & (boxes.xyxy < (224, 168) * 2)).all(1)
        boxes = boxes[uncut & (boxes.labels == boxes.labels[0])]
        return np.triu(box_iou(boxes.xyxy, boxes.xyxy), 1).max(initial=0)

    assert overlap(0.9) == pytest.approx(7 / 9, abs=0.01)
    assert overlap(0.2) <= 0.2 < overlap(None) <= 0.7


def test_imgsz_sets_the_input_and_boxes_stay_in_the_photo(model, photo, monkeypatch):
    shapes, run = [], type(model.engine).__call__
    monkeypatch.setattr(
        type(model.engine), "__call__", lambda *given: shapes.append(given[1].shape) or run(*given)
    )
    usual, larger = model.predict(photo), model.predict(photo, imgsz=280)
    assert [np.prod(shape[:2]) ** 0.5 for shape in shapes] == pytest.approx([196, 280], abs=14)
    assert box_iou(usual.boxes.xyxy[:1], larger.boxes.xyxy).max() > 0.6


@pytest.mark.parametrize("words", ["--iou 1.5", "--iou nan", "--imgsz 0", "--imgsz 99999"])
def test_numbers_out_of_range_are_refused(words, trained, photo, cli):
    code, _, err = cli("predict", trained, photo, "--engine", "torch", *words.split())
    assert code == 1 and f"{words.split()[0]} is" in err


def test_bytes_and_open_files_are_read_as_their_file_is(model, photo, tmp_path):
    turned, exif = tmp_path / "turned.jpg", Image.Exif()
    exif[274] = 6
    read_image(photo).transpose(Image.Transpose.ROTATE_90).save(turned, exif=exif)
    expected, content = detections(model.predict(turned)), turned.read_bytes()
    (written := io.BytesIO()).write(content)
    with turned.open("rb") as file:
        for source in content, bytearray(content), written, file:
            assert detections(result := model.predict(source)) == expected != []
        results = model.predict([file, b"no image", content])
    assert result.image == str(turned) and result.draw().size == (224, 168)
    assert [detections(each) for each in results] == [expected, [], expected]


def test_bad_bytes_and_files_are_refused(model, photo):
    (closed := io.BytesIO()).close()
    for source, reason in (b"", "not an image"), (closed, "closed"), (io.StringIO("a"), "mode 'rb'"):
        with pytest.raises(growdet.GrowdetError, match=reason):
            model.predict(source)


def test_crops_and_rows(model, photo):
    found, pixels = model.predict(photo), np.array(read_image(photo))
    assert len(found) and len(found.crops()) == len(found.to_rows()) == len(found)
    for each, crop, row in zip(found, found.crops(), found.to_rows(), strict=True):
        (left, top), (right, bottom) = np.floor(each.box[:2]).astype(int), np.ceil(each.box[2:]).astype(int)
        assert (np.array(crop) == pixels[top:bottom, left:right]).all()
        corners = dict(zip(["x1", "y1", "x2", "y2"], each.box, strict=True))
        assert row == {"image": str(photo), "class": each.name, "score": each.score} | corners
    assert model.predict([photo, photo]).to_rows() == 2 * found.to_rows()
    nothing = replace(found, boxes=Boxes.of())
    assert nothing.crops() == nothing.to_rows() == []


def test_a_result_saves_itself(model, photo, tmp_path):
    (own := tmp_path / "own.jpg").write_bytes(photo.read_bytes())
    (frame,) = model.predict(video(tmp_path / "a.mp4", [np.array(read_image(photo))]), track=True)
    assert frame.to_rows()[0].keys() >= {"frame", "seconds", "track"}
    for number, found in enumerate([model.predict(own), model.predict(own.read_bytes()), frame]):
        found.save(picture := tmp_path / f"{number}.png")
        found.save(line := tmp_path / f"{number}.jsonl")
        found.save(folder := tmp_path / str(number), "crops")
        assert read_image(picture).tobytes() == found.draw().tobytes()
        assert json.loads(line.read_text()) == found.to_dict()
        assert len(list(folder.glob("*/*.jpg"))) == len(found)
    with pytest.raises(growdet.GrowdetError, match="overwrite"):
        frame.save(picture)
    with own.open("rb") as file:
        for result in model.predict(own), model.predict(file), model.predict([file]):
            with pytest.raises(growdet.GrowdetError, match="being read"):
                result.save(own, overwrite=True)
    assert own.read_bytes() == photo.read_bytes()


def test_the_method_shows_and_explains_every_option_of_the_verb():
    def options(function):
        return {
            name: each.default
            for name, each in inspect.signature(function).parameters.items()
            if each.kind == each.KEYWORD_ONLY
        }

    assert options(growdet.Model.predict) == options(growdet.predict)
    assert all(f"{name}: " in growdet.Model.predict.__doc__ for name in options(growdet.predict))
