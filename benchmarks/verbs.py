"""Time and peak memory of every verb, through each interface, on generated data of awkward shapes.

    python -m benchmarks.verbs FOLDER

`train` and `learn` get half a minute, so what they show is whether they keep to it. Each command is a process of
its own. The Python calls share one, and so do the page's requests.
"""

import multiprocessing
import os
import resource
import shutil
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import growdet
from benchmarks.common import Ledger, Row, benchmark_parser, growdet_command, header, megabytes
from benchmarks.shapes import SHAPES, draw

MINUTES, SCORED = 0.5, 10  # the second is of images
Steps = dict[str, Callable[[], object]]


def commands(data: Path, few: Path, out: Path, minutes: float) -> dict[str, list]:
    run, enrolled = out / "run", out / "enrolled.safetensors"
    return {
        "check": [data],
        "convert": [data, "--format", "yolo", "--out", out / "yolo"],
        "train": [data, "--minutes", minutes, "--out", run],
        "learn": [run, few, "--minutes", minutes, "--out", out / "learnt"],
        "enroll": ["base", few, "--out", enrolled],
        "forget": [enrolled, "shape 0", "--out", out / "forgot.safetensors"],
        "predict": [run, few, "--out", out / "found"],
        "eval": [run, few],
        "label": [run, few, "--out", out / "labelled"],
        "export": [run, "--out", out / "model.onnx"],
        "info": [run],
    }


def timed(steps: Steps) -> Row:
    row = {}
    for name, step in steps.items():
        began = time.monotonic()
        step()
        row[name] = time.monotonic() - began
    return row | {"peak MB": megabytes(resource.getrusage(resource.RUSAGE_SELF))}


def through_python(data: Path, few: Path, out: Path, minutes: float) -> Row:
    run, enrolled = out / "run", out / "enrolled.safetensors"
    return timed(
        {
            "check": lambda: growdet.check(data),
            "convert": lambda: growdet.convert(data, format="yolo", out=out / "yolo"),
            "train": lambda: growdet.train(data, minutes=minutes, out=run),
            "learn": lambda: growdet.learn(run, few, minutes=minutes, out=out / "learnt"),
            "enroll": lambda: growdet.enroll("base", few, out=enrolled),
            "forget": lambda: growdet.forget(enrolled, "shape 0"),
            "predict": lambda: growdet.predict(run, few).save(out / "found"),
            "eval": lambda: growdet.evaluate(run, few),
            "label": lambda: growdet.label(run, few, out=out / "labelled"),
            "export": lambda: growdet.export(run, out=out / "model.onnx"),
            "info": lambda: growdet.info(run),
        }
    )


def through_page(data: Path, few: Path, out: Path, minutes: float) -> Row:
    """The page's requests, with no browser. The set is labelled, and `few` are further photos that are not."""
    from fastapi.testclient import TestClient

    from growdet.api.workspace import Workspace
    from growdet.ui.app import build_app

    shutil.copytree(data, out)
    shown = [Path(shutil.copy(photo, out / f"new-{photo.name}")).name for photo in sorted(few.glob("*.jpg"))]
    began = time.monotonic()
    with Workspace(out) as workspace, TestClient(build_app(workspace)) as client:
        client.get("/api/folder").raise_for_status()
        opened = time.monotonic() - began

        def post(route: str, **body: object) -> dict:
            return client.post(f"/api/{route}", json=body).raise_for_status().json()

        def wait_until(ready: Callable[[dict], bool]) -> None:
            while not ready(post("state", photos=shown)):
                time.sleep(0.2)

        def suggest() -> None:
            wait_until(lambda state: all(card["suggestions"] is not None for card in state["cards"].values()))

        def box() -> None:
            label = workspace.labels.classes()[0].id
            drawn = {"id": "new", "label": label, "box": [10, 10, 70, 70]}
            post("change", type="edit", id="1", photo=shown[0], put=[drawn])
            suggest()

        def train() -> None:
            post("train", minutes=minutes)
            wait_until(lambda state: state["training"]["state"] != "running")
            assert workspace.report

        def download(what: str) -> None:
            client.get(post("downloads", what=what)["url"]).raise_for_status()

        steps: Steps = {
            "load": workspace.load_model,
            "suggest": suggest,
            "box": box,
            "next": lambda: client.get("/api/next").raise_for_status(),
            "train": train,
        }
        return {"open": opened} | timed(
            steps | {w: partial(download, w) for w in ("model", "onnx", "labels")}
        )


def in_a_new_process(work: Callable[..., Row], data: Path, few: Path, out: Path, minutes: float) -> Row:
    shutil.rmtree(out, ignore_errors=True)
    os.environ["GROWDET_CACHE"] = str(out / "cache")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(work, data, few, out / "work", minutes).result()


def main() -> None:
    parser, others = (
        benchmark_parser(__doc__, "verbs", list(SHAPES)),
        {"python": through_python, "page": through_page},
    )
    parser.add_argument("--through", nargs="+", choices=["cli", *others], default=["cli", *others])
    arguments = parser.parse_args()
    header(arguments.seed)
    ledger, minutes = Ledger(arguments.out), MINUTES * arguments.time
    for name in arguments.rows:
        shape, out = SHAPES[name], ledger.place(name)
        data = draw(shape, shape.images, arguments.data / name / "all", arguments.seed)
        few = draw(shape, min(shape.images, SCORED), arguments.data / name / "few", arguments.seed + 1)
        for verb, words in commands(data, few, out, minutes).items() if "cli" in arguments.through else ():
            log, cache = out / f"{verb}.log", str(out / "cache")
            ledger.row(f"{name}, {verb}", partial(growdet_command, verb, *words, log=log, cache=cache))
        for way in filter(others.get, arguments.through):
            title = f"{name}, {way}"
            ledger.row(title, partial(in_a_new_process, others[way], data, few, ledger.place(title), minutes))


if __name__ == "__main__":
    main()
