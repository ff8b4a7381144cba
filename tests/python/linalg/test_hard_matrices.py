"""Graded, rank-deficient and nearly dependent matrices, in the shapes that choose each kernel."""

import numweft as nw
import pytest
import scipy.linalg
from matrices import (
    FULL_PRECISION,
    adjoint,
    assert_orthonormal,
    assert_rebuilds,
    assert_small,
    matrices,
    size_of,
)
from numweft import linalg
from support import assert_same, normal, put, wide

import numpy as np

pytestmark = pytest.mark.parametrize("dtype", FULL_PRECISION)


@pytest.fixture
def choose(device, dtype, small):
    """A software adapter and a sanitizer are slow, so they get only the first few cases."""

    def chosen(cases, few):
        if device.startswith("webgpu") or small:
            return cases[: few if dtype == "float32" else 1]
        return cases

    return chosen


def hard(m, n, dtype):
    a, info = wide(normal(m + n, m, n, dtype=dtype)), np.finfo(dtype)
    nearly_dependent = a[:, :1] + 8 * info.eps * a
    zero_rows = a * (np.arange(m) < n // 2)[:, None]
    repeated_columns = a[:, np.arange(n) // 3]
    steep_rows = a * np.geomspace(1, float(info.tiny) ** 0.8, m)[:, None]
    steep_columns = a * np.geomspace(float(info.tiny) ** 0.8, 1, n)
    others = [nearly_dependent, zero_rows, repeated_columns, steep_rows, steep_columns, 0 * a + 1]
    return np.concatenate([matrices(m, n, dtype), np.asarray(others, dtype)])


def assert_svd(a, device):
    u, s, vh = linalg.svd(put(a, device), full_matrices=False)
    assert_orthonormal(u)
    assert_orthonormal(vh.mT)
    assert_rebuilds(wide(u) * wide(s)[:, None] @ wide(vh), a)
    assert (np.diff(wide(s), append=0) <= 0).all()


def test_svd(device, dtype, choose):
    shapes = [(31, 31), (4, 4), (300, 18), (7, 7), (48, 48), (63, 63), (5000, 40), (130, 130)]
    for m, n in choose(shapes, 3):
        assert_svd(hard(m, n, dtype), device)


def test_eigh(device, dtype, choose):
    for n in choose([31, 3, 8, 47, 64, 65, 200], 2):
        root = wide(hard(n, n, dtype))
        a = np.concatenate([root + adjoint(root), root @ adjoint(root)]).astype(dtype)
        values, vectors = linalg.eigh(put(a, device))
        assert_orthonormal(vectors)
        assert_rebuilds(wide(vectors) * wide(values)[:, None] @ adjoint(wide(vectors)), a)
        assert (np.diff(wide(values)) >= 0).all()


def test_eigh_that_is_reduced_in_stages(device, dtype, small):
    if not device.startswith("cuda") or small:
        pytest.skip("only CUDA changes kernels as the matrix shrinks")
    # One matrix passes between cooperative launches, and the stack starts with the portable kernel.
    for count, n in [(1, 1100), (17, 150)]:
        root = normal(n, count, n, n, dtype=dtype)
        a = root + adjoint(root)
        values, vectors = linalg.eigh(put(a, device))
        assert_orthonormal(vectors)
        assert_rebuilds(wide(vectors) * wide(values)[:, None] @ adjoint(wide(vectors)), a)


def test_eigh_of_more_than_the_cache_holds(gpu, dtype, small):
    if small or nw.describe_device(gpu).is_software:
        pytest.skip("this would take a minute")
    if gpu.startswith("webgpu") and dtype != "float32":
        pytest.skip("each dtype takes seconds to compile")
    root = normal(0, 3, 270, 270, dtype=dtype)
    a = root + adjoint(root)
    values, vectors = (part[-3:] for part in linalg.eigh(put(np.tile(a, (60, 1, 1)), gpu)))
    assert_orthonormal(vectors)
    assert_rebuilds(wide(vectors) * wide(values)[:, None] @ adjoint(wide(vectors)), a)


def test_qr(device, dtype, choose):
    for m, n in choose([(70, 37), (19, 40), (300, 300), (1100, 50), (2500, 21), (9000, 70)], 2):
        a = hard(m, n, dtype)
        # One matrix alone may get another kernel than a stack does.
        for given in choose([a, a[5:6], a[8:9]], 1):
            q, r = linalg.qr(put(given, device))
            assert_orthonormal(q)
            assert_rebuilds(wide(q) @ wide(r), given)


def test_qr_of_many_small_matrices(device, dtype, choose):
    for m, n in choose([(13, 9), (3, 3), (60, 40)], 1):
        a = np.concatenate([hard(m, n, dtype)] * 20)
        q, r = linalg.qr(put(a, device))
        assert_orthonormal(q)
        assert_rebuilds(wide(q) @ wide(r), a)


def test_qr_keeps_the_digits_of_tiny_and_huge_columns(device, dtype):
    info = np.finfo(dtype)
    a = wide(normal(0, 70, 37, dtype=dtype))
    scales = np.where(np.arange(37) % 2, float(info.max) ** 0.9, float(info.tiny) ** 0.7)
    r = wide(linalg.qr(put((a * scales).astype(dtype), device), mode="r"))
    expected = np.linalg.qr(a, mode="r")
    assert_small(r / scales - expected, size_of(expected), a.astype(dtype))


def test_lu(device, dtype, choose):
    for m, n in choose([(70, 70), (19, 40), (300, 300), (1100, 70), (4500, 100)], 2):
        a = hard(m, n, dtype)
        for given in choose([a, a[:1], a[7:8]], 1):
            lower, upper = map(wide, linalg.lu(put(given, device), permute_l=True))
            assert_rebuilds(lower @ upper, given)


def test_lu_leaves_finished_rows_and_columns_finite(device, dtype, choose):
    """What is finished before an infinity becomes the pivot must be what LAPACK gives."""
    for m, n in choose([(12, 12), (70, 70), (4500, 12)], 2):
        a = normal(m, 2, m, n, dtype=dtype)
        a[:, -2:] /= 1000
        a[:, -2:, 5] = np.inf
        found = wide(linalg.lu_factor(put(a, device))[0])
        for one, given in zip(found, a, strict=True):
            expected = scipy.linalg.lu_factor(wide(given), check_finite=False)[0]
            assert np.isfinite(one[:, :5]).all()
            assert_small(one[:5] - expected[:5], size_of(expected[:5]), given)


def test_cholesky(device, dtype, choose):
    for n in choose([133, 500, 1300], 1):
        root = wide(hard(n, n, dtype) if n < 1000 else normal(n, 1, n, n, dtype=dtype))
        a = root @ adjoint(root)
        a = (a + 4 * np.finfo(dtype).eps * n * size_of(a)[:, None, None] * np.eye(n)).astype(dtype)
        lower = wide(linalg.cholesky(put(a, device)))
        assert_rebuilds(lower @ adjoint(lower), a)
        assert_same(lower, np.tril(lower))
        a[-1, n - 2, n - 2] = -1
        with pytest.raises(nw.linalg.LinAlgError, match="not positive definite"):
            linalg.cholesky(put(a, device))


def test_a_small_spectrum_does_not_depend_on_its_neighbours(device, dtype):
    a = hard(15, 15, dtype)
    a[1, 3, 2] = np.inf
    for function in linalg.eigh, linalg.svd:
        together = function(put(a, device))
        for part, alone in zip(together, function(put(a[:1], device)), strict=True):
            assert_same(part[:1], alone.numpy())
            assert np.isnan(part[1].numpy()).all()


def test_factorisations_replay_with_the_same_bits(device, dtype):
    if device.startswith("webgpu") and dtype != "float32":
        pytest.skip("a software adapter is slow to compile")
    root = wide(normal(0, 100, 100, dtype=dtype))
    a = put((root @ adjoint(root) + np.eye(100)).astype(dtype), device)

    def factors(x):
        return linalg.eigh(x)[1] + linalg.qr(x)[0] + linalg.lu_factor(x)[0]

    expected = factors(a).numpy()
    compiled = nw.compile(factors)
    for _ in range(3):
        assert_same(compiled(a), expected)
    start = (nw.asarray(0, device=device), nw.zeros_like(a))
    turns, last = nw.while_loop(
        lambda state: state[0] < 5, lambda state: (state[0] + 1, factors(a + 0 * state[1])), start
    )
    assert turns.item() == 5
    assert_same(last, expected)
