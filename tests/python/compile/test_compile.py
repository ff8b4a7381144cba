"""compile and capture: what they fuse, and that they do what the function does."""

import numweft as nw
import pytest
from numweft import nn
from support import assert_close, assert_same, kernels, normal, put, whole

import numpy as np


def test_a_function_is_traced_once_for_each_signature(device):
    traces = []

    @nw.compile
    def scaled(tree, factor):
        traces.append(factor)
        return {"product": tree["x"] * factor + 1, "note": "kept"}

    x = whole(0, 4, 4)
    for _ in range(2):
        for view in (lambda a: a, lambda a: a.T, lambda a: a[:2], lambda a: a[2:]):
            for factor in (2, 3):
                result = scaled({"x": view(put(x, device))}, factor)
                assert_same(result["product"], view(x) * factor + 1)
                assert result["note"] == "kept"
    assert len(traces) == 6


def test_numbers_that_are_equal_but_differ_are_traced_apart():
    times = nw.compile(nw.multiply)
    assert [times(nw.arange(2), k).dtype for k in (1, 1.0)] == [nw.int64, nw.float32]
    assert [nw.signbit(times(nw.ones(()), k)).item() for k in (0.0, -0.0)] == [False, True]


def test_results_outlive_the_next_call(device):
    f = nw.compile(lambda x: nw.cumulative_sum(x * 2) + 1)
    results = [f(nw.full(3, float(i), device=device)) for i in range(5)]
    assert [x.tolist() for x in results] == [[2 * i + 1, 4 * i + 1, 6 * i + 1] for i in range(5)]


@pytest.mark.parametrize(
    ("function", "count"),
    [
        (lambda a, b: nn.gelu(a * b + a[0], approximate="tanh"), 1),
        (lambda a, b: nw.exp(a.T - b) * nw.arange(64.0, device=a.device), 1),
        (lambda a, b: nw.sum((a - b) ** 2, axis=1), 1),
        (lambda a, b: nw.argmax(nw.abs(a) + b, axis=1), 1),
        (lambda a, b: nn.softmax(a / 8 + b), 1),
        (lambda a, b: nn.relu(a @ b + b[0]) * 2 + a, 1),
        (lambda a, b: [nw.sort(a), a + b][1], 1),
        (lambda a, b: nw.sort(a) + nw.sort(a), 2),
    ],
)
def test_work_is_fused_or_dropped(device, function, count):
    a, b = (put(normal(seed, 64, 64), device) for seed in range(2))
    compiled = nw.compile(function)
    assert_close(compiled(a, b), function(a, b).numpy(), atol=1e-5)
    assert sum(row.calls for row in kernels(lambda: compiled(a, b))) == count


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "int32"])
@pytest.mark.parametrize("shape", [(1, 256, 512), (67, 129, 31), (2048, 2048, 128), (64, 64, 8192)])
def test_an_epilogue_is_right_on_every_kind_of_product(device, dtype, shape):
    m, n, k = shape
    if m * n > 1 << 20 and "llvmpipe" in nw.describe_device(device).name:
        m = n = 256
    a, b = whole(0, m, k, dtype=dtype, low=-1, high=1), whole(1, k, n, dtype=dtype, low=-1, high=1)
    bias, scale = whole(2, n, dtype=dtype), whole(3, m, 1, dtype=dtype)
    product = (a.astype("float32") @ b.astype("float32")).astype(a.dtype)
    expected = np.maximum(product + bias, a.dtype.type(0)) * scale

    def f(a, b, bias, scale):
        return nw.maximum(a @ b + bias, 0) * scale, bias + 1

    compiled = nw.compile(f)
    for _ in range(3):
        assert_same(compiled(*(put(x, device) for x in (a, b, bias, scale)))[0], expected)


def test_writes_to_arguments_and_captured_arrays_are_replayed(device):
    total = nw.zeros(3, device=device)

    @nw.compile
    def step(x):
        before = x * 1
        x[1:] = x[:-1]
        total[...] += x
        return before, x[0, ...]

    x = nw.asarray([1.0, 2.0, 3.0], device=device)
    assert [step(x)[0].tolist() for _ in range(3)] == [[1, 2, 3], [1, 1, 2], [1, 1, 1]]
    assert total.tolist() == [3, 3, 4]
    step(x)[1][...] = 7
    assert x.tolist() == [7, 1, 1]


def test_arguments_may_share_memory(device):
    @nw.compile
    def f(a, b):
        doubled = b * 2
        a += 1
        return doubled + b

    x = nw.zeros(4, device=device)
    assert f(x[:2], x[2:]).tolist() == [0, 0]
    assert f(x[:2], x[1:3]).tolist() == [4, 0]
    assert f(x[:2], x[:2]).tolist() == [7, 7]


def test_each_replay_draws_new_numbers(device):
    ours, plain = (nw.random.default_rng(5, device=device) for _ in range(2))
    draw = nw.compile(lambda: (ours.standard_normal(7) * 2, ours.standard_normal(7)))
    for _ in range(3):
        first, second = draw()
        assert_same(first, (plain.standard_normal(7) * 2).numpy())
        assert_same(second, plain.standard_normal(7).numpy())


@pytest.mark.parametrize("uses_backward", [False, True])
def test_a_training_step_is_replayed(device, uses_backward):
    a, target = normal(0, 32, 8), normal(1, 32)
    x, y, w = put(a, device), put(target, device), nw.zeros(8, device=device)
    w.requires_grad = uses_backward
    traces = []

    def loss(w):
        return nw.mean((x @ w - y) ** 2)

    @nw.compile
    def step():
        traces.append(None)
        if uses_backward:
            loss(w).backward()
        gradient = w.grad if uses_backward else nw.grad(loss)(w)
        with nw.no_grad():
            w[...] -= 0.1 * gradient
        if uses_backward:
            w.grad = None

    expected = np.zeros(8)
    for _ in range(10):
        step()
        expected -= 0.1 * 2 * a.T @ (a @ expected - target) / 32
    assert_close(nw.stop_gradient(w), expected, atol=1e-5)
    assert len(traces) == 1


def test_a_compiled_function_can_be_differentiated_and_batched(device):
    cube = nw.compile(lambda x: nw.sum(x * x * x))
    x = nw.asarray([1.0, 2.0], device=device)
    assert cube(x).item() == 9
    assert nw.grad(cube)(x).tolist() == [3, 12]
    assert nw.compile(nw.grad(cube))(x).tolist() == [3, 12]
    assert nw.vmap(cube)(x).tolist() == [1, 8]
    x.requires_grad = True
    cube(x).backward()
    assert x.grad.tolist() == [3, 12]


def test_a_captured_array_can_start_to_need_a_gradient(device):
    w = nw.asarray([2.0], device=device)
    f = nw.compile(lambda x: nw.sum(w * x))
    x = nw.asarray([5.0], device=device)
    assert f(x).item() == 10
    w.requires_grad = True
    f(x).backward()
    assert w.grad.tolist() == [5]


def test_a_bad_index_is_found_in_a_replay(device):
    f = nw.compile(lambda x, i: nw.cumulative_sum(x[i] * 2))
    x = nw.arange(4.0, device=device)
    for _ in range(2):
        assert f(x, nw.asarray([1, 3], device=device)).tolist() == [2, 8]
        with pytest.raises(IndexError, match="9"):
            f(x, nw.asarray([1, 9], device=device)).tolist()


@pytest.mark.parametrize("lookups", [3, 300])
def test_checks_outlive_the_workspaces_of_later_steps(device, lookups):
    def work(table, places):
        x = sum(table[places[i]] for i in range(lookups))
        return nw.sort(x * nw.ones((5000, 1), device=device), axis=0)[0]

    f = nw.compile(work)
    table = nw.asarray([[1.0, 2.0], [3.0, 4.0]], device=device)
    # Each has a new address, so the first steps are captured again.
    arguments = [nw.ones(lookups, dtype=nw.int32, device=device) for _ in range(3)]
    for places in arguments:
        assert f(table, places).tolist() == [3 * lookups, 4 * lookups]
    arguments[0][-1] = 7
    with pytest.raises(IndexError, match="7 is out of range"):
        f(table, arguments[0]).tolist()


def test_cheap_values_are_made_again_and_not_kept(device):
    layers, shape = 16, (4096, 64)
    x, w = normal(0, *shape), normal(1, 64, 64) / 8

    def loss(w, x):
        for _ in range(layers):
            x = nn.rms_norm(x) @ w
        return (x * x).mean()

    arrays, compiled = [put(w, device), put(x, device)], nw.compile(nw.grad(loss))
    nw.empty_cache(device)
    before = nw.memory_stats(device).allocated_bytes
    gradient = compiled(*arrays)
    if nw.Device(device).kind == "cuda":
        # A card has memory to spare for these, but not for rows that take a quarter of it in all.
        rows = nw.describe_device(device).memory_bytes // (4 * layers * x[0].nbytes)
        tall = nw.broadcast_to(arrays[1][0], (rows, 64))
        norms = [
            str(compiled.explain(arrays[0], y)).count("rms_norm ->") for y in (arrays[1], tall)
        ]
        assert norms[0] == layers < norms[1]
    else:
        # The backward pass reads two arrays of each layer.
        assert nw.memory_stats(device).peak_bytes - before < 1.6 * layers * x.nbytes
    assert_close(gradient, nw.grad(loss)(*arrays).numpy(), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("width", [512, 20_000])
def test_only_a_spent_input_in_the_same_order_is_overwritten(device, width):
    def work(x):
        y = nw.cumulative_sum(x, axis=1)
        mirrored = nw.cumulative_sum(y + nw.flip(y, axis=1), axis=1)
        shares = nn.softmax(mirrored / width**2)
        return nw.cumulative_sum(shares, axis=1)

    x = whole(0, 2**19 // width, width)
    y = x.cumsum(1)
    powers = np.exp((y + y[:, ::-1]).cumsum(1, dtype="float64") / width**2)
    expected = (powers / powers.sum(1, keepdims=True)).cumsum(1)
    assert_close(nw.compile(work)(put(x, device)), expected, rtol=1e-4)


def test_threads_share_a_compiled_function(device, on_four_threads):
    f = nw.compile(lambda x: nw.sum(nw.sort(x) * 2, axis=0) + 1)

    def work(seed):
        for step in range(10):
            x = whole(10 * seed + step, 8, 16)
            assert_same(f(put(x, device)), (np.sort(x) * 2).sum(0) + 1)

    on_four_threads(work)


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (lambda x: x.sum().item(), "item"),
        (lambda x: bool(x[0] > 0), "bool"),
        (lambda x: float(x[0]), "float"),
        (lambda x: x.tolist(), "tolist"),
        (lambda x: x.numpy(), "numpy"),
        (nw.nonzero, "nonzero"),
        (nw.unique_values, "unique_values"),
        (lambda x: x[x > 0], "mask"),
        (lambda x: nw.repeat(x, x.astype(nw.int64)), "repeat"),
        (lambda x: nw.allclose(x, x), "allclose"),
    ],
)
def test_reading_a_value_in_a_trace_names_the_operation(device, function, name):
    x = nw.ones(3, device=device)
    with pytest.raises(ValueError, match=f"{name}.*not known while compile or capture traces"):
        nw.compile(function)(x)
    assert (x + 1).tolist() == [2, 2, 2]


@pytest.mark.parametrize("transform", [nw.compile, nw.vmap])
@pytest.mark.parametrize(
    ("function", "name", "remedy"),
    [
        (print, "print", "print it outside"),
        (lambda x: nw.bincount(x.reshape(-1)), "bincount", "scatter_reduce"),
        (lambda x: nw.percentile(x, x.reshape(-1)), "percentile", "pass numbers"),
        (lambda x: nw.zeros(x.sum()), "zeros", "pass a Python int"),
        (lambda x: x[: x.sum()], "slicing", "arange"),
        (lambda x: x[x > 0], "indexing with a mask", "where"),
    ],
)
def test_a_call_that_needs_values_says_what_works(transform, function, name, remedy):
    with pytest.raises(ValueError, match=f"^{name}: .*needs an array's values.*; .*{remedy}"):
        transform(function)(nw.ones((2, 3), dtype="int64"))


def test_an_array_that_escapes_a_trace_says_so():
    escaped = []
    nw.compile(lambda x: escaped.append(x + 1))(nw.ones(2))
    with pytest.raises(ValueError, match="was made while compile, capture or a loop traced"):
        escaped[0] * 2


def test_numpy_arguments_are_refused():
    with pytest.raises(TypeError, match=r"numweft\.asarray converts"):
        nw.compile(nw.exp)(np.ones(2))


def test_a_graph_replays_on_fixed_arrays(device):
    x, calls = nw.zeros((4, 4), device=device), nw.zeros((), device=device)

    def f(x):
        calls[...] += 1
        return {"square": x @ x}

    graph = nw.capture(f, x)
    for seed in range(3):
        a = whole(seed, 4, 4)
        nw.copyto(x, put(a, device))
        assert graph.replay()["square"] is graph.outputs["square"]
        assert_same(graph.outputs["square"], a @ a)
    assert calls.item() == 3


def test_repeated_calls_without_attributes_are_merged(device):
    a, b = whole(0, 4, 3), whole(1, 2, 3, 5)
    twice = nw.compile(lambda *x: nw.grouped_matmul(*x) + nw.grouped_matmul(*x))
    found = twice(put(a, device), put(b, device), put([1, 4], device))
    assert_same(found, 2 * np.concatenate([a[:1] @ b[0], a[1:] @ b[1]]))


def test_a_write_into_an_argument_carries_its_gradient(device):
    def loss(w):
        total = nw.zeros(2, device=device)

        @nw.compile
        def accumulate(a):
            a += w * 2

        accumulate(total)
        return nw.sum(total)

    assert nw.grad(loss)(nw.ones(2, device=device)).tolist() == [2, 2]


def test_a_parameter_that_is_frozen_stays_put(device):
    frozen, moving = nw.ones((), device=device), nw.ones((), device=device)
    frozen.requires_grad = moving.requires_grad = True

    @nw.compile
    def step():
        (frozen + moving).backward()
        with nw.no_grad():
            for parameter in (frozen, moving):
                if parameter.requires_grad:
                    parameter -= 0.25 * parameter.grad
                    parameter.grad = None

    step()
    frozen.requires_grad = False
    step()
    assert (frozen.item(), moving.item()) == (0.75, 0.5)


CANCELLING = {
    "t - t": lambda t, y: t - t,
    "t + -t": lambda t, y: t + -t,
    "(t + y) - t": lambda t, y: (t + y) - t,
    "t + (y - t)": lambda t, y: t + (y - t),
    "(t - y) - t": lambda t, y: (t - y) - t,
    "t * y + t * (y - 1.5)": lambda t, y: t * y + t * (y - 1.5),
    "(y + 1e30) - 1e30": lambda t, y: (y + 1e30) - 1e30,
    "(y + 1e30) + -1e30": lambda t, y: (y + 1e30) + -1e30,
    "y * 1e30 * 1e30 * 1e-30": lambda t, y: y * 1e30 * 1e30 * 1e-30,
}


@pytest.mark.parametrize("function", CANCELLING.values(), ids=CANCELLING)
def test_terms_that_cancel_on_paper_are_still_computed(device, function):
    a, b = np.float32([np.nan, np.inf, 1e30, 1]), np.ones(4, np.float32)
    with np.errstate(all="ignore"):
        expected = function(a, b)
    assert_same(nw.compile(function)(put(a, device), put(b, device)), expected)


def test_plans_of_one_function_share_their_scratch_memory(cuda):
    f = nw.compile(lambda x: nw.sum(nw.sort(nw.sort(x) * -2)[:5]))
    x = nw.ones(1 << 20, device=cuda)
    sizes = [(1 << 19) + 1024 * i for i in range(8)]
    f(x[: sizes[0]])
    before = nw.memory_stats(cuda).allocated_bytes
    assert [f(x[:size]).item() for size in sizes * 2] == [-10] * 16
    assert nw.memory_stats(cuda).allocated_bytes - before < 2 * x.nbytes
