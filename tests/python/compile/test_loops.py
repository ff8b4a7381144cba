"""`scan`, `fori_loop`, `while_loop` and `cond` do what Python's own loops do, or raise."""

import dataclasses
import random
from typing import NamedTuple

import numweft as nw
import pytest
from support import assert_close, assert_interruptible, assert_same, normal, peak_bytes, put

import numpy as np


@pytest.fixture(params=["plain", "compiled"])
def mode(request):
    return (lambda f: f) if request.param == "plain" else lambda f: nw.compile(f, strict=True)


@pytest.mark.parametrize("width", [1, 3, 100])
@pytest.mark.parametrize("reverse", [False, True])
def test_scan_is_a_running_sum(device, mode, width, reverse):
    a = normal(0, 7, width)

    def f(xs):
        return nw.scan(lambda c, x: (c + x, c + x), nw.zeros_like(xs[0]), xs, reverse=reverse)

    last, ys = mode(f)(put(a, device))
    assert_close(last, a.sum(0), atol=1e-5)
    assert_close(ys, a[::-1].cumsum(0)[::-1] if reverse else a.cumsum(0), atol=1e-5)


def test_loops_of_no_turns_give_what_came_in(device, mode):
    def f(x):
        last, ys = nw.scan(lambda c, _: (c * 2, c), x, length=0)
        counted = nw.fori_loop(3, 1, lambda i, c: c + 1, x)
        return last, ys, counted, nw.while_loop(lambda c: c[0] < 0, lambda c: c + 1, x)

    last, ys, *others = mode(f)(nw.ones(2, device=device))
    assert ys.shape == (0, 2)
    assert [x.tolist() for x in (last, *others)] == [[1, 1]] * 3


def test_carries_may_be_swapped_repeated_and_viewed(device, mode):
    a, b = normal(0, 6, 6), normal(1, 6, 6)

    def body(_, c):
        total = c[0] + c[2]
        return c[1].T, c[0][::-1], total, total, c[4]

    for n in (2, 6):
        expected = init = (a[:n, :n], b[:n, :n], a[:n, :n], b[:n, :n], a)
        for i in range(5):
            expected = body(i, expected)
        found = mode(lambda c: nw.fori_loop(0, 5, body, c))(tuple(put(x, device) for x in init))
        for x, y in zip(found, expected, strict=True):
            assert_close(x, y)


@pytest.mark.parametrize("dtype", ["int32", "int64", "float16", "float32", "float64"])
def test_single_elements_have_the_bits_of_plain_operations(dtype):
    def step(carry, x):
        a, b, c = carry
        low = nw.where(a <= x, a + 1, x)
        high = nw.where(low != b, nw.maximum(b, low), c)
        return (nw.where(a < b, high, low - c), low * 3 % 7, a), (b, low, high == x)

    xs = nw.asarray(normal(0, 60) * 5).astype(dtype)
    carry, expected = (xs[0], xs[1], xs[2]), []
    last, found = nw.scan(step, carry, xs)
    for x in xs:
        carry, y = step(carry, x)
        expected.append(y)
    stacks = [nw.stack(column) for column in zip(*expected, strict=True)]
    for x, y in zip([*last, *found], [*carry, *stacks], strict=True):
        assert_same(x, y.numpy())


class Point(NamedTuple):
    x: nw.Tensor
    y: nw.Tensor


@dataclasses.dataclass(frozen=True)
class State:
    at: Point
    rest: dict


def test_carries_and_results_are_trees(device, mode):
    def step(s, item):
        at = Point(s.at.x + item["dx"], s.at.y * 2)
        return State(at, {"none": None, "n": s.rest["n"] + 1}), [at, None, 7]

    def f(dx):
        return nw.scan(step, State(Point(0.0, 1), {"n": 0, "none": None}), {"dx": dx})

    last, (points, nothing, sevens) = mode(f)(nw.asarray([1.0, 2.0, 3.0], device=device))
    assert (last.at.x.item(), last.at.y.item(), last.rest["n"].item()) == (6, 8, 3)
    assert (points.x.tolist(), nothing, sevens.tolist()) == ([1, 3, 6], None, [7, 7, 7])


def test_a_number_takes_the_dtype_of_what_it_meets():
    xs = nw.asarray([0.2, 0.3], dtype="float64")
    assert nw.scan(lambda c, x: (c + x, None), 0.1, xs)[0].item() == 0.1 + 0.2 + 0.3
    assert nw.fori_loop(0, 2, lambda i, c: c + xs[i], 0).item() == 0.5
    assert_same(nw.cond(True, lambda: 0.1, lambda: xs[0]), 0.1)
    assert_same(nw.cond(False, lambda: xs[0], lambda: 0.1), 0.1)


def test_a_loop_of_more_arrays_than_a_kernel_takes(device, mode):
    def f(xs):
        body = lambda _, c: [x + y for x, y in zip(c, xs, strict=True)]  # noqa: E731
        return nw.sum(nw.stack(nw.fori_loop(0, 3, body, xs)))

    slopes = mode(nw.grad(f))([nw.ones(2, device=device) for _ in range(40)])
    assert [x.tolist() for x in slopes] == [[4, 4]] * 40


def test_the_body_is_traced_once_and_replays_do_not_call_it(device, capsys):
    def body(i, c):
        print("traced")
        return c + i

    f = nw.compile(lambda x: nw.fori_loop(0, 50, body, x), strict=True)
    for start in range(3):
        assert f(nw.asarray(start, device=device)).item() == start + 1225
    assert capsys.readouterr().out == "traced\n"


def test_bounds_and_conditions_are_read_at_each_replay(device):
    @nw.compile
    def f(n):
        total = nw.fori_loop(1, n, lambda i, c: c + i, 0)
        step = lambda s: (nw.cond(s[0] % 2, lambda: 3 * s[0] + 1, lambda: s[0] // 2), s[1] + 1)  # noqa: E731
        return total, nw.while_loop(lambda s: s[0] != 1, step, (n, 0))[1]

    for n, steps in [(1, 0), (6, 8), (7, 16)]:
        assert [x.item() for x in f(nw.asarray(n, device=device))] == [n * (n - 1) // 2, steps]
    assert f.traces == 1


def test_a_gpu_selects_between_small_branches(device):
    def double(x):
        x *= 2

    def f(x):
        nw.cond(x[0] > 0, double, lambda x: None, x)
        return nw.cond(nw.sum(x) > 0, nw.sqrt, lambda x: -x, x)

    compiled, slope = nw.compile(f), nw.compile(nw.grad(lambda x: nw.sum(f(x.copy()))))
    for start, after, result, gradient in [(2.0, 4, 2, 0.5), (-3.0, -3, 3, -1)]:
        x = nw.full(5, start, device=device)
        assert slope(x).tolist() == [gradient] * 5
        assert (compiled(x).tolist(), x.tolist()) == ([result] * 5, [after] * 5)
    assert ("sqrt_negative_where" in compiled.explain(x)) == (device != "cpu")


@pytest.mark.parametrize("width", [2, 40])
def test_writes_in_place_reach_the_callers_arrays(device, mode, width):
    def fill(loop, a, counts, xp):
        def row(i, a):
            def cell(j, a):
                a[i, j] = a[i - 1, j] + a[i, j - 1] * 0.5
                counts[j] += 1
                return a

            a[i, 0] += xp.sum(a[i - 1, 0])
            return loop(1, 3, cell, a)

        return loop(1, 4, row, a)

    def python_loop(lower, upper, body, value):
        for i in range(lower, upper):
            value = body(i, value)
        return value

    expected, expected_counts = normal(0, 4, 3, width), np.zeros(3, "int32")
    a, counts = put(expected, device), put(expected_counts, device)
    fill(python_loop, expected, expected_counts, np)
    result = mode(lambda a, counts: fill(nw.fori_loop, a, counts, nw))(a, counts)
    assert_close(result, expected, atol=1e-4)
    assert_close(a, expected, atol=1e-4)
    assert_same(counts, expected_counts)


def test_writes_reach_views_and_only_the_chosen_branch_writes(device, mode):
    def f(table, hits):
        def clip(i, column):
            def cut(column):
                column[i] = 4
                hits[0] += 1
                return column

            def keep(column):
                hits[1] += 1
                return column

            return nw.cond(column[i] > 4, cut, keep, column)

        nw.fori_loop(0, 5, clip, table[:, 1])

    table, hits = put(np.arange(10).reshape(5, 2), device), put([0, 0], device)
    mode(f)(table, hits)
    assert (table.T.tolist(), hits.tolist()) == ([[0, 2, 4, 6, 8], [1, 3, 4, 4, 4]], [3, 2])


def test_a_body_uses_parts_of_complex_arrays(device, mode):
    def f(z, imag):
        return nw.fori_loop(0, 2, lambda i, c: c + z.real[i] * imag + c.imag, z)

    z = nw.asarray([1 + 2j, 3 + 4j], device=device)
    imag = z.imag
    assert mode(lambda z: f(z, imag))(z).tolist() == [13 + 2j, 27 + 4j]


def test_an_element_is_written_without_a_copy_of_its_array():
    a = nw.ones((2, 1 << 19))

    def row(i, a):
        def cell(j, a):
            a[i, j] += a[i, j - 1]
            return a

        return nw.fori_loop(1, 100, cell, a)

    assert peak_bytes(lambda: nw.fori_loop(0, 2, row, a), "cpu") < a.nbytes // 4
    assert a[1, 99].item() == 100


@pytest.mark.parametrize("width", [1, 50])
def test_an_index_out_of_range_raises(device, mode, width):
    def read(a):
        return nw.fori_loop(0, 80, lambda i, c: c + a[i], a[0])

    def write(a):
        def body(i, a):
            a[i] = 2
            return a

        return nw.fori_loop(0, 80, body, a)

    for f in (read, write):
        whole = nw.ones((6, width), device=device)
        with pytest.raises(IndexError, match="5 is out of range for an axis of size 5"):
            mode(f)(whole[:5]).numpy()


def test_draws_are_those_of_a_plain_loop(device, mode):
    def step(rng, c):
        return c + rng.normal(size=(3,)), rng.integers(0, 1000, size=(2,))

    def looped(rng, c):
        inner = lambda c, _: nw.scan(lambda c, _: step(rng, c), c, length=2)  # noqa: E731
        return nw.scan(inner, c, length=3)

    def plain(rng, c):
        ys = []
        for _ in range(6):
            c, y = step(rng, c)
            ys.append(y)
        return c, nw.stack(ys).reshape((3, 2, 2))

    for transform in (lambda f: f, nw.vmap):
        first, second = (nw.random.default_rng(1, device=device) for _ in range(2))
        f = mode(transform(lambda c, rng=first: looped(rng, c)))
        g = transform(lambda c, rng=second: plain(rng, c))
        for _ in range(2):
            x = nw.zeros((2, 3), device=device)
            found, expected = f(x), g(x)
            assert_close(found[0], expected[0].numpy(), atol=1e-5)
            assert_same(found[1], expected[1].numpy())


def test_a_gradient_sees_the_draws_of_the_forward_pass(device, mode):
    rng = nw.random.default_rng(1, device=device)
    f = nw.value_and_grad(lambda x: nw.fori_loop(0, 4, lambda _, c: c * rng.random(), x))
    value, slope = mode(f)(nw.ones((), device=device))
    assert 0 < value.item() < 1
    assert_close(slope, value.numpy())


def test_what_steers_derivatives_holds_inside_a_body(device, mode):
    doubled = nw.custom_vjp(lambda x: x)
    doubled.defvjp(lambda x: (x, None), lambda _, g: (2 * g,))

    def paused(c, w):
        with nw.no_grad():
            scale = w * c
        return c * scale

    bodies = [
        lambda c, w: nw.stop_gradient(c) * c * nw.stop_gradient(w) + w,
        lambda c, w: doubled(c * w),
        paused,
        nw.checkpoint(lambda c, w: nw.sin(c * w)),
        lambda c, w: c - 0.1 * nw.grad(lambda c: nw.sin(c * w))(c),
    ]
    c, w = put(np.float32(0.7), device), put(np.float32(1.3), device)
    for body in bodies:
        looped = lambda c, w, body=body: nw.fori_loop(0, 2, lambda _, c: body(c, w), c)  # noqa: E731
        expected = nw.grad(lambda c, w, body=body: body(body(c, w), w), (0, 1))(c, w)
        for x, y in zip(mode(nw.grad(looped, (0, 1)))(c, w), expected, strict=True):
            # A slope is a sum of terms near 1 that may cancel, and the loop adds in another order.
            assert_close(x, y.numpy(), atol=1e-6)


def test_backward_reaches_parameters_that_a_body_uses(device):
    w = nw.asarray([2.0, 3.0], device=device)
    w.requires_grad = True
    nw.fori_loop(0, 3, lambda _, c: c * w[1], nw.ones((), device=device)).backward()
    assert w.grad.tolist() == [0, 27]


def test_functions_that_ask_whether_they_are_differentiated():
    a = nw.asarray(normal(0, 4, 2))

    def body(_, x):
        return x + nw.sum(nw.distance.cdist(x, x)) * 0.1 + nw.sum(nw.linalg.lstsq(x, a)[0])

    found = nw.grad(lambda x: nw.sum(nw.fori_loop(0, 1, body, x)))(a * a)
    assert_close(found, nw.grad(lambda x: nw.sum(body(0, x)))(a * a).numpy(), rtol=1e-4)


@pytest.mark.parametrize("argnums", [(0,), (1,), (0, 1)])
def test_gradients_pass_through_implicit_steps(device, argnums):
    dense = put(np.float32([[4, 1, 0], [0, 3, 1], [2, 0, 5]]), device)
    matrix = nw.sparse.csc_array(dense)

    def looped(values, x):
        lu = nw.sparse.linalg.splu(matrix.with_data(values))
        return nw.sum(nw.fori_loop(0, 2, lambda _, c: lu.solve(c), x))

    def plain(values, x):
        a = matrix.with_data(values).toarray()
        return nw.sum(nw.linalg.solve(a, nw.linalg.solve(a, x)))

    args = matrix.data, dense[0]
    for x, y in zip(nw.grad(looped, argnums)(*args), nw.grad(plain, argnums)(*args), strict=True):
        assert_close(x, y.numpy(), atol=1e-6)


def test_an_unused_result_with_an_infinite_slope_spoils_nothing(device, mode):
    def f(x):
        step = lambda c, x: ((c[0] + x, nw.sqrt(x)), nw.sqrt(x))  # noqa: E731
        return nw.scan(step, (0.0, 0.0), x)[0][0]

    assert mode(nw.grad(f))(nw.zeros(3, device=device)).tolist() == [1, 1, 1]


def test_a_linear_loop_keeps_no_history_for_its_gradient():
    x = nw.ones(1 << 14)
    f = nw.grad(lambda x: nw.sum(nw.fori_loop(0, 200, lambda _, c: nw.roll(c, 1), x)))
    assert peak_bytes(lambda: f(x), "cpu") < 20 * x.nbytes
    assert_same(f(x), x.numpy())


def test_items_of_a_batch_never_see_a_body_that_is_not_theirs(device, mode):
    table = nw.asarray([1.0, 2.0, 4.0], device=device)

    def rest(i):
        return nw.while_loop(lambda s: s[0] < 3, lambda s: (s[0] + 1, s[1] + table[s[0]]), (i, 0.0))

    def root(x):
        return nw.sum(nw.vmap(lambda x: nw.cond(x > 0, nw.sqrt, nw.negative, x))(x))

    assert mode(nw.vmap(rest))(nw.arange(5, device=device))[1].tolist() == [7, 6, 4, 0, 0]
    assert mode(nw.grad(root))(put(np.float32([-1, 0, 4]), device)).tolist() == [-1, -1, 0.25]
    assert mode(nw.grad(root))(put(np.float32([-1, 0]), device)).tolist() == [-1, -1]


@pytest.mark.parametrize("width", [1, 100])
def test_an_endless_loop_can_be_interrupted(width):
    x = nw.ones(width)
    assert_interruptible(lambda: nw.while_loop(lambda c: c[0] > 0, lambda c: c * 1, x))


X = nw.ones(3)
RNG = nw.random.default_rng(0)


def loop(body, init=X):
    return nw.fori_loop(0, 2, lambda _, c: body(c), init)


def add_in_place(x):
    x += 1
    return x


@pytest.mark.parametrize(
    ("error", "message", "work"),
    [
        (
            TypeError,
            r"carry\['h'\]\[1\] is float32 of shape \(3,\) .* returns float32 of shape \(2,\)",
            lambda: loop(lambda c: {"h": (X, c["h"][1][1:])}, {"h": (X, X)}),
        ),
        (
            TypeError,
            r"carry\.y is float32 .* returns int32",
            lambda: loop(lambda c: Point(c.x, c.y.astype("int32")), Point(X, X)),
        ),
        (
            TypeError,
            r"carry\[1\] is \*, but the body returns tuple\(\*, \*\)",
            lambda: nw.while_loop(lambda c: False, lambda c: [X, (X, X)], [X, X]),
        ),
        (
            TypeError,
            r"result\['a'\] is .*\(3,\) on cpu in the true branch, but .*\(\) on cpu in the false",
            lambda: nw.cond(True, lambda: {"a": X}, lambda: {"a": X[0]}),
        ),
        (TypeError, "but None in the false", lambda: nw.cond(True, lambda: X, lambda: None)),
        (TypeError, "one element, not shape", lambda: nw.cond(X > 0, lambda: X, lambda: X)),
        (TypeError, "condition is a NoneType", lambda: nw.while_loop(lambda c: None, abs, X)),
        (TypeError, r"carry\[0\] is a str", lambda: loop(lambda c: c, ["text"])),
        (TypeError, "must return a pair", lambda: nw.scan(lambda c, x: c, X, X)),
        (TypeError, r"xs\[0\] is a int", lambda: nw.scan(divmod, X, [1, 2])),
        (TypeError, "a bound is an integer", lambda: nw.fori_loop(0, 2.5, max, X)),
        (ValueError, r"xs\[1\] has 2 items", lambda: nw.scan(divmod, X, (X, X[1:]))),
        (ValueError, "needs xs or a length", lambda: nw.scan(divmod, X)),
        (ValueError, "0 or more", lambda: nw.scan(divmod, X, length=-1)),
        (ValueError, "while fori_loop traces", lambda: loop(lambda c: c if c[0] > 0 else -c)),
        (ValueError, "same position", lambda: loop(lambda c: add_in_place(c) * 2)),
        (ValueError, "shares memory", lambda: loop(lambda c: add_in_place(X) + c)),
        (ValueError, "read-only", lambda: nw.scan(lambda c, x: (c, add_in_place(x)), 0, X)),
        (ValueError, "cannot draw", lambda: nw.cond(True, lambda: RNG.random(), lambda: 0.0)),
        (
            ValueError,
            "cannot draw",
            lambda: nw.while_loop(lambda c: c < 1, lambda c: c + RNG.random(), 0.0),
        ),
        (ValueError, "spawns", lambda: loop(lambda c: c + RNG.spawn(1)[0].random())),
        (ValueError, "generator of the host's", lambda: loop(lambda c: c + random.random())),
        (
            TypeError,
            "no gradient in reverse mode",
            lambda: nw.grad(lambda x: nw.while_loop(lambda c: c < 9, nw.exp, x))(1.0),
        ),
    ],
)
def test_bad_input_is_refused(error, message, work):
    with pytest.raises(error, match=message):
        work()
    assert X.tolist() == [1, 1, 1]


def test_side_effects_are_refused_and_undone(mode):
    count, log, numbers = 0, [], iter(range(9))

    def counting(c):
        nonlocal count
        count += 1
        return c

    def logging(c):
        log.append(c)
        return c

    cases = [(counting, "`count`"), (logging, "list"), (lambda c: c + next(numbers), "iterator")]
    for body, name in cases:
        with pytest.raises(ValueError, match=f"{name}.*, but it is traced only once"):
            (loop if name == "iterator" else mode(loop))(body)
    assert (count, log, next(numbers)) == (0, [], 0)
