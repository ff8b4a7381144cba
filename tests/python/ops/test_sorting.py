import numweft as nw
import pytest
from support import assert_same, normal, numpy_dtype, put, whole, wide

import numpy as np

SORTED_DTYPES = [
    "bool",
    "int8",
    "uint32",
    "int64",
    "float8_e4m3fn",
    "bfloat16",
    "float32",
    "float64",
]


def with_ties(seed, shape, dtype):
    if numpy_dtype(dtype).kind in "iu":
        limits = np.iinfo(dtype)
        pool = np.random.default_rng(seed).integers(
            limits.min, limits.max, 500, dtype, endpoint=True
        )
    elif dtype == "bool":
        pool = np.array([False, True])
    else:
        special = [0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan] * 5
        pool = np.concatenate([special, normal(seed, 500)]).astype(numpy_dtype(dtype))
    return np.random.default_rng(seed).choice(pool, shape)


def stable_order(a, descending):
    keys = a if a.dtype.kind in "iub" else wide(a)
    if not descending:
        return np.argsort(keys, axis=-1, kind="stable")
    return a.shape[-1] - 1 - np.argsort(keys[..., ::-1], axis=-1, kind="stable")[..., ::-1]


def assert_same_bits(actual, expected):
    assert_same(
        actual.numpy().view(f"u{expected.itemsize}"), expected.view(f"u{expected.itemsize}")
    )


@pytest.mark.parametrize("dtype", SORTED_DTYPES)
@pytest.mark.parametrize("descending", [False, True])
def test_sorts_are_stable_at_every_length(device, dtype, descending):
    # The CPU counts keys when a row has more elements than its dtype has values.
    longest = 70003 if numpy_dtype(dtype).itemsize == 2 else 40003
    for shape in [(0,), (1,), (700, 5), (3, 513), (2048,), (2, 2049), (longest,)]:
        a = with_ties(1, shape, dtype)
        order = stable_order(a, descending)
        assert_same(nw.argsort(put(a, device), descending=descending), order)
        assert_same_bits(
            nw.sort(put(a, device), descending=descending), np.take_along_axis(a, order, -1)
        )


@pytest.mark.usefixtures("restore_threads")
@pytest.mark.parametrize("dtype", ["int64", "float32", "float64"])
@pytest.mark.parametrize("threads", [2, 4, 7])
def test_threads_share_a_long_row(dtype, threads):
    nw.set_num_threads(threads)
    for shape in [(32768,), (250_001,), (3, 70_001)]:
        tied = with_ties(2, shape, dtype)
        for a in [
            tied,
            np.sort(tied),
            np.ones(shape, dtype),
            (normal(3, *shape) * 1e6).astype(dtype),
        ]:
            x, order = nw.asarray(a, device="cpu"), stable_order(a, False)
            assert_same(nw.argsort(x), order)
            assert_same_bits(nw.sort(x), np.take_along_axis(a, order, -1))
            count = shape[-1] // 5
            assert_same(nw.topk(x, count, largest=False).indices, order[..., :count])


def test_any_axis_and_complex_numbers(device):
    for dtype in ["float32", "complex64"]:
        a = whole(2, 9, 30, 4, dtype=dtype)
        for axis in range(3):
            assert_same(nw.sort(put(a, device), axis=axis), np.sort(a, axis=axis))
            assert_same(
                nw.argsort(put(a, device), axis=axis), np.argsort(a, axis=axis, kind="stable")
            )


@pytest.mark.parametrize("dtype", ["int8", "int64", "bfloat16", "float32"])
@pytest.mark.parametrize("largest", [False, True])
def test_topk_takes_the_first_of_equals(device, dtype, largest):
    for shape, k in [
        ((3, 9), 9),
        ((5, 300), 0),
        ((5, 300), 1),
        ((3, 50257), 50),
        ((200003,), 3000),
    ]:
        a = with_ties(3, shape, dtype)
        order = stable_order(a, largest)[..., :k]
        values, indices = nw.topk(put(a, device), k, largest=largest)
        assert_same(indices, order)
        assert_same(values, np.take_along_axis(a, order, -1))


@pytest.mark.parametrize("dtype", ["int64", "float32"])
@pytest.mark.parametrize("side", ["left", "right"])
def test_searchsorted(device, dtype, side):
    scattered = with_ties(4, (30, 21), dtype)
    for length, queries in [
        *((length, scattered) for length in (0, 1, 64, 1000, 6000)),
        (1000, np.sort(scattered, axis=None)),
    ]:
        a = with_ties(4, length, dtype)
        result = nw.searchsorted(put(np.sort(a), device), put(queries, device), side=side)
        assert_same(result, np.searchsorted(np.sort(a), queries, side=side))


@pytest.mark.parametrize("dtype", ["bool", "int16", "float32", "complex64"])
def test_sets(device, dtype):
    a = whole(5, 40, 70, dtype=dtype, high=9)
    x = put(a, device)
    for ours, expected in zip(nw.unique_all(x), np.unique_all(a), strict=True):
        assert_same(ours, expected)
    assert_same(nw.unique_values(x), np.unique(a))
    assert_same(nw.unique_counts(x).counts, np.unique_counts(a).counts)
    assert_same(nw.unique_inverse(x).inverse_indices, np.unique_inverse(a).inverse_indices)
    assert_same(nw.isin(x, x[0, :4], invert=True), np.isin(a, a[0, :4], invert=True))


@pytest.mark.parametrize("count", [1, 2, 11, 3000])
@pytest.mark.parametrize("least", [-(2**63), -70, 0, 2**63 - 5000])
def test_membership_of_integers_in_a_short_range(device, count, least):
    rng = np.random.default_rng(count)
    members = least + rng.integers(0, 5000, count)
    known = set(members.tolist())
    ends = [-(2**63), 2**63 - 1, members.min(), members.max()]
    queries = np.append(least + rng.integers(0, 5000, 5996), ends).reshape(2, -1)
    for a in queries, queries.astype(np.int8):
        expected = np.reshape([n in known for n in a[:, -300:].ravel().tolist()], (2, -1))
        for invert in False, True:
            found = nw.isin(put(a, device), put(members, device), invert=invert)
            assert_same(found[:, -300:], expected != invert)


@pytest.mark.parametrize(
    ("dtype", "least", "most"),
    [
        ("int32", -(2**31), 32767 - 2**31),
        ("int32", -(2**31), 2**31 - 1),
        ("int64", -5, 32763),
        ("int64", 2**63 - 2**31, 2**63 - 1),
        ("int64", -(2**63), 2**62),
    ],
)
def test_sets_of_many_labels_of_any_range(device, dtype, least, most):
    a = np.random.default_rng(6).choice(np.array([most, least + 7, least, most - 1], dtype), 70000)
    for ours, expected in zip(nw.unique_all(put(a, device)), np.unique_all(a), strict=True):
        assert_same(ours, expected)


def test_bad_calls():
    with pytest.raises(ValueError, match="k is 4, but the axis has 3 elements"):
        nw.topk(nw.ones(3), 4)
    with pytest.raises(ValueError, match='not "middle"'):
        nw.searchsorted(nw.ones(3), 1, side="middle")


@pytest.mark.parametrize("descending", [False, True])
def test_argsort_of_keys_that_differ_only_in_their_last_bits(descending):
    rng = np.random.default_rng(0)
    a = rng.choice([-1e300, 1.0, 3.0], 40_000) * (1 + rng.integers(0, 900, 40_000) * 2.0**-52)
    a[::7] = rng.standard_normal(a[::7].size)
    found = nw.argsort(nw.array(a), descending=descending)
    assert np.array_equal(found.numpy(), np.argsort(-a if descending else a, stable=True))


@pytest.mark.parametrize("dtype", ["float32", "uint8", "int64"])
@pytest.mark.parametrize(
    ("length", "k"), [(64, 2), (237, 7), (500, 1), (500, 15), (4500, 64), (9000, 20)]
)
def test_the_top_few_of_rows_with_ties_and_with_trends(length, k, dtype):
    rng = np.random.default_rng(k)
    rising = np.arange(length) * 255 // length
    rows = [
        *rng.integers(256, size=(3, length)),
        rising,
        rising[::-1],
        rising * 0,
        rising * 0 + 255,
    ]
    a = np.stack(rows).astype(dtype)
    expected = np.argsort(-a.astype(np.float64), stable=True)[:, :k]
    values, indices = nw.topk(nw.asarray(a), k)
    assert_same(indices, expected)
    assert_same(values, np.take_along_axis(a, expected, 1))
