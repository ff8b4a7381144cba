"""`compiled(x).backward()`, against PyTorch and against the plain function."""

import numweft as nw
import pytest
import torch
from support import assert_close, kernels, normal, put

import numpy as np


def parameter(a, device="cpu"):
    x = put(a, device)
    x.requires_grad = True
    return x


def network(xp, x, w, b):
    h = xp.tanh(x @ w + b)
    return (h * xp.exp(-h) + xp.sin(x @ w)).T, xp.argmax(h)


def test_both_passes_are_replayed(device):
    arrays = [normal(0, 5, 4), normal(1, 4, 3), normal(2, 3)]
    w, b = (parameter(a, device) for a in arrays[1:])
    compiled = nw.compile(lambda x: network(nw, x, w, b), strict=True)
    theirs = [torch.tensor(a, requires_grad=True) for a in arrays]
    for turn in range(3):
        x = parameter(arrays[0] + turn, device)
        y, place = compiled(x * 2)
        (y * y).sum().backward()
        theirs[0].grad = None
        expected, _ = network(torch, (theirs[0] + turn) * 2, *theirs[1:])
        (expected * expected).sum().backward()
        assert not place.requires_grad
        assert_close(y, expected.detach().numpy(), atol=1e-5)
        for ours, reference in zip((x, w, b), theirs, strict=True):
            assert_close(ours.grad, reference.grad.numpy(), rtol=1e-4, atol=1e-4)
    assert compiled.traces == 1


def test_the_backward_pass_is_fused():
    x = parameter(normal(0, 100))
    y = nw.compile(lambda x: nw.sum(nw.exp(nw.sin(x) * 2) * x), strict=True)(x)
    # The seed, and the pass.
    assert sum(row.calls for row in kernels(y.backward)) == 2


def test_an_unused_result_adds_nothing():
    x, w = parameter(np.zeros(2, np.float32)), parameter(np.ones(2, np.float32))
    used, _ = nw.compile(lambda x: (nw.sum(x * 3), nw.sqrt(x) * w), strict=True)(x)
    used.backward()
    assert x.grad.tolist() == [3, 3]
    assert w.grad is None


def test_two_calls_keep_their_own_values():
    compiled = nw.compile(lambda x: nw.exp(x @ x).sum(), strict=True)
    a, b = parameter(normal(0, 3, 3)), parameter(normal(1, 3, 3))
    total = compiled(a) * compiled(b)
    total.backward(retain_graph=True)
    total.backward()
    expected = nw.grad(lambda a: 2 * nw.exp(a @ a).sum() * nw.exp(b @ b).sum())(nw.stop_gradient(a))
    assert_close(a.grad, np.asarray(nw.stop_gradient(expected)), rtol=1e-4)
    with pytest.raises(ValueError, match="released"):
        total.backward()


def test_a_saved_array_that_has_changed_is_refused():
    w, x = parameter(normal(0, 3)), nw.ones(3)
    y = nw.compile(lambda x: nw.sum(w * x), strict=True)(x)
    x += 1
    with pytest.raises(ValueError, match="overwritten"):
        y.backward()


def test_dropout_has_one_mask_in_both_passes(device):
    generator = nw.random.default_rng(0, device=device)
    compiled = nw.compile(lambda x: nw.nn.dropout(x, 0.5, generator), strict=True)
    for _ in range(2):
        x = parameter(np.ones(200, np.float32), device)
        y = compiled(x)
        y.sum().backward()
        assert x.grad.tolist() == y.tolist()


def descends(w, log):
    nw.sum(w * w).backward()
    with nw.no_grad():
        w -= 0.25 * w.grad
    return w * 1


def hooks(w, log):
    y = w * 2
    y.register_hook(lambda gradient: gradient * 3)
    return y * y


def writes_outside(w, log):
    log[...] = w * 3
    return log * 1


def clears(w, log):
    w.grad = None
    return w * 2


@pytest.mark.parametrize(
    "f",
    [descends, hooks, writes_outside, clears, lambda w, log: w[1:], lambda w, log: w * w[0].item()],
)
@pytest.mark.parametrize("is_captured", [False, True])
def test_what_a_plan_cannot_do_is_done_plainly(f, is_captured):
    def outcome(wrap):
        w, log = parameter(np.asarray([1, 2], np.float32)), nw.zeros(2)
        g = wrap(lambda: f(w, log)) if is_captured else wrap(lambda w: f(w, log))
        found = []
        for _ in range(2):
            y = g() if is_captured else g(w)
            (y.sum() + log.sum()).backward()
            found += [y.tolist(), w.tolist(), w.grad.tolist()]
        return found

    if is_captured and "item" in f.__code__.co_names:
        with pytest.raises(ValueError, match="needs an array's values"):
            outcome(nw.compile)
    else:
        assert outcome(nw.compile) == outcome(lambda g: g)
