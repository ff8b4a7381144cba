"""Seeded random nests of loops and branches agree with Python's own, under every transform."""

import random

import numweft as nw
import pytest
from support import assert_close, normal, put


class Python:
    """The reference, in which each turn is ordinary operations."""

    @staticmethod
    def scan(f, carry, xs, reverse):
        ys = [None] * len(xs)
        for t in reversed(range(len(xs))) if reverse else range(len(xs)):
            carry, ys[t] = f(carry, xs[t])
        return carry, nw.stack(ys)

    @staticmethod
    def fori_loop(lower, upper, body, carry):
        for i in range(lower, upper):
            carry = body(i, carry)
        return carry

    @staticmethod
    def while_loop(condition, body, carry):
        while condition(carry):
            carry = body(carry)
        return carry

    @staticmethod
    def cond(pred, if_true, if_false, *operands):
        return (if_true if pred else if_false)(*operands)


def overwritten(a, b):
    a = a.copy()
    a[1:] += nw.sin(b[:-1])
    return a


# From two vectors and a square matrix to a vector. All keep their values near 1.
FORMULAS = [
    lambda a, b, w: nw.tanh(a * b + 0.5),
    lambda a, b, w: nw.sin(a @ w) + b * 0.5,
    lambda a, b, w: (a[::-1] - b * w[1]) * 0.5,
    lambda a, b, w: nw.nn.softmax(a) + nw.cos(b) * w[:, 0],
    lambda a, b, w: nw.roll(a, 1) * 0.5 + nw.mean(b),
    lambda a, b, w: nw.stop_gradient(a) * nw.tanh(b),
    lambda a, b, w: overwritten(a, b),
    lambda a, b, w: b,
]


def random_function(rng, depth, kinds):
    """Like a formula, but it first takes where to find the loops."""
    formula = rng.choice(FORMULAS)
    if depth == 0:
        return lambda lib, a, b, w: formula(a, b, w)
    f, g = (random_function(rng, d, kinds) for d in (depth - 1, 0))
    reverse, lower = rng.random() < 0.5, rng.randrange(-1, 2)

    def scan(lib, a, b, w):
        def step(carry, x):
            return (f(lib, carry[1], x, w), carry[0]), g(lib, carry[0], b, w)

        last, ys = lib.scan(step, (a, b), nw.stack([a, w[0], b]), reverse=reverse)
        return formula(last[0], ys[0] - ys[2], w)

    def fori_loop(lib, a, b, w):
        def body(i, c):
            row = g(lib, c, w[i], w).copy()
            row[i] = b[i] * c[0]
            return f(lib, row, a, w)

        return lib.fori_loop(lower, 2, body, formula(a, b, w))

    def while_loop(lib, a, b, w):
        def body(state):
            return state[0] + 0.75, f(lib, state[1], b, w)

        return lib.while_loop(lambda state: state[0] < 1, body, (nw.tanh(a[0]), a))[1]

    def cond(lib, a, b, w):
        return lib.cond(a[0] > b[1] + 0.01, lambda c: f(lib, c, b, w), lambda c: g(lib, b, c, w), a)

    return rng.choice([scan, fori_loop, cond, while_loop][:kinds])


def check(found, expected):
    for x, y in zip(nw.tree.leaves(found), nw.tree.leaves(expected), strict=True):
        assert_close(x, y.numpy(), rtol=2e-3, atol=2e-4)


def each_item(f, in_axes):
    def batched(*args):
        pairs = list(zip(args, in_axes, strict=True))
        items = [f(*(x if axis is None else x[i] for x, axis in pairs)) for i in range(3)]
        return nw.tree.map(lambda *parts: nw.stack(parts), *items)

    return batched


@pytest.mark.parametrize("seed", range(40))
def test_random_loops_on_the_cpu(seed):
    check_program("cpu", seed, slice(None))


# Each new fused kernel takes a GPU's compiler a moment, so each program meets one transform.
@pytest.mark.parametrize("seed", range(12))
def test_random_loops_on_a_gpu(gpu, seed):
    check_program(gpu, seed, slice(seed // 2, seed // 2 + 1) if seed % 4 else slice(3, 4))


def check_program(device, seed, chosen):
    rng = random.Random(seed)
    has_while = seed % 4 == 0
    program = random_function(rng, rng.choice([1, 2, 2, 3]), 4 if has_while else 3)
    # The CPU has one way to run loops over a few elements, and another for more.
    n = rng.choice([3, 40])
    in_axes = rng.choice([(0, 0, 0), (0, None, None), (None, 0, None), (None, None, 0)])
    shapes = [(3, n), (3, n), (3, n, n)]
    batches = [put(normal(seed + i, *s) / n ** (i // 2 / 2), device) for i, s in enumerate(shapes)]
    args, tangents = [x[0] for x in batches], [x[1] for x in batches]
    mixed = [x[0] if axis is None else x for x, axis in zip(batches, in_axes, strict=True)]

    def transforms(lib, vmap):
        def f(*args):
            return program(lib, *args)

        def grad(f):
            return nw.grad(lambda *args: nw.sum(nw.sin(nw.tree.leaves(f(*args))[0])), (0, 1, 2))

        def jvp(f):
            return lambda *args: nw.jvp(f, args, tangents)

        cases = [(f, args), (jvp(f), args), (vmap(f, in_axes), mixed)]
        if has_while:
            return [*cases, (vmap(jvp(f), in_axes), mixed)]
        cases += [(grad(f), args), (grad(vmap(f, in_axes)), mixed)]
        nested = [(vmap(grad(f), in_axes), mixed), (jvp(grad(f)), args), (grad(grad(f)), args)]
        return [*cases, nested[seed % 3]]

    cases = list(zip(transforms(nw, nw.vmap), transforms(Python, each_item), strict=True))
    for (f, given), (reference, _) in cases[chosen]:
        expected = reference(*given)
        check(f(*given), expected)
        check(nw.compile(f, strict=True)(*given), expected)
