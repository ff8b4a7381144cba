"""How long a GPU job's first call takes, cold and from the disk caches: python -m bench.starting"""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numweft as nw

import numpy as np

# Ours, and those of the drivers. A fresh folder for them all makes a process cold.
CACHE_VARIABLES = (
    "NUMWEFT_CACHE_DIR",
    "CUDA_CACHE_PATH",
    "__GL_SHADER_DISK_CACHE_PATH",
    "MESA_SHADER_CACHE_DIR",
)
CACHED_PROCESSES = 3

JOBS: dict[str, tuple[Callable[..., Any], tuple[int, ...]]] = {
    "exp": (nw.exp, (512, 512)),
    "sum": (nw.sum, (512, 512)),
    "softmax": (nw.nn.softmax, (512, 512)),
    "sort": (nw.sort, (512, 512)),
    "product": (lambda x: x @ x, (512, 512)),
    "rfft 100": (nw.fft.rfft, (16, 100)),
    "rfft 1024": (nw.fft.rfft, (512, 1024)),
    "rfft 4096": (nw.fft.rfft, (512, 4096)),
    "rfft 16384": (nw.fft.rfft, (512, 16384)),
    "rfft 2^19": (nw.fft.rfft, (2**19,)),
    "rfft 2^24": (nw.fft.rfft, (2**24,)),
}


def first_call_ms(name: str, device: str) -> float:
    """In this process, once the device is open and has run another kernel."""
    function, shape = JOBS[name]
    x = nw.asarray(np.random.default_rng(0).standard_normal(shape, np.float32), device=device)
    nw.negative(x)
    nw.synchronize(device)
    start = time.perf_counter()
    function(x)
    nw.synchronize(device)
    return (time.perf_counter() - start) * 1e3


def in_new_process(name: str, device: str, cache: str) -> float:
    command = [sys.executable, "-m", "bench.starting", "--device", device, "--here", name]
    variables = os.environ | dict.fromkeys(CACHE_VARIABLES, cache)
    return float(subprocess.run(command, env=variables, stdout=subprocess.PIPE, check=True).stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", help="the best one by default")
    parser.add_argument("--only", default="", help="a regular expression for the job's name")
    parser.add_argument("--here", choices=JOBS, help="time one job in this process")
    arguments = parser.parse_args()
    device = arguments.device or str(nw.best_device())
    if arguments.here:
        print(first_call_ms(arguments.here, device))
        return
    print(f"{'ms':12}{'cold':>10}{'cached':>10}")
    for name in JOBS:
        if re.search(arguments.only, name):
            with tempfile.TemporaryDirectory() as cache:
                cold, *cached = (
                    in_new_process(name, device, cache) for _ in range(1 + CACHED_PROCESSES)
                )
            print(f"{name:12}{cold:10.1f}{statistics.median(cached):10.1f}", flush=True)


if __name__ == "__main__":
    main()
