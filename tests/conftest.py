import os
import signal

import pytest

import growdet
from growdet.cli import main
from growdet.data.synthetic import draw_dataset

SIZE = 224, 168

# A shell starts background jobs with Ctrl-C ignored, and the commands that the tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

if "PYTEST_XDIST_WORKER" in os.environ:  # the workers share the cores; PyTorch is not imported yet
    os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    os.environ["GROWDET_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def parts(tmp_path_factory):
    """The data.yaml of a few small generated pictures of nuts and keys."""
    return draw_dataset(
        tmp_path_factory.mktemp("parts"), classes=["nut", "key"], train=10, val=8, seed=0, size=SIZE
    )


@pytest.fixture(scope="session")
def more_parts(tmp_path_factory):
    """Other pictures, which also show gears and spanners."""
    classes = ["nut", "key", "gear", "spanner"]
    return draw_dataset(tmp_path_factory.mktemp("more"), classes=classes, train=10, val=8, seed=1, size=SIZE)


@pytest.fixture(scope="session")
def trained(own_cache, parts, tmp_path_factory):
    """The run folder of a small grow-s, trained on `parts`."""
    folder = tmp_path_factory.mktemp("runs") / "parts"
    growdet.train(parts, out=folder, imgsz=196, batch=4, epochs=20)
    return folder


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
