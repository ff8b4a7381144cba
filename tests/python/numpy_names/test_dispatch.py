"""NumPy's own functions, and libraries that build on them, called on tensors."""

import numweft as nw
import pytest
import scipy.optimize
from support import assert_close, assert_same, normal, put, run_python

import numpy as np

ON_THE_DEVICE = """
np.sin(x); np.abs(x); np.arctan2(x, 2); np.power(x, 2); np.add.reduce(x, 1); np.add.outer(x, x[0])
np.maximum.accumulate(x); np.concatenate([x, a], axis=1); np.stack((a, x), -1); a * x; a @ x
np.sum(x); np.sum(x, 0, None, None, True); np.mean(a=x, axis=1); np.std(x, ddof=1); np.sort(x, None)
np.clip(x, a_min=0, a_max=1); np.where(x > 0, x, a); np.diff(x, 2, 0); np.round(x, 1) + x
np.linalg.solve(x, a); np.linalg.norm(x); np.fft.fft(x, axis=0).imag; np.einsum("ij,kj->ik", x, a)
np.reshape(x, -1, order="F"); np.take(x, [1, 1]); np.float32(2) * x; (np.float64(0.1) < x) * x
""".replace("\n", ";").split(";")[1:-1]


@pytest.mark.parametrize("expression", [text.strip() for text in ON_THE_DEVICE])
def test_a_call_stays_on_the_device_and_is_differentiated(expression, device):
    a, b = normal(0, 3, 3), normal(1, 3, 3)

    def function(x):
        return eval(expression, {"np": np, "x": x, "a": a})

    result = function(put(b, device))
    assert result.device == device
    assert_close(result, function(b), rtol=1e-4, atol=1e-5)
    if "round" not in expression:
        step = normal(2, 3, 3).astype(np.float64)
        slope = (function(b + 1e-6 * step) - function(b - 1e-6 * step)).sum() / 2e-6
        gradient = nw.grad(lambda x: function(x).sum())(put(b, device))
        assert_close((gradient.numpy() * step).sum(), slope, rtol=1e-3, atol=1e-4)


def test_what_we_lack_works_on_the_host_unless_it_is_differentiated(device):
    a = normal(0, 6)
    for function in [
        np.frompyfunc(abs, 1, 1),
        np.emath.sqrt,
        lambda x: np.add(x, x, casting="unsafe"),
        lambda x: np.pad(x, 1, mode="mean"),
        lambda x: np.quantile(x, 0.3, method="hazen"),
    ]:
        result = function(put(a, device))
        assert not isinstance(result, nw.Tensor)
        assert_same(result, function(a))
        with pytest.raises(TypeError, match="being differentiated"):
            nw.grad(lambda x, f=function: nw.asarray(f(x)).sum())(put(a, device))


def test_writes_arrive(device):
    x, a = nw.zeros(3, device=device), np.zeros(3, np.float32)
    assert np.add(x, 1, out=x) is x
    assert np.add(x, 1, out=x, casting="unsafe") is x
    np.add.at(x, [0, 0], 1)
    np.copyto(x, 7, where=np.array([False, True, False]), casting="unsafe")
    a += x
    assert_same(a, np.float32([4, 7, 2]))
    np.copyto(a, -x)
    assert_same(a, np.float32([-4, -7, -2]))
    x[1] = np.nan
    assert np.nan_to_num(x, copy=False) is x
    assert_same(x, np.float32([4, 0, 2]))


def test_questions_about_shapes_and_dtypes_need_no_values(device):
    def function(x):
        assert (np.shape(x), np.ndim(x), np.size(x), np.iscomplexobj(x)) == ((2,), 1, 2, False)
        assert np.result_type(x, 1.0) == np.float32
        return x.sum()

    assert nw.compile(nw.grad(function))(nw.ones(2, device=device)).tolist() == [1, 1]
    assert np.ones(2, np.float32, like=nw.ones(1, device=device)).device == device


def test_other_containers_get_their_turn():
    class Labelled:
        def __array__(self, dtype=None, copy=None):
            return np.ones(1)

        def __array_ufunc__(self, *_arguments, **_keywords):
            return "ufunc"

        def __array_function__(self, *_arguments):
            return "function"

        def __radd__(self, _other):
            return "operator"

    x, other = nw.ones(1), Labelled()
    assert (np.add(x, other), np.stack([x, other]), x + other) == ("ufunc", "function", "operator")
    assert np.add(x, np.ma.array([1.0], mask=True)).mask.all()


def test_scipy_minimizes():
    def loss(x):
        return nw.sum((x - nw.asarray([1.0, 2.0], "float64")) ** 2)

    for gradient in [None, lambda x: nw.grad(loss)(nw.asarray(x))]:
        found = scipy.optimize.minimize(loss, nw.zeros(2, "float64"), jac=gradient)
        assert_close(found.x, [1, 2], atol=1e-5)


def test_xarray_reduces(device):
    xarray = pytest.importorskip("xarray")
    a = normal(0, 3, 4)
    ours, theirs = (xarray.DataArray(x, dims=["row", "column"]) for x in [put(a, device), a])
    for name in ["sum", "mean", "max", "std", "prod", "cumsum"]:
        result = getattr(ours, name)("row").data
        assert result.device == device
        assert_close(result, getattr(theirs, name)("row").data, atol=1e-6)


@pytest.mark.parametrize("modules", ["einops, numweft", "numweft, einops"])
def test_einops_rearranges(modules):
    pytest.importorskip("einops")
    code = f"""import {modules}
x = numweft.arange(4.0).reshape(2, 2)
y = einops.repeat(einops.rearrange([x, x], "n a b -> (b n) a"), "a b -> a b c", c=2)
print(einops.reduce(y, "a b c -> a", "mean").tolist())"""
    assert run_python(code) == "[1.0, 1.0, 2.0, 2.0]"
