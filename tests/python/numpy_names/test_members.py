"""The members of NumPy's arrays, and NumPy's keywords of the standard's functions."""

import numweft as nw
import pytest
from support import assert_close, assert_same, normal, numpy_dtype, put, whole

import numpy as np

EXPRESSIONS = """
x.T; x[0, 0].T; x.transpose(None); x.real; x.imag; z.real; z.imag; z.T[::-1].imag; z.conj()
x.ravel(); x.T.ravel(); x.ravel("F"); x.flatten("F"); x.reshape(6, 4, order="F"); x.copy("F")
m.reshape(x, (4, -1), "F"); x.view("i4"); x.view("u1"); x[:, 1:].view("int16"); z.view("f4")
x.view("complex64"); (x > 0).view("u1"); x.flat[5:9]; x.flat[[1, 20]]; x.take([2, 0], 1)
x.repeat(2, 0); x.argsort(1, kind="stable"); m.sort(x, None); x.nonzero()[2]; m.where(x > 0)[1]
x.cumsum(1); x[0].dot(x[1].T); x.diagonal(); x.trace(); x.compress([True, False, True], 1)
x.sum(1, None, None, True); x.var(1, ddof=1); m.std(x, 0, None, None, 1); x.max(0, None, True)
x.astype("i4").mean(0, "f4"); m.diff(x, 2, 1); m.diff(x, prepend=m.asarray(0, "f4").tolist())
m.round(x / 7, 2); (x * 25).round(-1); (x * 25).astype("i1").round(-1); m.round(z / 7, 1)
m.round(x.astype("i4"), 2); divmod(x, 2)[0]; divmod(7, abs(x) + 1)[1]; m.zeros_like(x, shape=2)
m.add(x.astype("i1") * 40, 100, dtype="i4"); m.divide(1, x, m.ones_like(x), where=x != 0)
m.add.reduce(x); m.add.reduce(x, (0, 2), initial=3); m.maximum.reduce(x[:0], initial=1)
m.multiply.reduce(x, 1, keepdims=True); m.subtract.reduce(x, -1); m.logical_xor.reduce(x, None)
m.bitwise_and.reduce(x.astype("i4"), 1); m.bitwise_and.reduce(x[:0].astype("u1"))
m.hypot.reduce(x, (0, 1), keepdims=True); m.add.accumulate(x, 2); m.maximum.accumulate(x, 1)
x.sum(1, where=x > 0, initial=2); z.prod(1, where=[True, False, True, True]); x.any(where=x > 99)
x.max(0, where=x < 0, initial=-2); x[:0].min(0, initial=1); x.min(initial=-99)
x.mean((0, 2), where=x > 0, keepdims=True); x.astype("f2").mean(where=x < 0); x.all(1, where=x > 0)
m.add.reduceat(x, [0, 3, 1, 1], 2); m.maximum.reduceat(x.ravel(), [2, 9]); (x > 0).sum(where=x < 3)
x.var(1, where=x > -3); z.std(ddof=1, where=z.real > -3); m.nanprod(x, 1, initial=2, where=x > 0)
m.nansum(m.where(x < -2, m.nan, x), 1, initial=1, where=x < 2); m.nanmean(x, where=x > 0)
m.nanmin(m.where(x > 2, m.nan, x), 0, initial=1, where=x > 0); m.nanmax(x[:0], initial=1)
m.nanvar(m.where(x > 2, m.nan, x), where=x > -2); m.nanstd(x, (0, 2), ddof=1, where=x > -3)
m.where(x > 2, m.nan, x).var(2, where=x > -9); m.vecdot(z, z[::-1])
m.vecdot(z.T, z.T[::-1], axis=0)
m.roll(x, x.argmax(), 2); m.roll(x, -x.argmin()); m.roll(x[:0], x.argmax(), 0)
m.packbits(x.astype("i1")); m.packbits(x.astype("i1").ravel()[1:17]); m.packbits((x > 0).ravel())
m.subtract.reduceat(x, [0, 2], 1); m.add.reduceat(x > 0, [0]); m.add.reduceat(x, [1, 2], 2)
m.multiply.reduceat(x, [0, 1, 3], -1); m.minimum.reduceat(x, [1], 1)
m.maximum.reduceat(x > 1, [0, 1])
m.minimum.accumulate(x.ravel()); m.subtract.accumulate(x, 1); m.subtract.outer(x[0], x[1, 0])
""".replace("\n", ";").split(";")[1:-1]


@pytest.mark.parametrize("expression", [text.strip() for text in EXPRESSIONS])
def test_expression(expression, device):
    x, z = whole(0, 2, 3, 4), whole(1, 2, 4, dtype="complex64")
    expected = eval(expression, {"m": np, "x": x, "z": z})
    actual = eval(expression, {"m": nw, "x": put(x, device), "z": put(z, device)})
    assert actual.device == device
    if "prepend" not in expression:
        assert actual.dtype == expected.dtype
    assert_close(actual, expected, rtol=1e-6)


STATEMENTS = [
    "x.fill(3)",
    "x.T.sort()",
    "x.put([1, 7], [8, 9])",
    "x.flat[::5] = [7, 8]",
    "x.T.flat[3] = 9",
    "x.flat = 2",
    "x.real[0] = 5",
    "z.real *= 2",
    "z.imag[1] = 7",
    "z.imag = x[0]",
    "x.view('i4')[0] = 0",
    "m.multiply(x, x, x)",
    "m.negative(x, out=x, where=x > 0)",
    "x.sum(0, out=x[0])",
    "m.add.at(x, ([0, 0, 2], [1, 1, -1]), [1, 2, 3])",
    "m.subtract.at(x.T, [0, 0], x[:, 1].copy())",
    "m.maximum.at(x, x < 0, -1)",
    "m.multiply.at(x, (slice(None), [1, 1]), 2)",
    "m.negative.at(x, [0, 1, 0])",
    "m.copysign.at(x, [0, 2, 0], [[1], [1], [-1]])",
]


@pytest.mark.parametrize("statement", STATEMENTS)
def test_statement(statement, device):
    x, z = whole(0, 3, 4), whole(1, 2, 4, dtype="complex64")
    ours = {"m": nw, "x": put(x, device), "z": put(z, device)}
    exec(statement, ours)
    exec(statement, {"m": np, "x": x, "z": z})
    assert_same(ours["x"], x)
    assert_same(ours["z"], z)


def test_members_that_give_python_objects(device):
    a = whole(0, 3, 4)
    x = put(a, device)
    assert (x.item(5), x.item(2, 1), x.itemsize) == (a.item(5), a.item(2, 1), 4)
    assert x.T.tobytes() == a.T.tobytes()
    assert (a[1, 1] in x, 9 in x, None in x) == (True, False, False)
    assert [v.item() for v in x.T.flat] == list(a.T.flat)
    assert round(put(2.5, device)) == 2
    assert x.sum(0, out=(out := x[0])) is out
    assert isinstance(x, nw.ndarray)
    assert nw.ndarray((2, 3), dtype=x.dtype).shape == (2, 3)
    assert nw.zeros((2, 3), order="F").strides == (1, 2)
    assert nw.linspace(0, 1, 5, retstep=True)[1] == 0.25


def test_parts_are_differentiated_and_compiled(device):
    def loss(v):
        z = nw.zeros(3, "complex64", device=device)
        z.imag = v
        return ((z + 1) ** 2).real.sum() + (z * 3).imag.sum()

    a = normal(0, 3)
    assert_close(nw.grad(loss)(put(a, device)), 3 - 2 * a)
    assert_close(nw.compile(nw.grad(loss))(put(a, device)), 3 - 2 * a)
    assert_same(nw.compile(nw.vmap(lambda v: v.view("i4") + 1))(put(a, device)), a.view("i4") + 1)


def test_a_view_as_another_dtype_loses_no_gradient():
    def writes_through_a_part(v):
        z = nw.zeros(2, "complex64")
        z.real[:] = v
        return abs(z).sum()

    def reads_an_older_part(v):
        z = nw.zeros(2, "complex64")
        part = z.real
        z += v
        return part.sum()

    for function, message in [
        (writes_through_a_part, "z.real = values"),
        (reads_an_older_part, "take it again"),
        (lambda v: v.view("i4").view("f4").sum(), "no derivative"),
    ]:
        with pytest.raises(TypeError, match=message):
            nw.grad(function)(nw.ones(2))


def test_elements_that_are_left_out_spoil_no_gradient(device):
    slopes = nw.grad(lambda v: nw.divide(1, v, where=v != 0).sum())(put([0.0, 2.0], device))
    assert_same(slopes, np.float32([0, -0.25]))


@pytest.mark.parametrize("length", [1, 7, 200, 5003])
def test_complex_dot_products(length, device):
    a, b = (whole(seed, 3, length, dtype="complex64") for seed in (0, 1))
    assert_same(nw.vecdot(put(a, device), put(b, device)), np.vecdot(a, b))
    assert_same(put(a, device) @ put(b, device)[0], a @ b[0])
    assert_same(
        nw.vdot(put(a, device)[:, ::2], put(b, device)[:, ::2]), np.vdot(a[:, ::2], b[:, ::2])
    )


def test_a_roll_by_an_array_is_compiled(device):
    a = whole(0, 3, 5)
    rolled = nw.compile(lambda x, shift: nw.roll(x, shift, 1), strict=True)
    for shift in (-7, 0, 3):
        assert_same(rolled(put(a, device), nw.asarray(shift, device=device)), np.roll(a, shift, 1))


def test_broadcasting_leaves_an_array_of_the_right_shape_writable():
    x = nw.zeros(3)
    whole_one, _ = nw.broadcast_arrays(x, nw.ones(()))
    whole_one[1] = 5
    assert x.tolist() == [0, 5, 0]


def test_numpy_compares_our_dtypes():
    np.testing.assert_equal(nw.complex128, nw.zeros(1, "complex128").dtype)
    with pytest.raises(AssertionError):
        np.testing.assert_equal(nw.complex128, nw.complex64)


def test_bad_calls():
    x = nw.ones((2, 3))
    for error, message, work in [
        (ValueError, "whole float64", lambda: x.view("f8")),
        (ValueError, "must be contiguous", lambda: x.T.view("u1")),
        (ValueError, "give one", lambda: x.var(ddof=1, correction=1)),
        (ValueError, "out has shape", lambda: x.sum(0, out=x)),
        (ValueError, "order is", lambda: x.ravel("K")),
        (ValueError, "no elements", lambda: nw.subtract.reduce(x[:0])),
        (ValueError, "one axis", lambda: nw.subtract.reduce(x, None)),
        (ValueError, "two operands", lambda: nw.sin.reduce(x)),
        (TypeError, "cannot be stored", lambda: nw.add(x, x, dtype="i4")),
        (TypeError, "is floating", lambda: x.mean(dtype="i4")),
        (IndexError, "out of range", lambda: nw.add.at(x, [2], 1)),
    ]:
        with pytest.raises(error, match=message):
            work()
    assert_same(x, np.ones((2, 3), np.float32))


@pytest.mark.parametrize("dtype", ["bool", "int8", "int32", "uint64", "bfloat16", "complex128"])
def test_single_elements_and_short_gathers(dtype, device):
    a = whole(0, 4, 3, dtype=dtype)
    x = put(a, device)
    for positions in [np.int64([3, -4, 1, 1]), np.int32([2, 0, -1])[::-1], np.array(2)]:
        indices = nw.asarray(positions, device=device)
        for pick in [lambda v: v, lambda v: v[::-1, 1], lambda v: v[:, ::2]]:
            assert_same(pick(x)[indices], pick(a)[positions])
    x[-1, 0], x.T[2, 1] = x[0, 1], True
    a[-1, 0], a.T[2, 1] = a[0, 1], True
    assert_same(x, a)
    assert x[::-1][0, -3].item() == a[-1, 0]
    for work in [lambda: x[4, 0], lambda: x[put([0, 4], device)].tolist()]:
        with pytest.raises(IndexError, match="out of range"):
            work()


@pytest.mark.parametrize("name", ["bool", "int16", "uint8", "float32", "complex64", "bfloat16"])
def test_numpy_understands_a_dtype(name):
    ours, theirs = getattr(nw, name), numpy_dtype(name)
    assert np.dtype(ours) == theirs
    assert np.zeros(1, ours).dtype == theirs
    assert (ours.type, ours.kind) == (theirs.type, "f" if name == "bfloat16" else theirs.kind)
    assert_same(ours(1), theirs.type(1))
