import inspect
import os
import pickle
from pathlib import Path

import numweft as nw
import pytest
from products import assert_exact
from support import put, run_python, whole


def test_import_opens_neither_numpy_nor_a_gpu():
    code = """import sys, numweft
numweft.ones(2)
print("numpy" in sys.modules, open("/proc/self/maps").read())"""
    report = run_python(code)
    assert report.startswith("False")
    assert "libcuda" not in report
    assert "libnvrtc" not in report


def test_every_back_end_is_present_or_says_why():
    entries = nw.describe_devices()
    assert {entry.device.kind for entry in entries} >= {"cpu", "cuda", "webgpu"}
    assert [entry.device for entry in entries if not entry.why_absent] == nw.devices()
    assert nw.best_device() in nw.devices()


def test_environment_sets_the_defaults(device):
    code = "import numweft as nw; print(nw.ones(1).device, nw.get_num_threads())"
    assert run_python(code, NUMWEFT_DEVICE=device, NUMWEFT_NUM_THREADS="3") == f"{device} 3"


def test_out_of_memory_leaves_the_device_usable(device):
    with pytest.raises(MemoryError, match=r"empty: .*shape \(1125899906842624,\)"):
        nw.empty(2**50, device=device)
    assert nw.sum(nw.ones(5, device=device)).item() == 5


def test_memory_is_counted_and_given_back(device):
    before = nw.memory_stats(device).allocated_bytes
    x = nw.empty(2**22, dtype=nw.uint8, device=device)
    assert nw.memory_stats(device).allocated_bytes - before == x.nbytes
    del x
    nw.empty_cache(device)
    stats = nw.memory_stats(device)
    assert (stats.allocated_bytes, stats.cached_bytes) == (before, 0)


def test_an_array_that_grows_leaves_little_memory_cached(device):
    nw.empty_cache(device)
    piece = x = nw.ones(2**18, device=device)
    for _ in range(49):
        x = nw.concat([x, piece])
    stats = nw.memory_stats(device)
    assert stats.allocated_bytes + stats.cached_bytes <= 2 * stats.peak_bytes + 2**26
    assert nw.all(x == 1).item()


def test_threads_compute_at_once(device, on_four_threads):
    b = whole(1, 200, 200)
    y = put(b, device)

    def job(seed):
        with nw.Stream(device):
            for step in range(10):
                a = whole(100 * seed + step, 150 + seed, 200)
                assert_exact(put(a, device) @ y, a, b)

    on_four_threads(job)


def test_streams_are_ordered_where_they_share_an_array(device):
    size = 1024 if device.startswith("cuda") else 64
    x = nw.ones((size, size), device=device)
    first, second = nw.Stream(device), nw.Stream(device)
    for step in range(1, 4):
        with first:
            product = nw.matmul(x, x, kernel=None if device == "cpu" else "simple")
        with second:
            x += 1
            total = product + 0
        del product
        assert nw.min(total).item() == nw.max(total).item() == size * step**2


FORK = """
import os, signal, numweft as nw
x = nw.ones((512, 512), device="{device}")
(x @ x).sum().item()
nw.ones((512, 512)).sum()
if os.fork() == 0:
    signal.alarm(20)
    y = nw.ones((512, 512))
    print((y @ y).max().item())
    try:
        x + 1
    except nw.DeviceError as error:
        print(error)
    del x
    raise SystemExit(7)
signal.alarm(60)
assert os.waitstatus_to_exitcode(os.wait()[1]) == 7
print((x @ x + 1).max().item())
"""


def test_a_forked_child_has_the_cpu_and_is_told_about_the_gpu(device):
    report = run_python(FORK.format(device=device))
    assert report.startswith("512.0")
    assert ("forked" in report) == (device != "cpu")
    assert report.endswith("513.0")


def test_a_damaged_kernel_cache_costs_only_time(cuda, tmp_path):
    code = f"import numweft as nw; print(nw.arange(4, device='{cuda}').tolist())"
    assert run_python(code, NUMWEFT_CACHE_DIR=str(tmp_path)) == "[0, 1, 2, 3]"
    (entry,) = tmp_path.iterdir()
    entry.write_bytes(entry.read_bytes()[:-100] + bytes(range(100)))
    assert run_python(code, NUMWEFT_CACHE_DIR=str(tmp_path)) == "[0, 1, 2, 3]"


def test_a_stream_can_wait_for_an_event(device):
    first, second = nw.Stream(device), nw.Stream(device)
    with first:
        x = nw.ones((256, 256), device=device)
        x @ x
        finished = nw.Event(device)
    second.wait(finished)
    with second:
        assert nw.Event(device).seconds_since(finished) >= 0


@pytest.mark.needs_plain_build
@pytest.mark.parametrize(("name", "flag"), [("AVX2", "avx2"), ("SSE2", "sse2")])
def test_older_instruction_sets_pass_too(name, flag):
    if flag not in Path("/proc/cpuinfo").read_text().split():
        pytest.skip(f"the processor has no {name}")
    if nw.describe_device("cpu").architecture == name:
        pytest.skip(f"the other tests run on {name} already")
    files = [
        str(next(Path(__file__).parents[1].glob(f"*/test_{area}.py")))
        for area in ["matmul", "narrow_products", "casts", "elementwise", "accuracy", "reductions"]
    ]
    code = (
        f"import numweft as nw, pytest; assert nw.describe_device('cpu').architecture == '{name}';"
        f"raise SystemExit(pytest.main(['-q', '-p', 'no:cacheprovider', '-k', 'cpu', *{files}]))"
    )
    assert " passed" in run_python(code, NUMWEFT_CPU_ISA=name)


def test_compiled_functions_have_signatures():
    assert str(inspect.signature(nw.nn.softmax)) == "(x, axis=-1, bias=None)"
    assert str(inspect.signature(nw.ones(1).to_device)) == "(device, *, stream=None)"
    assert pickle.loads(pickle.dumps(nw.exp)) is nw.exp


def test_threads_round_as_their_caller_does(restore_threads):
    import torch

    nw.set_num_threads(3)
    tiny = nw.full(1 << 22, 1e-38)
    assert nw.all(tiny * 0.5 > 0)
    if not torch.set_flush_denormal(True):
        pytest.skip("this processor cannot flush to zero")
    try:
        halves = tiny * 0.5
    finally:
        torch.set_flush_denormal(False)
    assert not nw.any(halves > 0)
    assert nw.all(tiny * 0.5 > 0)


@pytest.mark.parametrize("most_processors", [1, 2])
def test_woken_threads_keep_the_processors_that_they_were_given(most_processors):
    given = set(sorted(os.sched_getaffinity(0))[:most_processors])
    code = f"""import os, time
os.sched_setaffinity(0, {given})
import numweft as nw
for _ in range(20):
    time.sleep(0.002)
    assert nw.sum(nw.ones(1 << 20)) == 1 << 20
threads = os.listdir("/proc/self/task")
assert len(threads) >= 3
assert all(os.sched_getaffinity(int(thread)) == {given} for thread in threads)"""
    run_python(code, NUMWEFT_NUM_THREADS="3")
