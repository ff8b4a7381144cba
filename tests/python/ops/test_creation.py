import numweft as nw
import pytest
from support import DTYPES, assert_close, assert_same, numpy_dtype

import numpy as np


@pytest.mark.parametrize("dtype", DTYPES)
def test_filled_arrays(device, dtype):
    options = {"dtype": dtype, "device": device}
    assert_same(nw.zeros((3, 5), **options), np.zeros((3, 5), numpy_dtype(dtype)))
    assert_same(nw.ones_like(nw.empty((), **options)), np.ones((), numpy_dtype(dtype)))
    assert_same(nw.eye(3, 5, k=1, **options), np.eye(3, 5, k=1).astype(numpy_dtype(dtype)))


@pytest.mark.parametrize("bounds", [(5,), (2, 9), (9, 2, -3), (3, 3), (5, 0), (2**62, 2**62 + 3)])
def test_integer_ranges(device, bounds):
    assert nw.arange(*bounds, device=device).tolist() == list(range(*bounds))


def test_grids_and_triangles(device):
    a = np.arange(20).reshape(4, 5)
    x = nw.asarray(a, device=device)
    for name in ["tril", "triu", "diag", "diagflat"]:
        for k in (-9, -1, 0, 2):
            assert_same(getattr(nw, name)(x, k=k), getattr(np, name)(a, k=k))
    for indexing in ["xy", "ij"]:
        grids = nw.meshgrid(x[0], x[:, 0], x[1, :2], indexing=indexing)
        assert_same(
            nw.stack(grids), np.stack(np.meshgrid(a[0], a[:, 0], a[1, :2], indexing=indexing))
        )


@pytest.mark.parametrize("endpoint", [True, False])
@pytest.mark.parametrize("num", [0, 1, 2, 11])
def test_linspace(device, num, endpoint):
    result = nw.linspace(-1, 0.3, num, endpoint=endpoint, device=device)
    assert_close(result, np.linspace(-1, 0.3, num, endpoint=endpoint), atol=1e-7)


def test_real_ranges(device):
    assert_close(nw.arange(-1, 1, 0.3, device=device), np.arange(-1, 1, 0.3), atol=1e-7)


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (True, "bool"),
        ([1, True], "int64"),
        ([[1], [2.5]], "float32"),
        ((1j,), "complex64"),
        ([[]], "float32"),
    ],
)
def test_python_values_take_the_default_dtypes(device, value, dtype):
    assert_same(nw.asarray(value, device=device), np.asarray(value, dtype))


def test_sequences_of_arrays(device):
    rows = [np.arange(2, dtype=np.int16), nw.ones(2, dtype=nw.int8), [7, 8]]
    assert_same(nw.asarray(rows, device=device), np.array([[0, 1], [1, 1], [7, 8]], np.int16))


def test_default_dtype_can_change():
    nw.set_default_dtype(nw.float64)
    try:
        assert (nw.arange(3) / 2).dtype == nw.asarray(0.5).dtype == nw.float64
    finally:
        nw.set_default_dtype(nw.float32)
    assert (nw.arange(3) / 2).dtype == nw.float32


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nw.zeros((2, -1)), ValueError, "negative size"),
        (lambda: nw.zeros((2**40, 2**40)), ValueError, "too large"),
        (lambda: nw.zeros((1,) * 33), ValueError, "at most 32 dimensions"),
        (lambda: nw.zeros(2.5), TypeError, "zeros: expected an integer, not float"),
        (lambda: nw.zeros(2, dtype="real"), TypeError, 'unknown dtype "real"'),
        (lambda: nw.zeros(2, device="gpu"), ValueError, 'unknown device "gpu"'),
        (lambda: nw.zeros(2, device="cuda:99"), nw.DeviceError, "cuda:99 is absent: "),
        (lambda: nw.arange(0, 5, 0), ValueError, "the step is 0"),
        (lambda: nw.arange(300, dtype=nw.uint8), ValueError, "299 is out of range for uint8"),
        (lambda: nw.asarray([[1, 2], [3]]), ValueError, "ragged"),
        (lambda: nw.asarray([1, [2]]), ValueError, "ragged"),
        (lambda: nw.asarray(["1"]), TypeError, "str is not a number"),
        (lambda: nw.asarray(None), TypeError, "NoneType is not a number"),
        (lambda: nw.asarray([2**64]), ValueError, "out of range for int64"),
    ],
)
def test_bad_calls(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_list_that_holds_itself_is_refused():
    endless = []
    endless.append(endless)
    with pytest.raises(ValueError, match="at most 32 dimensions"):
        nw.asarray(endless)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_a_range_beyond_its_dtype_is_refused(dtype):
    with pytest.raises(ValueError, match=dtype):
        nw.arange(0.0, 400.0, 100.0, dtype=dtype)
    with pytest.raises(ValueError, match=dtype):
        nw.linspace(0, 300, 4, dtype=dtype)
    assert nw.linspace(0, 128, 2, dtype=dtype, endpoint=False).tolist() == [0, 64]


@pytest.mark.parametrize(
    "items",
    [
        [np.float64(0.1), np.float64(0.2)],
        [np.float64(0.1), 0.2],
        [np.uint8(1), np.int8(-1)],
        [np.float32([1, 2]), np.float64([0.1, 0.2])],
        [[0.1, 0.2], np.float64([0.3, 0.4]), [0.5, 0.6]],
    ],
)
def test_numpys_numbers_in_a_list_keep_their_digits(items):
    assert_same(nw.asarray(items), np.asarray(items))


def test_a_dtype_equals_its_name_and_numpys():
    assert nw.float32 == "float32"
    assert np.dtype("float32") in [nw.float32]
    assert all(nw.float32 != other for other in [nw.int32, "int32", "nothing", None, 4])
