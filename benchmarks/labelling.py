"""What `label --next` gains over random order, and how quickly the web page answers.

    python -m benchmarks.labelling DATA_FOLDER

aquarium, road_signs: a user is replayed with the true labels. Each image's boxes are enrolled into `base`, as
the page does it, with no training. A seed draws the pool from the training split; the validation split scores.
learning: a user labels 50 photos of each of five suite sets while the model learns by itself, for 10 seconds
after each. The suggestions are scored on `val` after the few list, which comes first. Edits are counted on all.
update, open: timed in headless Chromium, against `growdet ui` in a process of its own.
"""

import re
import shutil
import subprocess
import sys
import time
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

import numpy as np
from playwright.sync_api import Page, expect, sync_playwright

import growdet
from benchmarks.common import Ledger, Row, benchmark_parser, header
from benchmarks.replayed_user import session, suite_order
from benchmarks.scoring import Scorer
from benchmarks.sets import TASKS, some
from growdet.api.workspace import Mark
from growdet.data.dataset import Dataset
from growdet.data.reading import read_dataset
from growdet.data.synthetic import draw_scene
from growdet.files import write_atomic
from growdet.inference.proposals import ProposalExtractor
from growdet.methods import survey
from growdet.methods.selection import most_useful
from growdet.models.detector import Detector
from growdet.workspace.learner import Learner, Taught
from growdet.workspace.learning import ROUND_SECONDS

MOST_IMAGES, POOL = 700, 350  # of a training split: those that are read, and those that a seed draws
SEEDS, RANDOM_ORDERS = 3, 5  # orders for each seed
STAGES = 10, 20, 40
SUITE = ["bolts", "cells", "cube", "fabric", "holds"]
READY, LARGE, BOXES = 500, 10_000, 30
PARTS, SCENE = ["nut", "key", "gear", "spanner"], (640, 480)

# From the release of the pointer to the frame after the one that shows new suggestions.
NEXT_UPDATE = """() => {
  const shown = () => [...document.querySelectorAll(".tile:not([aria-current=true]) .outlines")];
  window.update = new Promise((resolve) => addEventListener("pointerup", (event) => {
    const before = shown();
    const watcher = new MutationObserver(() => {
      if (shown().every((each) => before.includes(each))) return;
      watcher.disconnect();
      requestAnimationFrame(() => setTimeout(() => resolve(performance.now() - event.timeStamp)));
    });
    watcher.observe(document.querySelector("#tiles"), { childList: true, subtree: true });
  }, { once: true, capture: true }));
}"""
ALL_SHOWN = """() => document.querySelector("#photo").checkVisibility({ visibilityProperty: true })
  && [...document.querySelectorAll(".tile img")].every((each) => each.naturalWidth)"""


class Replay:
    """The page's enrolment never moves a box, so each image is searched once."""

    def __init__(self, training: Dataset, scored: Dataset) -> None:
        self.training, self.base = training, growdet.load("base")
        self.extractor = ProposalExtractor(self.base.detector, self.base.device)
        self.seen, self.scorer = (
            [self.extractor(sample) for sample in training.samples],
            Scorer(self.base, scored),
        )

    def taught(self, images: Sequence[int]) -> Detector:
        learner = Learner(self.base.detector, self.extractor)
        for index in images:
            sample = self.training.samples[index]
            boxes = sample.boxes.objects
            marks = [Mark("", *each) for each in zip(boxes.labels.tolist(), boxes.xyxy.tolist(), strict=True)]
            learner.support.add(index, *learner.embed(sample, marks))
        learner.refit([Taught(label, name) for label, name in enumerate(self.training.classes)])
        return learner.detector

    def score(self, images: Sequence[int]) -> np.ndarray:
        """AP and AP50, in percent."""
        metrics = self.scorer.metrics(growdet.Model(self.taught(images)))
        return 100 * np.array([metrics.ap, metrics.ap50])

    def by_next(self, pool: Sequence[int]) -> list[int]:
        """One `--next` for each stage, with the model that the earlier stages made."""
        chosen: list[int] = []
        for stage in STAGES:
            left = [index for index in pool if index not in chosen]
            detector = self.taught(chosen)
            objects = survey.likely_objects(detector, [self.seen[index] for index in left])
            chosen += [
                left[at] for at in most_useful(objects, stage - len(chosen), survey.known_classes(detector))
            ]
        return chosen

    def compare(self, seed: int) -> Row:
        rng = np.random.default_rng(seed)
        pool = rng.permutation(len(self.seen))[:POOL].tolist()
        orders = {
            "next": [self.by_next(pool)],
            "random": [rng.permutation(pool) for _ in range(RANDOM_ORDERS)],
        }
        row = {}
        for name, stages in ("next", STAGES), ("random", (*STAGES, 2 * STAGES[-1])):
            for stage in stages:
                ap, ap50 = np.mean([self.score(order[:stage]) for order in orders[name]], 0)
                row |= {f"{name} {stage} AP": ap, f"{name} {stage} AP50": ap50}
        return row


def replay(name: str, data: Path, ledger: Ledger, first_seed: int) -> None:
    @cache
    def prepared() -> Replay:
        training = some(TASKS[name].read(data), MOST_IMAGES)
        scored = read_dataset(data / TASKS[name].whole, purpose="eval", split=TASKS[name].scored_split)
        return Replay(training, scored.with_classes(training.classes))

    seeds = range(first_seed, first_seed + SEEDS)
    rows = [ledger.row(f"{name} seed {seed}", lambda seed=seed: prepared().compare(seed)) for seed in seeds]
    for key in (key for key in rows[0] if key != "seconds"):
        values = [row[key] for row in rows]
        print(f"{name} {key}: {np.mean(values):.1f} ({min(values):.1f} to {max(values):.1f})")


def learning(name: str, arguments: Namespace, place: Path) -> Row:
    folder = arguments.data / "suite" / name
    order, listed = suite_order(folder, arguments.seed, arguments.photos)
    scored = read_dataset(folder / "val/annotations.json").with_classes(order.classes)
    return session(order, listed, scored, place / "photos", ROUND_SECONDS * arguments.time, arguments.every)


def on_suite(arguments: Namespace, ledger: Ledger) -> None:
    titles = {name: f"learning {name}" for name in arguments.sets}
    rows = [ledger.row(t, partial(learning, name, arguments, ledger.place(t))) for name, t in titles.items()]
    shared = [key for key in rows[0] if all(key in row for row in rows)]
    print("mean: " + ", ".join(f"{key} {np.mean([row[key] for row in rows]):.4g}" for key in shared))


def scene(index: int) -> tuple:
    return draw_scene(np.random.default_rng([0, index]), PARTS, SCENE)


def photos(folder: Path, count: int, distinct: int, labelled: bool = False) -> Path:
    """A folder with no edits. Past the `distinct` scenes, its photos are copies."""
    shutil.rmtree(folder / ".growdet", ignore_errors=True)
    folder.mkdir(parents=True, exist_ok=True)
    for index in range(len(list(folder.glob("*.jpg"))), count):
        path = folder / f"{index:05}.jpg"
        if labelled:
            rows = "".join(f"{row % 4} {0.1 + 0.08 * row:.2f} 0.5 0.07 0.2\n" for row in range(10))
            write_atomic(path.with_suffix(".txt"), rows, durable=False)
        if index < distinct:
            scene(index)[0].save(path, quality=90)
        else:
            shutil.copyfile(folder / f"{index % distinct:05}.jpg", path)
    return folder


@contextmanager
def tab() -> Iterator[Page]:
    expect.set_options(timeout=900_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        yield browser.new_page(viewport={"width": 1366, "height": 768})


@contextmanager
def serving(folder: Path, page: Page, *flags: str) -> Iterator[None]:
    words = [sys.executable, "-m", "growdet", "ui", folder, "--no-browser", "--port", "0", *flags]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as process:
        try:
            page.goto(next(found[0] for line in process.stderr if (found := re.search(r"http://\S+", line))))
            page.wait_for_function(ALL_SHOWN, polling=20)
            yield
        finally:
            process.kill()


def update(ledger: Ledger, learns: bool) -> Row:
    """True boxes are drawn one by one, in four classes. Each is timed until the gallery's suggestions change.

    With `learns`, each photo is then marked done, so that a round of learning is always under way.
    """
    times = []
    with tab() as page, serving(photos(ledger.place("ready photos"), READY, READY), page):
        expect(page.locator("#reading")).to_be_empty()
        for name in PARTS:
            change = {"type": "add", "id": name, "name": name}
            page.request.post(f"{page.url.partition('#')[0]}api/change", data=change)
        expect(page.locator("#classes li")).to_have_count(len(PARTS))
        page.locator("#confidence").fill("0.05")  # so that every change of a score shows
        for index in range(BOXES):
            page.wait_for_timeout(500)  # quicker than a person draws
            boxes, canvas = scene(index)[1], page.locator("#canvas").bounding_box()
            corners = boxes.xyxy[0].reshape(2, 2) * canvas["width"] / SCENE[0] + (canvas["x"], canvas["y"])
            page.keyboard.press(str(boxes.labels[0] + 1))
            page.evaluate(NEXT_UPDATE)
            for (x, y), button in zip(corners.tolist(), (page.mouse.down, page.mouse.up), strict=True):
                page.mouse.move(x, y)
                button()
            times.append(page.evaluate("() => window.update"))
            page.keyboard.press("d" if learns else "ArrowRight")
        began = time.monotonic()
        page.keyboard.press("w")
        expect(page.locator(".badge.rank").first).to_be_visible()
        ordering = time.monotonic() - began
    return {"median ms": np.median(times), "worst ms": max(times), "what next s": ordering}


def opening(ledger: Ledger, labelled: bool) -> Row:
    """From the start of the command until the editor and every tile in sight show their photos."""
    folder, times = ledger.place("labelled photos" if labelled else "bare photos"), []
    with tab() as page:
        for _ in range(5):
            photos(folder, LARGE, 50, labelled)
            page.goto("about:blank")
            began = time.monotonic()
            with serving(folder, page):
                times.append(time.monotonic() - began)
    return {"median s": np.median(times), "worst s": max(times)}


def main() -> None:
    rows = ["aquarium", "road_signs", "learning", "update", "open"]
    parser = benchmark_parser(__doc__, "labelling", rows)
    parser.add_argument("--photos", type=int, default=50, help="how many the user labels; 10 or more")
    parser.add_argument("--sets", nargs="+", default=SUITE, help="of the suite, for learning")
    parser.add_argument("--every", type=int, default=1, help="photos for each round, after the few list")
    arguments = parser.parse_args()
    header(arguments.seed)
    ledger = Ledger(arguments.out)
    for row in arguments.rows:
        if row == "learning":
            on_suite(arguments, ledger)
        elif row == "update":
            ledger.row(f"update with {READY} ready", partial(update, ledger, False))
            ledger.row(f"update with {READY} ready, while it learns", partial(update, ledger, True))
        elif row == "open":
            ledger.row(f"open {LARGE} bare", partial(opening, ledger, False))
            ledger.row(f"open {LARGE} labelled", partial(opening, ledger, True))
        else:
            replay(row, arguments.data, ledger, arguments.seed)


if __name__ == "__main__":
    main()
