"""Kill one training at 20 random moments. Each time its model must load, and at last equal an unbroken run's.

python -m benchmarks.kills FOLDER
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch

import growdet
from benchmarks.common import header
from growdet.data.synthetic import draw_dataset
from growdet.models.file import read_tensors

KILLS = 20
# A checkpoint after every step, so that many kills land in a write. The line says that the imports are over.
TRAIN = """
import sys, growdet.api.training, growdet.training.loop as loop
loop.CHECKPOINT_SECONDS = 0
print(flush=True)
growdet.train(sys.argv[1], out=sys.argv[2], imgsz=112, batch=4, epochs=50, resume=True)
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new one")
    folder, rng = parser.parse_args().folder, np.random.default_rng(0)
    header()
    data = draw_dataset(folder / "data", classes=["nut", "key"], train=8, val=2, seed=0, size=(160, 120))
    straight, killed = ([sys.executable, "-c", TRAIN, data, folder / name] for name in ("straight", "killed"))
    subprocess.run(straight, check=True)
    for number in range(KILLS):
        with subprocess.Popen(killed, stdout=subprocess.PIPE) as process:
            process.stdout.readline()
            time.sleep(rng.uniform(0, 3))
            running = process.poll() is None
            process.kill()
        saved = (folder / "killed/model.safetensors").exists()
        loaded = growdet.load(folder / "killed").detector.card.classes if saved else "no model yet"
        print(f"kill {number + 1}: {'running' if running else 'had ended'}, {loaded}", flush=True)
    subprocess.run(killed, check=True)
    first, second = (read_tensors(folder / name / "model.safetensors")[0] for name in ("straight", "killed"))
    print("equal to the unbroken run:", all(torch.equal(first[name], second[name]) for name in first))


if __name__ == "__main__":
    main()
