"""WebGPU on a driver that loses the device or runs out of memory, and the shape of its jobs."""

import os
import textwrap
from pathlib import Path

import numweft as nw
import pytest
from products import assert_exact
from support import put, run_python, whole

import numpy as np

STAND_IN = Path(__file__).parents[3] / "build/tests/cpp/libvulkan_stand_in.so"
PRELUDE = """
import ctypes, os, numpy as np, numweft as nw, pytest
stand_in = ctypes.CDLL(os.environ["NUMWEFT_VULKAN_LOADER"])
def variable(name, kind=ctypes.c_int64):
    return kind.in_dll(stand_in, name)
variable("hides_push_descriptors", ctypes.c_bool).value = bool(os.environ["HIDES_PUSH"])
nw.set_default_device("webgpu")
"""

pytestmark = pytest.mark.skipif(
    all(device.kind != "webgpu" for device in nw.devices()), reason="there is no WebGPU device"
)


def run_on_stand_in(code, has_push_descriptors=True):
    if not STAND_IN.exists():
        pytest.skip("the C++ tests are not built")
    nw.synchronize("webgpu")
    mapped = Path("/proc/self/maps").read_text().splitlines()
    loader = next(line.split(maxsplit=5)[5] for line in mapped if "/libvulkan.so" in line)
    return run_python(
        PRELUDE + textwrap.dedent(code),
        NUMWEFT_VULKAN_LOADER=os.fspath(STAND_IN),
        REAL_VULKAN_LOADER=loader,
        HIDES_PUSH="" if has_push_descriptors else "1",
    )


@pytest.mark.parametrize(
    ("function", "work"),
    [
        ("vkQueueSubmit", "(x + 1).tolist()"),
        ("vkGetSemaphoreCounterValue", "(x + 1).tolist()"),
        ("vkWaitSemaphores", "(x + 1).tolist()"),
        ("vkWaitSemaphores", "[x + 1 for _ in range(5000)], nw.synchronize()"),
        ("vkCreateBuffer", "nw.ones(12345)"),
        ("vkCreateBuffer", "nw.asarray(np.ones(4, np.float32)).tolist()"),
    ],
)
def test_a_lost_device_raises_at_each_use_and_the_process_goes_on(function, work):
    printed = run_on_stand_in(f"""
        x = nw.ones(4)
        assert (x + 1).tolist() == [2] * 4
        name = b"{function}"
        variable("lost_in", ctypes.c_char_p).value = name
        with pytest.raises(nw.DeviceError, match="lost"):
            {work}
        uses = [x.tolist, lambda: x + 1, lambda: nw.exp(x), lambda: nw.empty(2**20), nw.synchronize]
        for use in [*uses, lambda: nw.asarray([1.0, 2.0]), nw.empty_cache]:
            with pytest.raises(nw.DeviceError, match="lost"):
                use()
        del x
        print(nw.sum(nw.ones(3, device="cpu")).item())""")
    assert printed == "3.0"


@pytest.mark.parametrize("copy", ["x[...] = host", "host = x.numpy()"])
def test_a_copy_that_finds_no_room_frees_the_cache(copy):
    run_on_stand_in(f"""
        x, host = nw.ones(2**23), np.ones(2**23, np.float32)
        spare = [nw.ones(2**23) for _ in range(12)]
        nw.synchronize()
        del spare
        variable("most_bytes").value = variable("used_bytes").value
        {copy}
        assert nw.memory_stats().cached_bytes <= x.nbytes
        assert (host == 1).all() and nw.all(x == 1).item()""")


def test_memory_that_kernels_have_used_goes_back_to_the_driver():
    run_on_stand_in("""
        nw.sum(nw.ones(4) + 1).item()
        before = variable("used_bytes").value
        arrays = [nw.ones(2**24) + 1 for _ in range(8)]
        assert variable("used_bytes").value >= before + 2**28
        del arrays
        nw.empty_cache()
        assert variable("used_bytes").value < before + 2**27
        assert nw.sum(nw.ones(2**24)[:4] + 1).item() == 8""")


@pytest.mark.parametrize("has_push_descriptors", [True, False])
def test_kernels_that_overtake_one_another_keep_their_results(has_push_descriptors):
    """Each step reads, replaces or overwrites arrays that the steps around it may use."""
    pushes = run_on_stand_in(
        """
        random = np.random.default_rng(0)
        host = list(random.integers(0, 100, (12, 500), np.int32))
        device = [nw.asarray(x, copy=True) for x in host]
        for step in range(3000):
            action, (i, j, k) = random.integers(0, 200), random.integers(0, 12, 3)
            for xp, x in ((np, host), (nw, device)):
                if action < 100:
                    x[i] = x[j] + x[k]
                elif action < 197:
                    xp.add(x[j], x[k], out=x[i])
                elif action == 197:
                    x[i] = xp.asarray(np.full(500, step, np.int32))
                elif action == 198 and xp is nw:
                    nw.empty_cache()
            if action == 199:
                assert np.array_equal(device[i].numpy(), host[i])
        assert np.array_equal(nw.stack(device).numpy(), host)
        print(variable("descriptor_pushes").value)""",
        has_push_descriptors,
    )
    assert (int(pushes) > 0) == has_push_descriptors


def test_only_kernels_that_depend_on_one_another_are_parted_by_barriers():
    run_on_stand_in("""
        def barriers(step):
            nw.synchronize()
            variable("barriers").value = 0
            y = x
            for _ in range(24):
                y = step(y)
            nw.synchronize()
            return variable("barriers").value

        x = nw.ones(100)
        assert barriers(lambda y: x + y) >= 23
        assert barriers(lambda y: x + x) <= 8""")


def test_no_submission_holds_a_long_operation_whole():
    """The stand-in counts the groups of each submission, and runs none of them."""
    run_on_stand_in("""
        def count(work):
            nw.synchronize()
            names = ["all_groups", "most_groups_in_a_submission", "submissions"]
            for name in names:
                variable(name).value = 0
            work()
            nw.synchronize()
            return [variable(name).value for name in names]

        q, a, points = nw.empty((1, 8, 32768, 64)), nw.empty((4096, 4096)), nw.empty((16384, 1024))
        variable("skips_dispatches", ctypes.c_bool).value = True
        cases = {
            "attention": (lambda: nw.nn.attention(q, q, q), 8 * 32768**2 * 128),
            "product": (lambda: points @ points[:2048].T, 2**35),
            "products": (lambda: [a[:1024] @ a[:, :1024] for _ in range(256)], 2**40),
            "sum": (lambda: nw.sum(nw.broadcast_to(a, (1024, 4096, 4096)), axis=0), 2**34),
        }
        most_work = 2**31 if nw.describe_device("webgpu").is_software else 2**38
        for name, (work, multiply_adds) in cases.items():
            groups, most_groups, submissions = count(work)
            assert multiply_adds * most_groups / groups <= most_work, name
        gradient = nw.grad(lambda q: nw.sum(nw.nn.attention(q, q, q)))
        assert count(lambda: gradient(q))[2] >= 8 * 32768**2 * 576 / most_work

        small = a[:32, :32]
        assert count(lambda: [nw.exp(small @ small) for _ in range(5)])[2] == 1""")


def test_a_product_in_pieces_is_exact():
    """Only a software adapter cuts one that is so small."""
    a, b = whole(1, 1100, 1000), whole(2, 1000, 1030)
    assert_exact(put(a, "webgpu") @ put(b, "webgpu"), a, b)


def test_attention_in_pieces_has_the_bits_of_each_head_alone():
    q = put(np.random.default_rng(0).standard_normal((1, 24, 1792, 48), np.float32), "webgpu")
    # With more keys, a lone head would split them among workgroups, and add in another order.
    k = q[:, :, :112]
    heads = [nw.nn.attention(*[x[:, i : i + 1] for x in (q, k, k)]) for i in range(24)]
    assert np.array_equal(nw.nn.attention(q, k, k).numpy(), nw.concat(heads, axis=1).numpy())
