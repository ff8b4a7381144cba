import array
import copy
import gc
import io
import pickle
import weakref

import numweft as nw
import pytest
from support import DTYPES, assert_same, normal, put, whole

import numpy as np


@pytest.mark.parametrize("dtype", DTYPES)
def test_round_trips(device, dtype):
    a = whole(1, 5, 6, dtype=dtype)
    x = nw.asarray(a[::-1, ::2], device=device)
    assert x.dtype.name == dtype
    for same in [x, np.asarray(x), pickle.loads(pickle.dumps(x)), copy.deepcopy(x)]:
        assert_same(same, a[::-1, ::2])


@pytest.mark.parametrize("borrow", [nw.asarray, nw.from_dlpack])
def test_any_byte_but_zero_is_true(device, borrow):
    stored = np.random.default_rng(0).choice(np.uint8([0, 1, 2, 255]), (5, 150))
    stored[0, 0], before = 255, stored[1:].copy()
    mask = stored.view(bool)
    for a in [mask, mask.T, mask[::-2, ::3], mask[0, 0, ...], mask[:0]]:
        x, expected = borrow(a, device=device), a.view(np.uint8) != 0
        assert_same(x.astype(nw.int32), expected.astype(np.int32))
        assert_same(~x, ~expected)
        assert_same(nw.nonzero(x.reshape(-1))[0], np.flatnonzero(expected))
    assert_same(stored[1:], before)


OF_BOOLS = {
    "casts": lambda x, y: (x.astype(nw.uint8), x * 0.5, x.astype(nw.float16), x + y, x * y),
    "logic": lambda x, y: (~x, x & y, x | y, x ^ y, x == y, x != y, x < y, x >= y),
    "choices": lambda x, y: (nw.where(x, y, x), nw.maximum(x, y), nw.minimum(x, y), y[x]),
    "totals": lambda x, y: (x.sum(0), x.sum(1), x.mean(), nw.cumulative_sum(x, axis=1)),
    "extremes": lambda x, y: (nw.all(x, axis=0), nw.any(x, axis=1), x.max(1), nw.argmax(x, axis=1)),
    "orders": lambda x, y: (nw.argsort(x), *nw.topk(x, 9), *nw.unique_counts(x), *nw.nonzero(x)),
    "searches": lambda x, y: (nw.searchsorted(nw.sort(y[0]), x), nw.isin(x, y[y])),
    "products": lambda x, y: (nw.einsum("ik,jk", x, y), nw.semiring_matmul(x, y.T, "or_and")),
    "attention": lambda x, y: (
        nw.nn.attention(
            *[
                (z * 1.0).astype(nw.float16)[None, None]
                for z in (y[:, :16], y.T[:, :16], x.T[:, :16])
            ],
            mask=x,
        ),
    ),
}


@pytest.mark.parametrize("name", OF_BOOLS)
def test_bytes_that_are_written_into_shared_bools_later_are_true(device, name):
    drawn = np.random.default_rng(0).choice(np.uint8([0, 1, 2, 128, 255]), (2, 16, 150))
    stored = np.zeros_like(drawn)
    shared = nw.asarray(stored.view(bool), device="cpu")
    stored[...] = drawn
    found = OF_BOOLS[name](*shared.to_device(device))
    expected = OF_BOOLS[name](*nw.asarray(drawn != 0, device=device))
    assert [x.tolist() for x in found] == [x.tolist() for x in expected]


@pytest.mark.parametrize("borrow", [nw.asarray, nw.from_dlpack])
def test_bools_that_cannot_be_shared_lose_no_write(borrow):
    stored = np.zeros((2, 200), np.uint8)
    stored[1, 70] = 255
    mask = stored.view(bool)
    with pytest.raises(ValueError, match="bytes other than 0 and 1"):
        borrow(mask, copy=False)
    with pytest.raises(ValueError, match="read-only"):
        borrow(mask)[0, 0] = True
    own = borrow(mask, copy=True)
    own[0, 0] = True
    assert own.sum().item() == 2
    # Only the bytes of the view count.
    assert np.shares_memory(borrow(mask[:, 1::2], copy=False).numpy(), stored)


def test_large_transfers(gpu):
    a = normal(2, 9_000_001)
    assert_same(nw.asarray(a, device=gpu), a)
    assert_same(nw.asarray(a.astype(np.float64), dtype=nw.float32, device=gpu), a)


@pytest.mark.parametrize("borrow", [nw.asarray, nw.from_dlpack])
@pytest.mark.parametrize("lend", [nw.Tensor.numpy, np.asarray, np.from_dlpack])
def test_cpu_memory_is_shared_and_kept_alive(borrow, lend):
    a = whole(3, 6, 10)
    expected, owner = a[::-1, ::-3] + 1, weakref.ref(a)
    x = borrow(a[::-1, ::-3])
    x += 1
    back = lend(x)
    assert np.shares_memory(back, a)
    del a, x
    gc.collect()
    assert_same(back, expected)
    del back
    gc.collect()
    assert owner() is None


@pytest.mark.parametrize("borrow", [nw.asarray, nw.from_dlpack])
def test_read_only_memory_stays_so(borrow):
    a = np.ones(3)
    a.flags.writeable = False
    x = borrow(a)
    with pytest.raises(ValueError, match="read-only"):
        x += 1
    assert not x.numpy().flags.writeable
    assert not np.from_dlpack(x).flags.writeable


def test_awkward_buffers_are_copied():
    a = whole(4, 12, dtype="complex64")
    records = np.zeros(12, "i1,c8")
    records["f1"] = a
    for awkward in [a.astype(">c8"), records["f1"]]:
        assert_same(nw.asarray(awkward), a)
        with pytest.raises(ValueError, match="without a copy"):
            nw.asarray(awkward, copy=False)
    assert_same(nw.asarray(array.array("q", [1, 2])), np.array([1, 2]))
    assert_same(nw.asarray(np.float64(0.1)), np.float64(0.1))


def test_buffer_protocol():
    view = memoryview(nw.arange(6, dtype=nw.int16).reshape(2, 3).T)
    assert (view.format, view.strides, view.tolist()) == ("h", (2, 6), [[0, 3], [1, 4], [2, 5]])
    with pytest.raises(BufferError):
        memoryview(nw.ones(2, dtype=nw.bfloat16))


def test_arrays_that_would_lose_something_are_refused():
    for borrow in [nw.asarray, nw.from_dlpack]:
        with pytest.raises(TypeError, match="lose its mask"):
            borrow(np.ma.array([1, 2], mask=[0, 1]))
    with pytest.raises(TypeError, match="no dtype holds"):
        nw.asarray(np.ones(2, np.longdouble))


@pytest.mark.parametrize("unit", ["Y", "s", "ns"])
@pytest.mark.parametrize("kind", [np.datetime64, np.timedelta64])
def test_dates_and_durations_are_not_numbers(kind, unit):
    moment = kind(5, unit)
    for given in [moment, [moment], np.array([moment])]:
        with pytest.raises(TypeError, match="counts of its unit"):
            nw.asarray(given)
    with pytest.raises(TypeError):
        nw.add(nw.ones(2), moment)


@pytest.mark.parametrize(
    "given", [np.bytes_(b"ab"), np.void(b"ab"), np.str_("a"), np.array([None])]
)
def test_other_elements_of_numpy_are_not_read_as_bytes(given):
    with pytest.raises(TypeError, match="no dtype holds"):
        nw.asarray(given)


def test_a_reader_of_bare_bytes_is_sent_to_memoryview():
    x = nw.arange(4)
    with pytest.raises(BufferError, match=r"memoryview\(x\)"):
        io.BytesIO().write(x)
    file = io.BytesIO()
    file.write(memoryview(x))
    assert file.getvalue() == np.arange(4).tobytes()


@pytest.mark.parametrize("borrow", [nw.asarray, nw.from_dlpack])
def test_the_lazy_signs_of_pytorch_are_applied(device, borrow):
    conjugate = pytest.importorskip("torch").tensor([1 + 2j, 3 - 4j]).conj()
    for lazy, expected in [(conjugate, [1 - 2j, 3 + 4j]), (conjugate.imag, [-2, 4])]:
        assert borrow(lazy, device=device).tolist() == expected
        with pytest.raises(ValueError, match="needs a copy"):
            borrow(lazy, copy=False)


class OnAnotherCard:
    """An array that claims to be on a GPU, and can be had only as a copy on the host."""

    def __init__(self, values, device_type):
        self.values, self.device_type = values, device_type

    def __dlpack_device__(self):
        return self.device_type, 0

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        assert (stream, dl_device) == (None, (1, 0))
        if copy is False:
            raise BufferError("the host needs a copy")
        return self.values.__dlpack__(max_version=max_version, copy=True)


@pytest.mark.parametrize("borrow", [nw.asarray, nw.from_dlpack])
def test_another_library_brings_its_array_to_the_host(borrow):
    a = normal(0, 3, 4)
    cuda, metal, rocm = (OnAnotherCard(a, device_type) for device_type in [2, 8, 10])
    for foreign in [cuda, metal, rocm]:
        assert_same(borrow(foreign, device="cpu", copy=True), a)
        assert_same(borrow(foreign, device="cpu"), a)
    with pytest.raises(BufferError, match="the host needs a copy"):
        borrow(rocm, device="cpu", copy=False)
    with pytest.raises(BufferError, match="ask for the array on the CPU"):
        borrow(rocm)


def test_we_copy_from_cuda_for_a_library_that_cannot(cuda):
    a = normal(0, 3, 4)
    x = put(a, cuda)

    class Older:
        __dlpack_device__ = x.__dlpack_device__

        def __dlpack__(self, stream=None):
            return x.__dlpack__(stream=stream)

    assert_same(nw.from_dlpack(Older(), device="cpu", copy=True), a)
    torch = pytest.importorskip("torch")
    assert_same(nw.from_dlpack(torch.from_dlpack(x), device="cpu", copy=True), a)


def test_dlpack_before_version_one():
    class OldLibrary:
        def __init__(self, array):
            self.array = array

        def __dlpack_device__(self):
            return self.array.__dlpack_device__()

        def __dlpack__(self, stream=None):
            return self.array.__dlpack__(stream=stream)

    assert nw.from_dlpack(OldLibrary(np.arange(3))).tolist() == [0, 1, 2]
    assert np.from_dlpack(OldLibrary(nw.arange(3))).tolist() == [0, 1, 2]


@pytest.mark.parametrize("dtype", ["bool", "float8_e4m3fn", "bfloat16", "float32", "complex64"])
def test_pytorch_shares_memory(device, dtype):
    torch = pytest.importorskip("torch")
    if device != "cpu" and not (device.startswith("cuda") and torch.cuda.is_available()):
        pytest.skip("this PyTorch cannot use the device")
    a = whole(5, 4, 6, dtype=dtype)
    x = put(a, device)
    theirs = torch.from_dlpack(x.T)
    assert (theirs.dtype, theirs.stride()) == (getattr(torch, dtype), (1, 6))
    x[0, 1] = 1
    a[0, 1] = 1
    assert_same(nw.asarray(theirs), a.T)


def test_pytorch_streams_wait_for_ours(cuda):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    x = nw.ones((2048, 2048), device=cuda)
    with nw.Stream(cuda), torch.cuda.stream(torch.cuda.Stream()):
        theirs = torch.from_dlpack(nw.matmul(x, x, kernel="simple"))
        ours = nw.from_dlpack(theirs @ theirs)
        assert nw.min(ours).item() == 2048**3


@pytest.mark.parametrize("dtype", ["int8", "float8_e5m2", "bfloat16", "float32", "complex64"])
@pytest.mark.parametrize("name", ["jax.numpy", "cupy"])
def test_jax_and_cupy_share_memory(device, name, dtype):
    if device.startswith("webgpu") or (name == "cupy" and device == "cpu"):
        pytest.skip("they share no memory there")
    library = pytest.importorskip(name)
    if name == "cupy" and "float" in dtype and dtype != "float32":
        pytest.skip("CuPy lacks the dtype")
    a = whole(0, 64, 8, dtype=dtype)
    x = put(a, device)
    back = nw.from_dlpack(library.from_dlpack(x))
    x[0, 0] = a[0, 0] = 1 - a[0, 0].real
    del x
    gc.collect()
    assert_same(back, a)


def test_the_cuda_array_interface_both_ways(cuda):
    cupy = pytest.importorskip("cupy")

    class OnlyTheInterface:
        def __init__(self, array):
            self.array, self.__cuda_array_interface__ = array, array.__cuda_array_interface__

    a = whole(0, 6, 10)
    x = put(a, cuda)
    theirs = cupy.asarray(OnlyTheInterface(x[:, ::2]))
    theirs += 1
    back = nw.asarray(OnlyTheInterface(theirs.T))
    back += 1
    a[:, ::2] += 2
    assert_same(x, a)


def test_only_cuda_has_that_interface_or_takes_a_handle():
    assert not hasattr(nw.ones(3, device="cpu"), "__cuda_array_interface__")
    with pytest.raises(ValueError, match="takes a stream of a CUDA device"):
        nw.Stream.from_handle(1234, "cpu")


def test_many_hand_offs_between_streams_show_no_stale_value(cuda):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    ours, theirs = [nw.Stream(cuda) for _ in range(3)], [torch.cuda.Stream() for _ in range(2)]
    x = nw.zeros(2**24, device=cuda)
    for step in range(300):
        with ours[step % 3], torch.cuda.stream(theirs[step % 2]):
            x = nw.from_dlpack(torch.from_dlpack(x + 1) + 2)
            x += 1
    assert nw.min(x).item() == nw.max(x).item() == 1200


def test_work_runs_on_a_stream_that_the_user_owns(cuda):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    theirs = torch.zeros(2**24, device="cuda")
    x = nw.from_dlpack(theirs)
    torch.cuda.synchronize()
    # More streams than there are places for, one after another.
    for stream in [torch.cuda.Stream() for _ in range(12)]:
        with nw.Stream.from_handle(stream, cuda) as borrowed, torch.cuda.stream(stream):
            assert borrowed.handle == stream.cuda_stream
            x += 1
            theirs += 1
            x += 1
    assert nw.min(x).item() == nw.max(x).item() == 36


def keep_busy(x):
    """Queues a good part of a second of work on this thread's stream."""
    for _ in range(8):
        nw.matmul(x, x, kernel="simple")


def test_a_dropped_array_stays_with_us_until_our_work_on_it_ends(cuda):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    ballast = nw.ones((4096, 4096), device=cuda)
    for _ in range(3):
        before = torch.cuda.memory_allocated()
        with nw.Stream(cuda):
            x = nw.from_dlpack(torch.ones(2**20, device="cuda"))
            keep_busy(ballast)
            total = nw.sum(x)
            del x
        # PyTorch would reuse the memory at once, on a stream that does not wait for ours.
        torch.zeros(2**20, device="cuda")
        assert total.item() == 2**20
        nw.synchronize(cuda)
        assert torch.cuda.memory_allocated() == before


def test_a_lent_array_is_not_reused_before_the_borrowers_work_on_it_ends(cuda):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    ballast = nw.ones((4096, 4096), device=cuda)
    theirs = torch.cuda.Stream()
    for _ in range(3):
        with torch.cuda.stream(theirs):
            lent = torch.from_dlpack(nw.ones(2**20, device=cuda))
            with nw.Stream.from_handle(theirs, cuda):
                keep_busy(ballast)
            total = lent.sum()
            del lent
        nw.zeros(2**20, device=cuda)
        theirs.synchronize()
        assert total.item() == 2**20
