"""What a trace takes for a constant, and what it must not."""

import copy
import functools

import numweft as nw
import pytest
from numweft import nn
from support import assert_close, assert_same, kernels, normal, put, run_python, whole

import numpy as np

# Each is the same at every element. Fusing leaves some with no input in use, and some a scalar.
CONSTANTS = {
    "imag": (nw.imag, 0),
    "isinf": (lambda x: nw.isinf(x > 0).astype("float32"), 0),
    "isfinite": (lambda x: nw.isfinite(x > 0).astype("float32") * 3, 3),
    "full_like": (lambda x: nw.full_like(x, 2), 2),
}


def normalized(a, axis=-1):
    return (a - a.mean(axis, keepdims=True)) / np.sqrt(a.var(axis, keepdims=True) + 1e-5)


# Of the constant and of an array that varies, each with NumPy's form.
READERS = {
    "softmax": (lambda c, x: nn.softmax(c), lambda c, x: c * 0 + 1 / c.shape[1]),
    "softmax_down": (lambda c, x: nn.softmax(c, axis=0), lambda c, x: c * 0 + 1 / len(c)),
    "log_softmax": (lambda c, x: nn.log_softmax(c), lambda c, x: c * 0 - np.log(c.shape[1])),
    "layer_norm": (lambda c, x: nn.layer_norm(c, x[0], x[1]), lambda c, x: c * 0 + x[1]),
    "as_weight": (lambda c, x: nn.layer_norm(x, c[0]), lambda c, x: normalized(x) * c),
    "rms_norm": (lambda c, x: nn.rms_norm(c, x[0], eps=1), lambda c, x: c / np.hypot(c, 1) * x[0]),
    "sum": (lambda c, x: nw.sum(c, axis=0), lambda c, x: c.sum(0)),
    "var": (lambda c, x: nw.var(c, axis=1), lambda c, x: c.var(1)),
    "argmax": (lambda c, x: nw.argmax(c, axis=1), lambda c, x: c.argmax(1)),
    "gradient": (
        lambda c, x: nw.grad(lambda t: nw.sum(nn.softmax(t) * x))(c),
        lambda c, x: (x - x.mean(1, keepdims=True)) / c.shape[1],
    ),
}


def check_readers(device, constant, shape):
    make, value = CONSTANTS[constant]
    x = normal(0, *shape)
    for name, (ours, theirs) in READERS.items():
        result = nw.compile(lambda x, ours=ours: ours(make(x), x))(put(x, device))
        expected = theirs(np.full(shape, float(value)), x.astype(float))
        np.testing.assert_allclose(result.numpy(), expected, rtol=1e-4, atol=1e-5, err_msg=name)


# The CPU takes the second shape by rows and the third by lanes, and composes the others of passes.
@pytest.mark.parametrize("shape", [(3, 5), (4, 70), (40, 6), (2, 70000)])
@pytest.mark.parametrize("constant", CONSTANTS)
def test_readers_of_a_folded_constant(constant, shape):
    check_readers("cpu", constant, shape)


@pytest.mark.parametrize(("constant", "shape"), [("imag", (3, 5)), ("isfinite", (2, 70000))])
def test_readers_of_a_folded_constant_on_a_gpu(gpu, constant, shape):
    check_readers(gpu, constant, shape)


def test_an_epilogue_that_is_a_folded_constant(device):
    f = nw.compile(lambda x: nw.imag(x @ x) + 2)
    assert_same(f(nw.ones((20, 20), device=device)), np.full((20, 20), 2, "float32"))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(("m", "k", "n"), [(70, 64, 128), (1, 40, 9), (8, 9000, 8), (3, 0, 5)])
def test_an_epilogue_takes_new_scalars(device, dtype, m, k, n):
    def f(a, b, bias, rate, floor):
        product = nw.matmul(a, b, out_dtype="float32") * rate + bias
        return nw.where(product > floor, product - 3, rate)

    arrays = whole(0, m, k, dtype=dtype), whole(1, k, n, dtype=dtype), whole(2, n)
    a, b, bias = (x.astype("float32") for x in arrays)
    compiled, given = nw.compile(f), [put(x, device) for x in arrays]
    for rate, floor in [(0.5, 1), (-2.0, -7), (4.0, 0)]:
        product = a @ b * rate + bias
        assert_same(compiled(*given, rate, floor), np.where(product > floor, product - 3, rate))
    assert len(kernels(lambda: compiled(*given, 4.0, 0))) == 1


@pytest.mark.parametrize("degree", [10, 40])
def test_any_number_of_scalars_can_follow_a_product(device, degree):
    def horner(y, coefficients):
        total = y * 0
        for coefficient in coefficients:
            total = total * y + coefficient
        return total

    x, f = normal(0, 8, 8) / 8, nw.compile(lambda x, c: horner(x @ x, c))
    for seed in range(2):
        coefficients = normal(seed, degree).tolist()
        assert_close(f(put(x, device), coefficients), horner(x @ x, coefficients), atol=1e-5)


GROWTH = """
import os, numweft as nw
w = nw.ones((32, 32), device="{device}")
def chain(x, bits):
    y = x
    for k in range(14):
        x = x + y if bits >> k & 1 else x * y
    return x
def many(x, rate):
    for k in range(30):
        x = x + rate * (k + 1)
    return x
f = nw.compile({function})
def megabytes(steps):
    for i in steps:
        f(w, i + 2).numpy()
    return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE") >> 20
before = megabytes(range({warm}))
print(megabytes(range({warm}, {warm} + {steps})) - before)
"""


@pytest.mark.needs_plain_build
@pytest.mark.parametrize("function", ["lambda w, i: w - (w.T @ w) / i", "many"])
def test_a_schedule_compiles_no_new_kernels(gpu, function):
    assert int(run_python(GROWTH.format(device=gpu, function=function, warm=70, steps=100))) < 10


@pytest.mark.needs_plain_build
def test_ever_new_formulas_leave_memory_flat():
    assert int(run_python(GROWTH.format(device="cpu", function="chain", warm=400, steps=4000))) < 4


@pytest.mark.large
@pytest.mark.needs_plain_build
def test_ever_new_kernels_leave_memory_flat(gpu):
    assert int(run_python(GROWTH.format(device=gpu, function="chain", warm=220, steps=100))) < 10


@pytest.mark.parametrize("order", ["<f4", ">f4"])
@pytest.mark.parametrize("bring", [lambda a: a, lambda a: a[::-1, ::2].T, lambda a: a[:0]])
def test_host_memory_is_a_constant(device, bring, order):
    host = whole(0, 4, 6).astype(order)
    expected = bring(host).astype("float32")
    f = nw.compile(lambda: (nw.asarray(bring(host), device=device), nw.asarray(bring(host)) + 1))
    for _ in range(2):
        same, more = f()
        assert_same(same, expected)
        assert_same(more, expected + 1)
        host[:] = 9
        same += 1


@pytest.mark.parametrize(
    ("write", "read", "name"),
    [("save_npz", "load_npz", "a.npz"), ("mmwrite", "mmread", "a.mtx")],
)
def test_a_sparse_file_is_a_constant(write, read, name, tmp_path):
    a = whole(0, 4, 4)
    getattr(nw.sparse, write)(tmp_path / name, nw.sparse.csr_array(put(a, "cpu")))
    f = nw.compile(lambda x: getattr(nw.sparse, read)(tmp_path / name, device="cpu") @ x)
    for seed in (1, 2):
        assert_close(f(put(whole(seed, 4), "cpu")), a @ whole(seed, 4))


def test_each_use_of_host_memory_sees_what_it_holds_then(device):
    def f(x):
        scratch = np.zeros(2, "float32")
        shared = nw.from_dlpack(scratch)
        for k in (1, 2):
            scratch[:] = k
            x = x * 10 + nw.asarray(scratch, device=device, copy=True) + shared.to_device(device)
        return x

    assert nw.compile(f)(nw.zeros(2, device=device)).tolist() == [24, 24]


def test_a_generator_seeded_inside_repeats_its_draws(device):
    traces = []

    def f():
        traces.append(0)
        rng = nw.random.default_rng(7, device)
        return nw.concat([rng.random(5), rng.exponential(size=3), rng.spawn(2)[1].random(2)])

    expected, compiled = f().numpy(), nw.compile(f)
    for _ in range(3):
        assert_same(compiled(), expected)
    assert len(traces) == 2


def test_a_generator_without_a_seed_does_not(device):
    f = nw.compile(lambda: nw.random.default_rng(device=device).random(4))
    assert f().tolist() != f().tolist()


@pytest.mark.parametrize("use", ["spawn", "copy", "kept"])
def test_other_uses_of_a_generator_agree_with_plain_ones(device, use):
    def history(transform):
        outer = nw.random.default_rng(1, device)
        rng = {
            "spawn": lambda: outer.spawn(1)[0],
            "copy": lambda: copy.copy(outer),
            "kept": functools.cache(lambda: nw.random.default_rng(2, device)),
        }[use]
        f = transform(lambda: rng().random(2))
        return [(f().tolist(), outer.random(1).tolist()) for _ in range(3)]

    assert history(nw.compile) == history(lambda f: f)


@pytest.mark.parametrize("kind", ["Sobol", "Halton", "LatinHypercube"])
def test_tracing_takes_no_points_from_a_sequence(device, kind):
    def history(transform):
        engine = getattr(nw.stats.qmc, kind)(2, seed=0, device=device)
        draw, skip = transform(lambda: engine.random(4)), transform(lambda: engine.fast_forward(3))
        return [(draw().tolist(), skip().num_generated) for _ in range(2)]

    assert history(nw.compile) == history(lambda f: f)


def parameter(device):
    w = nw.asarray([1.0, 2.0], device=device)
    w.requires_grad = True
    return w


def test_a_replay_follows_hooks_that_come_and_go(device):
    w, traces = parameter(device), []

    @nw.compile
    def step():
        traces.append(0)
        (w * w).sum().backward()

    def gradient():
        w.grad = None
        step()
        return w.grad.tolist()

    assert gradient() == gradient() == [2, 4]
    handle = w.register_hook(lambda g: g * 10)
    assert gradient() == gradient() == [20, 40]
    handle.remove()
    handle = w.register_hook(lambda g: g + 1)
    assert gradient() == [3, 5]
    handle.remove()
    assert gradient() == gradient() == [2, 4]
    assert len(traces) == 4


@pytest.mark.parametrize(("removes", "expected"), [(True, [4, 4, 4]), (False, [4, 8, 16])])
def test_a_function_may_add_hooks_itself(device, removes, expected):
    w = parameter(device)

    @nw.compile
    def step():
        w.grad = None
        handle = w.register_hook(lambda g: g * 2)
        (w * w).sum().backward()
        if removes:
            handle.remove()
        return w.grad[0]

    assert [step().item() for _ in range(3)] == expected
