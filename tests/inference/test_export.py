import json
import os
import pickle
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from huggingface_hub.constants import HF_HOME

import growdet
from growdet.errors import ModelError
from growdet.inference import exporting, parity, predictor, tracing
from growdet.models import yolov9

SIZES = (1280, 720), (720, 1280), (641, 333)
MANUAL = Path(__file__).parents[2] / "docs/export.md"


@pytest.fixture(scope="module")
def exports(yolo, trained, more_parts, tmp_path_factory):
    """For each kind of detector, its source and its ONNX export."""
    folder = tmp_path_factory.mktemp("exports")
    sources = {"yolo": yolo, "grow": growdet.enroll(trained, more_parts, classes=["gear"], shots=5)}
    return {
        kind: (
            growdet.load(source, engine="torch", precision="float32"),
            growdet.export(source, out=folder / f"{kind}.onnx"),
        )
        for kind, source in sources.items()
    }


@pytest.fixture(scope="module")
def openvino_export(yolo, tmp_path_factory):
    return growdet.export(yolo, format="openvino", out=tmp_path_factory.mktemp("exports") / "données")


def assert_same(found, expected):
    assert len(expected) > 0
    assert [each["class"] for each in found] == [each.name for each in expected]
    assert np.abs([each["box"] for each in found] - expected.boxes.xyxy).max() < 0.5
    assert np.abs([each["score"] for each in found] - expected.boxes.scores).max() < 0.001


def assert_parity(source, other, scene, sizes=SIZES):
    for width, height in sizes:
        image = scene(1, (width // 3, height // 3)).resize((width, height))
        found, expected = (each.predict(image, conf=0.01, max_detections=8) for each in (other, source))
        assert_same(found.to_dict()["detections"], expected)


@pytest.mark.filterwarnings("ignore:.*max-detections")
class TestParity:
    @pytest.mark.onnxruntime
    @pytest.mark.parametrize("kind", ["yolo", "grow"])
    def test_onnx(self, exports, scene, kind):
        source, path = exports[kind]
        assert_parity(source, growdet.load(path, engine="onnxruntime"), scene)
        assert_parity(source, growdet.load(path, engine="openvino", precision="float32"), scene, SIZES[2:])

    def test_openvino(self, exports, openvino_export, scene):
        assert_parity(exports["yolo"][0], growdet.load(openvino_export, precision="float32"), scene)

    @pytest.mark.parametrize(
        "engine", ["openvino", pytest.param("onnxruntime", marks=pytest.mark.onnxruntime)]
    )
    def test_a_model_with_a_shared_backbone_compiled_for_predict(self, exports, scene, engine):
        source = exports["grow"][0]
        compiled = growdet.load(source, engine=engine, precision="float32")
        assert_parity(source, compiled, scene, SIZES[2:])
        assert not len(compiled.predict(scene(1, (213, 111)), conf=1))

    @pytest.mark.onnxruntime
    def test_a_timm_backbone(self, untrained, scene, tmp_path):
        name = "timm:resnet10t"
        source = growdet.load(untrained(tmp_path / "a", name), engine="torch", precision="float32")
        assert_parity(
            source, growdet.load(source.export(tmp_path / "a.onnx"), engine="onnxruntime"), scene, SIZES[2:]
        )


@pytest.mark.onnxruntime
@pytest.mark.parametrize("kind", ["yolo", "grow"])
def test_the_example_in_the_manual(exports, scene, tmp_path, kind):
    source, path = exports[kind]
    (example,) = re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    scene(1, (321, 167)).save(photo := tmp_path / "a.png")
    alone = "import sys; sys.modules.update(torch=None, growdet=None, onnx=None)\n"
    lines = subprocess.check_output([sys.executable, "-c", alone + example, path, photo]).splitlines()
    every_guess = source.predict(photo, conf=0.05)  # the graph may give one object two names
    sure = every_guess.boxes[every_guess.boxes.scores > source.card.threshold]
    assert_same(list(map(json.loads, lines)), replace(every_guess, boxes=sure))


def test_the_file_alone_says_how_to_use_it(exports, openvino_export):
    metadata = {entry.key: json.loads(entry.value) for entry in onnx.load(exports["yolo"][1]).metadata_props}
    card, facts = metadata["growdet"], metadata["growdet_export"]
    assert (card["classes"], card["threshold"]) == (["écrou", '猫 <&">'], 0.05)
    assert (card["input"]["size"], card["input"]["fit"], facts["colour"]) == (128, "letterbox", "RGB")
    assert "114" in facts["resizing"] and "0 to 255" in facts["scaling"]
    assert growdet.info(exports["grow"][1])["classes"] == ["nut", "key", "gear"]
    described = growdet.info(openvino_export)
    assert described.pop("export")["format"] == "openvino" and described == exports["yolo"][0].info()


@pytest.mark.onnxruntime
def test_an_export_is_scored_as_its_source_is(exports, more_parts):
    source, path = exports["grow"]
    classes = source.classes
    exported = growdet.evaluate(path, more_parts, classes=classes, engine="onnxruntime")
    assert exported.per_class["gear"] > 0
    assert exported.per_class == pytest.approx(source.eval(more_parts, classes=classes).per_class, abs=0.002)


def test_an_export_that_differs_is_not_kept(tiny, tmp_path, monkeypatch, cli):
    source, other = tiny(tmp_path / "source"), growdet.load(tiny(tmp_path / "other", seed=1)).detector
    monkeypatch.setattr(exporting, "whole_graph", lambda _: tracing.whole_graph(other))
    (earlier := tmp_path / "a.onnx").write_text("earlier")
    code, _, error = cli("export", source, "--out", earlier, "--overwrite")
    assert code == 1 and "was not kept" in error
    assert earlier.read_text() == "earlier" and len(list(tmp_path.iterdir())) == 3


def test_int8_that_finds_other_things_is_refused(exports, scene):
    engines = [source.engine for source, _ in exports.values()]
    images = [predictor.prepare(scene(), engines[1].card.input).inputs[0][0][:168, :224]]
    images = [np.pad(images[0], ((0, 224 - len(images[0])), (0, 0), (0, 0)))]
    assert "100.0%" in parity.check_int8(engines[0], engines[0], images)
    with pytest.raises(ModelError, match="was not kept"):
        parity.check_int8(*engines, images)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--out", "a.onnx", "--format", "openvino"], "change one"),
        (["--out", "taken.onnx"], "already exists"),
        (["--out", "taken.xml"], "taken.bin already exists"),
        (["--out", "taken.bin", "--overwrite"], "in the way"),
        (["--out", "a.onnx", "--int8", "nowhere"], "no image at nowhere"),
    ],
)
def test_bad_arguments_leave_no_file(yolo, tmp_path, monkeypatch, cli, arguments, message):
    monkeypatch.chdir(tmp_path)
    Path("taken.onnx").touch(), Path("taken.bin").touch()
    code, _, error = cli("export", yolo, *arguments)
    assert code == 1 and message in error and error.count("\n") == 1
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize(("module", "extra"), [("openvino", "openvino"), ("nncf", "int8")])
def test_a_missing_extra_is_named(yolo, photos, tmp_path, monkeypatch, cli, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    code, _, error = cli("export", yolo, "--out", tmp_path / "a.xml", "--int8", photos)
    assert code == 1 and f'pip install ".[{extra}]"' in error


def test_damaged_foreign_and_misused_exports(exports, openvino_export, parts, tmp_path, cli):
    path = exports["yolo"][1]
    (tmp_path / "cut.onnx").write_bytes(path.read_bytes()[:9999])
    (tmp_path / "other.xml").write_text("<net/>")
    (tmp_path / "encoded.xml").write_text('<?xml version="1.0" encoding="unheard-of"?><net/>')
    shutil.copy(openvino_export / "model.xml", tmp_path / "alone.xml")
    (tmp_path / "later.onnx").write_bytes(path.read_bytes().replace(b'{"version": 1', b'{"version": 9'))
    expected = {
        "cut.onnx": "not a growdet",
        "other.xml": "not a growdet",
        "encoded.xml": "not a growdet",
        "alone.xml": "alone.bin is missing",
        "later.onnx": "upgrade",
    }
    for name, message in expected.items():
        code, _, error = cli("info", tmp_path / name)
        assert code == 1 and message in error
    assert "can only predict" in cli("enroll", path, parts, "--out", tmp_path / "new")[2]


OFFLINE = """
import os, sys
def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"):
        print("network:", event, arguments, flush=True)
        os._exit(9)
sys.addaudithook(refuse)
import growdet
"""


def run_offline(code, home, *arguments):
    """In a process with no opt-out of its own. strace, where there is one, also stops and sees native code."""
    home.mkdir()
    kept = {
        name: os.environ[name] for name in os.environ if name.startswith(("PATH", "PYTHON", "GROWDET", "OMP"))
    }
    log, calls = home.with_suffix(".log"), "connect,sendto,sendmmsg"
    strace = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-o",
        log,
        f"-etrace={calls}",
        f"-einject={calls}:error=ENETUNREACH",
    ]
    watched = shutil.which("strace") and not subprocess.call([*strace, "true"])
    command = [*(strace if watched else []), sys.executable, "-c", OFFLINE + code, *arguments]
    done = subprocess.run(
        command, env=kept | {"HOME": str(home), "HF_HOME": HF_HOME}, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "", ""), done.stderr
    assert not watched or "AF_INET" not in log.read_text()
    assert not [path for path in home.rglob("*") if path.is_file()]  # telemetry begins by storing an id


@pytest.mark.onnxruntime
@pytest.mark.slow
def test_int8_export_and_prediction_open_no_connection(untrained, photos, tmp_path, monkeypatch):
    # Quantising takes time for each layer, so this network has one block where a yolov9-t has three.
    full = yolov9.SIZES["yolov9-t"]
    shallow = yolov9.Size(replace(full.backbone, depth=1), replace(full.neck, depth=1))
    monkeypatch.setitem(yolov9.SIZES, "yolov9-t", shallow)
    yolo = untrained(tmp_path / "yolo.safetensors")
    code = f"""
import pickle
from growdet.models import yolov9
yolov9.SIZES["yolov9-t"] = pickle.loads({pickle.dumps(shallow)!r})
model, photos, *outs = sys.argv[1:]
for out in outs:
    growdet.export(model, out=out, int8=photos)
    assert len(next(growdet.predict(out, photos, max_detections=1000)))
"""
    run_offline(code, tmp_path / "home", yolo, photos, tmp_path / "a.xml", tmp_path / "a.onnx")
    assert growdet.info(tmp_path / "a.xml")["export"]["precision"] == "int8"
    assert str(growdet.load(tmp_path / "a.onnx").engine).startswith("ONNX Runtime")
    assert all((tmp_path / name).stat().st_size < 0.5 * yolo.stat().st_size for name in ("a.bin", "a.onnx"))


@pytest.mark.onnxruntime
@pytest.mark.slow
def test_exports_and_a_warm_cache_need_no_torch(exports, openvino_export, model, parts, photos, tmp_path):
    model.predict(photos / "0.png")
    code = """
sys.modules.update(torch=None)
model, onnx, openvino, photo, data = sys.argv[1:]
assert len(growdet.load(model, device="cpu").predict(photo))
sys.modules.update(onnx=None)
assert len(growdet.load(openvino).predict(photo))
try:
    sys.exit(str(growdet.load(model).engine))
except growdet.GrowdetError as error:  # as in the light install
    assert "not an export needs the 'train' extra" in str(error)
assert growdet.evaluate(onnx, data, engine="onnxruntime").ap > 0 and growdet.info(onnx)["parameters"]
"""
    run_offline(
        code, tmp_path / "home", model.path, exports["grow"][1], openvino_export, photos / "0.png", parts
    )


def test_without_pytorch_what_needs_it_names_the_extra(yolo, parts, photos, tmp_path, monkeypatch):
    code = """
import sys, pytest, growdet
from growdet.cli import main
from growdet.errors import TRAIN_EXTRA
sys.modules.update(dict.fromkeys(TRAIN_EXTRA))
model, data, photos = sys.argv[1:]
for command in ["train", data, "--out", "a"], ["predict", model, photos], ["info", "yolov9-t"]:
    assert main(command) == 1
for call in lambda: growdet.train(data), lambda: growdet.load(model):
    with pytest.raises(growdet.GrowdetError, match="'train' extra"):
        call()
assert main(["check", data]) == main(["convert", data, "--format", "coco", "--out", "b"]) == 0
"""
    monkeypatch.setenv("GROWDET_CACHE", str(tmp_path))
    command = [sys.executable, "-c", code, yolo, parts, photos]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and done.stderr.count('pip install ".[train]"') == 3, done.stderr


def test_an_onnx_export_is_checked_in_openvino_where_there_is_no_onnx_runtime(tiny, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    exported = growdet.export(tiny(tmp_path / "model"), out=tmp_path / "a.onnx")
    assert str(growdet.load(exported).engine).startswith("OpenVINO")
