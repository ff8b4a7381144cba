import numweft as nw
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from support import assert_close, assert_same, normal, put, whole

import numpy as np


@st.composite
def subscripts(draw, shape):
    """Integers, slices, new axes, masks and index arrays with repeats, mixed."""
    common = draw(arrays.array_shapes(max_dims=2, max_side=3))
    masked = draw(st.booleans())
    entries = []
    for size in shape:
        positions = st.integers(-size, size - 1)
        if masked:
            array = arrays.arrays(bool, size)
        else:
            array = arrays.arrays(
                "int32",
                arrays.broadcastable_shapes(common, max_dims=2).filter(
                    lambda other: np.broadcast_shapes(other, common) == common
                ),
                elements=positions,
            )
        entry = draw(st.one_of(positions, st.slices(size), array))
        if (
            masked
            and any(isinstance(e, np.ndarray) for e in entries)
            and isinstance(entry, np.ndarray)
        ):
            entry = slice(None)
        entries += [None] * draw(st.integers(0, 1)) + [entry]
    return tuple(entries)


@settings(derandomize=True, deadline=None, database=None, max_examples=120)
@given(st.data())
def test_subscripts_with_arrays_read_and_write_as_in_numpy(data):
    shape = data.draw(arrays.array_shapes(max_dims=3, min_side=2, max_side=5))
    key = data.draw(subscripts(shape))
    dtype = data.draw(st.sampled_from(["int8", "float32"]))
    for device in nw.devices():
        a = whole(1, *shape, dtype=dtype, high=100)
        x = put(a, device)
        ours = tuple(put(e, device) if isinstance(e, np.ndarray) else e for e in key)
        assert_same(x[ours], a[key])
        values = whole(2, *np.shape(a[key]), dtype=dtype, high=100)
        x[ours] = put(values, device)
        # NumPy may write repeated places in any order, so it is told them one by one.
        for place, value in zip(
            np.arange(a.size).reshape(shape)[key].flat, values.flat, strict=True
        ):
            a.flat[place] = value
        assert_same(x, a)


def test_masks_and_lists(device):
    a = whole(3, 6, 5, 4)
    x = put(a, device)
    for key in [
        a > 0,
        a[..., 0] > 0,
        (..., a[0] > 0),
        a > 99,
        True,
        (0, False),
        [4, -1],
        ([], 1),
        ([0], ..., [1]),
    ]:
        assert_same(x[key], a[key])
    x[x > 1], a[a > 1] = 7, 7
    x[[0, 2], 1], a[[0, 2], 1] = [1, 2, 3, 4], [1, 2, 3, 4]
    x[[5, 4]], a[[5, 4]] = x[4:], a[4:].copy()
    assert_same(x, a)


@pytest.mark.parametrize("dtype", ["bool", "float16", "float32", "complex128"])
def test_take_and_put(device, dtype):
    a = whole(4, 300, 64, dtype=dtype, high=99)
    x = put(a, device)
    indices = np.random.default_rng(5).integers(-64, 64, (300, 70))
    for axis in (None, 0, 1):
        assert_same(
            nw.take(x, put(indices[:9], device), axis=axis), np.take(a, indices[:9], axis=axis)
        )
    assert_same(
        nw.take_along_axis(x, put(indices, device), axis=1), np.take_along_axis(a, indices, axis=1)
    )
    values = whole(6, 300, 70, dtype=dtype, high=99)
    nw.put_along_axis(x, put(indices, device), put(values, device), axis=1)
    for column in range(70):
        a[np.arange(300), indices[:, column]] = values[:, column]
    assert_same(x, a)


@pytest.mark.parametrize("dtype", ["int16", "float32"])
@pytest.mark.parametrize(
    ("op", "ufunc"), [("sum", np.add), ("max", np.maximum), ("min", np.minimum)]
)
def test_scatter_reduce_with_heavy_repeats(device, dtype, op, ufunc):
    a, values = whole(7, 6, 2, dtype=dtype), whole(8, 40000, 2, dtype=dtype)
    indices = np.random.default_rng(9).integers(0, 4, (40000, 2))
    x = put(a, device)
    result = nw.scatter_reduce(x, put(indices, device), put(values, device), op=op, axis=0)
    assert_same(x, a)
    ufunc.at(a, (indices, np.arange(2)), values)
    assert_same(result, a)


@pytest.mark.parametrize("count", [9, 900], ids=["short runs", "long runs"])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_scatter_reduce_of_whole_rows(device, count, axis):
    # Nothing goes to the first place, the last, or one between.
    places = np.random.default_rng(0).choice([1, 2, -3, -2], count)
    a, values = whole(1, 7, 3, 20), whole(2, count, 3, 20)
    sums, peaks, counts = a.copy(), a.copy(), np.ones_like(a)
    np.add.at(sums, places, values)
    np.maximum.at(peaks, places, values)
    np.add.at(counts, places, 1)
    x, terms, column = (
        nw.moveaxis(put(each, device), 0, axis) for each in [a, values, places[:, None, None]]
    )
    for indices in [column, nw.broadcast_to(column, terms.shape)]:
        for op, expected in [("sum", sums), ("max", peaks), ("mean", sums / counts)]:
            found = nw.scatter_reduce(x, indices, terms, op=op, axis=axis)
            assert_close(nw.moveaxis(found, axis, 0), expected)


@pytest.mark.usefixtures("restore_threads")
@pytest.mark.parametrize("threads", [1, 2, 7])
@pytest.mark.parametrize("count", [3, 8, 9, 1001])
def test_threads_move_rows_and_add_them_in_order(threads, count):
    nw.set_num_threads(threads)
    rng = np.random.default_rng(count)
    a, values = rng.normal(size=(3, 11, 130)), rng.normal(size=(3, count, 130))
    places = rng.integers(0, 11, count)
    x, indices = put(a, "cpu"), put(places, "cpu")
    assert_same(x[::-1, indices], a[::-1, places])
    found = nw.scatter_reduce(x, indices[None, :, None], put(values, "cpu"), axis=1)
    np.add.at(a, (slice(None), places), values)
    assert_same(found, a)


@pytest.mark.parametrize("count", [9, 900], ids=["short runs", "long runs"])
def test_scatter_reduce_under_transforms(device, count):
    places = np.random.default_rng(0).choice([1, 2, 4], (2, count))
    a, values, weights = whole(1, 6), whole(2, count), whole(3, 6)
    x, terms, indices = put(a, device), put(values, device), put(places, device)
    expected = [a + np.bincount(row, values, 6).astype(a.dtype) for row in places]
    assert_same(nw.vmap(lambda row: nw.scatter_reduce(x, row, terms))(indices), np.stack(expected))

    def loss(terms):
        return nw.sum(nw.scatter_reduce(x, indices[0], terms) * put(weights, device))

    assert_same(nw.grad(loss)(terms), weights[places[0]])
    with pytest.raises(IndexError, match=r"scatter_reduce: .*6"):
        nw.scatter_reduce(x, indices[0] + 2, terms).numpy()


@pytest.mark.parametrize("dtype", ["int64", "float32", "float64"])
def test_scattered_sums_on_any_threads(dtype, restore_threads):
    places = np.random.default_rng(0).integers(-50, 50, 3000)
    a, values = whole(1, 50, 128, dtype=dtype), whole(2, 3000, 128, dtype=dtype)
    x = nw.asarray(a[::-1].copy())[::-1]
    np.add.at(a, places, values)
    for threads in [1, 2, 7]:
        nw.set_num_threads(threads)
        assert_same(nw.scatter_reduce(x, nw.asarray(places[:, None]), nw.asarray(values)), a)


def test_threads_share_a_long_gather(restore_threads):
    nw.set_num_threads(7)
    a, places = normal(0, 999, 37), np.random.default_rng(0).integers(-999, 999, 70_001)
    assert_same(nw.asarray(a)[nw.asarray(places)], a[places])
    assert_same(nw.asarray(a)[nw.asarray(places), 5], a[places, 5])


def test_a_long_scattered_sum_does_not_drift(device):
    places = nw.zeros(2**20, dtype="int64", device=device)
    total = nw.scatter_reduce(nw.zeros(1, device=device), places, 0.1)
    # The bound of a sum in a tree of 20 levels. One from the left would be 1% off.
    assert total.item() == pytest.approx(2**20 * 0.1, rel=20 * 2**-23)


def test_scatter_reduce_of_nothing(device):
    x, none = nw.ones(3, device=device), nw.zeros(0, dtype="int64", device=device)
    assert nw.scatter_reduce(x, none, 5, op="mean").tolist() == [1, 1, 1]
    with pytest.raises(IndexError, match="size 0"):
        nw.scatter_reduce(x[:0], nw.zeros(1, dtype="int64", device=device), 5)


def test_scatter_reduce_counts_the_arrays_own_values(device):
    x, indices = nw.asarray([2.0, 3, 4], device=device), nw.asarray([0, 0, -1], device=device)
    assert nw.scatter_reduce(x, indices, x, op="prod").tolist() == [12, 3, 16]
    assert_close(nw.scatter_reduce(x, indices, x, op="mean"), [7 / 3, 3, 4])


def test_nonzero(device):
    a = whole(10, 70, 3, 90, dtype="bool")
    assert_same(nw.stack(nw.nonzero(put(a, device))), np.stack(np.nonzero(a)))


@pytest.mark.parametrize("bad", [6, -7, 2**32 + 1, -(2**63)])
def test_a_bad_read_raises_from_whatever_depends_on_it(device, bad):
    x, indices = put(normal(11, 6), device), nw.asarray([0, bad, 2], device=device)
    with pytest.raises(IndexError, match="out of range for an axis of size 6"):
        nw.sum(x[indices][:1] * 2).item()
    assert_same(x[indices[::2]], x.numpy()[[0, 2]])


def test_a_bad_read_is_remembered_through_a_long_loop(device):
    def loop():
        x, indices = nw.ones(6, device=device), nw.asarray([9, 1], device=device)
        total = x[indices[:1]]
        for _ in range(150):
            total += x[indices[1:]]
        return total.item()

    with pytest.raises(IndexError, match="9 is out of range"):
        loop()


def test_a_bad_write_changes_nothing(device):
    x = nw.zeros(6, device=device)
    with pytest.raises(IndexError, match="setitem: 6 is out of range"):
        x[nw.asarray([0, 6], device=device)] = 1
    assert not nw.any(x)


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ([0.5], "indices are integers, not float32"),
        ([True, False, True], r"a mask of shape \(3,\) does not fit"),
        (([0, 1], [0, 1, 2]), "could not be broadcast"),
    ],
)
def test_bad_subscripts(device, key, message):
    with pytest.raises(IndexError, match=message):
        nw.ones((2, 3), device=device)[key]


@pytest.mark.parametrize("share", [0, 0.01, 0.5])
def test_nonzero_of_few_and_of_many(device, share):
    mask = np.random.default_rng(0).random((70, 90)) < share
    for found, expected in zip(nw.nonzero(put(mask, device)), np.nonzero(mask), strict=True):
        assert_same(found, expected)


def test_a_fraction_is_not_scattered_into_integers():
    with pytest.raises(TypeError, match="int64"):
        nw.scatter_reduce(nw.arange(3), nw.asarray([0]), 0.5)


@pytest.mark.parametrize("share", [0.0, 0.3, 0.995, 1.0])
@pytest.mark.parametrize("shape", [(70_001,), (300, 70), (9000, 3)])
@pytest.mark.parametrize("dtype", ["int8", "float32", "float64", "complex128"])
def test_long_masks_on_the_host(shape, dtype, share):
    rng = np.random.default_rng(0)
    a = rng.integers(0, 100, shape).astype(dtype)
    x = nw.array(a)
    for mask in (rng.random(shape) < share, rng.random(shape[0]) < share):
        assert np.array_equal(x[nw.array(mask)].numpy(), a[mask])
        values = a[mask][::-1].copy()
        x[nw.array(mask)] = nw.array(values)
        a[mask] = values
        assert np.array_equal(x.numpy(), a)
