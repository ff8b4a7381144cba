"""scaled_matmul, grouped_matmul, semiring_matmul and kron."""

import itertools

import numweft as nw
import pytest
from products import LAYOUTS, assert_exact, exact_product
from support import FLOAT8, assert_same, launches, normal, numpy_dtype, put, whole, wide

import numpy as np

SEMIRINGS = {
    "min_plus": (np.min, np.add),
    "max_plus": (np.max, np.add),
    "max_min": (np.max, np.minimum),
    "min_max": (np.min, np.maximum),
    "plus_max": (np.sum, np.maximum),
    "or_and": (np.any, np.logical_and),
}


@pytest.mark.parametrize("dtypes", [*itertools.product(FLOAT8, FLOAT8), ("int8", "int8")])
@pytest.mark.parametrize("shape", [(5, 7, 3), (300, 264, 528)])
def test_scales_apply_to_rows_and_columns(device, dtypes, shape):
    m, n, k = shape
    a, b = whole(0, m, k, dtype=dtypes[0]), whole(1, k, n, dtype=dtypes[1])
    rows, columns = 2 ** whole(2, m, 1), 2 ** whole(3, 1, n)
    x, y = put(a, device), LAYOUTS["columns"](b, device)
    exact = wide(a) @ wide(b)
    result = nw.scaled_matmul(x, y, put(rows, device), put(columns, device), out_dtype="bfloat16")
    assert_same(result, (exact * rows * columns).astype(numpy_dtype("bfloat16")))
    result = nw.scaled_matmul(
        x, put(b, device), 0.25, put(np.float32(3), device), out_dtype="float32"
    )
    assert_same(result, (exact * 0.75).astype("float32"))


def spread(scales, sides, shape):
    return np.kron(scales, np.ones(sides))[..., : shape[0], : shape[1]]


@pytest.mark.parametrize(
    ("dtypes", "shape", "a_block", "b_block"),
    [
        ((FLOAT8[0], FLOAT8[0]), (200, 300, 640), (1, 128), (128, 128)),
        ((FLOAT8[1], FLOAT8[1]), (3, 130, 4200), (3, 256), (128, 128)),
        (("bfloat16", FLOAT8[0]), (2, 64, 256), (2, 256), (16, 128)),
        (("int8", "int8"), (5, 7, 96), (1, 32), (16, 1)),
        (("float16", "int8"), (40, 6, 12), (8, 4), (2, 2)),
        ((FLOAT8[0], FLOAT8[0]), (32, 40, 8), (16, 8), (8, 16)),
    ],
)
def test_scales_apply_to_blocks(device, dtypes, shape, a_block, b_block):
    m, n, k = shape
    a, b = whole(0, m, k, dtype=dtypes[0]), whole(1, k, n, dtype=dtypes[1])
    left, right = (
        2 ** whole(seed, *(-(-np.array(x.shape) // block)), low=-1, high=1)
        for seed, x, block in [(2, a, a_block), (3, b, b_block)]
    )
    exact = (wide(a) * spread(left, a_block, a.shape)) @ (wide(b) * spread(right, b_block, b.shape))
    operands = put(a, device), put(b.T, device).T, put(left, device), put(right.T, device).T
    for dtype in ["bfloat16", "float32"]:
        assert_same(nw.scaled_matmul(*operands, out_dtype=dtype), exact.astype(numpy_dtype(dtype)))


def test_block_scales_must_fit():
    x = nw.ones((4, 192), dtype=nw.float8_e4m3fn)
    for blocks, words in [(4, "power of two"), (5, "do not cut 192"), (192, "each element")]:
        with pytest.raises(ValueError, match=words):
            nw.scaled_matmul(x, x.T, nw.ones((4, blocks)), 1, out_dtype=nw.float32)


def test_long_sums_of_8_bit_floats_are_promoted(device):
    a, b = (
        np.abs(wide(normal(seed, 128, 16384))).astype(numpy_dtype(FLOAT8[0])) for seed in (0, 1)
    )
    result = nw.scaled_matmul(put(a, device), put(b, device).T, 1, 1, out_dtype="float32")
    np.testing.assert_allclose(wide(result), wide(a) @ wide(b).T, rtol=2**-9)


@pytest.mark.parametrize("k", [384, 4096])
def test_rounding_to_bfloat16_hides_what_8_bit_sums_lose(device, k):
    a, b = (np.abs(wide(normal(seed, 256, k))).astype(numpy_dtype(FLOAT8[0])) for seed in (0, 1))
    exact = wide(a) @ wide(b).T
    result = nw.scaled_matmul(put(a, device), put(b, device).T, 1, 1, out_dtype="bfloat16")
    rounding = np.linalg.norm(wide(exact.astype(numpy_dtype("bfloat16"))) - exact)
    assert np.linalg.norm(wide(result) - exact) < 1.5 * rounding


def test_a_scale_along_the_wrong_axis_is_refused():
    x = nw.ones((4, 4), dtype=nw.float8_e4m3fn)
    with pytest.raises(ValueError, match=r"scale_a has shape \(4,\), but .* to \(4, 1\)"):
        nw.scaled_matmul(x, x, nw.ones(4), 1, out_dtype=nw.float32)


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "float64", "complex64"])
@pytest.mark.parametrize("layouts", [("rows", "columns"), ("columns", "rows")])
@pytest.mark.parametrize(
    ("ends", "rows"),
    [([3], 3), ([0, 0, 130, 131, 131, 640, 701], 1000), ([0, 0], 8), (range(5, 200, 5), 195)],
)
def test_groups_have_their_own_matrices(device, dtype, layouts, ends, rows):
    a, b = whole(0, rows, 200, dtype=dtype), whole(1, len(ends), 200, 136, dtype=dtype)
    expected = np.zeros((rows, 136), a.dtype)
    for matrix, (start, end) in zip(b, itertools.pairwise([0, *ends]), strict=True):
        expected[start:end] = exact_product(a[start:end], matrix)
    x, y = LAYOUTS[layouts[0]](a, device), LAYOUTS[layouts[1]](b, device)
    assert_same(nw.grouped_matmul(x, y, put(np.int32(list(ends)), device)), expected)
    assert_same(
        nw.grouped_matmul(x, y, put(np.int32([*reversed(ends), 0]), device)[::-1]), expected
    )


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64", "complex64"])
@pytest.mark.parametrize(
    ("ends", "rows", "k", "n"),
    [([0, 1, 67, 67, 300, 431], 440, 136, 264), ([3, 200], 200, 1, 131), ([1], 1, 70, 1)],
)
def test_the_gradient_of_each_matrix_comes_from_its_own_rows(device, dtype, ends, rows, k, n):
    a, cotangent = whole(0, rows, k, dtype=dtype), whole(1, rows, n, dtype=dtype)
    parts = [slice(*pair) for pair in itertools.pairwise([0, *ends])]
    expected = np.stack([exact_product(a[part].conj().T, cotangent[part]) for part in parts])
    # Rows after the last group must not be read, even to be multiplied by zero.
    a[ends[-1] :] = cotangent[ends[-1] :] = np.nan
    offsets, b = put(np.int32(ends), device), nw.ones((len(ends), k, n), dtype=dtype, device=device)
    for x, y in [(put(a, device), b), (put(a.T, device).T, b.mT.copy().mT)]:
        _, pull_back = nw.vjp(lambda y, x=x: nw.grouped_matmul(x, y, offsets), y)
        assert_same(pull_back(put(cotangent, device))[0], expected)


def test_many_groups_are_one_launch(device):
    a, b = whole(0, 4096, 128, dtype="float16"), whole(1, 64, 128, 1024, dtype="float16")
    x, y, ends = put(a, device), put(b, device), nw.arange(64, 4097, 64, device=device)
    assert launches(lambda: nw.grouped_matmul(x, y, ends)) == 1
    result, pull_back = nw.vjp(lambda y: nw.grouped_matmul(x, y, ends), y)
    assert launches(lambda: pull_back(result)) == 1
    expected = exact_product(a.reshape(64, 64, 128), b).reshape(4096, 1024)
    assert_same(nw.grouped_matmul(x, y, ends), expected)


@pytest.mark.parametrize("dtype", ["float16", "int32"])
@pytest.mark.parametrize(
    ("offsets", "bad"),
    [
        ([200, 100, 300], 1),
        ([-1, 5, 9], 0),
        ([5, 9, 2**40], 2),
        ([1, 2, 3, 4], 0),
        ([0, 2, 1, 4], 2),
    ],
)
def test_bad_offsets_are_named(device, dtype, offsets, bad):
    a, b = (
        nw.ones((300, 512), dtype=dtype, device=device),
        nw.ones((3, 512, 64), dtype=dtype, device=device),
    )
    with pytest.raises(ValueError, match=rf"offsets\[{bad}\] is out of order or range.* 300"):
        nw.grouped_matmul(a, b, nw.asarray(offsets, device=device)).numpy()
    assert nw.grouped_matmul(a, b, nw.asarray([1, 2, 300], device=device)).min().item() == 512


def in_semiring(a, b, name):
    across, within = SEMIRINGS[name]
    return across(within(a[..., None], b[..., None, :, :]), axis=-2)


@pytest.mark.parametrize("name", SEMIRINGS)
@pytest.mark.parametrize("dtype", ["int8", "uint32", "int64", "float16", "float32", "float64"])
def test_semirings(device, name, dtype):
    for m, n, k in [(1, 3, 1), (70, 1, 35), (67, 131, 601)]:
        a = whole(0, 2, m, k, dtype=dtype, low=-60, high=60)
        b = whole(1, k, n, dtype=dtype, low=-60, high=60)
        expected = in_semiring(wide(a), wide(b), name).astype("int64")
        result = nw.semiring_matmul(put(a, device), LAYOUTS["columns"](b, device), name)
        assert_same(result, expected.astype("bool" if name == "or_and" else dtype))


@pytest.mark.parametrize("name", list(SEMIRINGS)[:5])
def test_semirings_keep_infinities_and_nan(device, name):
    a, b = whole(0, 40, 21), whole(1, 21, 300)
    a[3], a[5, 20], a[7, 0], b[4, 9], b[:, 11] = np.inf, np.nan, -np.inf, np.nan, -np.inf
    with np.errstate(invalid="ignore"):
        expected = in_semiring(a, b, name)
    assert_same(nw.semiring_matmul(put(a, device), put(b, device), name), expected)


@pytest.mark.parametrize(("name", "no_path"), [("min_plus", np.inf), ("max_plus", -np.inf)])
def test_missing_edges_alone_give_no_nan(device, name, no_path):
    a, b = (np.where(x > 0, np.float32(no_path), x) for x in (whole(0, 40, 3), whole(1, 3, 300)))
    expected = in_semiring(a, b, name)
    assert np.isinf(expected).any()
    assert_same(nw.semiring_matmul(put(a, device), put(b, device), name), expected)


def test_a_semiring_without_terms_gives_its_identity(device):
    for dtype, identity in [("float32", np.inf), ("int8", 127)]:
        x = nw.ones((1, 0), dtype=dtype, device=device)
        assert nw.semiring_matmul(x, x.T, "min_plus").item() == identity
    with pytest.raises(ValueError, match="the names are or_and, min_plus"):
        nw.semiring_matmul(x, x.T, "tropical")


@pytest.mark.parametrize(
    "shapes", [[(2, 3), (4, 5)], [(3,), (2, 1, 2)], [(), (2,)], [(0, 2), (2, 2)]]
)
def test_kron(device, shapes):
    a, b = whole(0, *shapes[0]), whole(1, *shapes[1])
    assert_same(nw.kron(put(a, device), put(b, device)), np.kron(a, b))


def test_scaled_products_of_wide_integers_do_not_wrap(device):
    a = put(np.int32([[100_000]]), device)
    assert nw.scaled_matmul(a, a, 1.0, 1.0, out_dtype=nw.float32).item() == 1e10


def test_the_gradient_of_the_sums_keeps_its_range(device):
    # The factors' dtypes hold each gradient, but not the 1e-4 and 1e5 on the way to it.
    a, b = (nw.ones(shape, dtype=nw.float8_e4m3fn, device=device) for shape in [(1, 1), (1, 1024)])
    slope = nw.grad(lambda a: nw.sum(nw.scaled_matmul(a, b, 0.01, 0.01, out_dtype=nw.float32)))(a)
    assert_same(slope, np.full((1, 1), 0.1024).astype(numpy_dtype("float8_e4m3fn")))
    a = nw.full((1, 1), 2.0**-10, dtype=nw.float16, device=device)
    slope = nw.grad(lambda x: nw.sum(nw.matmul(x, a, out_dtype=nw.float32)) * 1e5)(a)
    assert_same(slope, np.float16([[1e5 / 1024]]))


def test_batched_offsets_are_checked(device):
    a, b = nw.ones((4, 2), device=device), nw.ones((2, 2, 2), device=device)
    with pytest.raises(ValueError, match="offsets must rise"):
        nw.vmap(lambda ends: nw.grouped_matmul(a, b, ends))(put([[1, 4], [3, 1]], device)).numpy()


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("rows", [1, 2, 7])
def test_complex_products_of_few_rows_or_columns(rows, dtype):
    a, b = whole(1, 3, 1, rows, 131, dtype=dtype), whole(2, 2, 131, 301, dtype=dtype)
    for columns_first in (False, True):
        right = nw.asarray(b.mT.copy()).mT if columns_first else nw.asarray(b)
        assert_exact(nw.asarray(a) @ right[..., 1:], a, b[..., 1:])
        assert_exact(right.mT @ nw.asarray(a).mT, b.mT, a.mT)


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_a_vector_times_a_large_matrix_is_split_along_its_sums(dtype):
    a, b = whole(1, 2, 1031, dtype=dtype), whole(2, 1031, 2050, dtype=dtype)
    left, right = nw.asarray(a), nw.asarray(b)
    assert "split-K" in str(nw.explain_matmul(left, right))
    assert_exact(left @ right, a, b)
    assert_exact(right.T @ left.T, b.T, a.T)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "int32"])
def test_a_matrix_times_its_own_transpose_on_the_cpu(dtype):
    a = whole(1, 603, 800, dtype=dtype, high=4)
    x = put(a, "cpu")
    exact = a.astype(np.result_type(a, float))
    for left, right in [np.s_[:, :], np.s_[:, :]], [np.s_[::-1, 3:]] * 2, [np.s_[1:], np.s_[:-1]]:
        assert_same(x[left] @ x[right].T, (exact[left] @ exact[right].T).astype(dtype))
    out = nw.zeros((801, 803), dtype, device="cpu")
    nw.matmul(x.T, x, out=out[1:, 2:-1])
    assert_same(out, np.pad(exact.T @ exact, [(1, 0), (2, 1)]).astype(dtype))
