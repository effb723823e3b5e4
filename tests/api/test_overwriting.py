"""The verbs that write models lose nothing that they read, and nothing of the user's."""

import shlex
import shutil
from pathlib import Path

import pytest
from label_files import put

import growdet
from growdet.cli.parser import build_parser

READ, FOREIGN = "could replace what is being read", "would be lost"
HARMFUL = [
    ("learn enrolled.safetensors parts --out run", "must stay whole"),
    ("learn run parts --out alias", "must stay whole"),
    ("train parts --from run --out run", READ),
    ("train parts --teacher run --out run", READ),
    ("train parts --unlabeled run/memory --out run", READ),
    ("distill run --out run", READ),
    ("train parts --out project", FOREIGN),
    ("enroll enrolled.safetensors parts --out enrolled.safetensors", READ),
    ("enroll run parts --out twin.safetensors", READ),
    ("enroll run parts --out parts/train/labels/train_0000.txt", READ),
    ("enroll run parts/data.yaml --out parts/val/images/val_0000.jpg", READ),
    ("forget run nut --out alias/model.safetensors", READ),
]


def on_disk():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_overwrite_loses_nothing(trained, parts, more_parts, tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(trained, "run")
    shutil.copytree(parts.parent, "parts")
    growdet.enroll("run", more_parts, classes=["gear"], shots=1, out="enrolled.safetensors")
    Path("alias").symlink_to("run")
    Path("twin.safetensors").hardlink_to("run/model.safetensors")
    put(Path("project/checkpoints/mine.pt"), "years of work")
    before = on_disk()
    for line, cause in HARMFUL:
        words = [*shlex.split(line), "--overwrite"]
        code, _, error = cli(*words)
        assert code == 1 and cause in error and error.count("\n") == 1, line
        options = vars(build_parser().parse_args(words))
        verb = options.pop("verb")
        first = [options.pop("model"), *options.pop("classes")] if verb == "forget" else []
        with pytest.raises(growdet.GrowdetError, match=cause):
            getattr(growdet, verb)(*first, **options)
        assert on_disk() == before, line
