"""Memory stays in proportion to the inputs and the results, and the results are right."""

import numweft as nw
import pytest
import scipy.sparse
from matrices import assert_solves
from numweft import distance, linalg
from scipy import stats
from scipy.spatial import distance as reference
from support import assert_close, assert_same, normal, peak_bytes, put, whole, wide

import numpy as np


def with_gradient(f):
    return nw.grad(lambda x: f(x).sum())


@pytest.mark.parametrize(("below", "above"), [(1, 1), (3, 0), (3, 3)])
def test_a_long_band_is_solved_with_exchanges_in_little_memory(device, below, above):
    n = 5000
    ab, b = normal(1, below + above + 1, n), normal(2, n)
    ab[above] += 0 if above else 9
    band, right = put(ab, device), put(b, device)
    x = wide(linalg.solve_banded((below, above), band, right))
    a = scipy.sparse.dia_array((wide(ab), above - np.arange(len(ab))), (n, n))
    assert abs(a @ x - b).max() < 1e-5 * abs(x).max()
    slope = with_gradient(lambda z: linalg.solve_banded((below, above), z, right))
    assert peak_bytes(lambda: slope(band), device) < 10 * band.nbytes


@pytest.mark.parametrize(("n", "below", "above"), [(9, 2, 1), (4, 1, 6), (70, 33, 40)])
def test_a_band_has_the_derivatives_of_its_matrix(n, below, above):
    ab = nw.asarray(normal(1, 2, below + above + 1, n, dtype="complex128"))
    b = nw.asarray(normal(2, n, 2, dtype="complex128"))
    i, j = np.indices((n, n))
    stored = nw.asarray((i - j <= below) & (j - i <= above))
    places = nw.asarray(np.clip(above + i - j, 0, below + above)), nw.asarray(j)

    def derivatives(f):
        slopes = nw.grad(lambda pair: abs(f(*pair)).sum())((ab, b))
        return [*slopes, nw.jvp(f, (ab, b), (nw.conj(ab), b + 1))[1]]

    banded = derivatives(lambda z, y: linalg.solve_banded((below, above), z, y))
    dense = derivatives(lambda z, y: linalg.solve(z[:, places[0], places[1]] * stored, y))
    for actual, expected in zip(banded, dense, strict=True):
        assert_close(actual, expected, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize(("width", "sides"), [(2, 3), (40, 3), (1, 1100)])
def test_a_band_ignores_its_corners_and_refuses_a_zero_pivot(device, width, sides):
    n = 75
    ab, b = normal(1, 2 * width + 1, n), normal(2, n, sides)
    a = scipy.sparse.dia_array((ab.copy(), width - np.arange(len(ab))), (n, n)).toarray()
    row = np.arange(len(ab))[:, None] - width + np.arange(n)
    ab[(row < 0) | (row >= n)] = np.inf
    assert_solves(a, linalg.solve_banded((width, width), put(ab, device), put(b, device)), b)
    ab[:, -1] = 0
    with pytest.raises(linalg.LinAlgError, match="solve_banded: the matrix is singular"):
        linalg.solve_banded((width, width), put(ab, device), put(b, device))


@pytest.mark.parametrize(
    "solve",
    [
        linalg.solve,
        lambda a, b: linalg.lstsq(a, b)[0],
        lambda a, b: nw.vmap(lambda each: linalg.solve(a, each))(b),
    ],
)
def test_right_sides_share_their_matrix(solve):
    a = normal(1, 2, 1, 60, 60, dtype="float64") + 20 * np.eye(60)
    b = normal(2, 50, 2, 3, 60, 1, dtype="float64")
    x, y = nw.asarray(a), nw.asarray(b)
    assert_close(solve(x, y), np.linalg.solve(a, b), atol=1e-13)
    slope = with_gradient(lambda z: solve(z, y))
    assert peak_bytes(lambda: slope(x), "cpu") < 15 * (a.nbytes + b.nbytes)


@pytest.mark.parametrize(
    ("f", "shape"),
    [
        (lambda x: linalg.lu_factor(x)[0], (2000, 4)),
        (lambda x: linalg.lu_factor(x)[0], (4, 2000)),
        (lambda x: linalg.tensor.hosvd(x, 6)[1][0], (2000, 2, 2)),
        (lambda x: nw.polynomial.polymul(x, x), (2000,)),
        (lambda x: nw.polynomial.polyfromroots(x / 100), (2000,)),
    ],
)
def test_nothing_is_as_large_as_the_square_of_the_long_side(f, shape):
    x = nw.asarray(normal(1, *shape))
    assert peak_bytes(lambda: with_gradient(f)(x), "cpu") < 2000 * 2000 * 4 / 4


def test_many_pairs_are_condensed_and_expanded_in_blocks(device):
    a = whole(1, 1500, 3)
    x = put(a, device)
    expected = reference.pdist(a, "cityblock").astype("float32")
    pairs = distance.pdist(x, "cityblock")
    assert_same(pairs, expected)
    matrix = distance.squareform(pairs)
    assert_same(matrix, reference.squareform(expected))
    assert_same(distance.squareform(matrix), expected)
    assert peak_bytes(lambda: distance.pdist(x), device) < 2.5 * pairs.nbytes
    assert peak_bytes(lambda: distance.squareform(pairs), device) < 2 * matrix.nbytes


def test_blocks_of_pairs_follow_the_transforms():
    a, weights = normal(1, 2, 500, 2, dtype="float64"), normal(2, 500, 500, dtype="float64")
    x = nw.asarray(a)

    def matrix_of(z):
        return distance.squareform(distance.pdist(z, "sqeuclidean"))

    expected = np.stack([reference.cdist(each, each, "sqeuclidean") for each in a])
    assert_close(nw.vmap(matrix_of)(x), expected)
    assert_close(nw.compile(matrix_of)(x[0]), expected[0])
    slope = with_gradient(lambda z: matrix_of(z) * nw.asarray(weights))(x[0])
    gaps = a[0, :, None] - a[0]
    assert_close(slope, 2 * np.einsum("ij,ijk->ik", weights + weights.T, gaps), atol=1e-10)


def test_the_gradient_of_cityblock_holds_few_terms(device):
    a, b = normal(1, 150, 256), normal(2, 150, 256)
    x, y = put(a, device), put(b, device)
    slope = with_gradient(lambda z: distance.cdist(z, y, "cityblock"))
    assert_same(slope(x), np.sign(a[:, None] - b).sum(1))
    assert peak_bytes(lambda: slope(x), device) < 150 * 150 * 256 * 4 / 3


def test_the_gradient_between_near_points_keeps_its_digits(device):
    a = normal(1, 20, 3) * 1000
    b = a + normal(2, 20, 3) * np.float32(1e-3)
    slope = with_gradient(lambda z: linalg.diagonal(distance.cdist(z, put(b, device))))
    gaps = wide(a) - wide(b)
    assert_close(slope(put(a, device)), gaps / np.linalg.norm(gaps, axis=1)[:, None], atol=1e-5)


def test_a_small_sample_of_a_large_range(device):
    generator = nw.random.default_rng(0, device)
    assert peak_bytes(lambda: generator.choice(10**12, 5, replace=False), device) < 1 << 20
    # Some 250 of these would be repeats, if they were drawn with replacement.
    sample = generator.choice(32_000, (2, 2000), replace=False).numpy().ravel()
    assert len(set(sample)) == 4000
    for part in [sample[:500], sample[-500:], sample]:
        assert stats.kstest(part, stats.uniform(0, 32_000).cdf).pvalue > 1e-3


@pytest.mark.parametrize("batch", [(), (2,)])
def test_many_draws_from_one_row_of_logits(device, batch):
    logits = np.full((*batch, 3000), -np.inf, "float32")
    rows = logits.reshape(-1, 3000)
    for i, row in enumerate(rows):
        row[[i, 1700, 2999]] = np.log([5, 2, 3]) + 100
    generator, x = nw.random.default_rng(0, device), put(logits, device)

    def draw():
        return generator.categorical(logits=x, size=(20_000, *batch))

    for i, column in enumerate(draw().numpy().reshape(20_000, -1).T):
        outcomes, counts = np.unique(column, return_counts=True)
        assert outcomes.tolist() == [i, 1700, 2999]
        assert stats.chisquare(counts, [10_000, 4000, 6000]).pvalue > 1e-3
    assert peak_bytes(draw, device) < 4 << 20


def test_a_few_elements_of_a_sparse_matrix_cost_no_pass_over_it(device):
    a = scipy.sparse.random_array((700, 900), density=0.2, dtype="float32", rng=0).toarray()
    a[[0, 5, -1]], a[7] = 0, 1
    matrix = nw.sparse.csr_array(put(a, device))
    rows, columns = np.array([[0], [5], [6], [7], [698], [699]]), np.r_[:40, 880:900]
    assert_same(matrix[rows, columns], a[rows, columns])
    assert_same(matrix.T[columns, rows], a[rows, columns])
    assert peak_bytes(lambda: matrix[6, 7], device) < matrix.data.nbytes / 10
