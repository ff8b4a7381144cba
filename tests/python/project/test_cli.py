import json
import os
import subprocess
from pathlib import Path

import numweft as nw
import pytest
from products import assert_within_bound
from support import normal

import numpy as np


@pytest.fixture
def numweft(tmp_path):
    def run(*arguments, **environment):
        command = [Path(nw.__file__).with_name("numweft"), *arguments]
        return subprocess.run(
            command,
            cwd=tmp_path,
            env={**os.environ, **environment},
            capture_output=True,
            text=True,
            check=False,
        )

    np.save(tmp_path / "a.npy", normal(1, 50, 70))
    np.save(tmp_path / "b.npy", np.asfortranarray(normal(2, 70, 30)))
    return run


def test_devices(numweft):
    assert numweft("devices").stdout.startswith("cpu ")
    entries = json.loads(numweft("devices", "--json").stdout)
    assert [e["device"] for e in entries if not e["why_absent"]] == [str(d) for d in nw.devices()]
    assert "\ncuda      absent: " in numweft("devices", CUDA_VISIBLE_DEVICES="").stdout


@pytest.mark.parametrize(
    ("dtype", "saved"), [("float32",) * 2, ("float16",) * 2, ("bfloat16", "float32")]
)
def test_matmul(numweft, device, dtype, saved, tmp_path):
    done = numweft("matmul", "a.npy", "b.npy", "-o", "c.npy", "--device", device, "--dtype", dtype)
    assert done.returncode == 0, done.stderr
    a, b, c = (np.load(tmp_path / f"{name}.npy") for name in "abc")
    assert c.dtype == saved
    assert_within_bound(nw.asarray(c), *(nw.asarray(x, dtype=dtype).numpy() for x in (a, b)))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["a.npy", "a.npy"], "inner sizes differ: (50, 70) @ (50, 70)"),
        (["a.npy", "missing\n.npy"], "No such file"),
        (["a.npy", "c.npy"], "kinds that can be loaded"),
        (["a.npy", "b.npy", "--device", "cuda:99"], "cuda:99 is absent"),
        (["a.npy", "b.npy", "--dtype", "real"], 'unknown dtype "real"'),
        (["a.npy", "b.npy", "--device", "cpu", "--kernel", "wmma"], "runs on a GPU"),
        pytest.param(
            ["tall.npy", "flat.npy"], "out of memory", marks=pytest.mark.needs_plain_build
        ),
        (["a.npy"], "B is required"),
    ],
)
def test_a_failure_is_one_line_and_spares_the_output(numweft, arguments, message, tmp_path):
    np.save(tmp_path / "tall.npy", np.zeros((2**24, 0), np.float32))
    np.save(tmp_path / "flat.npy", np.zeros((0, 2**24), np.float32))
    (tmp_path / "c.npy").write_text("precious")
    done = numweft("matmul", *arguments, "-o", "c.npy")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert message in done.stderr
    assert (tmp_path / "c.npy").read_text() == "precious"


def test_bench_reports_consistent_figures(numweft, device):
    done = numweft("bench", "--shape", "3x40x50x60", "--device", device, "--json")
    (row,) = json.loads(done.stdout)["rows"]
    assert [row[key] for key in ["batch", "m", "n", "k"]] == [3, 40, 50, 60]
    assert row["tflops"] == pytest.approx(2 * 3 * 40 * 50 * 60 / row["ms"] / 1e9)
    assert row["relative_error"] < 1e-3


def test_bench_takes_a_precision(numweft):
    flags = ["bench", "--shape", "40x50x300", "--dtype", "float32", "--precision"]
    (row,) = json.loads(numweft(*flags, "high", "--json").stdout)["rows"]
    assert row["precision"] == "high"
    assert row["relative_error"] < 1e-5
    assert "precision" in numweft(*flags, "highest").stderr


@pytest.mark.parametrize(
    "shape", ["4x4", "4x4x", "0x4x4", "4x4x-4", "4,4,4", "1x2x3x4x5", "9" * 30 + "x1x1"]
)
def test_bench_refuses_bad_shapes(numweft, shape):
    done = numweft("bench", "--shape", shape)
    assert done.returncode == 1
    assert "is not MxNxK" in done.stderr


def test_clearing_the_cache_spares_other_files(numweft, tmp_path):
    (tmp_path / "0123.numweft-kernel").write_text("compiled")
    assert ": 1 kernels" in numweft("cache", NUMWEFT_CACHE_DIR=str(tmp_path)).stdout
    assert ": 0 kernels" in numweft("cache", "--clear", NUMWEFT_CACHE_DIR=str(tmp_path)).stdout
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.npy", "b.npy"]
