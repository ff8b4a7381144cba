"""Sparse matrices of the kinds that users have, made with SciPy, and comparisons with them."""

import scipy.sparse as sp
from numweft import sparse
from support import held, normal, wide

import numpy as np


def poisson(side):
    line = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    return sp.csr_array(sp.kronsum(line, line))


def convection_diffusion(side, speed=0.4):
    line = sp.diags_array([-1 - speed, 2.0, -1 + speed], offsets=[-1, 0, 1], shape=(side, side))
    return sp.csr_array(sp.kronsum(line, line))


def with_lengths(lengths, columns, seed=0):
    """Small whole numbers, in rows of these lengths."""
    rng = np.random.default_rng(seed)
    indices = [np.sort(rng.choice(columns, length, replace=False)) for length in lengths]
    data = rng.choice([-3.0, -2, -1, 1, 2, 3], sum(lengths))
    parts = (data, np.concatenate(indices), np.cumsum([0, *lengths]))
    return sp.csr_array(parts, shape=(len(lengths), columns))


def power_law(size):
    return with_lengths(np.minimum(np.random.default_rng(1).zipf(1.7, size) - 1, size), size)


def rectangular(rows, columns):
    return with_lengths(np.random.default_rng(2).integers(0, 7, rows), columns)


def with_phases(a):
    """A complex matrix with the same eigenvalues, which is Hermitian if `a` is."""
    phases = sp.diags_array(np.exp(1j * normal(3, a.shape[0], dtype="float64")))
    return sp.csr_array(phases @ a @ phases.conj())


def finest(device, is_complex=False):
    """The most precise dtype that the device holds."""
    return held(device, ["complex64", "complex128"] if is_complex else ["float32", "float64"])[-1]


def ours(a, device, dtype=None):
    kind = getattr(sparse, f"{a.format}_array")
    return kind(a, dtype=dtype or finest(device, a.dtype.kind == "c"), device=device)


def assert_matches(actual, expected):
    """Exactly, and with its entries in order."""
    stored = actual.to_scipy()
    assert stored.format == "coo" or stored.has_canonical_format
    np.testing.assert_array_equal(wide(actual.toarray()), wide(expected.toarray()))
    np.testing.assert_array_equal(stored.toarray(), expected.toarray())


def residual_of(a, x, b):
    return np.linalg.norm(wide(b) - a @ wide(x)) / np.linalg.norm(wide(b))
