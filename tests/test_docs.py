"""The docs name only commands, flags, pages and headings that exist, and their examples run."""

import re
import shlex
import shutil
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from garments import draw_garments
from PIL import Image
from video_files import video

import growdet
from growdet.cli.parser import VERBS, build_parser
from growdet.data.dataset import Dataset
from growdet.data.images import read_image
from growdet.data.reading import read_dataset
from growdet.data.writing import write_dataset

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SLOW_PAGES = "export.md", "new-classes.md", "other-tasks.md", "yolov9.md"
QUICK = {"epochs": 1, "imgsz": 64, "batch": 5}
# They need a browser, a stream, several processes or a better model, and have tests of their own.
TESTED_APART = "growdet ui", "rtsp://", "torchrun", "growdet demo", "int8", "sys.argv", "workspace.train"


def examples(page):
    """Its command lines, and its Python blocks."""
    for language, block in re.findall(r"```(\w*)\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL):
        if language == "python":
            yield block
        else:
            yield from re.findall(rf"^.*growdet (?:{'|'.join(VERBS)})\b[^#\n]*", block, re.MULTILINE)


def words_of(line):
    return shlex.split(line.rpartition("growdet ")[2])


def anchors(page):
    """Of its headings, as GitHub spells them."""
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_and_links_lead_somewhere(page):
    for line in (each for each in examples(page) if "\n" not in each):
        assert build_parser().parse_args(words_of(line)).verb == words_of(line)[0]
    for file, anchor in re.findall(r"]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


@pytest.fixture
def desk(tmp_path, few_parts, few_more_parts, monkeypatch):
    """A working folder with every input that the docs name."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(few_parts.parent, "parts")
    more = read_dataset(few_more_parts)
    pictures = [read_image(sample.path) for sample in more.samples[:3]]
    for folder in "photos", "line/monday":
        Path(folder).mkdir(parents=True)
        for number, picture in enumerate(pictures):
            picture.save(f"{folder}/{number}.jpg")
    pictures[0].save("bench.jpg")
    video(Path("belt.mp4"), [np.asarray(picture) for picture in pictures])
    write_dataset({"train": more.with_classes(["gear"])}, "coco", Path("gears"))
    write_dataset(
        {"train": Dataset(["gear"], more.with_classes(["spanner"]).samples)}, "coco", Path("not-gears")
    )
    draw_garments(Path("garments"), ["trousers"], 2, seed=0)
    for group, names in ("flowers", ["rose", "tulip"]), ("more-flowers", ["daisy"]):
        for split, (number, name) in product(["train", "test"], enumerate(names)):
            Path(group, split, name).mkdir(parents=True)
            for shift in range(3):
                Image.fromarray(np.roll(pictures[number], shift)).save(
                    Path(group, split, name, f"{shift}.png")
                )


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.slow] * (page.name in SLOW_PAGES))
        for page in PAGES
        if any(examples(page))
    ],
    ids=lambda page: page.name,
)
def test_the_examples_run(page, desk, trained, cli, monkeypatch, request):
    """Each page in order, as it is written but for a short training."""
    train = growdet.train
    if not re.search(r"--out runs/parts\s", page.read_text(encoding="utf-8")):
        shutil.copytree(trained, "runs/parts")
    for example in examples(page):
        if any(mark in example for mark in TESTED_APART):
            continue
        if "\n" in example:
            with monkeypatch.context() as patch:
                patch.setattr(growdet, "train", partial(train, overwrite=True, **QUICK))
                exec(example, {"growdet": growdet})
            continue
        words = words_of(example)
        if words[0] == "distill":
            request.getfixturevalue("student_backbone")
        if words[0] in ("train", "learn", "distill"):
            words += [f"--{name}={value}" for name, value in QUICK.items()]
        code, _, err = cli(*words)
        assert code == 0, f"{example}: {err}"
