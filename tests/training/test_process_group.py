"""Two real processes under torchrun, on gloo."""

import os
import subprocess
import sys

import pytest
import torch

from growdet.data.synthetic import draw_dataset
from growdet.models.file import read_tensors

SCRIPT = """
import os, sys, growdet
from growdet.models.file import write_tensors
from growdet.structures import Boxes, Target
from growdet.training.loop import Loop
from growdet.training.batches import Batch

parts, more, out, rank = *sys.argv[1:], os.environ["RANK"]
if rank == "1":  # this process never gets a box
    Batch.targets = lambda batch, *_: [Target(Boxes.of())] * len(batch.views)
fit = Loop.fit

def recorded(loop):
    model = fit(loop)
    name = f"{loop.run.folder.name} {loop.method.name} {rank}"
    write_tensors(loop.run.folder.parent / name, dict(loop.method.model.named_parameters()), {})
    return model

Loop.fit = recorded
options = {"batch": 2, "epochs": 1, "memory": 2, "device": "cpu"}
model = growdet.train(parts, unlabeled=more, out=f"{out}/first", imgsz=84, **options)
growdet.learn(f"{out}/first", more, classes=["gear"], out=f"{out}/second", **options)
"""


@pytest.mark.slow
def test_all_processes_end_with_equal_weights(tmp_path):
    parts, more_parts = (
        draw_dataset(tmp_path / classes[-1], classes=classes, train=4, val=2, seed=seed, size=(224, 168))
        for seed, classes in enumerate([["nut"], ["nut", "gear"]])
    )
    (tmp_path / "script.py").write_text(SCRIPT)
    launch = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    words = [sys.executable, *launch, tmp_path / "script.py", parts, more_parts, tmp_path]
    subprocess.run(words, check=True, timeout=600, env=os.environ | {"OMP_NUM_THREADS": "1"})
    for phase in "first labels alone", "first with the pool", "second training":
        first, other = (read_tensors(tmp_path / f"{phase} {rank}")[0] for rank in (0, 1))
        assert all(torch.equal(first[name], other[name]) and first[name].isfinite().all() for name in first)
    assert (tmp_path / "second" / "report.html").is_file()
