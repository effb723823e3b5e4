"""What every benchmark needs: the machine's name, rows that survive a stop, and measured commands."""

import argparse
import json
import os
import platform
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from growdet.files import write_atomic

Row = dict[str, float]


def header(seed: object = 0) -> None:
    import torch

    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    cpu = next((line.split(": ")[1] for line in lines if line.startswith("model name")), platform.machine())
    kind, threads = torch.backends.cpu.get_cpu_capability(), torch.get_num_threads()
    print(f"{cpu}, {kind}, {threads} threads, seed {seed}", flush=True)


class Ledger:
    """Keeps each finished row in `folder`, so a benchmark that is run again goes on where it stopped."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()

    def place(self, name: str) -> Path:
        """A folder for what the row makes."""
        return self.folder / "-".join(name.replace(",", "").split())

    def read(self, name: str) -> Row:
        return json.loads((self.place(name) / "row.json").read_bytes())

    def row(self, name: str, compute: Callable[[], Row]) -> Row:
        path = self.place(name) / "row.json"
        if not path.exists():
            began = time.monotonic()
            values = compute()
            write_atomic(path, json.dumps({"seconds": time.monotonic() - began} | values))
        row = self.read(name)
        print(f"{name}: " + ", ".join(f"{key} {value:.4g}" for key, value in row.items()), flush=True)
        return row


def megabytes(usage) -> float:
    """The peak memory in a process's resource usage."""
    return usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def measure(command: Sequence[object], log: Path, environment: Mapping[str, str] | None = None) -> Row:
    """Run a whole command in a new process, with its output going to `log`. Needs Linux or macOS."""
    log.parent.mkdir(parents=True, exist_ok=True)
    began = time.monotonic()
    with log.open("w") as file:
        words, variables = [str(word) for word in command], os.environ | dict(environment or {})
        process = subprocess.Popen(words, env=variables, stdout=file, stderr=file)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"a command failed: see {log}")
    return {
        "seconds": time.monotonic() - began,
        "CPU seconds": usage.ru_utime + usage.ru_stime,
        "peak MB": megabytes(usage),
    }


def benchmark_parser(description: str | None, name: str, rows: Sequence[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder that holds the data sets")
    parser.add_argument("--rows", nargs="+", choices=rows, default=rows)
    parser.add_argument("--out", type=Path, default=Path("runs", name))
    parser.add_argument("--time", type=float, default=1.0, help="factor on every row's minutes")
    parser.add_argument("--seed", type=int, default=0)
    return parser


def growdet_command(*words: object, log: Path, cache: str | None = None) -> Row:
    environment = {"GROWDET_CACHE": cache} if cache else {}
    again = ["--overwrite"] if "--out" in words else []
    return measure([sys.executable, "-m", "growdet", *words, *again], log, environment)


def percent(metrics) -> Row:
    return {
        "AP": 100 * metrics.ap,
        "AP50": 100 * metrics.ap50,
        "precision": 100 * metrics.precision,
        "recall": 100 * metrics.recall,
    }
