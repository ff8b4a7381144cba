"""`requires_grad`, `backward` and hooks."""

import asyncio
import copy

import numweft as nw
import pytest
from support import peak_bytes

import numpy as np


def parameter(values, device="cpu"):
    x = nw.asarray(values, dtype=nw.float32, device=device)
    x.requires_grad = True
    return x


def test_gradients_add_up_until_they_are_cleared(device):
    x = parameter([1, 2], device)
    assert x.grad is None
    nw.sum(x * x).backward()
    (3 * x).backward(nw.ones_like(x))
    assert x.grad.tolist() == [5, 7]
    assert not x.grad.requires_grad
    x.grad = None
    nw.sum(x[1:]).backward()
    assert x.grad.tolist() == [0, 1]


def test_descent_writes_under_no_grad(device):
    x = parameter([8, -8], device)
    for _ in range(3):
        nw.sum(x * x).backward()
        with pytest.raises(ValueError, match="write under no_grad"):
            x -= x.grad
        with nw.no_grad():
            assert not (x + 1).requires_grad
            x -= x.grad / 4
        x.grad = None
    assert x.tolist() == [1, -1]
    assert x.requires_grad


def test_backward_goes_through_grad(device):
    w = parameter([3], device)
    slope = nw.grad(lambda x: nw.sum(w * w * x))(nw.ones(1, device=device))
    nw.sum(slope).backward()
    assert w.grad.tolist() == [6]


def test_a_second_pass_needs_retain_graph(device):
    x = parameter([1, 2], device)
    y = nw.sum(x * x)
    y.backward(retain_graph=True)
    y.backward()
    with pytest.raises(ValueError, match="retain_graph"):
        y.backward()
    assert x.grad.tolist() == [4, 8]


def test_hooks_fire_as_each_gradient_is_whole(device):
    first, second = parameter([2], device), parameter([3], device)
    hidden = first * first
    seen = []
    first.register_hook(lambda gradient: seen.append(("first", gradient.item())))
    second.register_hook(lambda gradient: seen.append(("second", gradient.item())))
    hidden.register_hook(lambda gradient: 10 * gradient)
    hidden.register_hook(lambda gradient: 0 * gradient).remove()
    nw.sum(hidden * second + second).backward()
    assert seen == [("second", 5), ("first", 120)]
    assert first.grad.tolist() == [120]


def test_saved_arrays_are_released_as_the_pass_goes(device):
    x = parameter(np.ones(1 << 16), device)
    y = x
    for _ in range(32):
        y = nw.sin(y)
    loss = nw.sum(y)
    before = nw.memory_stats(device).allocated_bytes
    at_the_end = []
    x.register_hook(lambda _: at_the_end.append(nw.memory_stats(device).allocated_bytes))
    assert peak_bytes(loss.backward, device) <= 3 * x.nbytes
    assert at_the_end[0] <= before - 28 * x.nbytes


@pytest.mark.parametrize(
    "write",
    [
        lambda y: y.__imul__(2),
        lambda y: y[:1].__iadd__(1),
        lambda y: y.__setitem__([0], 5),
        lambda y: nw.copyto(nw.stop_gradient(y), nw.zeros_like(y)),
        nw.no_grad()(lambda y: y.__imul__(2)),
        nw.no_grad()(nw.compile(lambda y: y.__imul__(2))),
    ],
)
def test_a_write_to_a_saved_array_is_right_or_an_error(device, write):
    x = parameter([1, 2], device)
    y = x + 1
    loss = nw.sum(y * y)
    write(y)
    with pytest.raises(ValueError, match="overwritten"):
        loss.backward()
    assert x.grad is None


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nw.ones(()).backward(), ValueError, "not computed from one with requires_grad"),
        (lambda: (2 * parameter([1, 2])).backward(), ValueError, "needs its gradient"),
        (lambda: setattr(nw.arange(2), "requires_grad", True), TypeError, "only floating"),
        (lambda: setattr(-parameter(1), "requires_grad", False), ValueError, "stop_gradient"),
        (lambda: setattr(parameter([1]), "grad", nw.ones(2)), ValueError, "does not fit"),
        (lambda: nw.ones(2).register_hook(print), ValueError, "no gradient is being recorded"),
        (lambda: nw.grad(lambda x: x.backward())(1.0), ValueError, "cannot run inside grad"),
    ],
)
def test_misuse_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_is_a_parameter_or_is_differentiated(device, duplicate):
    w = parameter([1.0, 2.0], device)
    other = duplicate(w)
    nw.sum(other * 3).backward()
    assert (w.grad, other.grad.tolist()) == (None, [3, 3])
    assert nw.grad(lambda x: nw.sum(duplicate(x) * x))(nw.ones(2, device=device)).tolist() == [2, 2]


def test_no_grad_covers_each_step_of_a_generator_and_nothing_between():
    w, seen = parameter([1]), []

    @nw.no_grad()
    def steps():
        try:
            given = yield (w * 2).requires_grad
            yield given, (w * 2).requires_grad
        except KeyError:
            yield "caught", (w * 2).requires_grad
        finally:
            seen.append((w * 2).requires_grad)
        return "result"

    items = steps()
    assert next(items) is False
    assert (w * 2).requires_grad
    assert items.send(7) == (7, False)
    assert items.throw(KeyError()) == ("caught", False)
    with pytest.raises(StopIteration, match="result"):
        next(items)
    abandoned = steps()
    next(abandoned)
    abandoned.close()
    assert seen == [False, False]
    assert (w * 2).requires_grad


def test_no_grad_covers_a_coroutine_and_not_the_tasks_beside_it():
    w, closed = parameter([1]), []

    async def records():
        await asyncio.sleep(0)
        return (w * 2).requires_grad

    @nw.no_grad()
    async def stream():
        try:
            while True:
                yield await records()
        finally:
            closed.append(await records())

    async def consume():
        items = stream()
        found = [await anext(items), await records(), await anext(items)]
        await items.aclose()
        return found

    async def together():
        return await asyncio.gather(nw.no_grad()(records)(), records(), consume())

    assert asyncio.run(together()) == [False, True, [False, True, False]]
    assert closed == [False]
