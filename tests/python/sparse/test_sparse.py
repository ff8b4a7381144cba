import pickle

import numweft as nw
import pytest
import scipy.sparse as sp
from numweft import sparse
from sparse_matrices import assert_matches, ours, poisson, power_law, rectangular, with_lengths
from support import assert_close, assert_same, put, whole, wide

import numpy as np

FORMATS = ["coo", "csr", "csc"]
MATRICES = {
    "poisson": lambda: poisson(30),
    "power law": lambda: power_law(2000),
    "tall": lambda: rectangular(300, 40),
    "empty": lambda: sp.csr_array((5, 7)),
    "no rows": lambda: sp.csr_array((0, 3)),
    "no columns": lambda: sp.csr_array((3, 0)),
}


@pytest.fixture(params=MATRICES)
def matrix(request):
    return MATRICES[request.param]()


@pytest.mark.parametrize("first", FORMATS)
def test_every_conversion(device, matrix, first):
    a = ours(matrix.asformat(first), device)
    assert (a.format, a.shape, a.nnz) == (first, matrix.shape, matrix.nnz)
    for second in FORMATS:
        assert a.asformat(second).format == second
        assert_matches(a.asformat(second), matrix)
    assert_matches(a.T, matrix.T)
    assert_matches(type(a)(a.toarray()), matrix)
    assert_matches(pickle.loads(pickle.dumps(a)), matrix)
    assert_matches(a.to_device("cpu"), matrix)


@pytest.mark.parametrize("index_dtype", ["int32", "int64", "uint8"])
def test_duplicates_are_summed_and_indices_sorted(device, index_dtype):
    rows, columns = np.random.default_rng(0).integers(0, 9, (2, 200)).astype(index_dtype)
    data = whole(1, 200)
    a = sparse.coo_array((data, (rows, columns)), shape=(11, 9), device=device)
    assert_matches(a, sp.coo_array((data, (rows, columns)), shape=(11, 9)))
    parts = (data, columns, np.array([0, 0, 50, 50, 200], index_dtype))
    assert_matches(sparse.csr_array(parts, device=device), sp.csr_array(parts))
    assert_matches(sparse.csc_array(parts, device=device), sp.csc_array(parts))


def test_places_past_32_bits_together(device):
    a = sparse.coo_array(([1.0, 2, 4], ([10**9, 5, 10**9], [10**9, 7, 10**9])), device=device)
    assert (a.row.tolist(), a.col.tolist(), a.data.tolist()) == ([5, 10**9], [7, 10**9], [2, 5])
    assert a.shape == (10**9 + 1, 10**9 + 1)


def test_it_shares_nothing_that_could_corrupt_it():
    indices, indptr = nw.asarray([0, 1], "int32"), nw.asarray([0, 1, 2], "int32")
    a = sparse.csr_array((nw.ones(2), indices, indptr))
    indices[0] = indptr[1] = 99
    with pytest.raises(ValueError, match="read-only"):
        a.indices[0] = 99
    a.data *= 3
    assert (a @ nw.ones(2)).tolist() == [3, 3]


@pytest.mark.parametrize(
    ("kind", "parts", "shape", "message"),
    [
        ("coo", ([1, 2], ([0, 3], [0, 1])), (3, 3), r"row\[1\] is 3, which is out of range"),
        ("coo", ([1, 2], ([0, 1], [-1, 1])), None, r"col\[0\] is -1"),
        ("coo", ([1, 2], ([0], [0, 1])), None, "row has 1 elements, and data has 2"),
        ("coo", ([], ([], [])), None, "needs its shape"),
        ("coo", ([1], ([2**40], [0])), None, "out of range"),
        ("coo", ([1], ([0], [0])), (2**31, 1), "too large"),
        ("csr", ([1, 2], [0, 5], [0, 1, 2]), (2, 3), r"indices\[1\] is 5"),
        ("csr", ([1, 2], [0, 1], [0, 2, 1, 2]), None, r"indptr\[2\] is 1, which is below the 2"),
        ("csr", ([1, 2], [0, 1], [1, 2]), None, r"indptr\[0\] is 1"),
        ("csr", ([1, 2], [0, 1], [0, 1, 3]), None, r"indptr\[2\] is 3, but data has 2"),
        ("csc", ([1, 2], [0, 1], [0, 2]), (2, 2), "2 columns need 3"),
        ("csr", [1, 2], None, "not the shape of a matrix"),
        ("csr", [[1, 2]], (2, 1), "shape is"),
    ],
)
def test_bad_parts_are_refused_with_the_place(device, kind, parts, shape, message):
    with pytest.raises(ValueError, match=message):
        getattr(sparse, f"{kind}_array")(parts, shape=shape, device=device)


@pytest.mark.parametrize("form", ["csr", "csc"])
def test_products_with_dense_arrays(device, matrix, form):
    a = ours(matrix.asformat(form), device, "float32")
    rows, columns = matrix.shape
    for rest in [(), (3,), (37,), (0,)]:
        x, y = whole(0, columns, *rest), whole(1, *rest, rows)
        assert_same(a @ put(x, device), (matrix @ x).astype("float32"))
        assert_same(put(y, device) @ a, (y @ matrix).astype("float32"))
    stack = whole(2, 2, columns, 6)
    assert_close(a @ put(stack, device)[..., ::2], matrix.toarray() @ stack[..., ::2], 0)


@pytest.mark.parametrize(
    "lengths",
    [
        [60000],
        [0] * 4000 + [5000] + [0] * 4000,
        [256, 257] * 20,
        [1535] * 3,
        [1536] * 3,
        [1279, 256, 1535, 33],
        list(range(300)),
        [3000, 0, 3000, 1],
    ],
    ids=lambda lengths: f"{len(lengths)} rows up to {max(lengths)}",
)
def test_uneven_rows_across_tiles(device, lengths):
    matrix = with_lengths(lengths, 60000)
    a = ours(matrix, device, "float32")
    for x in [whole(0, 60000), whole(1, 60000, 3)]:
        assert_same(a @ put(x, device), (matrix @ x).astype("float32"))


@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "bfloat16", "float64", "complex64", "complex128"]
)
def test_dtypes(device, dtype):
    dense, x = whole(0, 20, 300, dtype=dtype), whole(1, 300, 2, dtype=dtype)
    a = sparse.csr_array(dense, device=device)
    exact = wide(dense) @ wide(x)
    expected = exact.astype("int64").astype(dtype) if dtype == "int8" else exact.astype(x.dtype)
    assert_same(a @ put(x, device), expected)
    assert_same(a @ put(x[:, 0], device), expected[:, 0])
    assert_same((a @ sparse.csr_array(x, device=device)).toarray(), expected)


def test_a_nan_reaches_only_the_rows_that_read_it(device):
    matrix = with_lengths([40, 300, 70, 2, 900] * 5, 1000)
    x = whole(0, 1000)
    x[0] = x[500] = np.nan
    assert_same(ours(matrix, device, "float32") @ put(x, device), (matrix @ x).astype("float32"))


def test_a_long_row_is_summed_accurately_and_alike_on_any_threads(device, restore_threads):
    count = 2_000_000
    data = np.full(count, 0.1, "float32")
    a = sparse.csr_array((data, np.arange(count), [0, count]), device=device)
    found = set()
    for threads in [1, 2, 7]:
        nw.set_num_threads(threads)
        found.add((a @ nw.ones(count, device=device)).item())
    assert list(found) == [pytest.approx(wide(data).sum(), rel=1e-5)]


@pytest.mark.parametrize(("first", "second"), [("csr", "csr"), ("csc", "coo"), ("csr", "csc")])
def test_arithmetic(device, first, second):
    p, q = rectangular(60, 25).asformat(first), with_lengths([9] * 60, 25, 7).asformat(second)
    a, b = ours(p, device, "float32"), ours(q, device, "float32")
    row, column, dense = whole(0, 25), whole(1, 60, 1), whole(2, 60, 25)
    for actual, expected in [
        (a + b, p + q),
        (a - b, p - q),
        (a + a, p + p),
        (a * b, p * q),
        (a.T @ b, p.T @ q),
        (a @ b.T, p @ q.T),
        (-a / 2, -p / 2),
        (3 * a, 3 * p),
        (np.float32(3) * a, 3 * p),
        (a * row, p * row),
        (put(column, device) * a, p * column),
        (a.multiply(dense), p.multiply(dense)),
        (sparse.kron(a[:4], b[:3]), sp.kron(sp.csr_array(p)[:4], sp.csr_array(q)[:3])),
        (a * sparse.csr_array((60, 25), device=device), 0 * p),
    ]:
        assert_matches(actual, expected)
    assert (a + b).format == (p + q).format
    assert_close(put(dense, device) - a, dense - p, 0)
    difference = a - a
    difference.eliminate_zeros()
    assert difference.nnz == 0


def test_a_product_with_too_many_terms_is_done_in_parts():
    p = with_lengths([0, 400, 3] * 20 + [400] * 340, 400)
    a = ours(p, "cpu")
    # Where a transform follows the values, the terms are listed and sorted.
    values, _ = nw.vjp(lambda data: (a.with_data(data) @ a).data, a.data)
    assert_matches((a @ a).with_data(values), p @ p)


@pytest.mark.parametrize("dtype", ["int16", "float32", "float64", "complex64"])
def test_sums_and_products_of_uneven_and_wide_matrices(device, dtype):
    p = sp.csr_array(with_lengths([0, 300, 3, 1, 0, 40] * 50, 300).astype(dtype))
    narrow = with_lengths([5, 0, 700, 1] * 75, 1000, 7).astype(dtype)
    # A step of a power of two is the hardest for a hash table.
    q = sp.csr_array((narrow.data, narrow.indices << 12, narrow.indptr), shape=(300, 1000 << 12))
    a, b = ours(p, device, dtype), ours(q, device, dtype)
    for actual, expected in [(a @ b, p @ q), (a @ a.T, p @ p.T), (a + a.T, p + p.T)]:
        assert actual.dtype.name == dtype
        found = actual.tocsr().to_scipy()
        assert found.has_canonical_format
        assert (found != expected).nnz == 0


@pytest.mark.parametrize("dtype", ["int16", "float32", "complex64"])
def test_sums_and_products_of_short_rows(device, dtype):
    p = sp.csr_array(with_lengths([0, 7, 3, 1, 0, 5] * 50, 300).astype(dtype))
    q = sp.csr_array(with_lengths([40, 0, 2] * 100, 300, 7).astype(dtype))
    a, b = ours(p, device, dtype), ours(q, device, dtype)
    for actual, expected in [(a @ b, p @ q), (a - b, p - q), (a[:1] @ b, p[:1] @ q)]:
        found = actual.to_scipy()
        assert found.has_canonical_format
        assert (found != expected).nnz == 0


@pytest.mark.parametrize(("dtype", "shift"), [("float32", 0), ("float64", 0), ("complex64", 21)])
def test_a_product_whose_rows_have_all_sizes(device, dtype, shift):
    p = with_lengths([0, 1, 3, 7, 14, 29, 60, 115, 230, 400] * 7, 400).astype(dtype)
    narrow = with_lengths([16, 0, 33, 15] * 100, 500, 7).astype(dtype)
    q = sp.csr_array(
        (narrow.data, narrow.indices << shift, narrow.indptr), shape=(400, 500 << shift)
    )
    found = (ours(p, device, dtype) @ ours(q, device, dtype)).to_scipy()
    assert found.has_canonical_format
    assert not np.any(found.indices % (1 << shift))
    found = sp.csr_array((found.data, found.indices >> shift, found.indptr), shape=(70, 500))
    np.testing.assert_array_equal(found.toarray(), p.toarray() @ narrow.toarray())


def test_a_long_sum_in_a_product_is_accurate(device):
    row = sparse.csr_array(np.full((1, 1_000_000), 0.1, "float32"), device=device)
    assert_close((row @ row.T).toarray(), [[1e6 * float(np.float32(0.1)) ** 2]], 1e-5)


def test_sums_and_diagonals(device, matrix):
    a = ours(matrix, device, "float32")
    for axis in [None, 0, -1]:
        assert_close(a.sum(axis), matrix.sum(axis), 0)
    for k in [0, 1, -30, 5000]:
        assert_close(a.diagonal(k), matrix.toarray().diagonal(k), 0)


@pytest.mark.parametrize("form", FORMATS)
def test_indexing(device, form):
    dense = rectangular(30, 12).toarray().astype("float32")
    a = sparse.csr_array(dense, device=device).asformat(form)
    mask = whole(0, 30, dtype="bool")
    for key in np.s_[3:20, ::-2, 5:5, [4, 4, -1], mask, (slice(2, 9), slice(1, None, 3))]:
        assert_same(a[key].toarray(), dense[key])
    for key in [4, (4, -3), np.s_[:, 2], ([1, 2, 9], [0, 5, 5])]:
        assert_same(a[key], dense[key])
    with pytest.raises(IndexError, match="index 30 is out of range"):
        a[30]


def test_builders(device):
    assert_matches(sparse.eye_array(4, 6, k=1, device=device), sp.eye_array(4, 6, k=1))
    diagonals, offsets = [[1.0, 2, 3], [4.0], [5.0, 6]], [0, -1, 1]
    assert_matches(
        sparse.diags_array(diagonals, offsets=offsets, device=device),
        sp.diags_array(diagonals, offsets=offsets),
    )


def test_mismatches_are_named(gpu):
    a = sparse.eye_array(3, device=gpu)
    for work, message in [
        (lambda: a @ nw.ones(4, device=gpu), r"inner sizes differ: \(3, 3\) @ \(4,\)"),
        (lambda: a + sparse.eye_array(4, device=gpu), "the shapes differ"),
        (lambda: a @ nw.ones(3, device="cpu"), "different devices"),
    ]:
        with pytest.raises(ValueError, match=message):
            work()


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_derivatives_agree_with_those_of_the_dense_product(device, dtype):
    a = ours(rectangular(9, 7).tocsc(), device, dtype)
    data, x = put(whole(0, a.nnz, dtype=dtype), device), put(whole(1, 7, 3, dtype=dtype), device)

    def losses(as_matrix):
        def loss(data, x):
            m = as_matrix(a.with_data(data))
            y = m @ x
            return nw.real(nw.sum(y * nw.conj(y)) + nw.sum(y.T @ m) + nw.sum((m.T @ (m + m)) @ x))

        return [
            *nw.grad(loss, argnums=(0, 1))(data, x),
            nw.jvp(loss, (data, x), (data * data, x + 1))[1],
            nw.grad(lambda d: nw.real(nw.sum(nw.grad(loss, argnums=1)(d, x))))(data),
        ]

    for actual, expected in zip(losses(lambda m: m), losses(lambda m: m.toarray()), strict=True):
        assert_close(actual, expected.numpy())


def test_vmap_and_compile(device):
    p = rectangular(9, 7)
    a = ours(p.tocsc(), device, "float32")
    values, x = whole(0, 4, a.nnz), whole(1, 4, 7)
    dense = [a.with_data(each).toarray().numpy() for each in values]

    def product(data, x):
        return a.with_data(data) @ x

    assert_close(nw.vmap(lambda x: a @ x)(put(x, device)), x @ p.T, 0)
    expected = np.einsum("bij,bj->bi", dense, x)
    assert_same(nw.vmap(product)(put(values, device), put(x, device)), expected)
    a = ours(p.tocsc(), device, "float32")
    compiled = nw.compile(product)
    for i in range(2):
        assert_same(compiled(put(values[i], device), put(x[i], device)), expected[i])


def test_a_matrix_is_not_mistaken_for_something_else():
    a = sparse.eye_array(3)
    with pytest.raises(TypeError, match="nnz"):
        bool(a)
    with pytest.raises(TypeError, match="toarray"):
        np.asarray(a)
    with pytest.raises(IndexError, match="out of range"):
        a.tocsr()[nw.asarray([2**64 - 1], dtype=nw.uint64)]
    assert_same(np.ones(3, "float32") @ a, np.ones(3, "float32"))
