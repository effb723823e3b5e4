"""`export --layout yolo`, as other programs read it."""

import ast
import json
import re
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
import yaml

import growdet
from growdet.inference import yolo_layout
from growdet.models.estimate import Calibration
from growdet.models.heads.yolo import COSINE

pytestmark = pytest.mark.filterwarnings("ignore:.*max-detections")
MANUAL = Path(__file__).parents[2] / "docs/yolov9.md"
BEST = 20
NAMES = {0: "écrou", 1: '猫 <&">'}


@pytest.fixture(scope="module")
def source(yolo):
    detector = growdet.load(yolo).detector
    calibration = Calibration(slope=1.4, bias=0.8, class_biases={NAMES[1]: 1.3})
    detector.card = detector.card.but(calibration=calibration)
    return growdet.Model(detector, engine="torch", precision="float32")


@pytest.fixture(scope="module")
def exported(source, tmp_path_factory):
    return source.export(tmp_path_factory.mktemp("layout") / "a.onnx", layout="yolo")


def assert_among(found, expected):
    """In any order, since scores may tie."""
    assert len(expected) == BEST
    for one in expected:
        assert any(
            each["class"] == one.name
            and abs(each["score"] - one.score) < 0.001
            and np.abs(np.subtract(each["box"], one.box)).max() < 0.5
            for each in found
        ), one


def in_opencv(path, photo):
    """By the example in the manual."""
    (example,) = re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    output = subprocess.check_output([sys.executable, "-c", example, path, "128", "0.05", photo])
    return [each | {"class": NAMES[each["class"]]} for each in map(json.loads, output.splitlines())]


def test_every_shape_is_fixed_and_the_metadata_is_that_of_yolo_tools(exported):
    model = onnx.load(exported)
    shapes = {
        each.name: [side.dim_value for side in each.type.tensor_type.shape.dim]
        for each in [*model.graph.input, *model.graph.output]
    }
    assert shapes == {"images": [1, 3, 128, 128], "output0": [1, 4 + 2, 16**2 + 8**2 + 4**2]}
    assert "NonMaxSuppression" not in {node.op_type for node in model.graph.node}
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    assert [ast.literal_eval(metadata[key]) for key in ("names", "imgsz", "stride")] == [
        NAMES,
        [128, 128],
        32,
    ]
    assert metadata["task"] == "detect"


def test_opencv_finds_what_the_source_finds(source, exported, scene, tmp_path):
    scene(1).resize((128, 128)).save(photo := tmp_path / "a.png")
    assert_among(in_opencv(exported, photo), source.predict(photo, max_detections=BEST))


def test_int8_would_be_calibrated_on_what_opencv_feeds(scene):
    pixels = np.array(scene())
    assert np.allclose(yolo_layout.inputs_of(pixels)["images"], cv2.dnn.blobFromImage(pixels, 1 / 255))


def test_a_model_that_has_cosine_class_layers(yolo, scene, tmp_path):
    detector = growdet.load(yolo).detector
    detector.head.make_cosine()
    detector.card = detector.card.with_options(**{COSINE: 1})
    source = growdet.Model(detector, engine="torch", precision="float32")
    scene(1).resize((128, 128)).save(photo := tmp_path / "a.png")
    assert_among(
        in_opencv(source.export(tmp_path / "a.onnx", layout="yolo"), photo),
        source.predict(photo, max_detections=BEST),
    )


@pytest.mark.parametrize("engine", ["openvino", pytest.param("onnxruntime", marks=pytest.mark.onnxruntime)])
def test_growdet_runs_it_too(source, exported, scene, engine, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    model, square = growdet.load(exported, engine=engine), scene(2).resize((300, 300))
    found = model.predict(square, max_detections=2 * BEST)
    assert len(found) == 2 * BEST and (np.diff(found.boxes.scores) <= 0).all()
    assert_among(found.to_dict()["detections"], source.predict(square, max_detections=BEST))
    assert len(model.predict(scene(2, (300, 200)))) and not len(model.predict(square, conf=1))


def test_for_openvino_it_is_a_folder_with_its_yaml(yolo, tmp_path, cli):
    command = "export", yolo, "--layout", "yolo", "--format", "openvino", "--out", tmp_path, "--overwrite"
    (mine := tmp_path / "metadata.yaml").write_text("mine")
    assert cli(*command)[0] == 1 and mine.read_text() == "mine"
    mine.unlink()
    code, _, error = cli(*command)
    assert code == 0, error
    assert yaml.safe_load(mine.read_text())["names"] == NAMES


def test_what_cannot_have_the_layout_is_refused(yolo, tmp_path, cli):
    for model, name, message in ("base", "a.onnx", "distill"), (yolo, "a.xml", "a_openvino_model"):
        code, _, error = cli("export", model, "--layout", "yolo", "--out", tmp_path / name)
        assert code == 1 and message in error and not list(tmp_path.iterdir())
