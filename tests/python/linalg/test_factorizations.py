"""Residuals and orthogonality, on each side of every size at which an algorithm changes."""

import numweft as nw
import pytest
import scipy.linalg
import scipy.sparse
from matrices import (
    FULL_PRECISION,
    KINDS,
    adjoint,
    assert_orthonormal,
    assert_rebuilds,
    assert_small,
    assert_solves,
    matrices,
    matrix,
    size_of,
)
from numweft import linalg
from support import assert_same, normal, put, wide

import numpy as np

pytestmark = pytest.mark.parametrize("dtype", FULL_PRECISION)


@pytest.fixture
def sides(device, dtype, small, request):
    """Each new shape costs a software adapter some kernels, so it gets fewer."""
    if request.config.getoption("--large"):
        return [0, 1, 2, 3, 16, 17, 33, 64, 130, 300, 1000]
    if device.startswith("webgpu"):
        return [0, 1, 5, 70] if dtype == "float32" else [35]
    if small:
        return [3, 33, 130] if dtype == "float32" else [5, 35]
    return [0, 1, 2, 3, 16, 17, 33, 64, 130, 300]


@pytest.fixture
def shapes(sides, device):
    others = (
        [(40, 19), (19, 40)]
        if device.startswith("webgpu")
        else [(0, 3), (3, 0), (1, 40), (40, 1), (200, 45), (45, 200)]
    )
    return [(n, n) for n in sides] + others


def test_lu(device, dtype, shapes):
    for m, n in shapes:
        a = matrices(m, n, dtype)
        p, lower, upper = map(wide, linalg.lu(put(a, device)))
        assert_rebuilds(p @ lower @ upper, a)
        assert_same(lower, np.tril(lower))
        assert_same(upper, np.triu(upper))
        assert np.abs(lower).max(initial=0) <= (1.42 if "complex" in dtype else 1 + 1e-6)


def test_tall_panels(device, dtype):
    for m in [300] if device.startswith("webgpu") else [600, 1500, 3000, 5000, 9000]:
        a = normal(m, 2, m, 37, dtype=dtype)
        assert_rebuilds(np.matmul(*map(wide, linalg.lu(put(a, device), permute_l=True))), a)
        q, r = linalg.qr(put(a, device))
        assert_orthonormal(q)
        assert_rebuilds(wide(q) @ wide(r), a)


def test_tall_lu_has_the_pivots_of_lapack(device, dtype, small):
    for m, n in (
        [(300, 5)]
        if small or device.startswith("webgpu")
        else [(1100, 32), (2100, 70), (9000, 21), (33000, 9)]
    ):
        a = normal(m, m, n, dtype=dtype)
        a[:, 2] = 0
        a[[7, m // 2, m - 1], 0] = 9
        expected = scipy.linalg.lu(wide(a), p_indices=True)[2]
        lower, upper = map(wide, linalg.lu(put(a, device), permute_l=True))
        assert_rebuilds(lower @ upper, a)
        assert_small(upper - expected, size_of(expected), upper.astype(dtype))


def test_qr_of_a_very_tall_matrix_is_that_of_lapack(device, dtype, small):
    m, n = (2700, 5) if small or device.startswith("webgpu") else (45000, 24)
    a = np.stack([matrix(kind, m, n, dtype) for kind in ("random", "graded", "deficient")])
    q, r = linalg.qr(put(a, device))
    assert_orthonormal(q)
    assert_rebuilds(wide(q) @ wide(r), a)
    expected = np.linalg.qr(wide(a[0]), mode="r")
    assert_small(wide(r[0]) - expected, size_of(expected), r[0].numpy())


def test_cholesky(device, dtype, sides):
    for n in sides:
        root = wide(matrices(n, n, dtype))
        a = root @ adjoint(root)
        a = (a + 4 * np.finfo(dtype).eps * n * size_of(a)[:, None, None] * np.eye(n)).astype(dtype)
        lower = wide(linalg.cholesky(put(np.tril(a) + np.triu(a * np.nan, 1), device)))
        assert_rebuilds(lower @ adjoint(lower), a)
        assert_same(lower, np.tril(lower))


@pytest.mark.parametrize(("n", "right_sides"), [(1, 2), (3, 32), (16, 1), (21, 3), (40, 2)])
def test_solving_many_small_systems(device, dtype, n, right_sides):
    a, b = normal(n, 531, n, n, dtype=dtype), normal(0, 531, n, right_sides, dtype=dtype)
    assert_solves(a, linalg.solve(put(a, device), put(b, device)), b)


def test_large_triangles(device, dtype):
    a = (normal(0, 299, 299, dtype=dtype) / 20 + 2 * np.eye(299)).astype(dtype)
    for lower, right_sides in [(True, 1), (False, 3), (True, 301)]:
        b = normal(1, 299, right_sides, dtype=dtype)
        triangle = np.tril(a) if lower else np.triu(a)
        given = put(np.where(triangle == 0, np.nan, a), device)
        assert_solves(triangle, linalg.solve_triangular(given, put(b, device), lower=lower), b)


def test_solve_and_inverse(device, dtype, sides):
    for n in sides:
        a = matrices(n, n, dtype) + (np.finfo(dtype).eps * 64 * np.eye(n)).astype(dtype)
        for b in [normal(n, n, 1, dtype=dtype), normal(n, 5, n, 40, dtype=dtype)]:
            assert_solves(a, linalg.solve(put(a, device), put(b, device)), b)
        assert_solves(a, linalg.inv(put(a, device)), np.eye(n))


def test_qr(device, dtype, shapes):
    for m, n in shapes:
        a = matrices(m, n, dtype)
        for mode, width in [("reduced", min(m, n)), ("complete", m)][: 1 + (m > n)]:
            q, r = linalg.qr(put(a, device), mode=mode)
            assert q.shape == (5, m, width)
            assert_orthonormal(q)
            assert_rebuilds(wide(q) @ np.triu(wide(r)), a)
            assert_same(r, np.triu(r.numpy()))


def assert_eigh(a, device):
    values, vectors = linalg.eigh(put(np.tril(a), device))
    assert_orthonormal(vectors)
    assert_rebuilds(wide(vectors) * wide(values)[:, None] @ adjoint(wide(vectors)), a)
    assert (np.diff(wide(values)) >= 0).all()
    alone = linalg.eigvalsh(put(np.triu(a), device), UPLO="U")
    assert_small((wide(alone) - np.linalg.eigvalsh(wide(a)))[:, None], size_of(a), a)


def test_eigh(device, dtype, sides):
    for n in sides:
        assert_eigh(matrices(n, n, dtype, hermitian=True), device)


def assert_svd(a, device):
    u, s, vh = linalg.svd(put(a, device), full_matrices=False)
    assert_orthonormal(u)
    assert_orthonormal(vh.mT)
    assert_rebuilds(wide(u) * wide(s)[:, None] @ wide(vh), a)
    assert (np.diff(wide(s), append=0) <= 0).all()
    alone = linalg.svdvals(put(a, device))
    # On Arm, NumPy's svdvals gives NaN for some matrices of very wide range.
    expected = np.linalg.svd(wide(a), full_matrices=False).S
    assert_small((wide(alone) - expected)[:, None], size_of(a), a)


def test_svd(device, dtype, shapes):
    for m, n in shapes:
        assert_svd(matrices(m, n, dtype), device)


def test_structured_and_badly_scaled_spectra(device, dtype, small, sides):
    huge = float(np.finfo(dtype).max) ** 0.7
    for n in [sides[-1]] if device.startswith("webgpu") else [42] if small else [7, 42, 105]:
        beside = np.eye(n, k=1) + np.eye(n, k=-1)
        wilkinson = np.diag(abs(np.arange(n) % 21 - 10.0)) + beside
        glued = wilkinson * np.where(np.arange(n)[:, None] // 21 == np.arange(n) // 21, 1, 1e-7)
        for stack in [
            [
                np.zeros((n, n)),
                np.eye(n),
                np.ones((n, n)),
                np.eye(n)[::-1],
                np.diag(np.arange(n) % 3),
            ],
            [beside, wilkinson, glued, wilkinson * huge, wilkinson / huge],
        ]:
            assert_eigh(np.asarray(stack, dtype), device)
            assert_svd(np.asarray(stack, dtype), device)


def test_spectra_of_elements_from_the_whole_range(dtype):
    """Bands with zeros, and with elements whose squares vanish, are where an iteration stalls."""
    generator, info = np.random.default_rng(0), np.finfo(dtype)
    for n, count in [(2, 300), (5, 200), (33, 20), (270, 1)]:
        dense = wide(normal(n, count, n, n, dtype=dtype))
        band = np.triu(np.tril(dense, 1))
        rising = np.geomspace(info.tiny, 1, n, dtype=float)[:, None]
        scattered = float(info.tiny) ** generator.random(dense.shape)
        for a in [
            band * rising,
            band * rising[::-1],
            band * scattered + np.eye(n) * (np.arange(n) == n // 2),
            dense * scattered + np.eye(n) * (np.arange(n) == 0),
            np.round(band),
            np.eye(n) + band * 3 * info.eps,
        ]:
            assert_svd(a.astype(dtype), "cpu")
            assert_eigh((a + adjoint(a)).astype(dtype), "cpu")


def test_the_first_of_equal_pivots_is_taken(dtype):
    for places in [(0, 17), (70, 199), (35, 48), (47, 63), (193, 198)]:
        a = np.ones((200, 1), dtype)
        a[places, 0] = -2, 2
        assert linalg.lu_factor(put(a, "cpu"))[1].tolist() == [places[0]]


def hard_for_iteration(n, dtype):
    cycle = np.roll(np.eye(n), 1, 0)
    return np.concatenate(
        [matrices(n, n, dtype), np.asarray([cycle, np.eye(n, k=-1), 0 * cycle], dtype)]
    )


def assert_schur_form(t, has_blocks):
    assert not np.tril(t, -2 if has_blocks else -1).any()
    below = np.diagonal(t, -1, -2, -1) != 0
    assert not (below[..., 1:] & below[..., :-1]).any()


def assert_schur(a, device, output="real"):
    form = linalg.schur(put(a, device), output=output)
    for t, z in [form, linalg.rsf2csf(*form)]:
        assert t.device == z.device == nw.Device(device)
        assert_schur_form(wide(t), nw.isdtype(t.dtype, "real floating"))
        assert_orthonormal(z)
        assert_rebuilds(wide(z) @ wide(t) @ adjoint(wide(z)), a)


def assert_eig(a, device):
    values, vectors = map(wide, linalg.eig(put(a, device)))
    assert_small(wide(a) @ vectors - vectors * values[:, None], size_of(a) * size_of(vectors), a)
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, rtol=1e-6)


def assert_qz(a, b, device, output="real"):
    aa, bb, q, z = linalg.qz(put(a, device), put(b, device), output)
    assert_schur_form(wide(aa), nw.isdtype(aa.dtype, "real floating"))
    assert_schur_form(wide(bb), False)
    assert_orthonormal(q)
    assert_orthonormal(z)
    assert_rebuilds(wide(q) @ wide(aa) @ adjoint(wide(z)), a)
    assert_rebuilds(wide(q) @ wide(bb) @ adjoint(wide(z)), b)


def test_schur(device, dtype, sides):
    for n in [n for n in sides if n < 300]:
        for output in ["real", "complex"]:
            assert_schur(hard_for_iteration(n, dtype), device, output)


def test_eig(device, dtype, sides):
    for n in [n for n in sides if n < 300]:
        a = hard_for_iteration(n, dtype)
        assert_eig(a, device)
        gaps = abs(wide(linalg.eigvals(put(a[0], device))) - np.linalg.eigvals(wide(a[0]))[:, None])
        assert_small(gaps.min(1, initial=1)[None], size_of(a[0]), a)


@pytest.mark.parametrize("n", [97, 98, 99, 210])
def test_schur_forms_by_products(dtype, n):
    dense = normal(n, n, n, dtype=dtype)
    parted = dense.copy()
    parted[n // 3 :, : n // 3] = 0
    companion = np.eye(n, k=-1)
    companion[0] = normal(0, n)
    falling = np.logspace(0, -30, n)
    others = [
        dense - dense.T,
        np.triu(dense, -1),
        np.triu(dense),
        parted,
        companion,
        np.linalg.qr(dense).Q,
        np.kron(np.eye(n), [[0, 1], [-1, 0]])[:n, :n] + 1e-9 * np.eye(n, k=-1),
        np.eye(n, k=1) + np.eye(n, k=-1),
        dense * falling * falling[:, None],
    ]
    a = np.concatenate([hard_for_iteration(n, dtype), np.asarray(others, dtype)])
    assert_schur(a, "cpu")
    assert_eig(a, "cpu")
    # Without vectors, less of the matrix is kept up to date.
    for each in [dense, parted, dense - dense.T]:
        gaps = abs(wide(linalg.eigvals(put(each, "cpu"))) - np.linalg.eigvals(wide(each))[:, None])
        assert_small(np.maximum(gaps.min(0), gaps.min(1))[None], size_of(each), a)


def test_qz(device, dtype, sides):
    for n in [n for n in sides if n < 300]:
        a = hard_for_iteration(n, dtype)
        for b, output in [(a[::-1], "real"), (np.roll(a, 2, 0), "real"), (a.mT, "complex")]:
            assert_qz(a, b, device, output)


@pytest.mark.large
@pytest.mark.parametrize("kind", KINDS)
def test_iterations_at_size_1000(device, dtype, kind):
    a = matrix(kind, 1000, 1000, dtype)[None]
    assert_schur(a, device)
    assert_eig(a, device)
    assert_qz(a, matrix(KINDS[KINDS.index(kind) - 1], 1000, 1000, dtype)[None], device)


def test_banded(device, dtype):
    for n, below, above in [(0, 1, 1), (1, 0, 0), (3, 4, 0), (100, 2, 1), (150, 40, 35)]:
        ab, b = normal(n, below + above + 1, n, dtype=dtype), normal(1, n, 2, dtype=dtype)
        a = scipy.sparse.dia_array((ab, above - np.arange(len(ab))), (n, n)).toarray()
        # The corners are no part of the matrix.
        ab[:above, :1] = np.nan
        assert_solves(a, linalg.solve_banded((below, above), put(ab, device), put(b, device)), b)
