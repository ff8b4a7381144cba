"""Statistics, distances and polynomials, against NumPy and SciPy."""

import numweft as nw
import pytest
from numpy.polynomial import polynomial
from scipy import stats
from scipy.spatial import distance
from support import assert_close, assert_same, normal, peak_bytes, put, whole, wide

import numpy as np


@pytest.mark.parametrize("method", ["linear", "lower", "higher", "midpoint", "nearest"])
def test_quantiles(device, method):
    short, long = normal(1, 4, 5, 6), np.round(normal(2, 2, 5002) * 300)
    for a, q, axis in [
        (short, [[0, 0.1], [0.5, 1]], (0, 2)),
        (short, 0.3, None),
        *((long, q, 1) for q in [0, 0.25, 0.5, 0.999]),
    ]:
        found = nw.quantile(put(a, device), q, axis, method=method, keepdims=True)
        assert_close(found, np.quantile(wide(a), q, axis, method=method, keepdims=True), atol=1e-6)
    assert_close(
        nw.percentile(put(np.arange(8), device), 30, method=method),
        np.percentile(np.arange(8), 30, method=method),
    )


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_quantiles_of_very_long_rows(device, dtype):
    a = np.round(normal(3, 2, 300_001) * [[3], [1e6]]).astype(dtype)
    for q in (0.3, 0.9):
        found = nw.quantile(put(a, device), q, 1, method="lower")
        assert_same(found, np.quantile(a, q, 1, method="lower"))


def test_medians_of_nan_infinity_and_nothing(device):
    for n in [4, 4000]:
        a = np.ones((4, n), "float32")
        a[0, 1], a[1], a[2, 1:], a[3] = np.nan, np.inf, -np.inf, np.resize([-3e38, 3e38], n)
        assert_same(nw.median(put(a, device), axis=1), np.float32([np.nan, np.inf, -np.inf, 0]))
    assert_same(nw.median(nw.ones((2, 0), device=device), axis=1), np.float32([np.nan] * 2))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ["nansum", "nanmean", "nanmin", "nanmax"])
def test_reductions_that_skip_nan(device, name):
    a = np.float32([[1, np.nan, -2], [np.nan] * 3, [np.inf, np.nan, np.inf]])
    assert_same(getattr(nw, name)(put(a, device), axis=1), getattr(np, name)(a, axis=1))
    assert_close(getattr(nw, name)(put([3, 4], device)), getattr(np, name)([3, 4]))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("name", ["nanmin", "nanmax"])
def test_extremes_of_long_rows_with_nan(device, dtype, name):
    a = normal(1, 6, 40_001, dtype=dtype)
    a[0, ::2], a[1], a[2, :-1], a[3, 1:], a[4], a[5] = *[np.nan] * 4, -np.inf, np.inf
    a[4:, 3::7] = np.nan
    for b in a, a[:, :300], a[:4], a[1]:
        for axis in None, 0, -1:
            assert_same(getattr(nw, name)(put(b, device), axis), getattr(np, name)(b, axis))


def test_nan_gets_no_part_of_an_extreme_s_gradient(device):
    x = put(np.float32([[2, np.nan, 2], [np.nan] * 3, [1, 5, np.nan]]), device)
    slopes = nw.grad(lambda x: nw.nanmax(x, 1).sum())(x)
    assert slopes.tolist() == [[0.5, 0, 0.5], [0, 0, 0], [0, 1, 0]]


@pytest.mark.parametrize("dtype", ["int32", "float32", "float64"])
def test_a_histogram_finds_its_range_under_compile_and_vmap(device, dtype):
    if not nw.holds_dtype(device, "float64"):
        with pytest.raises(ValueError, match="give a range"):
            nw.compile(nw.histogram)(nw.ones(3, device=device))
        return
    # Many elements lie on an edge, and the last row has no width.
    rows = (whole(1, 3, 400, low=-9, high=22) * [[1], [3], [0]]).astype(dtype)
    compiled = nw.compile(nw.histogram)
    batched = nw.vmap(nw.histogram)(put(rows, device))
    for i, row in enumerate(rows):
        counts, edges = np.histogram(row.astype("float64"))
        for found in compiled(put(row, device)), [part[i] for part in batched]:
            assert_same(found[0], counts)
            assert_close(found[1], edges, rtol=1e-7)
    with pytest.raises(ValueError, match=r"histogram: .*finite"):
        compiled(put(np.float32([0, np.inf]), device))[0].tolist()


def test_counts_in_many_bins_pass_a_byte(device):
    rng = np.random.default_rng(0)
    a = rng.permutation(
        np.append(rng.integers(0, 200_000, 150_000), np.repeat([7, 9, 5], [256, 512, 70_000]))
    )
    assert_same(nw.bincount(put(a, device)), np.bincount(a))
    start = rng.integers(-9, 9, (2, 100_000))
    expected = start + [np.bincount(half // 2, minlength=100_000) for half in a.reshape(2, -1)]
    assert_same(
        nw.scatter_reduce(put(start, device), put(a.reshape(2, -1) // 2, device), 1, axis=1),
        expected,
    )


def test_histograms(device):
    a, weights, counts = (
        whole(1, 50, 40, low=-9, high=9) / 2,
        normal(2, 50, 40),
        whole(3, 500, dtype="uint8", high=200),
    )
    for x, options in [
        (a, {}),
        (a, {"bins": 4, "range": (-1, 3), "weights": weights}),
        (a, {"bins": [-9.0, 0, 0.5, 4.5], "density": True}),
        (a * 0, {"bins": 3}),
        (counts, {"bins": 7}),
    ]:
        for found, expected in zip(
            nw.histogram(put(x, device), **options), np.histogram(x, **options), strict=True
        ):
            assert_close(found, expected, atol=1e-4)
    assert_same(nw.bincount(put(counts, device), minlength=300), np.bincount(counts, minlength=300))
    assert_close(
        nw.bincount(put(counts[:40], device), weights[0]),
        np.bincount(counts[:40], weights[0]),
        atol=1e-6,
    )


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_covariance_and_correlation(device, dtype):
    a = normal(1, 3, 20, dtype=dtype) + 100
    weights = {"fweights": np.arange(20) % 3, "aweights": np.linspace(1, 2, 20)}
    for options in [{}, {"rowvar": False, "bias": True}, {"ddof": 2, **weights}]:
        assert_close(nw.cov(put(a, device), **options), np.cov(a, **options), atol=1e-4)
    assert_close(nw.cov(put(a[0], device)), np.cov(a[0]))
    assert_close(nw.corrcoef(put(a, device), put(a[0], device)), np.corrcoef(a, a[0]), atol=1e-5)


def test_shape_of_a_sample(device):
    a = np.exp(normal(1, 30, 4)) + 1000
    for name in ["skew", "kurtosis"]:
        for options in [{}, {"bias": False, "axis": None}, {"axis": 1, "keepdims": True}]:
            assert_close(
                getattr(nw.stats, name)(put(a, device), **options),
                getattr(stats, name)(wide(a), **options),
                atol=1e-5,
            )
    assert np.isnan(nw.stats.skew(nw.full(7, 0.1, device=device)).item())
    b = whole(2, 9, 30)
    b[:5, 0] = np.nan
    for found, expected in zip(nw.stats.mode(put(b, device)), stats.mode(b), strict=True):
        assert_same(found, expected)


METRICS = [
    "euclidean",
    "sqeuclidean",
    "cityblock",
    "chebyshev",
    "minkowski",
    "cosine",
    "correlation",
    "hamming",
    "jaccard",
]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("metric", METRICS)
def test_distances(device, dtype, metric):
    options = {"p": 3.5} if metric == "minkowski" else {}
    a, b = whole(1, 70, 37, dtype=dtype), whole(2, 133, 37, dtype=dtype)
    tolerance = 30 * np.finfo(dtype).eps
    assert_close(
        nw.distance.cdist(put(a, device), put(b, device), metric, **options),
        distance.cdist(a, b, metric, **options),
        tolerance,
    )
    assert_close(
        nw.distance.pdist(put(a, device), metric, **options),
        distance.pdist(a, metric, **options),
        tolerance,
    )


def test_near_points_keep_their_digits_and_pairs_take_no_memory(device):
    a = normal(1, 200, 256) + 1000
    b = a + normal(2, 200, 256) * np.float32(1e-3)
    x, y = put(a, device), put(b, device)
    assert_close(nw.distance.cdist(x, y), distance.cdist(a, b))
    slope = nw.grad(lambda z: nw.distance.cdist(z, y).sum())
    for work in [lambda: nw.distance.cdist(x, y, "minkowski", p=3), lambda: slope(x)]:
        assert peak_bytes(work, device) < 200 * 200 * 256 * 4 / 5


def test_squareform(device):
    for n in [0, 1, 21]:
        matrix = nw.distance.squareform(put(normal(n, n), device))
        assert_same(matrix, distance.squareform(normal(n, n)))
        assert_same(nw.distance.squareform(matrix), normal(n, n))


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_polynomials(device, dtype):
    c, x = normal(1, 6, 2, dtype=dtype), normal(2, 3, 2, dtype=dtype)
    ours, on_device = nw.polynomial, put(c, device)
    for tensor in [True, False]:
        assert_close(
            ours.polyval(put(x, device), on_device, tensor),
            polynomial.polyval(wide(x), wide(c), tensor),
            atol=1e-5,
        )
    assert_close(ours.polyval(2, on_device), polynomial.polyval(2, wide(c)))
    assert_close(
        ours.polymul(on_device[:, 0], [1, 2.5]), polynomial.polymul(c[:, 0], [1, 2.5]), atol=1e-6
    )
    assert_close(
        ours.polyfromroots(on_device[:, 0]), polynomial.polyfromroots(wide(c[:, 0])), atol=1e-5
    )
    assert_close(ours.polyroots(on_device[:, 1]), polynomial.polyroots(wide(c[:, 1])), atol=1e-5)
    assert_same(ours.polyroots(put([-2, 1, 0], device)), np.float32([2]))
    assert_same(ours.polyfromroots(nw.ones(0, device=device)), np.float32([1]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a: nw.quantile(a, 1.5), "q is 1.5"),
        (lambda a: nw.quantile(a, 0.5, method="hazen"), "unknown method"),
        (lambda a: nw.histogram(a, [2, 1]), "bins must rise"),
        (lambda a: nw.histogram(a / 0), "must be finite"),
        (lambda a: nw.bincount(nw.asarray([-1])), "holds -1"),
        (lambda a: nw.distance.cdist(a, a, "taxi"), "unknown metric"),
        (lambda a: nw.distance.cdist(a, a[:, :1]), "as many columns"),
        (lambda a: nw.distance.squareform(a), "symmetric"),
        (lambda a: nw.stats.qmc.Sobol(2000), "d is 2000"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(nw.ones((2, 2)))


def test_histograms_of_large_integers(device):
    assert nw.histogram(put([0, 5, 2**60], device), 2)[0].tolist() == [2, 1]
    seconds = 1_700_000_000 + np.arange(100)
    expected = np.histogram(seconds, 4, density=True)[0]
    assert_close(nw.histogram(put(seconds, device), 4, density=True)[0], expected)


def test_edges_and_weights_are_not_narrowed_to_the_data():
    seconds, edges = 1_700_000_000 + np.arange(100), 1_700_000_000 + np.float64([0, 9.5, 100])
    for bins in [edges, edges.tolist()]:
        assert nw.histogram(nw.asarray(seconds), bins)[0].tolist() == [10, 90]
    halves = nw.asarray(np.float16([0, 1]))
    assert (
        nw.histogram(halves, 2, weights=[1e5, 1e-9])[0].tolist() == np.float32([1e5, 1e-9]).tolist()
    )


def test_a_far_point_does_not_blur_the_gradient_of_near_ones():
    a, b = nw.asarray([[1.0, 2], [1e8, 1e8]]), nw.zeros((1, 2))
    slope = nw.grad(lambda a: nw.distance.cdist(a, b)[0, 0])(a)
    assert_close(slope, [[5**-0.5, 2 * 5**-0.5], [0, 0]])


def test_a_level_has_no_derivative():
    with pytest.raises(TypeError, match="no derivative"):
        nw.grad(lambda q: nw.quantile(nw.arange(3.0), q))(nw.asarray(0.5))


def test_integer_coefficients_keep_their_digits():
    x = nw.asarray(np.float64([1]))
    assert nw.polynomial.polyval(x, nw.asarray([2**30 + 1, 2])).tolist() == [2**30 + 3]
