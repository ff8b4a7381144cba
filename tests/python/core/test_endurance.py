"""Long runs, many processes, and bad luck."""

import contextlib
import hashlib
import subprocess
import sys
from pathlib import Path

import numweft as nw
import pytest
from numweft import nn, sparse
from support import normal, put, run_python

import numpy as np


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096


@pytest.mark.needs_plain_build
def test_a_hundred_thousand_operations_leave_memory_flat(device):
    x, index = put(normal(0, 24, 24), device), nw.asarray([3, 1], device=device)
    a = sparse.csr_array(x)
    slope = nw.compile(nw.grad(lambda y: nw.sum(nw.tanh(y @ x))))

    def rounds(count):
        """Each is at least 20 operations."""
        for i in range(count):
            y = nn.softmax(x[: 1 + i % 24] * i + 1) @ x
            y[0] = nw.sort(a @ x[0]) + x[index].sum(axis=0) - nw.cumulative_sum(x[1])
            y.requires_grad = True
            (y * y).sum().backward()
            with contextlib.suppress(ValueError):
                y @ index
            (slope(x) + y.grad[0]).max().item()
        del y
        return nw.memory_stats(device).allocated_bytes, resident_bytes()

    is_slow = nw.describe_device(device).is_software
    # These use up the page of index checks that older arrays may hold on to.
    for _ in range(512):
        x[index]
    before, after = rounds((4 if is_slow else 24) * 24), rounds((8 if is_slow else 210) * 24)
    assert after[0] == before[0]
    assert after[1] - before[1] < 4 << 20


def test_the_same_bits_on_every_run_and_any_threads(device, small, restore_threads):
    is_slow = nw.describe_device(device).is_software or small
    x = put(normal(0, *((64, 80) if is_slow else (300, 400))), device)
    a = sparse.csr_array(x * (x > 1))
    digests = set()
    for run in range(6 if is_slow else 100):
        nw.set_num_threads([1, 2, 7][run % 3])
        results = [
            x.sum(),
            x.sum(axis=0),
            nw.cumulative_sum(x.reshape(-1)),
            x @ x.T,
            a @ x.T,
            nw.grad(lambda y: nn.layer_norm(y)[nw.argmax(y, axis=0)].prod(axis=0).sum())(x),
            nn.attention(*[x[None, None]] * 3, causal=True),
            nw.linalg.qr(x[:, :40])[1],
            *nw.linalg.svd(x, full_matrices=False),
            *nw.linalg.eigh(x[:, : len(x)]),
            nw.fft.rfft(x),
            nw.fft.rfft(x.reshape(-1)),
            nn.softmax(x.reshape(4, -1)),
            nw.random.default_rng(0, device).standard_normal(x.shape),
        ]
        digests.add(hashlib.sha256(b"".join(each.numpy().tobytes() for each in results)).digest())
    assert len(digests) == 1


@pytest.mark.needs_plain_build
def test_work_goes_on_after_memory_has_run_out():
    code = """import resource, numweft as nw
x = nw.ones((512, 512)); x @ x
pages = int(open("/proc/self/statm").read().split()[0])
resource.setrlimit(resource.RLIMIT_AS, (pages * 4096 + 2**28,) * 2)
for work in [nw.exp, x.__matmul__, nw.argsort, nw.linalg.qr, nw.sparse.csc_array]:
    kept = []
    try:
        while True: kept += [work(x), nw.empty(2**22)]
    except MemoryError:
        kept.clear()
print((x @ x).min().item(), nw.memory_stats().allocated_bytes)"""
    assert run_python(code) == f"512.0 {4 * 512 * 512}"


def test_the_interpreter_ends_cleanly_with_arrays_alive(device):
    code = f"""import numpy, numweft as nw
from concurrent.futures import ThreadPoolExecutor
x = nw.asarray(numpy.ones((8, 8), "float32"), device="{device}")
x.requires_grad = True
x.register_hook(lambda gradient: x)
cycle = [nw.sum(x * x), nw.compile(nw.exp), ThreadPoolExecutor().submit(nw.exp, x)]
cycle += [nw.sparse.linalg.splu(nw.sparse.eye_array(3, device=x.device))]
cycle += [cycle, cycle[1](x), nw.stop_gradient(x).numpy()]"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout) == (0, "")
    assert "numweft" not in done.stderr


@pytest.mark.large
def test_more_than_two_billion_elements(device):
    if device.startswith("webgpu") or nw.describe_device(device).memory_bytes < 16 << 30:
        pytest.skip("the device is too small")
    count = 2**31 + 11
    x = nw.ones(count, dtype=nw.int8, device=device)
    x[-1] = 5
    assert nw.sum(x + 1).item() == 2 * count + 4
    assert nw.argmax(x).item() == count - 1
    places = nw.asarray([count - 1, 2**31], device=device)
    assert x[places].tolist() == [5, 1]
    x[places] = 7
    assert nw.cumulative_sum(x > 1, dtype=nw.float32)[-12:].tolist() == [0] + [1] * 10 + [2]
    matrix = x[11:].reshape(2**16, 2**15)
    product = nw.matmul(
        matrix, nw.ones((2**15, 8), dtype=nw.int8, device=device), out_dtype=nw.int32
    )
    np.testing.assert_array_equal(product[-2:, 0].numpy(), [2**15, 2**15 + 12])
    del x, matrix
    nw.empty_cache(device)
