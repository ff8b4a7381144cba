import array
import copy
import gc
import pickle
import weakref

import numpy as np
import numweft as nw
import pytest
from support import DTYPES, assert_same, normal, put, whole


@pytest.mark.parametrize("dtype", DTYPES)
def test_round_trips(device, dtype):
    a = whole(1, 5, 6, dtype=dtype)
    x = nw.asarray(a[::-1, ::2], device=device)
    assert x.dtype.name == dtype
    for same in [x, np.asarray(x), pickle.loads(pickle.dumps(x)), copy.deepcopy(x)]:
        assert_same(same, a[::-1, ::2])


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
    with pytest.raises(TypeError, match="lose its mask"):
        nw.asarray(np.ma.array([1, 2], mask=[0, 1]))
    with pytest.raises(TypeError, match="no dtype holds"):
        nw.asarray(np.ones(2, np.longdouble))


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
