"""Inputs and comparisons that the tests share. References come from NumPy and ml_dtypes."""

import gc
import os
import signal
import subprocess
import sys

import ml_dtypes
import numweft as nw
import pytest

import numpy as np

INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
FLOAT8 = ["float8_e4m3fn", "float8_e5m2"]
HALVES = ["float16", "bfloat16"]
FLOATS = [*HALVES, "float32", "float64"]
COMPLEX = ["complex64", "complex128"]
DTYPES = ["bool", *INTEGERS, *FLOAT8, *FLOATS, *COMPLEX]


def numpy_dtype(name):
    return np.dtype(getattr(ml_dtypes, name, name))


def held(device, dtypes):
    return [dtype for dtype in dtypes if nw.holds_dtype(device, dtype)]


def wide(a):
    """As float64 or complex128."""
    a = a.numpy() if isinstance(a, nw.Tensor) else np.asarray(a)
    with np.errstate(invalid="ignore"):
        return a.astype(np.complex128 if a.dtype.name in COMPLEX else np.float64)


def whole(seed, *shape, dtype="float32", low=-3, high=3):
    """Small whole numbers, on which arithmetic is exact."""
    rng = np.random.default_rng(seed)
    if dtype == "bool":
        return rng.random(shape) < 0.3
    values = rng.integers(max(low, 0) if dtype.startswith("u") else low, high + 1, shape)
    if dtype in COMPLEX:
        values = values + 1j * rng.integers(low, high + 1, shape)
    return np.asarray(values).astype(numpy_dtype(dtype))


def normal(seed, *shape, dtype="float32"):
    rng = np.random.default_rng(seed)
    values = rng.standard_normal(shape)
    if dtype in COMPLEX:
        values = values + 1j * rng.standard_normal(shape)
    return np.asarray(values).astype(numpy_dtype(dtype))


def put(a, device):
    """A row-major copy."""
    return nw.asarray(a, device=device, copy=True)


def assert_same(actual, expected):
    """The same shape, dtype and values, with NaN equal to NaN."""
    actual = actual.numpy() if isinstance(actual, nw.Tensor) else np.asarray(actual)
    expected = np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.name in [*FLOAT8, "bfloat16"]:
        actual, expected = wide(actual), wide(expected)
    np.testing.assert_array_equal(actual, expected)


def assert_close(actual, expected, rtol=1e-5, atol=0.0):
    assert tuple(actual.shape) == np.shape(expected)
    np.testing.assert_allclose(wide(actual), wide(expected), rtol=rtol, atol=atol)


def run_python(code, **environment):
    """What the code prints, in a new process."""
    search_path = os.pathsep.join(sys.path)
    done = subprocess.run(
        [sys.executable, "-c", code],
        env={**os.environ, "PYTHONPATH": search_path, **environment},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def assert_interruptible(work):
    """The signals that come during a call that does not look for them count as one."""
    signals = []

    def handle(number, _frame):
        signals.append(number)
        if len(signals) == 4:
            raise KeyboardInterrupt

    before = signal.signal(signal.SIGALRM, handle)
    signal.setitimer(signal.ITIMER_REAL, 0.1, 0.1)
    try:
        with pytest.raises(KeyboardInterrupt):
            work()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def kernels(work):
    with nw.profile() as profile:
        work()
    return profile.rows()


def launches(work):
    return sum(row.launches for row in kernels(work))


def peak_bytes(work, device):
    """The most that `work` has allocated at once."""
    gc.collect()
    nw.empty_cache(device)
    before = nw.memory_stats(device).allocated_bytes
    work()
    return nw.memory_stats(device).peak_bytes - before
