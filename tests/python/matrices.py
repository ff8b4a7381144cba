"""Hard matrices, and LAPACK's measures of a factorisation."""

import numweft as nw
from support import normal, numpy_dtype, wide

import numpy as np

KINDS = ["random", "graded", "deficient", "clustered", "hilbert"]
FULL_PRECISION = ["float32", "float64", "complex64", "complex128"]
THRESHOLD = 30


def adjoint(a):
    return np.conj(a.mT)


def matrix(kind, m, n, dtype, hermitian=False):
    eps, k = np.finfo(dtype).eps, min(m, n)
    a = wide(normal(m + n, m, n, dtype=dtype))
    if kind == "hilbert":
        a = 1 / (np.arange(m)[:, None] + np.arange(n) + 1)
    elif kind == "graded":
        a *= np.geomspace(1, eps, m)[:, None] * np.geomspace(1, eps, n)
    elif kind != "random":
        left = np.linalg.qr(a)[0]
        right = left if hermitian else np.linalg.qr(wide(normal(1, n, k, dtype=dtype)))[0]
        steps = np.arange(k)
        values = (steps <= k // 3) * 1.0 if kind == "deficient" else 1 + steps % 2 + steps % 5 * eps
        a = left * values @ adjoint(right)
    return ((a + adjoint(a)) / 2 if hermitian else a).astype(numpy_dtype(dtype))


def matrices(m, n, dtype, hermitian=False):
    """One of each kind."""
    return np.stack([matrix(kind, m, n, dtype, hermitian) for kind in KINDS])


def size_of(a):
    """The 1-norm of each matrix."""
    return np.abs(wide(a)).sum(-2).max(-1, initial=0)


def assert_small(residual, scale, like):
    """In units of n ε times the scale."""
    assert np.isfinite(residual).all()
    unit = max(*like.shape[-2:], 1) * nw.finfo(str(like.dtype)).eps * np.asarray(scale, np.float64)
    assert (size_of(residual) <= THRESHOLD * unit).all(), size_of(residual) / unit


def assert_rebuilds(product, a):
    assert product.shape == a.shape
    assert_small(product - wide(a), size_of(a), a)


def assert_orthonormal(q):
    assert_small(adjoint(wide(q)) @ wide(q) - np.eye(q.shape[-1]), 1, q)


def assert_solves(a, x, b):
    assert_small(wide(a) @ wide(x) - wide(b), size_of(a) * size_of(x), a)
