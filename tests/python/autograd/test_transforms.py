"""The transforms of functions, against derivatives worked by hand."""

import gc
import threading
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import numweft as nw
import pytest
from numweft import nn
from support import assert_close, assert_same, kernels, launches, normal, peak_bytes, put, whole

import numpy as np


def floats(values, device="cpu"):
    return nw.asarray(values, dtype=nw.float32, device=device)


def test_gradients_have_the_structure_of_the_arguments(device):
    Layer = namedtuple("Layer", ["weight", "bias"])
    w, x = whole(0, 3, 4), whole(1, 5, 3)
    tree = {"layers": [Layer(put(w, device), None)], "unused": floats([1, 2], device)}

    def loss(tree, x, *, scale):
        return nw.sum(x @ tree["layers"][0].weight) * scale, {"rows": x.shape[0], "twice": 2 * x}

    both = nw.value_and_grad(loss, argnums=(0, 1), has_aux=True)
    (value, aux), (of_tree, of_x) = both(tree, put(x, device), scale=2)
    assert_same(value, 2 * (x @ w).sum())
    assert aux["rows"] == 5
    assert_same(aux["twice"], 2 * x)
    assert of_tree["layers"][0].bias is None
    assert_same(of_tree["layers"][0].weight, 2 * x.T @ np.ones((5, 4), "float32"))
    assert_same(of_tree["unused"], np.zeros(2, "float32"))
    assert_same(of_x, 2 * np.ones((5, 4), "float32") @ w.T)


def test_gradients_are_arrays_of_their_own(device):
    x = floats([1, 2], device)
    a, b = nw.grad(lambda a, b: nw.sum(a + b), argnums=(0, 1))(x, x)
    a += 5
    assert (a.tolist(), b.tolist()) == ([6, 6], [1, 1])


def test_nested_derivatives_are_not_confused():
    def outer(x):
        return x * nw.grad(lambda y: x + y)(1.0)

    def outer_forward(x):
        return x * nw.jvp(lambda y: x * y, (2.0,), (1.0,))[1]

    assert nw.grad(outer)(3.0).item() == 1
    assert nw.jvp(outer_forward, (3.0,), (1.0,))[1].item() == 6
    assert nw.grad(nw.grad(nw.grad(nw.grad(lambda x: x**5))))(2.0).item() == 240


def test_jacobians_and_hessians(device):
    a, x, v = whole(0, 4, 4), whole(1, 4), whole(2, 4)
    matrix = put(a, device)
    for jacobian in (nw.jacfwd, nw.jacrev):
        assert_same(jacobian(lambda x: matrix[:3] @ (x * x))(put(x, device)), a[:3] * 2 * x)

    def form(x):
        return x @ matrix @ x

    assert_same(nw.hessian(form)(put(x, device)), a + a.T)
    assert_same(nw.hvp(form, put(x, device), put(v, device)), (a + a.T) @ v)


def test_a_pullback_can_be_used_again(device):
    _, pullback = nw.vjp(lambda a, b: (a * b, a + b), floats([2], device), floats([3], device))
    for _ in range(2):
        assert [x.item() for x in pullback((floats([1], device), floats([10], device)))] == [13, 12]
        assert [x.item() for x in pullback((floats([1], device), None))] == [3, 2]


def test_complex_gradients_follow_pytorch(device):
    z = put(np.array([1 + 2j, -3j], "complex64"), device)
    assert nw.grad(lambda z: nw.sum(nw.real(z * nw.conj(z))))(z).tolist() == [2 + 4j, -6j]
    assert nw.grad(lambda z: nw.sum(nw.real(z * z)))(z).tolist() == [2 - 4j, 6j]


def test_gradients_cross_devices(gpu):
    gradient = nw.grad(lambda x: nw.sum(x.to_device(gpu) ** 2))(floats([1, 2]))
    assert (str(gradient.device), gradient.tolist()) == ("cpu", [2, 4])


@pytest.mark.parametrize(
    ("function", "at", "expected"),
    [
        (lambda x: x.prod(1), [[2, 0, 5], [0, 3, 0]], [[0, 10, 0], [0, 0, 0]]),
        (nw.cumulative_prod, [2, 0, 5, 0], [1, 12, 0, 0]),
        (nw.max, [1, 3, 3], [0, 0.5, 0.5]),
        (lambda x: nw.maximum(x, 1.0), [0, 1, 2], [0, 0.5, 1]),
        (nw.abs, [-2, 0, 2], [-1, 0, 1]),
        (nn.relu, [-1, 0, 1], [0, 0, 1]),
        (lambda x: x**2, [0, -3], [0, -6]),
        (lambda x: x**0, [0, -3], [0, 0]),
        (lambda x: 0.0**x, [1, 2], [0, 0]),
        (nw.sqrt, [0, 4], [np.inf, 0.25]),
        (nw.std, [1, 1, 1], [0, 0, 0]),
        (nw.tanh, [-200, 200], [0, 0]),
        (nn.sigmoid, [-200, 0, 200], [0, 0.25, 0]),
        (nn.softplus, [-200, 0, 200], [0, 0.5, 1]),
        (nn.silu, [-200, 200], [0, 1]),
        (nn.gelu, [-1e20, 1e20], [0, 1]),
        (lambda x: nn.gelu(x, approximate="tanh"), [-1e20, -30, 30, 1e20], [0, 0, 1, 1]),
        (nw.special.logsumexp, [-np.inf, 1000, 1000], [0, 0.5, 0.5]),
        (lambda x: nn.log_softmax(x)[1], [-np.inf, 7, 7], [0, 0.5, -0.5]),
        (lambda x: nw.where(x > 0, x, np.nan)[1], [-1, 1], [0, 1]),
        (lambda x: x[[3] * 500 + [0, -1, 0]], [0] * 5, [2, 0, 0, 500, 1]),
        (lambda x: x * nw.stop_gradient(x), [2, 3], [2, 3]),
        (lambda x: x[:0], [1, 2], [0, 0]),
    ],
)
def test_gradients_at_awkward_points(device, function, at, expected):
    assert_close(nw.grad(lambda x: nw.sum(function(x)))(floats(at, device)), expected, rtol=1e-4)


def test_writes_in_place_are_differentiated(device):
    def f(x):
        y = x * 2
        first = y[:2]
        y[1:] += x[:-1]
        first *= 3
        y[2] = 0
        return nw.sum(y * x)

    # y is (6a, 6b + 3a, 0, 2d + c).
    x = floats([1, 2, 3, 4], device)
    assert nw.grad(f)(x).tolist() == [18, 27, 4, 19]
    assert nw.jacfwd(f)(x).tolist() == [18, 27, 4, 19]


def test_overwriting_what_a_gradient_needs_is_an_error(device):
    weight = floats([1, 2], device)

    def overwrites(x):
        y = nw.sum(x * weight)
        weight[0] = 5
        return y

    with pytest.raises(ValueError, match=r"that multiply needs was overwritten in place"):
        nw.grad(overwrites)(floats([1, 1], device))
    with pytest.raises(ValueError, match="read-only"):
        nw.grad(lambda x: nw.sum(x.__iadd__(1)))(weight)


def test_a_long_chain_needs_no_deep_stack(device):
    def chain(x):
        for _ in range(10001):
            x = -x
        return nw.sum(x)

    def work():
        x = floats([1, 2], device)
        nw.vjp(chain, x)
        gc.collect()
        return nw.grad(chain)(x).tolist()

    before = threading.stack_size(512 * 1024)
    try:
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(work).result() == [-1, -1]
    finally:
        threading.stack_size(before)


def test_threads_differentiate_at_once(device, on_four_threads):
    w = whole(0, 16, 16)
    shared = put(w, device)

    def work(seed):
        for step in range(10):
            x = whole(10 * seed + step, 4, 16)
            slope = nw.grad(lambda v: nw.sum((v @ shared) ** 2))(put(x, device))
            assert_same(slope, 2 * x @ w @ w.T)

    on_four_threads(work)


def test_vmap_runs_each_operation_once(device):
    w, x = whole(0, 3, 4), whole(1, 3, 50)
    weight, batch = put(w, device), put(x, device)
    per_item = nw.vmap(nw.grad(lambda w, x: nw.sum((x @ w) ** 2)), in_axes=(None, 1), out_axes=2)
    assert_same(per_item(weight, batch), np.einsum("in,nj->ijn", x, 2 * x.T @ w))
    assert launches(lambda: per_item(weight, batch)) < 12


def test_vmaps_nest(device):
    a, b = whole(0, 4, 3), whole(1, 5, 3)
    pairs = nw.vmap(lambda u: nw.vmap(lambda v: nw.sum(u * v))(put(b, device)))(put(a, device))
    assert_same(pairs, a @ b.T)


def test_checkpoint_cuts_the_peak_of_a_chain(device):
    x = put(normal(0, 512, 32), device)
    weight = put(normal(1, 32, 32) / 4, device)

    def eight_layers(x):
        for _ in range(8):
            x = nw.sin(nw.tanh(x @ weight) + x)
        return x

    def gradient_with(block):
        def chain(x):
            for _ in range(8):
                x = block(x)
            return nw.sum(x)

        return nw.grad(chain)(x)

    kept = peak_bytes(lambda: gradient_with(eight_layers), device)
    assert kept >= 4 * peak_bytes(lambda: gradient_with(nw.checkpoint(eight_layers)), device)
    assert_same(gradient_with(nw.checkpoint(eight_layers)), gradient_with(eight_layers).numpy())


def test_checkpoint_keeps_its_random_numbers(device):
    generator = nw.random.default_rng(0, device=device)
    noisy = nw.checkpoint(lambda x: x * generator.standard_normal(8))
    noise, pullback = nw.vjp(noisy, nw.ones(8, device=device))
    assert_same(pullback(nw.ones(8, device=device))[0], noise.numpy())


def test_a_custom_derivative_takes_the_place_of_the_real_one(device):
    rounded = nw.custom_vjp(lambda limit, x: nw.round(x), nondiff_argnums=[0])
    rounded.defvjp(
        lambda limit, x: (nw.round(x), x),
        lambda limit, x, cotangent: (nw.where(nw.abs(x) < limit, cotangent * x, 0.0),),
    )
    x = floats([0.25, 1.75, 9], device)
    gradient = nw.grad(lambda x: nw.sum(rounded(2, x)))
    assert rounded(2, x).tolist() == [0, 2, 9]
    for each in (gradient, nw.compile(gradient), nw.vmap(gradient)):
        assert each(x).tolist() == [0.25, 1.75, 0]
    assert nw.grad(lambda x: nw.sum(gradient(x)))(x).tolist() == [1, 1, 0]


ROWS, ROW = (64, 256), (256,)


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (nn.softmax, [ROWS]),
        (nn.log_softmax, [ROWS]),
        (nn.layer_norm, [ROWS, ROW, ROW]),
        (nn.rms_norm, [ROWS, ROW]),
        (nn.add_layer_norm, [ROWS, ROWS, ROW, ROW]),
        (nn.add_rms_norm, [ROWS, ROWS, ROW]),
        *[(f, [ROWS, ROWS]) for f in (nn.silu_mul, nn.gelu_mul, nn.relu_mul, nn.sigmoid_mul)],
    ],
)
def test_backward_passes_are_fused(device, function, shapes):
    inputs = [put(normal(seed, *shape), device) for seed, shape in enumerate(shapes)]
    outputs, with_weights = nw.vjp(function, *inputs)
    _, alone = nw.vjp(lambda x: function(x, *inputs[1:]), inputs[0])
    assert launches(lambda: alone(outputs)) == 1
    assert launches(lambda: with_weights(outputs)) <= 3


@pytest.mark.parametrize(
    "norm",
    [
        lambda x, w, b: nn.batch_norm(x, None, None, w, b, training=True),
        lambda x, w, b: nn.group_norm(x, 4, w, b),
    ],
)
def test_the_backward_pass_of_an_image_norm_is_one_reduction_and_one_map(device, norm):
    x, w = put(normal(0, 4, 16, 256), device), put(normal(1, 16), device)
    y, pullback = nw.vjp(norm, x, w, w)
    assert sum(row.calls for row in kernels(lambda: pullback(y)) if row.bytes > x.nbytes) == 2


ONES = nw.ones(3)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nw.grad(nw.exp)(ONES), TypeError, r"one real number, not shape \(3,\)"),
        (lambda: nw.grad(lambda x: 1.0)(ONES), TypeError, "must return an array, not a float"),
        (lambda: nw.grad(nw.sum)(nw.arange(3)), TypeError, "int64, and only floating"),
        (lambda: nw.grad(nw.sum)(np.ones(3)), TypeError, "cannot differentiate a ndarray"),
        (lambda: nw.grad(nw.sum, argnums=1)(ONES), TypeError, "argnums is 1"),
        (lambda: nw.grad(nw.sum, has_aux=True)(ONES), TypeError, "must return a pair"),
        (lambda: nw.jvp(nw.exp, (ONES,), (ONES[:2],)), ValueError, "does not fit"),
        (lambda: nw.vjp(nw.exp, ONES)[1]([ONES]), ValueError, "has a list where"),
        (lambda: nw.vmap(nw.add)(ONES, ONES[:2]), ValueError, "different sizes: 3 and 2"),
        (lambda: nw.vmap(nw.exp, in_axes=None)(ONES), ValueError, "at least one array"),
        (lambda: nw.vmap(lambda x: x * x.item())(ONES), ValueError, "inside vmap"),
        (lambda: nw.vmap(nw.nonzero)(nw.ones((2, 2))), ValueError, "nonzero: .* inside vmap"),
        (lambda: nw.vmap(nw.zeros(()).__iadd__)(ONES), ValueError, "same array from outside"),
        (lambda: nw.custom_vjp(nw.exp)(ONES), ValueError, "call defvjp"),
    ],
)
def test_misuse_is_named_and_leaves_no_trace(call, error, message):
    with pytest.raises(error, match=message):
        call()
    assert nw.grad(lambda x: x * x)(3.0).item() == 6


def test_a_constant_result_has_a_derivative_of_zero():
    _, (slope, constant) = nw.jvp(lambda x: (x * 2, 5.0), (floats(1),), (floats(1),))
    assert (slope.item(), constant.item()) == (2, 0)
    assert nw.jacfwd(lambda x: 5.0)(floats([1, 2])).tolist() == [0, 0]


def test_vmap_does_not_pass_over_what_it_cannot_map():
    x = floats([1, 2])
    with pytest.raises(TypeError, match="cannot map a ndarray"):
        nw.vmap(lambda a, b: a * b.sum())(x, np.ones(2))
    with pytest.raises(TypeError, match="out_axes holds integers"):
        nw.vmap(nw.exp, out_axes=None)(x)
    assert nw.vmap(lambda a, b: a * len(b), (0, None))(x, np.ones(3)).tolist() == [3, 6]


@pytest.mark.parametrize(
    "numbers", [[1.0, 2.0], (1, 2), [[1], [2]], range(2), [np.float32(1), np.bool_(0)]]
)
def test_vmap_refuses_a_list_of_numbers_unless_it_is_shared(numbers):
    x = floats([1, 2])
    for call in [
        lambda: nw.vmap(lambda x, k: x)(x, numbers),
        lambda: nw.vmap(lambda x, k: x)(x, k=numbers),
        lambda: nw.vmap(lambda both: both["x"])({"x": x, "k": numbers}),
    ]:
        with pytest.raises(TypeError, match="cannot map a"):
            call()
    assert nw.vmap(lambda x, k: x * len(k), (0, None))(x, numbers).tolist() == [2, 4]
    assert nw.vmap(lambda pair, k: pair[0] * pair[1] * k)((x, 2), 3).tolist() == [6, 12]


def test_fixed_arguments_count_from_the_end_too():
    scale = nw.custom_vjp(lambda x, k: x * k, nondiff_argnums=(-1,))
    scale.defvjp(lambda x, k: (x * k, None), lambda k, _, g: (g * k * 10,))
    assert nw.grad(lambda x: scale(x, 3))(floats(1)).item() == 30
