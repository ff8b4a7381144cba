"""Lists, numbers and NumPy's arrays serve as operands, and arrays without dimensions as numbers."""

# ruff: noqa: RUF005
import numweft as nw
import pytest
from support import assert_close, assert_same, normal, put, whole

import numpy as np

CALLS = {
    "add": lambda m, x, other: m.add(other, x),
    "operator": lambda m, x, other: x - other,
    "reflected": lambda m, x, other: other - x,
    "comparison": lambda m, x, other: other < x,
    "equality": lambda m, x, other: x == other,
    "matmul": lambda m, x, other: x @ other,
    "reflected matmul": lambda m, x, other: other @ x,
    "where": lambda m, x, other: m.where(x > 0, other, 2.0 * x),
    "clip": lambda m, x, other: x.clip(other),
    "concat": lambda m, x, other: m.concat([other, x]),
    "stack": lambda m, x, other: m.stack((other, x), 1),
    "einsum": lambda m, x, other: m.einsum("ij,jk", other, x),
    "tensordot": lambda m, x, other: m.tensordot(other, x, 1),
    "kron": lambda m, x, other: m.kron(other, x),
    "diff": lambda m, x, other: m.diff(x, prepend=other),
    "cross": lambda m, x, other: m.linalg.cross(other, x),
}


@pytest.mark.parametrize("name", CALLS)
def test_an_operand_goes_to_the_device_of_the_array(name, device):
    a, b = whole(0, 3, 3), whole(1, 3, 3)
    for other in [b, b.tolist(), [b[0], tuple(b[1].tolist()), put(b[2], device)]]:
        result = CALLS[name](nw, put(a, device), other)
        assert result.device == device
        assert_same(result, CALLS[name](np, a, b))


def test_without_an_array_they_are_as_asarray_makes_them():
    assert_same(nw.sum([[1, 2], [3, 4]], 0), np.array([4, 6]))
    assert_same(nw.sqrt(4.0), np.float32(2))
    assert_same(nw.add(2, np.float64(0.1)), np.float64(2.1))
    assert_same(nw.where(True, 1, 2), np.int64(1))
    assert_same(nw.concat([[1], range(2)]), np.array([1, 0, 1]))
    assert nw.isclose(1.0, 1 + 1e-9, rtol=1e-10, atol=0).item() is False


def test_no_digits_are_lost():
    tenth = np.array([0.1])
    assert_same(nw.zeros(1) + tenth, tenth)
    assert_same(nw.zeros(1, "float64") + [0.1], tenth)
    assert_same(nw.zeros(1, "float64") + [0.1j], 1j * tenth)
    assert_same(nw.add([0.1], np.zeros(1)), tenth)
    assert_same(nw.concat([[0.1], nw.zeros(0, "float64")]), tenth)
    assert_same(nw.sum([0.1], dtype="float64"), tenth[0])
    assert_same(nw.zeros(1, "float64").clip([0.1]), tenth)
    assert_same(nw.zeros(1, "float16") + [70000.0], np.float32([70000]))


def test_a_device_without_float64_refuses_it(device):
    x, tenth = nw.zeros(1, device=device), np.array([0.1])
    for work in [lambda: x + tenth, lambda: tenth + x]:
        if nw.holds_dtype(device, "float64"):
            assert_same(work(), tenth)
        else:
            with pytest.raises(TypeError, match="has no float64"):
                work()


def test_a_gradient_reaches_arrays_in_a_list_and_ignores_later_writes(device):
    weights = np.float32([2, 3])
    x = nw.ones(2, device=device)
    x.requires_grad = True
    loss = nw.sum(x * weights) + nw.sum([x[0], 4.0])
    weights[:] = 0
    loss.backward()
    assert_same(x.grad, np.float32([3, 3]))


def test_nothing_is_written_to_a_converted_copy():
    x = nw.ones(2)
    for target in [[0.0, 0.0], np.zeros(2, np.float32)]:
        for work in [
            lambda t: nw.add(x, x, out=t),
            lambda t: nw.sum(x[None], 0, out=t),
            lambda t: nw.matmul(nw.eye(2), x, out=t),
            lambda t: nw.copyto(t, x),
            lambda t: nw.put_along_axis(t, [0], 1.0, 0),
            lambda t: nw.add.at(t, [0], 1.0),
            lambda t: nw.nn.batch_norm(nw.ones((3, 2)), t, t, training=True),
        ]:
            with pytest.raises(TypeError, match="a Tensor to write to"):
                work(target)


@pytest.mark.parametrize("bad", ["1", b"1", {1: 2}, [1, "2"], np.ma.ones(1), np.array(["a"])])
def test_what_holds_no_numbers_is_refused(bad):
    with pytest.raises(TypeError, match="add: "):
        nw.add(nw.ones(1), bad)


def test_an_array_without_dimensions_is_a_number(device):
    half, two, five = put(np.float32(0.5), device), put(2, device), put(5, device)
    for made, expected in [
        (nw.full((2, two), half), np.full((2, 2), 0.5, np.float32)),
        (nw.full((2, 2), put([1, 2], device), "int8"), np.int8([[1, 2], [1, 2]])),
        (nw.full_like(nw.ones(2, "int32", device=device), five), np.int32([5, 5])),
        (nw.arange(five), np.arange(5)),
        (nw.arange(half, five, two), np.float32([0.5, 2.5, 4.5])),
        (nw.linspace(half, 2.5, five), np.linspace(0.5, 2.5, 5, dtype=np.float32)),
        (nw.linspace(0, two, 4, False), np.float32([0, 0.5, 1, 1.5])),
        (nw.linspace([0, 2], two, 3), np.float32([[0, 2], [1, 2], [2, 2]])),
        (nw.pad(half[None], 1, constant_values=two), np.float32([2, 0.5, 2])),
        (nw.split(nw.arange(4, device=device), two)[1], np.array([2, 3])),
        (nw.var(put([1.0, 3.0], device), ddof=np.array(1)), np.float32(2)),
    ]:
        assert made.device == device
        assert_same(made, expected)


def test_such_a_number_is_differentiated_or_refused(device):
    x = put(np.float32(0.5), device)
    for function, slope in [
        (lambda v: nw.full((2, 3), v), 6),
        (lambda v: nw.linspace(v, 3, 5), 2.5),
        (lambda v: nw.linspace(1, v, 4, endpoint=False), 1.5),
        (lambda v: nw.arange(v, 3), 3),
        (lambda v: nw.arange(0, 1.9, v), 6),
    ]:
        assert_close(nw.grad(lambda v, f=function: f(v).sum())(x), slope)
    with pytest.raises(TypeError, match="being differentiated"):
        nw.grad(lambda v: nw.pad(v[None], 1, constant_values=v).sum())(x)
    ends = normal(0, 3)
    lines = nw.compile(nw.vmap(lambda v: nw.linspace(v, 1, 4)))(put(ends, device))
    assert_close(lines, np.linspace(ends, 1, 4).T, atol=1e-6)
