import gc
import os
import shutil
import signal
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import pytest
from filelock import FileLock

import growdet
from growdet.cli import main
from growdet.data.synthetic import draw_dataset
from growdet.inference import engines

SIZE = 224, 168
IS_WORKER = "PYTEST_XDIST_WORKER" in os.environ

# A shell starts background jobs with Ctrl-C ignored, and the commands that the tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

if IS_WORKER:  # the workers share the cores; PyTorch is not imported yet
    os.environ["OMP_NUM_THREADS"] = "1"

gc.set_threshold(100_000)  # as the command does


def pytest_collection_modifyitems(items):
    """The files that need `trained` go first, to one worker, so that the other does not wait while it is made."""
    needing = {item.path for item in items if "trained" in item.fixturenames}
    items.sort(key=lambda item: item.path not in needing)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Tracing and compiling take seconds for each new model, so only the tests of inference do it unasked."""
    choose = engines.engine_for_model
    with pytest.MonkeyPatch.context() as patch:
        compiles = item.path.parent.name == "inference" or item.get_closest_marker("default_engine")
        if not compiles or item.get_closest_marker("torch_engine"):
            patch.setattr(
                engines, "engine_for_model", lambda card, asked, *rest: choose(card, asked or "torch", *rest)
            )
        return (yield)


def pytest_runtest_setup(item):
    if item.get_closest_marker("onnxruntime") and not find_spec("onnxruntime"):
        pytest.skip("ONNX Runtime has no build for this Python")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory, made_once):
    """The workers share the sections that only save time."""
    folder = tmp_path_factory.mktemp("cache")
    for section in "engines", "features":
        (folder / section).symlink_to(made_once(section, Path.mkdir))
    os.environ["GROWDET_CACHE"] = str(folder)


@pytest.fixture(scope="session")
def made_once(tmp_path_factory):
    """Gives the folder of a name, which the first worker to ask for it fills."""
    root = tmp_path_factory.getbasetemp()
    root = root.parent if IS_WORKER else root

    def folder_of(name, fill):
        folder, done = root / name, root / f"{name}.done"
        with FileLock(root / f"{name}.lock"):
            if not done.exists():
                shutil.rmtree(folder, ignore_errors=True)
                fill(folder)
                done.touch()
        return folder

    return folder_of


def drawn(name, classes, train, val, seed):
    """A fixture that gives the data.yaml of a few small generated pictures."""
    draw = partial(draw_dataset, classes=classes, train=train, val=val, seed=seed, size=SIZE)
    return pytest.fixture(scope="session", name=name)(lambda made_once: made_once(name, draw) / "data.yaml")


parts = drawn("parts", ["nut", "key"], train=10, val=8, seed=0)
more_parts = drawn("more_parts", ["nut", "key", "gear", "spanner"], train=10, val=8, seed=1)
# The first pictures of those, for a test that needs a run and not a good model.
few_parts = drawn("few_parts", ["nut", "key"], train=5, val=3, seed=0)
few_more_parts = drawn("few_more_parts", ["nut", "key", "gear", "spanner"], train=4, val=3, seed=1)


@pytest.fixture(scope="session")
def trained(own_cache, parts, made_once):
    """The run folder of a small grow-s, trained on `parts`."""
    return made_once("trained", lambda out: growdet.train(parts, out=out, imgsz=196, batch=4, epochs=10))


@pytest.fixture(scope="session")
def student_backbone():
    """The pretrained backbone of the model that `distill` makes. Not every mirror of the hub has it."""
    from growdet.models.backbones.timm_model import TimmBackbone
    from growdet.models.catalog import MOBILE_BACKBONE

    try:
        (backbone := TimmBackbone(MOBILE_BACKBONE)).load_pretrained()
    except growdet.GrowdetError as error:
        pytest.skip(str(error))
    return backbone


@pytest.fixture
def cli(capsys):
    """Run a command line. Returns its exit code, standard output and standard error."""

    def run(*arguments):
        capsys.readouterr()
        try:
            code = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            code = stop.code
        return code, *capsys.readouterr()

    return run
