"""Matrices that keep two of every four elements."""

import numweft as nw
import pytest
from numweft import sparse
from products import LAYOUTS, VARIABLE, configurations_of
from support import assert_same, held, normal, put, whole, wide

import numpy as np


def kept_of(x):
    sizes = abs(wide(x)).reshape(-1, 4)
    keeps = np.ones(sizes.shape, bool)
    np.put_along_axis(keeps, np.argsort(-sizes, stable=True)[:, 2:], False, 1)
    return keeps.reshape(x.shape)


def pruned_of(x):
    return np.where(kept_of(x), x, 0).astype(x.dtype)


def test_pruning_keeps_the_two_largest_of_four(device):
    for dtype in held(device, ["float16", "float32", "int8"]):
        x = whole(0, 16, 32, dtype=dtype)
        expected = pruned_of(x)
        pruned = sparse.prune_24(put(x, device))
        assert (pruned.shape, pruned.data.shape) == ((16, 32), (16, 16))
        assert_same(pruned.toarray(), expected)
        y = whole(1, 32, 16, dtype=dtype, low=-1, high=1)
        assert_same(pruned @ put(y, device), expected @ y)
        assert_same(put(y, device) @ pruned, y @ expected)
    with pytest.raises(ValueError, match="multiple of 4"):
        sparse.prune_24(put(normal(0, 3, 6), device))
    with pytest.raises(ValueError, match="inner sizes"):
        sparse.prune_24(put(x.astype("float16"), device)) @ put(x.astype("float16"), device)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_products_of_any_shape(device, dtype):
    shapes = [(1, (4, 1)), (0, (8, 3)), (3, (0, 2)), (17, (68,)), (70, (2, 3, 132, 9))]
    for rows, shape in [*shapes, (33, (4100, 24))]:
        a = whole(0, rows, shape[max(len(shape) - 2, 0)], dtype=dtype)
        b = whole(1, *shape, dtype=dtype, low=-1, high=2)
        product = sparse.prune_24(put(a, device)) @ put(b, device)
        assert_same(product, (wide(pruned_of(a)) @ wide(b)).astype(dtype))


@pytest.mark.parametrize("layout", ["aligned_rows", "aligned_columns"])
def test_every_configuration_of_the_sparse_tensor_cores(cuda, monkeypatch, layout):
    if nw.describe_device(cuda).architecture == "sm_75":
        pytest.skip("this card has none")
    a, b = whole(0, 331, 844, dtype="float16"), whole(1, 45, 844, 520, dtype="float16")
    x, y = sparse.prune_24(put(a, cuda)), LAYOUTS[layout](b, cuda)
    expected = (pruned_of(a).astype("float32") @ b.astype("float32")).astype("float16")
    names = configurations_of(monkeypatch, lambda: x @ y)
    assert len(names) >= 2
    for name in names:
        monkeypatch.setenv(VARIABLE, name)
        assert_same(x @ y, expected)


def test_transforms(device):
    a, b = whole(0, 2, 24, 72, dtype="float16"), whole(1, 2, 72, 8, dtype="float16", low=-1, high=2)
    weights = whole(2, 24, 8, dtype="float16", low=-1, high=2)
    x, y = put(a, device), put(b, device)

    def product(x, y):
        return sparse.prune_24(x) @ y

    of_x, of_y = nw.vjp(product, x[0], y[0])[1](put(weights, device))
    assert_same(of_x, np.where(kept_of(a[0]), weights @ b[0].T, 0))
    assert_same(of_y, pruned_of(a[0]).T @ weights)
    tangent = nw.jvp(product, (x[0], y[0]), (x[1], y[1]))[1]
    assert_same(tangent, np.where(kept_of(a[0]), a[1], 0) @ b[0] + pruned_of(a[0]) @ b[1])
    assert_same(nw.vmap(product)(x, y), pruned_of(a) @ b)
    assert_same(nw.vmap(lambda y: product(x[0], y))(y), pruned_of(a[0]) @ b)
    compiled = nw.compile(product)
    for i in (0, 1, 0):
        assert_same(compiled(x[i], y[i]), pruned_of(a[i]) @ b[i])


def test_the_largest_integers_are_kept(device):
    for row in [np.int64([1, -(2**63), 2, 3]), np.uint64([1, 2**63, 2, 3])]:
        assert_same(
            sparse.prune_24(put(row[None], device)).toarray()[0], np.where([0, 1, 0, 1], row, 0)
        )


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_dropped_element_adds_nothing_beside_infinity_or_nan(device, dtype):
    rng = np.random.default_rng(0)
    a = rng.choice([-3, -2, -1, 1, 2, 3], (16, 32)).astype(dtype)
    b = whole(1, 32, 24, dtype=dtype, low=-1, high=2)
    b[rng.integers(0, 32, 40), rng.integers(0, 24, 40)] = np.resize([np.inf, -np.inf, np.nan], 40)
    with np.errstate(invalid="ignore"):
        expected = np.where(kept_of(a)[..., None], a[..., None] * b, 0).sum(axis=1)
        from_left = np.where(kept_of(a), b[:16].T[..., None] * a, 0).sum(axis=1)
    x, y = put(a, device), put(b, device)
    pruned = sparse.prune_24(x)
    assert_same(pruned @ y, expected)
    assert_same(y[:16].T @ pruned, from_left)
    assert_same(nw.compile(lambda x, y: sparse.prune_24(x) @ y)(x, y), expected)
    assert_same(nw.vmap(lambda y: pruned @ y, in_axes=1, out_axes=1)(y), expected)
    slopes = np.broadcast_to(pruned_of(a).sum(axis=0)[:, None], b.shape)
    assert_same(nw.grad(lambda y: nw.sum(pruned @ y))(y), slopes)
