import numweft as nw
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from support import assert_same, put, whole

import numpy as np


@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(st.data())
def test_subscripts_read_and_write_as_in_numpy(data):
    shape = data.draw(arrays.array_shapes(min_dims=0, max_dims=4, min_side=0))
    first = data.draw(arrays.basic_indices(shape, allow_newaxis=True))
    for device in nw.devices():
        a = np.arange(np.prod(shape, dtype=int)).reshape(shape)
        x = put(a, device)
        assert_same(x[first], a[first])
        x[first] = -x[first]
        a[first] = -a[first]
        assert_same(x, a)


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(st.data())
def test_reshape_is_a_view_whenever_numpys_is(data):
    a = np.arange(4 * 6 * 4).reshape(4, 6, 4)
    order = data.draw(st.permutations(range(3)))
    cut = tuple(data.draw(st.sampled_from(np.s_[:, ::2, ::-1, :2, :1])) for _ in range(3))
    view, x = a[cut].transpose(order), nw.permute_dims(nw.asarray(a)[cut], order)
    divisors = [d for d in range(1, view.size + 1) if view.size % d == 0]
    shape = data.draw(st.permutations([data.draw(st.sampled_from(divisors)), -1, 1]))
    assert_same(x.reshape(shape), view.reshape(shape))
    assert np.shares_memory(x.reshape(shape).numpy(), a) == np.shares_memory(view.reshape(shape), a)


@pytest.mark.parametrize(
    "call",
    [
        lambda xp, x: xp.concat([x, x[:, :1], x[:, :0]] * 9, axis=1),
        lambda xp, x: xp.concat([x, x[0]], axis=None),
        lambda xp, x: xp.stack(xp.unstack(x, axis=1), axis=-1),
        lambda xp, x: xp.stack(xp.broadcast_arrays(x[:, :1], x[0])),
        lambda xp, x: xp.moveaxis(x, (0, 1), (-1, 0)),
        lambda xp, x: xp.repeat(x, 2, axis=1),
        lambda xp, x: xp.repeat(x, x[0, 0], axis=-1),
        lambda xp, x: xp.roll(x, 7),
        lambda xp, x: xp.roll(x, (1, -6), axis=(0, 2)),
        lambda xp, x: xp.tile(x, (2, 1, 0, 3)),
        lambda xp, x: xp.tile(x, (2, 3)),
        lambda xp, x: xp.split(x, 2, axis=2)[1],
        lambda xp, x: xp.split(x, [1, -1], axis=2)[1],
        lambda xp, x: xp.array_split(x, 3, axis=2)[0],
        lambda xp, x: xp.pad(x, (1, 2), constant_values=7),
        *[
            lambda xp, x, mode=mode: xp.pad(x, [(0, 1), (7, 0), (2, 9)], mode)
            for mode in ["edge", "reflect", "symmetric", "wrap"]
        ],
    ],
)
def test_rearranging_agrees_with_numpy(device, call):
    a = np.arange(24, dtype=np.int16).reshape(2, 3, 4)
    assert_same(call(nw, put(a, device)), call(np, a))


def test_sliding_windows(device):
    a = np.arange(20).reshape(4, 5)
    expected = np.lib.stride_tricks.sliding_window_view(a, (2, 3))
    assert_same(nw.sliding_window_view(put(a, device), (2, 3)), expected)


def test_named_views(device):
    a = np.arange(24).reshape(2, 1, 3, 4)
    x = put(a, device)
    assert_same(nw.flip(nw.flip(x, axis=(0, -1))), np.flip(np.flip(a, axis=(0, -1))))
    assert_same(nw.expand_dims(x, axis=(0, -1)), np.expand_dims(a, (0, -1)))
    assert_same(nw.squeeze(x, axis=1), a.squeeze(1))
    assert_same(x.mT, a.swapaxes(2, 3))
    assert_same(nw.broadcast_to(x, (2, 5, 3, 4)), np.broadcast_to(a, (2, 5, 3, 4)))
    assert x[::-1, 0, :, ::2].strides == (-12, 4, 2)
    assert [row.tolist() for row in x] == a.tolist()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: x[2], IndexError, "2 is out of range for axis 0, of size 2"),
        (lambda x: x[0, -4], IndexError, "-4 is out of range for axis 1"),
        (lambda x: x[0, 0, 0], IndexError, "too many"),
        (lambda x: x[..., ...], IndexError, "at most one ellipsis"),
        (lambda x: x[0.5], IndexError, "not float"),
        (lambda x: x[::0], ValueError, "step of a slice is 0"),
        (lambda x: x.reshape(4), ValueError, r"\(2, 3\) cannot become \(4,\)"),
        (lambda x: nw.reshape(x.T, (6,), copy=False), ValueError, "without a copy"),
        (lambda x: nw.squeeze(x, axis=0), ValueError, "does not have size 1"),
        (lambda x: nw.permute_dims(x, (0, 0)), ValueError, "named twice"),
        (lambda x: nw.broadcast_to(x, (3, 3)), ValueError, "does not broadcast"),
        (bool, ValueError, "one element"),
    ],
)
def test_bad_calls(call, error, message):
    with pytest.raises(error, match=message):
        call(nw.ones((2, 3)))


@pytest.mark.parametrize(
    "a",
    [
        np.float32([1.5, -20.25, np.nan, 0]),
        np.array([1e-9, 3.0], np.float32),
        np.arange(2000).reshape(2, 10, 100),
        np.array([[True, False]]),
        np.array([1 + 2j, -0.5j], np.complex64),
        np.linspace(0, 1, 30, dtype=np.float32),
    ],
    ids=lambda a: a.dtype.name,
)
def test_text_is_numpys(device, a):
    expected = np.array2string(a, separator=", ")
    assert str(put(a, device)).split() == expected.split()
    assert repr(put(a, device)).startswith("Tensor([")


@pytest.mark.parametrize("axes", [(), (1, 0, 2), ((2, 0, 1),)])
def test_transpose(axes):
    a = np.arange(24).reshape(2, 3, 4)
    assert_same(nw.asarray(a).transpose(*axes), a.transpose(*axes))


@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.float32, np.int64])
def test_long_rows_with_a_short_step(device, dtype):
    a = np.random.default_rng(0).integers(-60, 60, (3, 4099)).astype(dtype)
    x = put(a, device)
    for step in [-2, -1, 2, 3, 4, 5]:
        for cut in [np.s_[:, ::step], np.s_[-1, :131:step], np.s_[:, 130::step]]:
            assert_same(x[cut].copy(), a[cut])
            assert_same(x[cut] + x[cut], a[cut] + a[cut])


@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.float32, np.int64])
def test_a_few_channels_move_last_and_back(device, dtype):
    for channels in [2, 3, 4, 5]:
        a = np.random.default_rng(0).integers(-60, 60, (2, channels, 1237)).astype(dtype)
        last = nw.ascontiguousarray(put(a, device).mT)
        assert_same(last, a.mT)
        assert_same(nw.ascontiguousarray(last.mT), a)


@pytest.mark.parametrize("transform", [lambda f: f, nw.compile], ids=["plain", "compiled"])
def test_an_element_is_a_value(device, transform):
    def shuffle(x, m):
        x[0], x[1] = x[1], x[0]
        m[0, 0], m[1][1] = m[1][1], m[0, 0]
        kept = [x[2], x[-1][()], list(x)[2], nw.unstack(x)[2], x[2, ...]]
        x[2] += 10
        return nw.stack(kept)

    x, m = nw.asarray([1, 2, 3], device=device), nw.asarray([[1, 2], [3, 4]], device=device)
    assert transform(shuffle)(x, m).tolist() == [3, 3, 3, 3, 13]
    assert (x.tolist(), m.tolist()) == ([2, 1, 13], [[4, 2], [3, 1]])


def test_gradients_follow_swapped_elements(device):
    def f(x):
        y = x.copy()
        y[0], y[1] = y[1], y[0]
        y[0] *= y[1]
        return y[0] + 10 * y[1]

    points = nw.asarray([[2.0, 3], [4, 5]], device=device)
    assert nw.vmap(nw.grad(f))(points).tolist() == [[13, 2], [15, 4]]


@pytest.mark.parametrize(
    "write",
    [
        lambda y, out: nw.add(y[0], y[1], out=out),
        lambda y, out: nw.clip(y[1] + 5, 0, 3, out=out),
        lambda y, out: nw.matmul(y, y * 0 + 1, out=out),
        lambda y, out: nw.copyto(out, 3),
        lambda y, out: out.__setitem__(..., 3),
    ],
)
def test_a_write_that_is_meant_for_an_elements_array_is_not_lost(device, write):
    x, y = nw.zeros(2, device=device), nw.asarray([1.0, 2], device=device)
    for element in [x[0], nw.unstack(x)[0], next(iter(x))]:
        with pytest.raises(ValueError, match=r"copy of an element.*x\[i, \.\.\.\]"):
            write(y, element)
    write(y, x[0].copy())
    write(y, x[1, ...])
    assert x.tolist() == [0, 3]


def test_an_element_can_be_a_loss_a_parameter_or_a_running_total(device):
    total, w = nw.ones(2, device=device)
    w.requires_grad = True
    (w * nw.asarray([2.0, 3], device=device))[1].backward()
    total += w.grad
    w.grad = None
    assert total.item() == 4


@pytest.mark.parametrize("dtype", ["bool", "int16", "float32", "int64", "complex64"])
@pytest.mark.parametrize(
    ("shape", "most"), [((7,), 1), ((9,), 3), ((150_000,), 4), ((300,), 2000), ((900, 3), 200)]
)
def test_repeat_with_a_count_for_each_item(device, dtype, shape, most):
    rng = np.random.default_rng(0)
    a, counts = rng.integers(0, 99, shape).astype(dtype), rng.integers(0, most, shape[0])
    assert_same(nw.repeat(put(a, device), put(counts, device), axis=0), np.repeat(a, counts, 0))


@pytest.mark.parametrize("dtype", ["uint8", "float32", "complex64"])
@pytest.mark.parametrize("shape", [(2, 1301, 2), (1, 3, 2500), (3, 400, 13), (2, 16, 700)], ids=str)
def test_thin_matrices_are_transposed(device, dtype, shape):
    a, b = whole(1, *shape, dtype=dtype), whole(2, shape[2], shape[1], dtype=dtype)
    assert_same(nw.ascontiguousarray(put(a, device).mT), a.swapaxes(1, 2))
    assert_same(put(b, device) + put(a, device).mT, b + a.swapaxes(1, 2))
