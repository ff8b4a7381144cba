import numweft as nw
import pytest
from scipy import special
from support import assert_close, assert_same, normal, put, wide

import numpy as np

ACTIVATIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "leaky_relu": lambda x: np.where(x > 0, x, 0.01 * x),
    "elu": lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0))),
    "sigmoid": special.expit,
    "silu": lambda x: x * special.expit(x),
    "gelu": lambda x: x * special.ndtr(x),
    "softplus": lambda x: np.logaddexp(0, x),
}
LENGTHS = [1, 5, 32, 127, 768, 4099, 8192, 12296, 20001, 32768, 70000]
TOLERANCES = {"float16": 2e-3, "float32": 1e-5, "float64": 1e-12}


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations(device, name):
    a = np.concatenate([3 * normal(1, 999), np.float32([0, 45, -45, 1e15, -1e15, np.nan])])
    x = put(a, device)
    with np.errstate(invalid="ignore"):
        expected = ACTIVATIONS[name](wide(a))
    assert_close(getattr(nw.nn, name)(x), expected, rtol=2e-5, atol=1e-36)
    if hasattr(nw.nn, f"{name}_mul"):
        assert_close(getattr(nw.nn, f"{name}_mul")(x, x), expected * a, rtol=2e-5, atol=1e-36)


def test_prelu_weights_run_along_channels(device):
    a, weight = normal(2, 2, 3, 4), normal(3, 3)
    assert_same(
        nw.nn.prelu(put(a, device), put(weight, device)), np.where(a > 0, a, a * weight[:, None])
    )


def standardized(a, axis=-1, eps=1e-5):
    return (a - a.mean(axis, keepdims=True)) / np.sqrt(a.var(axis, keepdims=True) + eps)


def scaled(a):
    return a / np.sqrt((a**2).mean(-1, keepdims=True) + 1e-6)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("length", LENGTHS)
def test_rows_of_every_length(device, dtype, length):
    arrays = [
        normal(4, 11, length, dtype=dtype),
        normal(5, length, dtype=dtype),
        normal(6, length, dtype=dtype),
    ]
    (x, weight, bias), (a, w, b) = (put(v, device) for v in arrays), map(wide, arrays)
    limits = {"rtol": TOLERANCES[dtype], "atol": TOLERANCES[dtype]}
    assert_close(nw.nn.softmax(x, bias=bias) * 64, 64 * special.softmax(a + b, axis=-1), **limits)
    assert_close(nw.nn.log_softmax(x), special.log_softmax(a, axis=-1), **limits)
    assert_close(nw.nn.layer_norm(x, weight, bias), standardized(a) * w + b, **limits)
    assert_close(nw.nn.rms_norm(x, weight), scaled(a) * w, **limits)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("length", [1, 2, 7, 31, 128, 129])
def test_many_rows_that_are_short_or_lie_across_memory(device, dtype, length):
    a, w = normal(4, 3, length, 301, dtype=dtype), normal(5, length, dtype=dtype)
    a[0, -1, 5], a[1, 0, 300] = np.nan, 900
    across, weight = put(a, device).mT, put(w, device)
    a, limits = wide(a.mT), {"rtol": TOLERANCES[dtype], "atol": TOLERANCES[dtype]}
    for x in [across, nw.ascontiguousarray(across)]:
        assert_close(nw.nn.log_softmax(x), special.log_softmax(a, axis=-1), **limits)
        assert_close(nw.nn.rms_norm(x, weight), scaled(a) * wide(w), **limits)


def test_long_rows_that_take_turns_or_have_gaps(device):
    a = normal(12, 301, 3, 2801)
    a[-1, -1, -2], a[7, 0, 0] = 90, np.nan
    x, weight = put(a, device), put(a[0], device)
    rows = wide(a).reshape(301, -1)
    assert_close(nw.nn.log_softmax(x.reshape(301, -1)), special.log_softmax(rows, axis=-1))
    expected = standardized(wide(a[..., :-1]), (1, 2)) * a[0, :, :-1]
    assert_close(nw.nn.layer_norm(x[..., :-1], weight[:, :-1]), expected, atol=1e-6)


@pytest.mark.parametrize("length", [12296, 20001])
def test_gradients_of_long_rows(device, length):
    a, seed = normal(13, 3, length), normal(14, 3, length)
    x, cotangent, g = put(a, device), put(seed, device), wide(seed)
    y = standardized(wide(a))
    centred = g - g.mean(-1, keepdims=True) - y * (g * y).mean(-1, keepdims=True)
    expected = centred / np.sqrt(wide(a).var(-1, keepdims=True) + 1e-5)
    assert_close(nw.grad(lambda v: nw.sum(nw.nn.layer_norm(v) * cotangent))(x), expected, atol=1e-6)


@pytest.mark.parametrize("length", [65536, 65537])
def test_sums_of_long_rows_do_not_drift(device, length):
    a = np.full((3, length), 0.1, np.float32)
    a[:, 0] = 1
    assert_close(nw.nn.softmax(put(a, device)), special.softmax(wide(a), axis=-1))
    assert_close(nw.nn.rms_norm(put(a, device)), scaled(wide(a)))


@pytest.mark.parametrize("length", [96, 20001])
def test_added_norms_return_the_sum(device, length):
    a, b = normal(7, 5, length), normal(8, 5, length)
    for function, reference in [(nw.nn.add_layer_norm, standardized), (nw.nn.add_rms_norm, scaled)]:
        result, total = function(put(a, device), put(b, device))
        assert_same(total, a + b)
        assert_close(result, reference(wide(a + b)), atol=1e-6)


def test_other_axes_and_views(device):
    a = normal(9, 40, 6, 50)
    x = put(a, device)
    for axis in range(3):
        assert_close(
            nw.nn.softmax(x[:, ::-1, 3:], axis=axis),
            special.softmax(wide(a[:, ::-1, 3:]), axis=axis),
        )
    assert_close(nw.nn.layer_norm(x, x[0]), standardized(wide(a), (1, 2)) * a[0], atol=1e-6)
    grouped = standardized(wide(a).reshape(40, 2, -1)).reshape(a.shape)
    assert_close(
        nw.nn.group_norm(x, 2, x[0, :, 0], x[1, :, 0]),
        grouped * a[0, :, :1] + a[1, :, :1],
        atol=1e-6,
    )


@pytest.mark.parametrize("length", [5, 128, 4099, 20001])
def test_softmax_of_masked_rows(device, length):
    a = np.full((4, length), -np.inf, np.float32)
    a[0, -2:], a[1, 0], a[3, :2] = -20000, 300, (np.nan, 1)
    expected = np.zeros(a.shape)
    expected[0, -2:], expected[1, 0], expected[2:] = 0.5, 1, np.nan
    assert_close(nw.nn.softmax(put(a, device)), expected)


def test_layer_norm_far_from_zero(device):
    a = normal(10, 5, 96) + np.float32(3000)
    assert_close(nw.nn.layer_norm(put(a, device)), standardized(wide(a)), atol=2e-3)


def norms_of_rows(x, eps=1e-5):
    """Each norm that centres, set up to take the rows of a matrix."""
    return [
        nw.nn.layer_norm(x, eps=eps),
        nw.nn.add_layer_norm(x, nw.zeros_like(x), eps=eps)[0],
        nw.nn.group_norm(x[:, None], 1, eps=eps)[:, 0],
        nw.nn.instance_norm(x[None], eps=eps)[0],
        nw.nn.batch_norm(nw.ascontiguousarray(x.T), None, None, training=True, eps=eps).T,
    ]


@pytest.mark.parametrize("length", [7, 768, 20001, 70000])
def test_norms_of_constant_rows_are_zero(device, length):
    levels = np.float32([0, 1e-25, 0.1, -1234.567, 9876.543, 3.3e7, 1.1e13, -7e20, 3e38] * 2)
    x, seed = put(np.repeat(levels[:, None], length, 1), device), normal(15, 18, length)
    for y in norms_of_rows(x):
        assert not y.numpy().any()
    gradient = nw.grad(lambda v: nw.sum(nw.nn.layer_norm(v) * put(seed, device)))(x)
    assert_close(gradient, (seed - wide(seed).mean(1, keepdims=True)) / 1e-5**0.5, atol=1e-3)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("length", [7, 768, 70000])
def test_norms_do_not_depend_on_magnitude(device, dtype, length):
    exponents = np.array([-110, -70, -55, -25, -15, 0, 15, 25, 55, 62, 70, 100, 123, 0, 1, 2])
    units = 2.0 ** (exponents[:, None] * (8 if dtype == "float64" else 1))
    a, g = wide(normal(16, 16, length)), wide(normal(17, 16, length))
    a[::2] = wide(np.float32(a[::2] + 3))
    x, cotangent = put((a * units).astype(dtype), device), put(g.astype(dtype), device)
    limits = {"rtol": TOLERANCES[dtype], "atol": TOLERANCES[dtype]}
    for y in norms_of_rows(x, eps=0):
        assert_close(y, (a - a.mean(1, keepdims=True)) / a.std(1, keepdims=True), **limits)
    for norm, centres in [(nw.nn.layer_norm, True), (nw.nn.rms_norm, False)]:
        c = a - centres * a.mean(1, keepdims=True)
        root = np.sqrt((c * c).mean(1, keepdims=True))
        weight = nw.ones(length, dtype=dtype, device=device)
        y, pullback = nw.vjp(lambda v, w, norm=norm: norm(v, w, eps=0), x, weight)
        assert_close(y, c / root, **limits)
        of_x, of_weight = pullback(cotangent)
        kept = g - centres * g.mean(1, keepdims=True) - c * (g * c).mean(1, keepdims=True) / root**2
        # A GPU may flush the gradient of the largest row to zero.
        rows = exponents < 120
        assert_close((wide(of_x) * units)[rows], (kept / root)[rows], **limits)
        assert_close(of_weight, (g * c / root).sum(0), **limits)


def test_a_rare_row_is_right_where_a_compiled_norm_reuses_its_input(device):
    a = normal(18, 40, 96) + np.float32(np.arange(40) % 3 * 50)[:, None]

    def f(x, residual):
        y, total = nw.nn.add_layer_norm(nw.roll(x, 1, axis=0), residual)
        return nw.nn.rms_norm(y * 1e25), total

    y, total = nw.compile(f)(put(a, device), put(a, device))
    assert_same(total, np.roll(a, 1, 0) + a)
    assert_close(y, standardized(wide(total)), atol=2e-5)


def test_lookups(device):
    weight, indices = normal(11, 9, 8), np.array([[8, 0], [3, 3]])
    assert_same(nw.nn.embedding(put(indices, device), put(weight, device)), weight[indices])
    assert_same(nw.nn.one_hot(put(indices, device)), np.eye(9, dtype=np.int64)[indices])
    with pytest.raises(IndexError, match="embedding: -1 is out of range"):
        nw.nn.embedding(put(indices - 1, device), put(weight, device)).numpy()
    with pytest.raises(IndexError, match="one_hot: 8 is out of range"):
        nw.nn.one_hot(put(indices, device), 8)


def test_bad_calls():
    x = nw.ones((2, 6))
    with pytest.raises(ValueError, match=r"shape \(5,\) does not fit"):
        nw.nn.layer_norm(x, nw.ones(5))
    with pytest.raises(ValueError, match="does not make 4 equal groups"):
        nw.nn.group_norm(x, 4)
    with pytest.raises(ValueError, match='"fast"; the names are none, tanh'):
        nw.nn.gelu(x, "fast")


def test_prelu_does_not_widen_its_input():
    with pytest.raises(ValueError, match="does not fit shape"):
        nw.nn.prelu(nw.ones((2, 1)), nw.ones(3))
