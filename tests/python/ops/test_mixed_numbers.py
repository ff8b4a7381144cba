"""Integers that meet floats, and numbers that meet narrow floats, against Python's exact ones."""

import bisect
import math
import operator
from fractions import Fraction

import numweft as nw
import pytest
from scipy import stats
from scipy.spatial import distance
from support import FLOAT8, HALVES, assert_close, assert_same, held, numpy_dtype, put, wide

import numpy as np

EPOCH = 1_700_000_000
COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]
EDGES = [0, 1, 2049, 2**24 + 1, EPOCH + 1, 2**31 - 1, 2**32 - 1, 2**53 + 1, 2**63 - 1, 2**64 - 1]
NUMBERS = [0.5, -0.5, EPOCH + 0.5, 2.0**53, 2.0**63, -(2.0**63), 2.0**64, 1e300, -math.inf]


def edge_integers(dtype):
    limits = np.iinfo(dtype)
    near = {sign * n + step for n in EDGES for sign in (1, -1) for step in (-1, 0)}
    return np.array(sorted(n for n in near if limits.min <= n <= limits.max), dtype)


def edge_floats(dtype):
    values = [*map(float, edge_integers("int64")), *NUMBERS, math.nan]
    with np.errstate(over="ignore"):
        return np.sort(np.array(values).astype(dtype))


def statistic_dtype(device):
    return held(device, ["float32", "float64"])[-1]


@pytest.mark.parametrize(
    ("integers", "floats"),
    [("int64", "float32"), ("uint64", "float64"), ("int32", "float16"), ("uint32", "float32")],
)
def test_arrays_of_integers_and_floats_compare_exactly(device, integers, floats):
    if not held(device, [floats]):
        pytest.skip("the device lacks the dtype")
    a, b = edge_integers(integers), edge_floats(floats)
    x, y = put(a, device), put(b, device)
    for compare in COMPARISONS:
        assert compare(x[:, None], y).tolist() == [
            [compare(n, f) for f in b.tolist()] for n in a.tolist()
        ]
    assert (y < x[:, None]).tolist() == [[f < n for f in b.tolist()] for n in a.tolist()]
    assert nw.isin(x, y).tolist() == [n in b.tolist() for n in a.tolist()]
    assert nw.isin(y, x).tolist() == [f in a.tolist() for f in b.tolist()]
    numbers = b.tolist()[:-1]
    for side, place in [("left", bisect.bisect_left), ("right", bisect.bisect_right)]:
        assert nw.searchsorted(y, x, side=side).tolist() == [place(numbers, n) for n in a.tolist()]
        expected = [*(place(a.tolist(), f) for f in numbers), len(a)]
        assert nw.searchsorted(x, y, side=side).tolist() == expected


def test_integers_compare_exactly_with_complex_numbers(device):
    x, z = put([2**24, 2**24 + 1, 5], device), put(np.complex64([2**24, 2**24, 5 + 1j]), device)
    for found in [x == z, nw.isin(x, z), x == complex(2**24)]:
        assert found.tolist() == [True, False, False]


@pytest.mark.parametrize("dtype", ["uint8", "int64", "uint64", "float16", "float32"])
def test_arrays_compare_exactly_with_numbers_of_the_other_kind(device, dtype):
    is_float = dtype.startswith("float")
    a = edge_floats(dtype)[:-1] if is_float else edge_integers(dtype)
    x, elements = put(a, device), a.tolist()
    for number in EDGES if is_float else [*NUMBERS, 1.0, 1 - 1e-12]:
        for compare in COMPARISONS:
            assert compare(x, number).tolist() == [compare(e, number) for e in elements]
        assert nw.less(number, x).tolist() == [number < e for e in elements]
        assert nw.isin(number, x).item() == (number in elements)
        assert nw.searchsorted(x, number).item() == bisect.bisect_left(elements, number)
        found = nw.searchsorted(x, number, side="right")
        assert found.item() == bisect.bisect_right(elements, number)
    assert not nw.any((x < math.nan) | (x >= math.nan) | (x == math.nan)).item()


@pytest.mark.parametrize("dtype", [*FLOAT8, *HALVES, "float32"])
def test_a_compared_float_is_rounded_only_within_the_range(device, dtype):
    x = nw.asarray([0, 0.1, 3], dtype=dtype, device=device)
    for found in [x == 0.1, nw.isclose(x, 0.1), nw.isin(x, 0.1)]:
        assert found.tolist() == [False, True, False]
    assert (x < 1e-60).tolist() == [True, False, False]
    assert (x < 1e60).tolist() == (x < 1e5).tolist() == [True] * 3


def test_closeness_of_integers_to_floats(device):
    x = put(EPOCH + np.arange(4), device)
    for other in [float(EPOCH), nw.full((), EPOCH, dtype=nw.float32, device=device)]:
        for a, b in [(x, other), (other, x)]:
            assert nw.isclose(a, b, rtol=0, atol=1.5).tolist() == [True, True, False, False]
    assert not nw.any(nw.isclose(x, math.inf)).item()


@pytest.mark.parametrize("name", ["add", "subtract", "multiply", "divide"])
@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64"])
def test_arithmetic_on_integers_is_rounded_once(device, name, dtype):
    a = np.random.default_rng(0).integers(EPOCH, EPOCH + 9999, 200).astype(dtype)
    ours, theirs, x = getattr(nw, name), getattr(np, name), put(a, device)
    for number in [EPOCH + 0.25, -1.7e9, 0.1]:
        assert_same(ours(x, number), theirs(wide(a), number).astype("float32"))
    floats = np.float32(a[::-1])
    assert_same(ours(put(floats, device), x), theirs(wide(floats), a).astype("float32"))
    assert_same(x / x[::-1], (a / a[::-1]).astype("float32"))


def test_other_functions_keep_the_digits_of_integers(device):
    a = np.concatenate([EPOCH + np.arange(-70, 70), -EPOCH + np.arange(70), [0, 2**45 + 7]])
    x = put(a, device)
    for divisor in [60.0, -7.5, 86400.0]:
        assert_same(x % divisor, (a % divisor).astype("float32"))
        assert_close(x // divisor, a // divisor, rtol=2**-23)
    assert_same(nw.fma(x, 0.5, -0.85e9), (a * 0.5 - 0.85e9).astype("float32"))
    assert_close(nw.sin(x), np.sin(a), atol=1e-6)
    assert_close(nw.cos(x), np.cos(a), atol=1e-6)
    small = np.arange(256, dtype="uint8")
    assert_same(put(small, device) * 0.1, (small * 0.1).astype("float32"))
    assert (x[:2] / 0).tolist() == (x[:2] * math.inf).tolist() == [math.inf] * 2
    assert np.signbit((x[-2] * -0.1).item())
    slope = nw.grad(lambda w: nw.sum((x[70:73] - w) ** 2))(nw.full((), 1.7e9, device=device))
    assert slope.item() == -6


@pytest.mark.parametrize("transform", [lambda f: f, nw.compile], ids=["plain", "compiled"])
def test_numbers_enter_narrow_arithmetic_in_float32(device, transform):
    x = nw.full(70_000, 0.5, dtype=nw.float16, device=device)
    for mean in [lambda x: x.sum() / x.size, lambda x: x.sum() / nw.count_nonzero(x)]:
        assert_same(transform(mean)(x), np.float16(0.5))
    assert_same(transform(lambda x: x * 2.0**-10 * 2.0**17)(x[:1]), np.float16([64]))
    seed = nw.full(1, 2.0**-10, dtype=nw.float16, device=device)
    assert_same(transform(nw.grad(lambda x: nw.sum(x * 2.0**17 * seed)))(seed), np.float16([128]))
    for dtype in [*FLOAT8, *HALVES]:
        a = np.float32([0.02, 0.11, 0.3]).astype(numpy_dtype(dtype))
        expected = (a.astype("float32") * np.float32(1001.3)).astype(a.dtype)
        assert_same(transform(lambda x: x * 1001.3)(put(a, device)), expected)


def test_zero_from_a_bool_times_nan_is_nan(device):
    x = put(np.float32([np.nan, -np.inf]), device)
    for product in [
        lambda x: (x > 0) * x,
        lambda x: (x > 0).astype(nw.int32) * x,
        lambda x: nw.fma((x > 0).astype(nw.float16), x, 1),
    ]:
        assert np.isnan([product(x).tolist(), nw.compile(product)(x).tolist()]).all()


@pytest.mark.parametrize(
    ("dtype", "origin"),
    [("int32", -EPOCH), ("uint32", 2**32 - 99), ("int64", EPOCH * 10**9), ("uint64", 2**64 - 99)],
)
def test_spread_of_integers_far_from_zero(device, dtype, origin):
    near = np.random.default_rng(0).integers(0, 9, (3, 60)) ** 2
    x = put(near.astype(dtype) + np.array(origin, dtype), device)
    for found, expected in [
        (nw.std(x), near.std()),
        (nw.var(x, axis=0, correction=1), near.var(0, ddof=1)),
        (nw.cov(x), np.cov(near)),
        (nw.corrcoef(x[0], x[1]), np.corrcoef(near[:2])),
        (nw.stats.skew(x, axis=1), stats.skew(near, 1)),
        (nw.stats.kurtosis(x, axis=None), stats.kurtosis(near, None)),
        (nw.distance.pdist(x, "correlation"), distance.pdist(near, "correlation")),
    ]:
        assert found.dtype == statistic_dtype(device)
        assert_close(found, expected, rtol=1e-12 if found.dtype == nw.float64 else 3e-5)


def test_middles_of_integers(device):
    dtype = statistic_dtype(device)
    a = EPOCH + np.arange(60) ** 2
    for name in ["mean", "nanmean", "median"]:
        assert_same(getattr(nw, name)(put(a, device)), getattr(np, name)(a).astype(dtype))
    found = nw.quantile(put(a, device), [0.1, 0.9])
    assert_close(found, np.quantile(a, [0.1, 0.9]), rtol=nw.finfo(dtype).eps)
    assert nw.mean(put([2**30 + 1, -(2**30), -2, 0], device)).item() == -0.25
    ends = np.array([-(2**63), 2**63 - 1])
    assert nw.std(put(ends, device)).item() == 2.0**63
    assert nw.mean(put(np.uint8([1, 2]), device)).dtype == nw.float32
    for reduce in [nw.mean, nw.var]:
        assert np.isnan(reduce(put(a[:0], device)).item())
    rows = a.reshape(3, 20)
    assert_close(nw.compile(nw.vmap(nw.std))(put(rows, device)), rows.std(1))


def test_edges_keep_the_digits_of_integers(device):
    a = EPOCH + np.arange(100)
    for bins in [4, [EPOCH - 0.5, EPOCH + 9.5, EPOCH + 98.0]]:
        counts, edges = nw.histogram(put(a, device), bins)
        assert_same(counts, np.histogram(a, bins)[0])
        assert_same(edges, np.histogram(a, bins)[1].astype(statistic_dtype(device)))


@pytest.mark.parametrize(
    "metric", ["euclidean", "sqeuclidean", "cityblock", "chebyshev", "minkowski"]
)
def test_distances_of_integers(device, metric):
    a = np.int32([[EPOCH, 3], [EPOCH + 4, 0], [-EPOCH, 1], [-EPOCH - 1, 1], [EPOCH, 3]])
    options = {"p": 3} if metric == "minkowski" else {}
    found = nw.distance.pdist(put(a, device), metric, **options)
    assert found.dtype == statistic_dtype(device)
    assert_close(found, distance.pdist(a, metric, **options))
    centers = np.float32([[EPOCH, 0.5]])
    found = nw.distance.cdist(put(a[:2], device), put(centers, device), metric, **options)
    assert found.dtype == nw.float32
    assert_close(found, distance.cdist(a[:2], centers, metric, **options))


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
def test_a_product_overflows_only_as_a_whole(device, dtype):
    tiny = float(np.finfo(dtype).tiny)
    for factors, expected in [
        ([0] + [1.5] * 5000, 0),
        ([2, -0.5] * 70_001 + [3], -3),
        ([1 / tiny] * 9 + [tiny] * 10, tiny),
        ([tiny] * 3, 0),
    ]:
        assert nw.prod(put(np.array(factors, dtype), device)).item() == expected
    if dtype != "complex64":
        rows = np.array([[1 / tiny, -1 / tiny], [0, np.inf], [np.nan, 1], [np.inf, tiny]], dtype)
        assert_same(
            nw.prod(put(rows, device), axis=1), np.array([-np.inf, np.nan, np.nan, np.inf], dtype)
        )


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_no_stretch_of_a_running_product_overflows_by_itself(device, dtype):
    a = np.full((2, 100_000), 2, dtype)
    a[0, 5], a[1] = 0, np.resize([2.0**-100, 2.0**100, 2.0**100, 2.0**-100], 100_000)
    assert_same(nw.cumulative_prod(put(a, device), axis=1), np.cumprod(a, 1))
    places = nw.arange(a.size, device=device) // a.shape[1]
    ones = nw.ones(2, dtype=dtype, device=device)
    assert nw.scatter_reduce(ones, places, put(a.ravel(), device), op="prod").tolist() == [0, 1]


def test_ranges_are_rounded_once(device):
    found = nw.arange(1.7e9, 1.7e9 + 5, 0.5, dtype=nw.int64, device=device)
    assert found.tolist() == [EPOCH + i // 2 for i in range(10)]
    assert nw.arange(-2, 2, 0.75, dtype=nw.int8, device=device).tolist() == [-2, -1, 0, 0, 1, 1]
    for start, stop, num in [(-EPOCH, EPOCH + 1, 12), (0, 2, 7), (0, 2**40, 5)]:
        expected = [math.floor(start + Fraction(stop - start, num - 1) * i) for i in range(num)]
        assert nw.linspace(start, stop, num, dtype=nw.int64, device=device).tolist() == expected
    steps = np.arange(20_000)
    assert_close(nw.arange(-1e3, 1e3, 0.1, device=device), steps * 0.1 - 1e3, 2**-23, atol=1e-12)
    assert_same(nw.linspace(1e-30, 1e30, 3, device=device), np.float32([1e-30, 5e29, 1e30]))
