"""The CUDA runtime on stand-ins for the driver and NCCL, which have several cards and log calls.

They take the place of a real driver too, so these tests do the same on every machine.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from test_distributed import launch

pytestmark = pytest.mark.needs_plain_build

SOURCES = Path(__file__).parent / "stand_ins"
SCENARIOS = SOURCES / "scenarios.py"
SETTINGS = {
    "NUMWEFT_DEVICE": "cpu",
    "NUMWEFT_CUDA_ARCH": "",
    "NUMWEFT_CUDA_POOL": "1",
    "PYTHONPATH": os.pathsep.join(sys.path),
}


def build(folder, library, *flags):
    if shutil.which("cc") is None:
        pytest.skip("the stand-ins need a C compiler")
    source = SOURCES / f"{library.split('.')[0]}.c"
    options = ["-shared", "-fPIC", "-pthread", f"-Wl,-soname,{library}"]
    subprocess.run(["cc", source, "-o", library, *options, *flags], cwd=folder, check=True)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stand_ins")
    build(folder, "libcuda.so.1")
    build(folder, "libnccl.so.2", "./libcuda.so.1")
    return folder


def run(folder, scenario):
    done = subprocess.run(
        [sys.executable, SCENARIOS, folder, scenario],
        env={**os.environ, **SETTINGS},
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert (done.returncode, done.stdout.strip()) == (0, "passed"), done.stderr


@pytest.mark.parametrize(
    "scenario",
    [
        "contexts",
        "pointers",
        "small_tensor_maps",
        "cache_cap",
        "dropping_borrowed",
        "dropping_lent",
    ],
)
def test_one_process(folder, scenario):
    run(folder, scenario)


def test_an_old_driver_waits_for_the_borrower(tmp_path):
    build(tmp_path, "libcuda.so.1", "-DBEFORE_CUDA_12_5")
    run(tmp_path, "dropping_lent_with_an_old_driver")


def test_two_ranks_queue_their_collectives_alike(folder):
    nccl = str(folder / "libnccl.so.2")
    done = launch(2, SCENARIOS, folder, "collectives", NUMWEFT_NCCL=nccl, **SETTINGS)
    assert (done.returncode, done.stdout.count("passed")) == (0, 2), done.stderr
