"""`strict`, `traces` and `explain`."""

import random

import numweft as nw
import pytest


def test_explain_lists_the_kernels_and_runs_none(device):
    @nw.compile
    def f(x, total):
        total += 1
        return nw.exp(x) * 2

    x, total = nw.ones((2, 3), device=device), nw.zeros(5, device=device)
    assert f.traces == 0
    lines = f.explain(x, total).splitlines()
    assert lines[0] == f"Kernels: {len(lines) - 2}"
    assert any("exp" in line and "float32 (2, 3)" in line for line in lines)
    assert lines[-1] == "Traces: 1, the last because it was the first call."
    assert total.tolist() == [0] * 5
    f(x, total)
    assert (f.traces, total.tolist()) == (1, [1] * 5)


def test_explain_names_what_caused_the_last_trace():
    class Model:
        mode = "train"

    model, depth = Model(), 1

    @nw.compile
    def f(x, axis=0):
        return nw.sum(x * (depth if model.mode == "train" else 0), axis=axis)

    def cause(*args, **kwargs):
        f(*args, **kwargs)
        return f.explain(*args, **kwargs).partition("because ")[2]

    cause(nw.ones(2), 0)
    assert (
        cause(nw.ones(3), 0) == "array 0 has shape (3,), and in the plan before it has shape (2,)."
    )
    assert cause(nw.ones(3, dtype="int8"), 0).startswith("array 0 is int8")
    assert cause(nw.ones(3), -1) == "argument 1 changed from 0 to -1."
    Model.mode = "eval"
    assert cause(nw.ones(3), -1) == "`mode` changed from 'train' to 'eval'."
    depth = 2
    assert cause(nw.ones(3), -1) == "`depth` changed from 1 to 2."
    assert f.traces == 6


def add(x, y):
    x += y
    return nw.sum(x)


@pytest.mark.parametrize(
    ("f", "call", "reason"),
    [
        (nw.sum, lambda f, x: nw.grad(f)(x), "being differentiated"),
        (nw.sum, lambda f, x: nw.vmap(f)(x), "under vmap"),
        (add, lambda f, x: f(x[1:], x[:-1]), "shares memory"),
        (lambda x: x * random.random(), lambda f, x: f(x), "generator of the host's"),
    ],
)
def test_strict_raises_where_there_is_no_plan(f, call, reason):
    x = nw.ones(3)
    strict = nw.compile(f, strict=True)
    for _ in range(2):
        with pytest.raises(ValueError, match=f"compile: the function .*{reason}.*strict"):
            call(strict, x)
    assert x.tolist() == [1, 1, 1]
    assert isinstance(call(nw.compile(f), x), nw.Tensor)


def test_explain_says_why_there_is_no_plan():
    x = nw.ones(3)
    assert nw.compile(add).explain(x[1:], x[:-1]).startswith("No plan: the function writes to")


def test_a_strict_function_joins_an_outer_trace():
    inner = nw.compile(nw.square, strict=True)
    assert nw.compile(lambda x: inner(x) + 1)(nw.asarray(2)).item() == 5
    assert inner.traces == 0
