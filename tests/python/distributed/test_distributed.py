import os
import shutil
import subprocess
import sys
from pathlib import Path

import loopback
import numweft as nw
import pytest
import ranks
from support import run_python

START = "import os, numweft as nw; group = nw.distributed.init()\n"


def launch(count, *arguments, **environment):
    path = os.environ["PATH"] + os.pathsep + str(Path(sys.executable).parent)
    launcher = shutil.which("mpirun", path=path)
    assert launcher, "these tests need mpirun"
    done = subprocess.run(
        [sys.executable, loopback.__file__, launcher, "-n", str(count), sys.executable, *arguments],
        env={
            **os.environ,
            **loopback.OPEN_MPI,
            "PATH": path,
            "NUMWEFT_NUM_THREADS": "1",
            **environment,
        },
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    if done.returncode == loopback.CANNOT_ISOLATE:
        pytest.skip("this system allows no network namespace")
    return done


def test_a_lone_process_is_a_group_of_one():
    group = nw.distributed.init()
    assert (group.rank, group.size) == (0, 1)
    ranks.check_all(group)
    assert run_python(START + "print('libmpi' in open('/proc/self/maps').read())") == "False"


@pytest.mark.parametrize("count", [2, 3])
def test_ranks_together(count):
    done = launch(count, ranks.__file__)
    assert (done.returncode, done.stdout.count("passed")) == (0, count), done.stderr


def test_the_sharded_example():
    done = launch(2, ranks.EXAMPLES / "sharded_product.py")
    assert float(done.stdout.split()[-1]) < 1e-5, done.stderr


@pytest.mark.parametrize(
    ("leaving", "waiting", "message"),
    [
        ("1 / 0", "group.barrier()", "rank 1 failed with status 1"),
        ("os.kill(os.getpid(), 9)", "group.barrier()", "signal 9"),
        ("pass", "part.all_reduce(nw.ones(3))", "all_reduce: rank 1 has ended"),
        ("pass", "group.recv(1)", "recv: rank 1 has ended"),
    ],
)
def test_a_rank_that_dies_or_leaves_ends_the_job(leaving, waiting, message):
    code = f"{START}part = group.split(0)\nif group.rank == 1: {leaving}\nelse: {waiting}"
    done = launch(2, "-c", code)
    assert done.returncode != 0
    assert message in done.stdout + done.stderr


def test_an_array_that_nobody_receives_is_reported_and_holds_nothing_up():
    done = launch(2, "-c", START + "if group.rank == 0: group.send(nw.ones(10**6), 1)")
    assert done.returncode == 0
    assert "rank 1 ends without receiving an array from rank 0" in done.stderr


def test_a_missing_library_is_named():
    done = launch(1, "-c", START, NUMWEFT_MPI="/nonexistent.so")
    assert "its MPI library was not found" in done.stderr


TORCHRUN = {"RANK": "0", "WORLD_SIZE": "2", "TORCHELASTIC_RUN_ID": "none"}


def test_a_job_of_torchrun_is_refused():
    refusal = "import numweft as nw, pytest\n"
    refusal += "with pytest.raises(nw.DeviceError, match='mpirun -n 2'): nw.distributed.init()"
    run_python(refusal, **TORCHRUN)
    run_python(refusal, RANK="1", WORLD_SIZE="2")
    # On a cluster, MPI's launcher may start one torchrun on each machine.
    assert launch(1, "-c", refusal, **TORCHRUN).returncode == 0


def test_the_variables_of_torchrun_are_harmless_where_the_group_is_right():
    assert run_python(START + "print(group.size)", **{**TORCHRUN, "WORLD_SIZE": "1"}) == "1"
    done = launch(2, "-c", START + "assert group.size == 2", RANK="0", WORLD_SIZE="2")
    assert done.returncode == 0, done.stderr


def test_averaging_over_nccl(cuda):
    group = nw.distributed.init("nccl")
    ranks.check_averaging(group, cuda, ["bfloat16", "float64", "complex64"])
    ranks.check_averaging_keeps_changes(group, cuda)
    ranks.check_training(group, cuda)


def test_nccl_with_the_one_rank_that_a_card_allows(cuda):
    group = nw.distributed.init("nccl")
    with nw.Stream(cuda):
        for dtype in ranks.DTYPES:
            ranks.check_collectives(group, cuda, dtype)
