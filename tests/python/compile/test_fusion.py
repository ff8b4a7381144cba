"""Which programs become one kernel, and that they still give NumPy's results."""

import numweft as nw
import pytest
from numweft import nn
from support import assert_close, assert_same, held, kernels, normal, peak_bytes, put, whole

import numpy as np


def steps(work):
    return sum(row.calls for row in kernels(work))


def check(device, function, arrays, expected_steps):
    """`function` takes the namespace first. NumPy computes the reference in float64."""
    compiled = nw.compile(lambda *x: function(nw, *x))
    ours = [put(a, device) for a in arrays]
    expected = function(np, *[a.astype(np.float64) if a.dtype.kind == "f" else a for a in arrays])
    assert_close(compiled(*ours), expected, rtol=1e-4, atol=1e-4)
    assert steps(lambda: compiled(*ours)) == expected_steps


def periodic(xp, u):
    neighbours = sum(xp.roll(u, step, axis) for axis in range(u.ndim) for step in (1, -1))
    return u + 0.1 * (neighbours - 2 * u.ndim * u) + 0.01 * u * (1 - u * u)


def five_points(xp, u):
    return u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1]


def zero_padded(xp, u):
    return five_points(xp, xp.pad(u, 1))


def difference_of_flux(xp, u):
    flux = u * u + u
    return flux[1:, 1:] - flux[:-1, :-1]


def interior_update(xp, u):
    result = u.copy()
    result[1:-1, 1:-1] += 0.1 * five_points(xp, u)
    return result


def softmax(xp, x):
    weights = xp.exp(x - xp.max(x, axis=-1, keepdims=True))
    return weights / xp.sum(weights, axis=-1, keepdims=True)


def standardise(xp, x):
    centred = x - xp.mean(x, axis=-1, keepdims=True)
    return centred * (1 / xp.sqrt(xp.mean(centred**2, axis=-1, keepdims=True) + 1e-5))


def above_minimum(xp, x):
    return (x - xp.min(x, axis=-1)[..., None]) / xp.std(x, axis=-1, keepdims=True)


def density(xp, points):
    return xp.sum(xp.exp(-xp.sum((points[:, None] - points[None]) ** 2, axis=-1)), axis=1)


def forces(xp, points):
    apart = points[None] - points[:, None]
    return xp.sum(apart * (xp.sum(apart**2, axis=-1, keepdims=True) + 0.5) ** -1.5, axis=1)


def rotary(xp, x, cos, sin):
    first, second = x[..., :16], x[..., 16:]
    return xp.concat([first * cos - second * sin, first * sin + second * cos], axis=-1)


@pytest.mark.parametrize("shape", [(9, 11), (130, 132)])
@pytest.mark.parametrize("stencil", [periodic, zero_padded, difference_of_flux, interior_update])
def test_a_stencil_is_one_kernel(device, stencil, shape):
    check(device, stencil, [normal(0, *shape)], 1)


@pytest.mark.parametrize("shape", [(9001,), (33, 34, 35)])
def test_a_periodic_stencil_of_any_rank_is_one_kernel(device, shape):
    check(device, periodic, [normal(0, *shape)], 1)


def test_the_gradient_of_a_stencil_is_at_most_two_kernels(device):
    gradient = nw.compile(nw.grad(lambda u: nw.sum(nw.sin(five_points(nw, u)))))
    a = normal(0, 200, 180)
    slope = np.pad(np.cos(five_points(np, a.astype(np.float64))), 2)
    u = put(a, device)
    assert_close(gradient(u), five_points(np, slope), rtol=1e-4, atol=1e-4)
    assert steps(lambda: gradient(u)) <= 2


def test_a_dear_formula_is_stored_and_not_computed_for_each_neighbour(device):
    def stencil(xp, u):
        return five_points(xp, xp.sin(xp.exp(xp.cos(u))) * xp.tanh(u))

    check(device, stencil, [normal(0, 600, 600)], 2)


@pytest.mark.parametrize(
    ("function", "shapes", "steps_on_cpu"),
    [
        (lambda xp, x, w, s: x @ (xp.floor(w * 9) * s).T, [(1, 300), (70, 300), (70, 1)], 1),
        (lambda xp, x, a: x @ xp.tanh(a), [(130,), (130, 50)], 2),
        (lambda xp, x, a: (a * 2).T @ x, [(130,), (130, 50)], 2),
        (lambda xp, x, y: x[::-1] @ (y + 1), [(500,), (500,)], 1),
        (lambda xp, a, x: (a + 1) @ x, [(5, 3, 9, 11), (3, 11, 1)], 2),
        (lambda xp, p, x: xp.exp(-((p[:, None] - p) ** 2).sum(-1)) @ x, [(200, 3), (200,)], 1),
    ],
)
def test_a_product_with_a_vector_computes_its_matrix(device, function, shapes, steps_on_cpu):
    arrays = [normal(i, *shape) for i, shape in enumerate(shapes)]
    check(device, function, arrays, steps_on_cpu if device == "cpu" else 1)


def test_a_rotary_embedding_is_one_kernel(device):
    check(device, rotary, [normal(0, 3, 50, 32), normal(1, 50, 16), normal(2, 50, 16)], 1)


def test_pooling_after_an_activation_is_one_kernel(device):
    a = normal(0, 2, 3, 16, 20)
    x = put(a, device)
    compiled = nw.compile(lambda x: nn.max_pool2d(nn.relu(x), 2))
    assert_same(compiled(x), np.maximum(a, 0).reshape(2, 3, 8, 2, 10, 2).max((3, 5)))
    assert steps(lambda: compiled(x)) == 1


@pytest.mark.parametrize("shape", [(40, 9), (3, 5, 777)])
@pytest.mark.parametrize("function", [softmax, standardise, above_minimum])
def test_a_softmax_or_a_norm_by_hand_is_one_kernel(device, function, shape):
    check(device, function, [normal(0, *shape)], 1)


def test_fused_rows_keep_nan_infinities_and_the_sign_of_a_zero_sum(device):
    a = whole(0, 20, 40)
    a[0, 3], a[1, 5], a[2, 7], a[3] = np.nan, np.inf, -np.inf, -0.0
    x = put(a, device)
    for fold in (nw.max, nw.min, nw.sum):

        def function(x, fold=fold):
            total = fold(x, axis=1, keepdims=True)
            return total, nw.where(x > 100, x, total)

        for actual, expected in zip(nw.compile(function)(x), function(x), strict=True):
            assert_same(actual, expected.numpy())


@pytest.mark.parametrize(("function", "expected_steps"), [(density, 1), (forces, 2)])
def test_a_pairwise_sum_stores_no_pairs(device, function, expected_steps):
    a = normal(0, 300, 3)
    check(device, function, [a], expected_steps)
    points, compiled = put(a, device), nw.compile(lambda x: function(nw, x))
    assert peak_bytes(lambda: compiled(points), device) < 300 * 300


def dots(xp, table, i, j):
    return xp.sum(table[i] * table[j], axis=-1)


@pytest.mark.parametrize("width", [3, 16, 101, 600])
def test_gathers_fuse_with_a_formula_and_a_sum(device, width):
    i, j = (whole(seed, 150, dtype="int32", low=-50, high=49) for seed in (1, 2))
    # On the CPU, each array of indices takes one small step, which checks them.
    check(device, dots, [normal(0, 50, width), i, j], 3 if device == "cpu" else 1)


@pytest.mark.parametrize("bad", [50, -51, 2**40])
def test_a_bad_index_in_a_fused_gather_is_an_index_error(device, bad):
    compiled = nw.compile(lambda *x: dots(nw, *x))
    table, good = put(normal(0, 50, 16), device), put(np.arange(20), device)
    compiled(table, good, good).numpy()
    with pytest.raises(IndexError, match=f"{bad} is out of range for an axis of size 50"):
        compiled(table, good, put(np.array([0] * 19 + [bad]), device)).numpy()


def test_a_compiled_cross_entropy_checks_its_labels(device):
    logits, labels = normal(1, 40, 7), np.arange(40) % 7
    loss = nw.compile(nn.cross_entropy)
    wide = logits.astype(np.float64)
    expected = np.mean(np.log(np.exp(wide).sum(1)) - wide[np.arange(40), labels])
    assert_close(loss(put(logits, device), put(labels, device)), expected, rtol=1e-5, atol=1e-5)
    with pytest.raises(IndexError, match="label"):
        loss(put(logits, device), put(labels + 1, device)).item()


def test_windows_and_gathers_move_any_dtype(device):
    def function(xp, x, i):
        return xp.where(xp.roll(x, 3, 1) == x[i], xp.pad(x[1:, 1:], ((1, 0), (0, 1))), x[:, i])

    i = whole(1, 16, dtype="int64", low=0, high=15)
    for dtype in held(device, ["bool", "int8", "float16", "int64", "complex64", "complex128"]):
        a = whole(0, 16, 16, low=0).astype(dtype)
        actual = nw.compile(lambda *x: function(nw, *x))(put(a, device), put(i, device))
        assert_same(actual, function(np, a, i))


def adam(xp, weight, gradient, mean, square):
    mean *= 0.9
    mean += 0.1 * gradient
    square[...] = 0.99 * square + 0.01 * gradient * gradient
    weight *= 0.999
    weight -= 0.01 * mean / (xp.sqrt(square) + 1e-8)


def test_an_update_in_place_is_one_kernel(device):
    arrays = [normal(0, 70, 90), normal(1, 70, 90), normal(2, 70, 90), normal(3, 70, 90) ** 2]
    ours = [put(a.copy(), device) for a in arrays]
    compiled = nw.compile(lambda *x: adam(nw, *x))
    assert steps(lambda: compiled(*ours)) == 1
    adam(np, *arrays)
    for actual, expected in zip(ours, arrays, strict=True):
        assert_close(actual, expected, rtol=1e-5, atol=1e-6)


def test_one_kernel_can_exchange_arrays_in_place(device):
    def rotate(a, b, c):
        old = a.copy()
        a[...] = b
        b[...] = nw.where(a > 100, a, c)
        c[...] = nw.where(b > 100, b, old)
        return old

    arrays = [whole(seed, 3000) for seed in range(3)]
    ours = [put(a.copy(), device) for a in arrays]
    assert_same(nw.compile(rotate)(*ours), arrays[0])
    for actual, expected in zip(ours, [*arrays[1:], arrays[0]], strict=True):
        assert_same(actual, expected)


def test_a_stencil_in_place_reads_the_old_neighbours(device):
    def shift(u):
        u[...] = nw.roll(u, 1, 0) + nw.roll(u, -1, 1)

    a = whole(0, 130, 140)
    u = put(a.copy(), device)
    nw.compile(shift)(u)
    assert_same(u, np.roll(a, 1, 0) + np.roll(a, -1, 1))


def test_a_dear_formula_stays_out_of_a_large_product_on_a_gpu(device):
    x, w = put(normal(0, 600, 4), device), put(normal(1, 4, 600), device)
    cheap = nw.compile(lambda: nw.tanh(x @ w))
    dear = nw.compile(lambda: nw.tanh(nw.exp(x @ w)))
    assert steps(cheap) == 1
    assert steps(dear) == (1 if device == "cpu" else 2)
