"""In fresh processes on one core, eight threads make a model's first predictions together. None may hang.

python -m benchmarks.threads [--processes 200] [--engine openvino]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import torch

import growdet
from benchmarks.common import header
from growdet.inference.engines import ENGINES
from growdet.models import catalog

# Its arguments are a model and an engine. It fails unless every thread gets what a lone call gets.
EIGHT_THREADS = """
import sys, threading, warnings, numpy, growdet
from concurrent.futures import ThreadPoolExecutor
model, together = growdet.load(sys.argv[1], engine=sys.argv[2], device="cpu"), threading.Barrier(8)
pixels = numpy.random.default_rng(0).integers(0, 256, (96, 128, 3), numpy.uint8)
warnings.filterwarnings("ignore", ".*max-detections")
def predict(wait):
    wait()
    return model.predict(pixels, conf=0, max_detections=5).to_dict()["detections"]
found = list(ThreadPoolExecutor(8).map(predict, [together.wait] * 8))
assert found[0] and found == [predict(lambda: None)] * 8
"""


def attempt(model: Path, engine: str, seconds: float) -> str:
    try:
        done = subprocess.run([sys.executable, "-c", EIGHT_THREADS, model, engine], timeout=seconds)
    except subprocess.TimeoutExpired:
        return "hung"
    return "failed" if done.returncode else "passed"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--processes", type=int, default=200)
    parser.add_argument("--engine", choices=ENGINES, default=ENGINES[0])
    parser.add_argument("--timeout", type=float, default=120, help="seconds after which a process has hung")
    arguments = parser.parse_args()
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    header()
    torch.manual_seed(0)
    detector = catalog.build_named("yolov9-t", ["nut"]).eval()
    detector.card = detector.card.but(input=replace(detector.card.input, size=128))
    with tempfile.TemporaryDirectory() as folder:
        os.environ["GROWDET_CACHE"] = folder  # the first process fills it
        growdet.Model(detector).save(model := Path(folder, "model.safetensors"))
        began, outcomes = time.monotonic(), Counter(passed=0, failed=0, hung=0)
        for number in range(1, arguments.processes + 1):
            outcomes[attempt(model, arguments.engine, arguments.timeout)] += 1
            if number % 20 == 0 or number == arguments.processes:
                print(f"{dict(outcomes)} in {time.monotonic() - began:.0f} s", flush=True)
    sys.exit(outcomes["passed"] < arguments.processes)


if __name__ == "__main__":
    main()
