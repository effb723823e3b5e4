"""The wheel holds the whole product, and works away from the checkout with no extra but `train`."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import growdet

ROOT = Path(__file__).parent.parent
EXTRAS = "av", "fastapi", "nncf", "onnxruntime", "openvino", "pi_heif", "supervision", "uvicorn"


def python(*words, **options):
    return subprocess.run([sys.executable, *words], capture_output=True, text=True, **options)


@pytest.fixture
def site(tmp_path):
    """The unpacked wheel."""
    python("-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    return tmp_path / "site"


def test_it_holds_every_file_of_the_source(site):
    source = ROOT / "src"
    files = [path for path in source.rglob("*") if path.is_file() and path.suffix != ".pyc"]
    assert [path for path in files if not (site / path.relative_to(source)).exists()] == []


@pytest.mark.slow
def test_the_train_extra_alone_runs_the_demo(site, tmp_path):
    (site / "sitecustomize.py").write_text(f"import sys\nsys.modules.update(dict.fromkeys({EXTRAS}))\n")
    away = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    assert python("-c", "import growdet; print(growdet.__file__)", **away).stdout.startswith(str(site))
    demo = python("-m", "growdet", "demo", "--minutes", "0.1", **away)
    assert demo.returncode == 0 and (tmp_path / "growdet-demo/found.jpg").exists(), demo.stderr
    report = (tmp_path / "growdet-demo/run/report.html").read_text()
    assert "growdet-demo/run/report.html" in demo.stdout and "<style>" in report and "</html>" in report
    grown = growdet.load(tmp_path / "growdet-demo/with-gear.safetensors")
    assert grown.classes == ["nut", "bolt", "key", "gear"]
    assert grown.card.estimate.per_class_ap50["gear"] > 0.2
    export = python("-m", "growdet", "export", "base", "--out", "base.onnx", **away)
    assert export.returncode == 1 and "[onnx]" in export.stderr and "Traceback" not in export.stderr
