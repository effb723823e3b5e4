"""A loaded model: its options, its name, and its use from threads and other processes."""

import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest
import torch

import growdet
from benchmarks.threads import EIGHT_THREADS
from growdet.errors import GrowdetError, ModelError, import_extra
from growdet.inference.engines import engine_for_check
from growdet.models import catalog
from growdet.models.locating import BASE

pytestmark = pytest.mark.filterwarnings("ignore:.*max-detections")


@pytest.mark.parametrize(
    "engine", ["openvino", pytest.param("onnxruntime", marks=pytest.mark.onnxruntime), "torch"]
)
def test_eight_threads_make_the_first_predictions(yolo, engine):
    growdet.load(yolo)  # from now on the file is opened with no network built
    subprocess.run([sys.executable, "-c", EIGHT_THREADS, yolo, engine], check=True, timeout=300)


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_a_used_model_reaches_a_worker_and_its_result_comes_back(model, photos, method):
    expected = model.predict(photos / "0.png").to_dict()
    with ProcessPoolExecutor(1, get_context(method)) as pool:
        assert pool.submit(model.predict, photos / "0.png").result().to_dict() == expected
    assert expected["detections"]


@pytest.mark.onnxruntime
def test_a_pickled_model_needs_neither_its_file_nor_its_engine(tiny, photos, tmp_path):
    in_torch = growdet.load(tiny(tmp_path / "a.safetensors"), engine="torch", precision="float32")
    for model in in_torch, growdet.load(in_torch.export(tmp_path / "a.onnx"), engine="onnxruntime"):
        expected = model.predict(photos / "0.png").to_dict()
        model.path.unlink()
        assert expected["detections"]
        assert pickle.loads(pickle.dumps(model)).predict(photos / "0.png").to_dict() == expected


@pytest.mark.parametrize("name", ["grow-s", "grow-points", "dense-r18", "centernet-r18", "resnet32"])
def test_every_kind_of_network_can_be_pickled(name):
    model = growdet.Model(catalog.build_named(name, ["nut"]))
    assert pickle.loads(pickle.dumps(model)).info() == model.info()


def test_a_new_option_keeps_the_earlier_ones(yolo):
    exact = growdet.load(yolo, device="cpu", precision="float32")
    assert str(growdet.load(exact, engine="torch").engine) == "PyTorch on cpu, float32"
    rounded = growdet.load(growdet.load(exact, engine="torch"), precision="bfloat16")
    assert str(rounded.engine) == "PyTorch on cpu, bfloat16"
    from_gpu = growdet.load(growdet.load(yolo, device="cuda", precision="float32"), engine="openvino")
    assert str(from_gpu.engine) == "OpenVINO, float32"


def test_base_is_refused_where_it_could_mean_two_models(yolo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "base").mkdir()
    assert growdet.load("base").path == BASE
    shutil.copy(yolo, tmp_path / "base/model.safetensors")
    with pytest.raises(ModelError, match=r"give \./base"):
        growdet.load("base")
    assert growdet.load("./base").card.architecture == "yolov9-t"


@pytest.mark.parametrize("name", ["a.onnx", "a.XML", "."])
def test_a_model_is_not_saved_where_it_cannot_be_loaded(model, tmp_path, name):
    with pytest.raises(ModelError, match="safetensors"):
        model.save(tmp_path / name, overwrite=True)
    assert not list(tmp_path.iterdir())


def untraceable(path):
    detector = growdet.load(path).detector
    detector.backbone.register_forward_pre_hook(lambda _, inputs: torch.special.i0(inputs[0]) - 1)
    return growdet.Model(detector, device="cpu")


@pytest.mark.onnxruntime
@pytest.mark.parametrize("missing", [[], ["openvino"]])
def test_a_model_that_cannot_be_traced_runs_in_pytorch(
    yolo, photos, tmp_path, monkeypatch, capfd, caplog, missing
):
    monkeypatch.setenv("GROWDET_CACHE", str(tmp_path))
    for name in missing:
        monkeypatch.setitem(sys.modules, name, None)
    expected = [each.to_dict() for each in growdet.predict(untraceable(yolo), photos, engine="torch")]
    assert [each.to_dict() for each in untraceable(yolo).predict(photos)] == expected
    assert expected[0]["detections"] and caplog.text.count("running in PyTorch") == 1
    assert capfd.readouterr().out == ""


@pytest.mark.onnxruntime
def test_an_engine_that_was_asked_for_has_no_fallback(tiny, photos, tmp_path, monkeypatch):
    monkeypatch.setenv("GROWDET_CACHE", str(tmp_path))
    with pytest.raises(ModelError, match="cannot be put in ONNX"):
        untraceable(tiny(tmp_path / "model")).predict(photos / "0.png", engine="onnxruntime")


@pytest.mark.onnxruntime
def test_on_python_3_15_onnx_goes_to_openvino_and_the_rest_is_named(monkeypatch):
    assert engine_for_check("onnx", int8=False) == "onnxruntime"
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert [engine_for_check("onnx", int8) for int8 in (False, True)] == ["openvino", "onnxruntime"]
    with monkeypatch.context() as patch, pytest.raises(GrowdetError, match=r"onnxruntime.*Python 3\.14"):
        patch.setattr(sys, "version_info", (3, 15, 0))
        import_extra("onnxruntime", "onnx", "this")
