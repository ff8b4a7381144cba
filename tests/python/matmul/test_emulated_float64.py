"""float64 products from exact products of bytes: at least as accurate as native ones where the
device accepts the data, and the native ones themselves where it does not."""

import numweft as nw
import pytest
from products import LAYOUTS, VARIABLE, configurations_of
from support import assert_same, normal, peak_bytes, put, whole

import numpy as np


@pytest.fixture
def emulated(cuda, monkeypatch):
    """Runs `work` with every float64 product forced to be emulated, however small."""
    probe = nw.empty((64, 64), dtype="float64", device=cuda)
    names = configurations_of(monkeypatch, lambda: nw.explain_matmul(probe, probe))
    [name] = [name for name in names if "moduli=" in name]
    monkeypatch.setenv(VARIABLE, "")

    def run(work, *arrays, **options):
        tensors = [put(a, cuda) if isinstance(a, np.ndarray) else a for a in arrays]
        with monkeypatch.context() as patch:
            patch.setenv(VARIABLE, name)
            return work(*tensors, **options).numpy()

    return run


def exact(a, b):
    """The true product as two float64 numbers, summed in double-double arithmetic."""

    def halves(x):
        high = (x.view("int64") & -(1 << 27)).view("float64")
        return high, x - high

    total, rest = np.zeros((2, a.shape[0], b.shape[1]))
    for column, row in zip(np.ascontiguousarray(a.T), np.ascontiguousarray(b), strict=True):
        for x in halves(column):
            for y in halves(row):
                term = np.outer(x, y)
                new = total + term
                moved = new - total
                rest += (total - (new - moved)) + (term - moved)
                total = new
    return total, rest


def errors(result, a, b):
    """In units of 2^-52 of |a| @ |b|."""
    total, rest = exact(a, b)
    return np.abs((result - total) - rest) / (np.abs(a) @ np.abs(b)) * 2.0**52


def gaussian(seed, *shape):
    return normal(seed, *shape, dtype="float64")


def powers(seed, shape, bits):
    return 2 ** np.random.default_rng(seed).uniform(-bits, bits, shape)


def factors(kind, m, n, k):
    a, b = gaussian(0, m, k), gaussian(1, k, n)
    return {
        "normal": (a, b),
        "positive": (np.abs(a), np.abs(b)),
        "equal": (np.full_like(a, np.pi), np.full_like(b, -np.e)),
        "heavy tails": (a * powers(2, a.shape, 2), b * powers(3, b.shape, 2)),
        "graded": (a * powers(2, (m, 1), 380), b * powers(3, (1, n), 380)),
        "graded along k": (a * powers(2, k, 60), b / powers(2, (k, 1), 60)),
        "very wide": (a * powers(2, a.shape, 200), b * powers(3, b.shape, 200)),
        "huge": (a * 2.0**900, b * 2.0**-500),
        "tiny": (a * 2.0**-900, b * 2.0**500),
        "triangular": (np.triu(a), np.tril(b)),
        "one outlier": (np.where(np.arange(k) == 5, 1e25, a), b * (np.arange(k) != 5)[:, None]),
    }[kind]


@pytest.mark.parametrize("kind", ["normal", "positive", "equal", "heavy tails", "graded"])
@pytest.mark.parametrize("k", [64, 1000])
def test_the_error_is_smaller_than_that_of_fma(cuda, emulated, kind, k):
    a, b = factors(kind, 37, 70, k)
    ours = errors(emulated(nw.matmul, a, b), a, b)
    fma = errors(nw.matmul(put(a, cuda), put(b, cuda), kernel="simple").numpy(), a, b)
    assert ours.max() < 1
    assert ours.mean() <= fma.mean()


@pytest.mark.parametrize(
    "kind", ["graded along k", "very wide", "huge", "tiny", "triangular", "one outlier"]
)
def test_unfit_data_keeps_the_bound(emulated, kind):
    a, b = factors(kind, 37, 70, 200)
    assert errors(emulated(nw.matmul, a, b), a, b).max() < 20


@pytest.mark.parametrize("bits", range(2, 30, 3))
def test_the_bound_holds_on_both_sides_of_the_verdict(emulated, bits):
    # The large elements of a meet the small ones of b.
    scales = 2.0 ** (bits * (np.arange(64) % 2))
    a, b = gaussian(0, 9, 64) * scales, gaussian(1, 64, 9) / scales[:, None]
    assert errors(emulated(nw.matmul, a, b), a, b).max() < 8


@pytest.mark.parametrize("value", [np.inf, -np.inf, np.nan, 1.7e308])
@pytest.mark.parametrize("factor", [0, 1])
def test_extreme_values_come_out_as_with_fma(emulated, value, factor):
    arrays = [np.sign(gaussian(0, 70, 200)), np.sign(gaussian(1, 200, 70))]
    arrays[factor][-1, -1] = value
    with np.errstate(invalid="ignore"):
        assert_same(emulated(nw.matmul, *arrays), arrays[0] @ arrays[1])


def test_the_identity_changes_nothing(emulated):
    a = gaussian(0, 300, 300)
    assert_same(emulated(nw.matmul, a, np.eye(300)), a)
    assert_same(emulated(nw.matmul, np.eye(300), a), a)


def large_whole(seed, *shape, dtype="float64"):
    """Whole numbers whose sums of products fill most of float64's 53 bits."""
    return whole(seed, *shape, dtype=dtype, low=-(2**21), high=2**21)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_whole_numbers_are_exact_in_any_layout(cuda, emulated, layout):
    a, b = large_whole(0, 2, 1, 261, 333), large_whole(1, 3, 333, 323)
    a[0, 0, 7] = b[1, :, 300] = 0
    assert_same(emulated(nw.matmul, LAYOUTS[layout](a, cuda), LAYOUTS[layout](b, cuda)), a @ b)


def test_sums_that_cancel_are_exact(emulated):
    # A native sum of these would round, so this also shows that the product was emulated.
    half_a, half_b = (whole(i, 80, 80, dtype="float64", low=-(2**45), high=2**45) for i in range(2))
    a, b = np.hstack([half_a, half_a]), np.vstack([half_b, -half_b])
    b[0] += 1
    assert_same(emulated(nw.matmul, a, b), np.repeat(a[:, :1], 80, axis=1))


def test_the_longest_sums_of_the_largest_residues(emulated):
    a = np.full((3, 65536), 1 - 2.0**-50)
    a[1] *= -1
    assert_same(emulated(nw.matmul, a, a.T), np.outer(a[:, 0], a[:, 0]) * 65536)


def test_each_matrix_of_a_batch_has_its_own_verdict(emulated):
    a, b = large_whole(0, 3, 70, 100), large_whole(1, 100, 70)
    a[1, 3, 3] = np.nan
    assert_same(emulated(nw.matmul, a, b), a @ b)


@pytest.mark.parametrize("spoiler", [1, 2.0**-600])
def test_an_epilogue_runs_once(emulated, spoiler):
    shapes = [(150, 200), (131, 200), (131,), (150, 131)]
    x, weight, bias, residual = (large_whole(i, *shape) for i, shape in enumerate(shapes))
    x[0] *= spoiler

    def layer(x, weight, bias, residual):
        return nw.nn.linear(x, weight, bias, activation="relu", residual=residual)

    expected = (x @ weight.T + bias).clip(min=0) + residual
    assert_same(emulated(layer, x, weight, bias, residual), expected)


def test_a_captured_product_is_judged_at_each_replay(cuda, emulated):
    a, b = large_whole(0, 70, 100), large_whole(1, 100, 70)
    x, y = put(a, cuda), put(b, cuda)

    def replay_with(first):
        graph = nw.capture(nw.matmul, x, y)
        graph.replay()
        nw.copyto(x, first)
        return graph.replay()

    for first in [np.triu(a) * 2.0**-600, -a]:
        assert_same(emulated(replay_with, first), first @ b)


def test_complex_products(emulated):
    a, b = large_whole(0, 70, 90, dtype="complex128"), large_whole(1, 90, 45, dtype="complex128")
    assert_same(emulated(nw.matmul, a, b), a @ b)


def test_precision_fma_rules_emulation_out(cuda):
    x = nw.broadcast_to(nw.ones(16384, dtype="float64", device=cuda), (16384, 16384))
    assert "moduli" not in nw.explain_matmul(x, x, precision="fma").detail


def test_a_large_product_is_cut_into_panels(cuda, emulated, small):
    if small or nw.describe_device(cuda).memory_bytes < 6 << 30:
        pytest.skip("it takes too long under a sanitizer, and needs a few gigabytes")
    # Windows that slide over one vector make large operands out of little memory.
    m, n, k = 2500, 4500, 65000
    first, second = (whole(i, 70000, dtype="float64", low=-(2**17), high=2**17) for i in range(2))
    a = nw.sliding_window_view(put(first, cuda), k)[:m]
    b = nw.sliding_window_view(put(second, cuda), k)[:n].T
    results = []
    used = peak_bytes(lambda: results.append(emulated(nw.matmul, a, b)), cuda)
    assert used < 8 * m * n + (4 << 30) + (8 << 20)
    for i, j in np.random.default_rng(0).integers(0, [m, n], (200, 2)):
        assert results[0][i, j] == first[i : i + k] @ second[j : j + k]
