import itertools

import numweft as nw
import pytest
from conftest import DEVICES
from products import LAYOUTS, assert_exact, assert_within_bound, exact_product, kernels_for
from support import (
    COMPLEX,
    DTYPES,
    FLOAT8,
    FLOATS,
    HALVES,
    assert_same,
    normal,
    peak_bytes,
    put,
    whole,
    wide,
)

import numpy as np


def on_every_kernel(dtypes):
    cases = [(d, t, k) for d in DEVICES for t in dtypes for k in kernels_for(d, t)]
    return pytest.mark.parametrize(("device", "dtype", "kernel"), cases)


MAIN_DTYPES = [*HALVES, "float32"]
# As (m, n, k): nothing, one, primes, and both sides of the edges of tiles.
SIZES = [
    *[(0, 5, 3), (5, 0, 3), (33, 17, 0), (1, 1, 1), (1, 67, 131), (67, 1, 131), (65, 63, 1)],
    *[(3, 2, 9001), (2, 300, 70), (5, 520, 33), (31, 129, 37), (127, 257, 63), (128, 256, 64)],
    *[(129, 255, 65), (136, 264, 200), (260, 132, 516), (515, 35, 257), (64, 64, 4104)],
]


@on_every_kernel(MAIN_DTYPES)
def test_sizes(device, dtype, kernel):
    for m, n, k in SIZES:
        a, b = whole(m, m, k, dtype=dtype), whole(n + 1, k, n, dtype=dtype)
        nw.full((m, n), np.nan, dtype=dtype, device=device)  # The result reuses this memory.
        assert_exact(nw.matmul(put(a, device), put(b, device), kernel=kernel), a, b)


@on_every_kernel(DTYPES)
def test_dtypes(device, dtype, kernel):
    for m, n, k in [(1, 41, 53), (37, 1, 53), (70, 131, 19), (72, 136, 24)]:
        a, b = whole(1, m, k, dtype=dtype), whole(2, k, n, dtype=dtype)
        assert_exact(nw.matmul(put(a, device), put(b, device), kernel=kernel), a, b)


@on_every_kernel([*FLOAT8, *FLOATS, *COMPLEX])
def test_error_is_within_the_bound(device, dtype, kernel):
    for m, n, k in [(2, 3, 5000), (150, 140, 1), (150, 140, 777)]:
        a, b = normal(3, m, k, dtype=dtype), normal(4, k, n, dtype=dtype)
        assert_within_bound(nw.matmul(put(a, device), put(b, device), kernel=kernel), a, b)


@on_every_kernel(["float16", "float32"])
@pytest.mark.parametrize("size", [(131, 150, 77), (136, 152, 80), (1, 300, 77), (300, 2, 80)])
def test_layouts(device, dtype, kernel, size):
    m, n, k = size
    a, b = whole(5, m, k, dtype=dtype), whole(6, k, n, dtype=dtype)
    pairs = [
        *itertools.product(["rows", "columns"], repeat=2),
        *itertools.product(["aligned_rows", "aligned_columns"], repeat=2),
        *[(name, name) for name in ["unaligned", "reversed", "every_other"]],
    ]
    for left, right in pairs:
        x, y = LAYOUTS[left](a, device), LAYOUTS[right](b, device)
        assert_exact(nw.matmul(x, y, kernel=kernel), a, b)


@on_every_kernel(["float16", "float32"])
def test_batches_broadcast(device, dtype, kernel):
    batches = [((3,), (3,)), ((4,), ()), ((), (4,)), ((2, 1), (3,)), ((2, 1, 3), (1, 2, 1))]
    for (left, right), (m, n, k) in itertools.product(batches, [(24, 40, 16), (1, 7, 5)]):
        a, b = whole(7, *left, m, k, dtype=dtype), whole(8, *right, k, n, dtype=dtype)
        assert_exact(nw.matmul(put(a, device), put(b, device), kernel=kernel), a, b)

    heads = whole(9, 2, 40, 3, 16, dtype=dtype)
    x, a = put(heads, device).swapaxes(1, 2), heads.swapaxes(1, 2)
    assert_exact(nw.matmul(x, x.mT, kernel=kernel), a, a.swapaxes(2, 3))
    assert_exact(nw.matmul(x[::-1], x.mT, kernel=kernel), a[::-1], a.swapaxes(2, 3))
    row = nw.broadcast_to(x[0, 0, :1], (40, 16))
    assert_exact(nw.matmul(row, x.mT, kernel=kernel), row.numpy(), a.swapaxes(2, 3))


@on_every_kernel(["float16"])
def test_more_matrices_than_a_grid_dimension_holds(device, dtype, kernel, small):
    # Each block of wmma takes one tile, so more of them would show the race checker nothing new.
    count = 661 if small and kernel == "wmma" else 66001
    a, b = whole(10, count, 2, 3, dtype=dtype), whole(11, count, 3, 2, dtype=dtype)
    assert_exact(nw.matmul(put(a, device), put(b, device), kernel=kernel), a, b)


@pytest.mark.parametrize("dtype", [*MAIN_DTYPES, "float64", "complex64", "int8", "int64", "bool"])
@pytest.mark.parametrize(
    ("batch", "m", "n", "k"),
    [((), 16, 16, 70001), ((3,), 100, 1, 33000), ((), 1, 1, 300007), ((2, 2), 5, 70, 4099)],
)
def test_the_cpu_adds_pieces_of_long_sums(dtype, batch, m, n, k):
    a = whole(0, *batch, m, k, dtype=dtype, low=-1, high=1)
    b = whole(1, *batch[-1:], k, n, dtype=dtype, low=-1, high=1)
    for left, right in itertools.product(["rows", "columns"], repeat=2):
        assert_exact(LAYOUTS[left](a, "cpu") @ LAYOUTS[right](b, "cpu"), a, b)


def test_pieces_on_the_cpu_are_followed_by_the_bias_and_fill_a_view():
    a, weight, bias = whole(0, 20, 20000), whole(1, 30, 20000), whole(2, 30)
    x, w = put(a, "cpu"), put(weight, "cpu")
    assert "pieces" in nw.explain_matmul(x, w.T).detail
    expected = a @ weight.T
    assert_same(
        nw.nn.linear(x, w, put(bias, "cpu"), activation="relu"), np.maximum(expected + bias, 0)
    )
    frame = nw.zeros((20, 32), dtype=nw.float32)
    nw.matmul(x, w.T, out=frame[:, 1:-1])
    assert_same(frame, np.pad(expected, [(0, 0), (1, 1)]))


@pytest.mark.parametrize("threads", [3, 16, 61])
def test_any_number_of_threads_covers_the_result(threads, restore_threads):
    nw.set_num_threads(threads)
    for batch, m, n, k in [
        (1, 1, 2304, 700),
        (2, 128, 1001, 90),
        (1, 1300, 3, 999),
        (5, 70, 70, 600),
    ]:
        for dtype in ["float32", "float16"]:
            a, b = whole(0, batch, m, k, dtype=dtype, low=-1, high=1), whole(1, k, n, dtype=dtype)
            assert_exact(put(a, "cpu") @ put(b, "cpu"), a, b)


def test_vectors(device):
    for left, right in [
        ((9,), (9,)),
        ((9,), (9, 4)),
        ((4, 9), (9,)),
        ((2, 4, 9), (9,)),
        ((9,), (2, 9, 4)),
    ]:
        a, b = whole(12, *left), whole(13, *right)
        assert_exact(put(a, device) @ put(b, device), a, b)


@on_every_kernel(MAIN_DTYPES)
def test_nan_and_infinity_stay_in_their_rows(device, dtype, kernel):
    a, b = whole(0, 19, 35, dtype=dtype, low=1), whole(1, 35, 21, dtype=dtype, low=1)
    a[3, 34], a[8, 0], b[34, 5] = np.inf, np.nan, 0
    with np.errstate(invalid="ignore"):
        expected = (wide(a)[:, :, None] * wide(b)).sum(axis=1).astype(a.dtype)
    assert_same(nw.matmul(put(a, device), put(b, device), kernel=kernel), expected)


@on_every_kernel(["float16", "float32"])
def test_out_may_be_any_view_and_nothing_else_is_written(device, dtype, kernel):
    a, b = whole(14, 70, 40, dtype=dtype), whole(15, 40, 72, dtype=dtype)
    for place in np.s_[:70, 8:80], np.s_[:70, 3:75], np.s_[:70, 2:74], np.s_[71:1:-1, :144:2]:
        expected = np.full((72, 160), 7).astype(a.dtype)
        canvas = put(expected, device)
        out = canvas[place]
        assert nw.matmul(put(a, device), put(b, device), out=out, kernel=kernel) is out
        expected[place] = exact_product(a, b)
        assert_same(canvas, expected)


def test_out_may_be_an_input(device):
    a = whole(16, 150, 150)
    x = put(a, device)
    x @= x.T
    assert_exact(x, a, a.T)


@on_every_kernel(HALVES)
def test_sums_are_rounded_once_to_out_dtype(device, dtype, kernel):
    for n in (72, 71):
        a, b = (
            whole(17, 70, 600, dtype=dtype, low=0, high=9),
            whole(18, 600, n, dtype=dtype, low=0, high=9),
        )
        for out_dtype in ["float32", "float16", "bfloat16"]:
            result = nw.matmul(put(a, device), put(b, device), out_dtype=out_dtype, kernel=kernel)
            assert_exact(result, a, b, out_dtype)


def test_wide_out_dtypes_widen_the_sums(device):
    a = np.full((3, 300), 127, np.int8)
    assert_exact(nw.matmul(put(a, device), put(a.T, device), out_dtype=nw.int32), a, a.T, "int32")
    a = np.full((3, 300), 2**20, np.int32)
    assert_exact(nw.matmul(put(a, device), put(a.T, device), out_dtype=nw.int64), a, a.T, "int64")


def test_large_integers_wrap_exactly(device):
    rng = np.random.default_rng(19)
    a, b = rng.integers(-(2**62), 2**62, (20, 33)), rng.integers(-(2**62), 2**62, (33, 21))
    assert_same(put(a, device) @ put(b, device), a @ b)


def test_tensordot_and_vecdot(device):
    a, b = whole(26, 3, 4, 5, dtype="complex64"), whole(27, 4, 5, 3, dtype="complex64")
    x, y = put(a, device), put(b, device)
    for axes in [0, 2, ([2, 0], [1, -1])]:
        assert_same(nw.tensordot(x, y, axes=axes), np.tensordot(a, b, axes))
    assert_same(nw.vecdot(x, y[..., 0], axis=-2), np.vecdot(a, b[..., 0], axis=-2))


def test_mixed_dtypes_promote(device):
    a, b = whole(20, 9, 8, dtype="int16"), whole(21, 8, 7)
    assert_exact(put(a, device) @ put(b, device), a, b, "float32")


@pytest.mark.usefixtures("restore_threads")
@pytest.mark.parametrize(
    "size", [(700, 650, 1100), (1, 3000, 2000), (3000, 1, 2000), (40, 40, 9000)]
)
def test_bits_do_not_depend_on_threads(size):
    m, n, k = size
    a, b = normal(22, m, k), normal(23, k, n)
    for layout in ["rows", "columns"]:
        results = []
        for threads in (1, 2, 7):
            nw.set_num_threads(threads)
            results.append(put(a, "cpu") @ LAYOUTS[layout](b, "cpu"))
        assert_within_bound(results[0], a, b)
        assert_same(results[1], results[0].numpy())
        assert_same(results[2], results[0].numpy())


@pytest.mark.parametrize("size", [2047, 2044])
def test_ragged_sizes_stay_on_tensor_cores(cuda, size):
    a, b = whole(24, size, size, dtype="float16"), whole(25, size, size, dtype="float16")
    x, y = put(a, cuda), put(b, cuda)
    assert nw.explain_matmul(x, y).kernel == kernels_for(cuda, "float16")[-1]
    assert_exact(x @ y, a, b)


def test_transposed_views_are_not_copied(device):
    x = nw.ones((1024, 1024), dtype=nw.float32 if device == "cpu" else nw.float16, device=device)
    out = nw.empty_like(x)
    # The CPU packs a block at a time for each thread, and a GPU may keep partial sums.
    allowed = nw.get_num_threads() * x.nbytes // 3
    if device != "cpu":
        allowed = peak_bytes(lambda: nw.matmul(x, x, out=out), device)
    assert peak_bytes(lambda: nw.matmul(x.T, x.T, out=out), device) <= allowed


@pytest.mark.parametrize(
    ("left", "right", "options", "error", "message"),
    [
        ((3, 4), (5, 2), {}, ValueError, r"matmul: inner sizes differ: \(3, 4\) @ \(5, 2\)"),
        ((2, 3, 4), (3, 4, 2), {}, ValueError, "batch sizes could not be broadcast"),
        ((), (4,), {}, ValueError, "at least one dimension"),
        ((4, 4), (4, 4), {"kernel": "fast"}, ValueError, 'unknown kernel "fast"'),
        ((4, 4), (4, 4), {"precision": "half"}, ValueError, 'unknown precision "half"'),
        ((4, 4), (4, 4), {"out_dtype": nw.int32}, TypeError, "float32 values cannot be stored"),
    ],
)
def test_bad_calls(device, left, right, options, error, message):
    with pytest.raises(error, match=message):
        nw.matmul(nw.ones(left, device=device), nw.ones(right, device=device), **options)


def test_out_of_the_wrong_shape_is_left_alone(device):
    x, out = nw.ones((4, 4), device=device), nw.zeros((4, 5), device=device)
    with pytest.raises(ValueError, match=r"out has shape \(4, 5\)"):
        nw.matmul(x, x, out=out)
    assert not nw.any(out)


def test_gpu_kernels_are_refused_on_the_cpu():
    with pytest.raises(ValueError, match='"wgmma" runs on a GPU, but the arrays are on cpu'):
        nw.matmul(nw.ones((4, 4)), nw.ones((4, 4)), kernel="wgmma")


@pytest.mark.parametrize("kernel", ["wmma", "wgmma"])
def test_tensor_cores_are_refused_for_integers(cuda, kernel):
    x = nw.ones((64, 64), dtype=nw.int64, device=cuda)
    with pytest.raises(ValueError, match=f'"{kernel}" takes .* but this product is int64'):
        nw.matmul(x, x, kernel=kernel)


def test_devices_do_not_mix(gpu):
    with pytest.raises(ValueError, match=f"different devices: cpu and {gpu}"):
        nw.ones((4, 4)) @ nw.ones((4, 4), device=gpu)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize(
    ("left", "right", "k"),
    [("rows", "columns", 64), ("columns", "rows", 1031), ("unaligned", "reversed", 66)],
)
def test_bytes_that_are_packed_into_words(gpu, dtype, left, right, k):
    limits = np.iinfo(dtype)
    a, b = (
        whole(seed, *shape, dtype=dtype, low=limits.min, high=limits.max)
        for seed, shape in enumerate([(2, 37, k), (k, 50)])
    )
    x, y = LAYOUTS[left](a, gpu), LAYOUTS[right](b, gpu)
    for result in [dtype, dtype.replace("8", "32")]:
        assert_exact(nw.matmul(x, y, kernel="shared", out_dtype=result), a, b, result)
