"""The work and the memory of backward passes through views, writes and checkpoints."""

import numweft as nw
import pytest
from support import assert_close, assert_same, kernels, normal, peak_bytes, put

import numpy as np


def reads_rows(x):
    return sum(nw.sum(row**2) for row in nw.unstack(x))


def writes_rows(x):
    y = nw.zeros_like(x)
    for i in range(len(x)):
        y[i] += x[i] ** 2
    return nw.sum(y)


@pytest.mark.parametrize("f", [reads_rows, writes_rows])
@pytest.mark.parametrize("batched", [False, True])
def test_the_gradient_of_a_loop_over_rows_is_linear(device, f, batched):
    def bytes_moved(rows):
        a = normal(0, *[2] * batched, rows, 50)
        x, gradient = put(a, device), nw.vmap(nw.grad(f)) if batched else nw.grad(f)
        assert_close(gradient(x), 2 * a)
        return sum(row.bytes for row in kernels(lambda: gradient(x)))

    assert bytes_moved(64) < 4.5 * bytes_moved(16)


def test_adding_in_place_leaves_alone_what_others_hold(device):
    x, seed, seen = nw.ones(3, device=device), nw.ones(3, device=device), []

    def f(x):
        first = x[:1] * 5
        y = x + 0
        y.register_hook(seen.append)
        return y + y + first

    assert nw.vjp(f, x)[1](seed)[0].tolist() == [17, 2, 2]
    assert (seed.tolist(), seen[0].tolist()) == ([1, 1, 1], [2, 2, 2])


def with_boundary(u, c):
    u = u + c * nw.roll(u, 1)
    u[0] = 0
    return u


def into_zeros(u, c):
    new = nw.zeros_like(u)
    new[1:-1, 1:] = (c * nw.sin(u))[1:-1, 1:]
    return new


def padded(u, c):
    return c * nw.sin(nw.pad(u, 1, constant_values=2))[2:, :-2]


def accumulated(u, c):
    u = nw.sin(u)
    u += c * nw.cos(c)
    return u


@pytest.mark.parametrize("step", [with_boundary, into_zeros, padded, accumulated])
def test_writes_do_not_defeat_a_checkpoint(device, step):
    c = put(1 + normal(0, 96, 128) / 8, device) / 2

    def block(u, c):
        for _ in range(10):
            u = step(u, c)
        return u

    def gradient_with(block):
        def cost(c):
            u = nw.ones_like(c)
            for _ in range(10):
                u = block(u, c)
            return nw.sum(u)

        return nw.grad(cost)(c)

    assert peak_bytes(lambda: gradient_with(nw.checkpoint(block)), device) < 50 * c.nbytes
    assert_same(gradient_with(nw.checkpoint(block)), gradient_with(block).numpy())


def test_a_checkpoint_does_not_copy_an_array_for_each_row(device):
    x = put(normal(0, 64, 256), device)

    def tabulate(x):
        table = nw.zeros_like(x)
        for i in range(len(x)):
            nw.checkpoint(lambda i=i: table.__setitem__(i, nw.sin(x[i])))()
        return nw.sum(table)

    @nw.checkpoint
    def recurrence(x):
        y = x.copy()
        for i in range(1, len(x)):
            y[i] = nw.sin(y[i - 1])
        return nw.sum(y)

    for f in [tabulate, recurrence]:
        assert peak_bytes(lambda f=f: nw.grad(f)(x), device) < 8 * x.nbytes


@pytest.mark.parametrize("seed", range(12))
def test_a_checkpoint_repeats_writes_through_any_view(device, seed):
    rng = np.random.default_rng(seed)
    ends = [slice(None), slice(1, None), slice(None, -1), slice(None, None, -1), slice(-2, 0, -1)]
    choices = [*ends, *ends, slice(None, None, 2), 1]
    places = [tuple(choices[i] for i in rng.integers(len(choices), size=3)) for _ in range(3)]
    background = put(normal(seed, 5, 7, 9), device)

    def f(x):
        y, scratch = background.copy(), nw.ones((), device=device)
        for place in places:
            y[place] = nw.sin(x)[place]
            y[0, 0] = scratch
            scratch += 1
        y.mT[1:] += x.mT[:-1]
        return nw.sum(nw.sin(y) * x)

    x = put(normal(seed + 1, 5, 7, 9), device)
    pair = nw.stack([x, -x])
    transforms = [
        lambda f: nw.grad(f)(x),
        lambda f: nw.compile(nw.grad(f))(x),
        lambda f: nw.hvp(f, x, background),
        lambda f: nw.grad(lambda x: nw.sum(nw.grad(f)(x) ** 2))(x),
        lambda f: nw.vmap(nw.grad(f))(pair),
        lambda f: nw.grad(lambda pair: nw.sum(nw.vmap(f)(pair)))(pair),
    ]
    for transform in transforms[: None if device == "cpu" else 1]:
        assert_close(transform(nw.checkpoint(f)), transform(f).numpy(), atol=1e-5)
