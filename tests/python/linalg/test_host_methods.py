"""The CPU's own methods for one large matrix: blocks of columns, and divide and conquer."""

import numweft as nw
import pytest
import scipy.linalg
from matrices import (
    KINDS,
    adjoint,
    assert_orthonormal,
    assert_rebuilds,
    assert_solves,
    matrix,
)
from numweft import linalg
from support import normal, wide

import numpy as np

DTYPES = ["float32", "float64", "complex64"]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(261, 261), (333, 200), (131, 301)])
def test_lu_and_qr(shape, dtype):
    for kind in KINDS:
        a = matrix(kind, *shape, dtype)
        p, lower, upper = map(wide, linalg.lu(nw.asarray(a)))
        assert_rebuilds(p @ lower @ upper, a)
        assert np.abs(lower).max() <= (1.42 if "complex" in dtype else 1)
        q, r = linalg.qr(nw.asarray(a))
        assert_orthonormal(q)
        assert_rebuilds(wide(q) @ wide(r), a)


@pytest.mark.parametrize("dtype", DTYPES)
def test_cholesky_and_many_right_sides(dtype):
    a = normal(0, 2, 275, 275, dtype=dtype)
    definite = a @ adjoint(a) + np.eye(275, dtype=dtype)
    factor = wide(linalg.cholesky(nw.asarray(np.where(np.tri(275), definite, np.nan))))
    np.testing.assert_array_equal(factor, np.tril(factor))
    assert_rebuilds(factor @ adjoint(factor), definite)
    assert_solves(a, linalg.solve(nw.asarray(a), nw.asarray(definite)), definite)
    definite[1, 200, 200] = -1
    with pytest.raises(linalg.LinAlgError, match="positive definite"):
        linalg.cholesky(nw.asarray(definite))


def hard_bands(n):
    """Between them, these deflate in every way, and leave bands that decay to subnormal numbers."""
    random = np.random.default_rng(0)
    steps = np.arange(n)
    yield from (np.zeros((n, n)), np.eye(n), np.ones((n, n)), np.eye(n, k=1))
    yield 2 * np.eye(n) - 2 * np.eye(n, k=1)
    yield np.diag(abs(steps % 21 - 10.0)) + np.diag(np.where(steps[1:] % 21, 2, 1e-7), 1)
    yield np.diag(10 ** random.uniform(-20, 0, n)) + np.diag(10 ** random.uniform(-20, 0, n - 1), 1)
    yield np.geomspace(1e-30, 1, n)[:, None] * random.normal(size=(n, n))


@pytest.mark.parametrize("dtype", DTYPES)
def test_divide_and_conquer(dtype):
    a = np.stack([*hard_bands(203)]).astype(dtype)
    u, s, vh = linalg.svd(nw.asarray(a))
    assert_orthonormal(u)
    assert_orthonormal(vh)
    assert_rebuilds(wide(u) * wide(s)[:, None] @ wide(vh), a)
    hermitian = a + adjoint(a)
    values, vectors = linalg.eigh(nw.asarray(hermitian))
    assert_orthonormal(vectors)
    assert_rebuilds(wide(vectors) * wide(values)[:, None] @ adjoint(wide(vectors)), hermitian)
    assert (np.diff(values) >= 0).all()
    assert (np.diff(s) <= 0).all()


def test_a_matrix_with_nan_spoils_no_other():
    a = normal(1, 2, 120, 120, dtype="float64")
    a[0, 5, 3] = np.nan
    u, s, _ = map(np.asarray, linalg.svd(nw.asarray(a)))
    assert np.isnan(s[0]).all()
    assert np.isnan(u[0]).all()
    np.testing.assert_allclose(s[1], scipy.linalg.svdvals(a[1]), atol=1e-12)


def test_threads_do_not_change_the_bits(restore_threads):
    a = nw.asarray(normal(2, 420, 420, dtype="float32"))
    definite = a @ a.T + nw.eye(420)

    def results(threads):
        nw.set_num_threads(threads)
        factors = [*linalg.qr(a), *linalg.qr(a.reshape(-1, 60)), *linalg.svd(a)]
        factors += linalg.qr(a[:, :150])
        return [linalg.inv(a), linalg.cholesky(definite), *linalg.eigh(definite), *factors]

    for one, many in zip(results(1), results(5), strict=True):
        np.testing.assert_array_equal(one, many)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(700, 40), (1501, 33), (70_001, 7), (9001, 48)])
def test_tall_matrices_by_blocks_of_rows(shape, dtype):
    # The usual limit grows with the rows, and would let a tall matrix lose most of its digits.
    limit = 100 * np.finfo(dtype).eps
    for kind in KINDS:
        a = matrix(kind, *shape, dtype)
        q, r = map(wide, linalg.qr(nw.asarray(a)))
        u, s, vh = map(wide, linalg.svd(nw.asarray(a), full_matrices=False))
        for basis, product in ((q, q @ r), (u, u * s @ vh)):
            assert np.abs(adjoint(basis) @ basis - np.eye(shape[1])).max() <= limit
            assert np.linalg.norm(product - a) <= limit * np.linalg.norm(a)
    stack = normal(3, 2, *shape, dtype=dtype)
    r = linalg.qr(nw.asarray(stack), mode="r")
    np.testing.assert_allclose(r, np.linalg.qr(wide(stack), mode="r"), atol=1e-3)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n", [193, 270])
def test_inverses_and_their_derivatives(n, dtype):
    a = np.stack([matrix(kind, n, n, dtype) for kind in ("random", "graded", "clustered")])
    assert_solves(a, linalg.inv(nw.asarray(a)), np.eye(n))
    change = normal(4, n, n, dtype=dtype)
    inverse = np.linalg.inv(wide(a[2]))
    _, tangent = nw.jvp(linalg.inv, (nw.asarray(a[2]),), (nw.asarray(change),))
    np.testing.assert_allclose(tangent, -inverse @ change @ inverse, atol=1e-4)
    (cotangent,) = nw.vjp(linalg.inv, nw.asarray(a[2]))[1](nw.asarray(change))
    np.testing.assert_allclose(cotangent, -adjoint(inverse) @ change @ adjoint(inverse), atol=1e-4)
    a[1, 7] = 0
    with pytest.raises(linalg.LinAlgError, match="singular"):
        linalg.inv(nw.asarray(a))
