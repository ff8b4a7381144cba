"""Float arguments as run-time values, and assignments through a mask."""

import copy
import json
import math

import numweft as nw
import pytest
from support import assert_close, assert_same, normal, put

import numpy as np

VALUES = [0.5, 0.1, -3.25, 0.0, 1e-3]


def in_place(x, rate):
    x -= rate * (1 - rate / 3) ** 2 * x
    return x


ARITHMETIC = {
    # A driver may fuse a product with a sum, so these two meet in a maximum.
    "product": lambda x, a: nw.maximum(a * x, x / (1 + a * a)),
    "in place": in_place,
    "functions": lambda x, a: nw.subtract(-a, x),
    "is a float": lambda x, a: x * a if isinstance(a, float) else x,
    "loop": lambda x, a: nw.fori_loop(0, 3, lambda i, y: y * a + 1, x),
}
CHOICES = {
    "bounds": lambda x, a: nw.clip(nw.maximum(x, -abs(a)), None, abs(a)),
    "threshold": lambda x, a: nw.where(x > a, a, x),
}
LOOKS = {
    "branch": lambda x, a: x + 1 if a > 0.2 else x * a,
    "math": lambda x, a: x * math.exp(a),
    "numpy": lambda x, a: x * float(np.cos(a) + np.asarray([a, 1.0]).sum()),
    "option": lambda x, a: nw.nn.leaky_relu(x, a),
    "array": lambda x, a: x + nw.asarray(a, device=x.device) + nw.full_like(x, a),
    "type": lambda x, a: x * a if type(a) is float else x,
    "text": lambda x, a: x * len(f"{a}") + len(json.dumps(a)) + len(str(copy.deepcopy(a))),
    "key": lambda x, a: x * {0.5: 2}.get(a, 3),
    "integers": lambda x, a: nw.astype(x, nw.int32) * a,
    "power": lambda x, a: abs(x) ** abs(a),
}


def check_floats(f, device, dtype="float32", values=VALUES):
    compiled, a = nw.compile(f, strict=True), normal(0, 50, dtype=dtype)
    for value in values * 2:
        assert_same(compiled(put(a, device), value), np.asarray(f(put(a, device), value)))
    return compiled.traces


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("name", ARITHMETIC)
def test_arithmetic_on_a_float_is_traced_once(device, dtype, name):
    assert check_floats(ARITHMETIC[name], device, dtype) == 1


@pytest.mark.parametrize("name", CHOICES)
def test_a_float_may_be_a_bound(device, name):
    assert check_floats(CHOICES[name], device) == 1


@pytest.mark.parametrize("name", LOOKS)
def test_a_float_that_is_looked_at_has_a_plan_for_each_value(name):
    assert len(VALUES) <= check_floats(LOOKS[name], "cpu") <= len(VALUES) + 1


def test_floats_beyond_the_dtype_compare_as_plainly():
    x = nw.asarray([0.0, math.inf, 1.0])
    compiled = nw.compile(lambda x, a: x >= a)
    for a in (0.5, 1e-60, 1e60, 0.5):
        assert compiled(x, a).tolist() == [a <= 0, True, a <= 1]


def test_only_the_float_that_is_looked_at_is_specialised_on():
    compiled = nw.compile(lambda x, rate, *, limit: (x * rate * round(limit), rate * 2))
    for rate, limit in [(1.0, 2.0), (3.0, 2.0), (5.0, 4.0), (7.0, 2.0)]:
        y, doubled = compiled(nw.ones(()), rate, limit=limit)
        assert (y.item(), doubled, type(doubled)) == (rate * limit, rate * 2, float)
    assert compiled.traces == 2


def test_an_error_of_arithmetic_comes_before_any_work():
    def step(x, a):
        x += 1
        x *= 1 / a

    compiled, x = nw.compile(step), nw.ones(())
    compiled(x, 2.0)
    with pytest.raises(ZeroDivisionError):
        compiled(x, 0.0)
    assert x.item() == 1


def named_mask(xp, a, b):
    positive = a > 0
    a[positive] = xp.log(a[positive]) * b[positive] + 1


def repeated_mask(xp, a, b):
    a[a < 0] = -(xp.clip(a[a < 0], -1, None) ** 2)


def augmented(xp, a, b):
    a[b > 0] *= 2
    a[b < 0] -= xp.where(b[b < 0] < -1, 1, a[b < 0])


def rows(xp, a, b):
    a[b[:, 0] > 0] = a[b[:, 0] > 0] * b[0] - b.sum()


def one_value(xp, a, b):
    a[a > 0] = b.max()


def taken_earlier(xp, a, b):
    mask = a > 0
    old = a[mask]
    a += 1
    a[mask] = old


@pytest.mark.parametrize(
    "f", [named_mask, repeated_mask, augmented, rows, one_value, taken_earlier]
)
def test_an_assignment_through_a_mask_compiles(device, f):
    a, b = normal(0, 9, 7), normal(1, 9, 7)
    x = put(a, device)
    nw.compile(lambda *arrays: f(nw, *arrays), strict=True)(x, put(b, device))
    f(np, a, b)
    assert_close(x, a, atol=1e-5)


def test_elements_outside_the_mask_reach_no_gradient():
    def loss(a, w):
        a = a.copy()
        a[a > 0] = w * nw.sqrt(a[a > 0])
        return a.sum()

    of_a, of_w = nw.compile(nw.grad(loss, (0, 1)))(nw.asarray([-1.0, 0, 4]), nw.asarray(3.0))
    assert (of_a.tolist(), of_w.item()) == ([1, 1, 0.75], 2)


def changed_mask(a):
    mask = a > 0
    picked = a[mask]
    mask[0] = False
    a[mask] = picked


def changed_values(a):
    picked = a[a > 0]
    a -= 1
    a[a > 0] = picked


@pytest.mark.parametrize(
    "f",
    [
        lambda a: a[a > 0],
        lambda a: a[a > 0].sum(),
        lambda a: nw.mean(a[a > 0]),
        lambda a: a * len(a[a > 0]),
        lambda a: a[a > 0].shape,
        lambda a: a.__setitem__(a > 0, a[a > 1]),
        lambda a: a.__setitem__(a > 0, a[a > 0] + a),
        lambda a: a.__setitem__(a > 0, a[a > 0][::-1]),
        lambda a: a.__setitem__(..., a[a > 0]),
        changed_mask,
        changed_values,
    ],
)
def test_other_uses_of_a_mask_are_refused(f):
    with pytest.raises(ValueError, match="indexing with a mask"):
        nw.compile(f)(nw.ones(4))
