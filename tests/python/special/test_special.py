import mpmath as mp
import numweft as nw
import pytest
from scipy import special
from special_cases import CASES, errors, evaluated
from support import assert_close, put

import numpy as np

LIMITS = {"float32": 2e-5, "float64": 1e-12}
# Without float64, these give up more often.
CANCELLING = ["hyp1f1", "hyp2f1", "eval_legendre", "lpmv"]


@pytest.mark.parametrize("dtype", LIMITS)
@pytest.mark.parametrize("name", CASES)
def test_agrees_with_mpmath(device, dtype, name):
    error = errors(name, dtype, device, 200)
    is_narrow = not nw.holds_dtype(device, "float64")
    if is_narrow and name in CANCELLING:
        assert np.isnan(error).mean() < 0.03
        error = error[~np.isnan(error)]
    assert error.max() < LIMITS[dtype]


EDGES = [0.0, -0.0, 1.0, -1.0, 2.0, -3.0, np.inf, -np.inf, np.nan]


def grid(*values):
    return [axis.ravel() for axis in np.meshgrid(*values)]


AT_EDGES = {
    **{
        name: [EDGES]
        for name, (draw, _) in CASES.items()
        if len(draw(np.random.default_rng(0), 1)) == 1
    },
    **dict.fromkeys(
        ["gammainc", "gammaincc"], grid([-1, 0, 2, np.inf, np.nan], [-1, 0, 1, np.inf, np.nan])
    ),
    "gammaincinv": grid([-1, 2, np.nan], [-1, 0, 1, 2, np.nan]),
    "betainc": grid([-1, 0, 2, np.nan], [0, 3], [-1, 0, 0.5, 1, 2, np.nan]),
    "betaincinv": grid([-1, 2, np.nan], [3], [-1, 0, 1, 2, np.nan]),
    "beta": grid([-3, -1.5, 0, 1, 2, np.nan], [0.25, 1, 4]),
    "hyp1f1": grid([-1, 0, 2.5], [-3, 1], [-1, 0, 1, np.nan]),
    "hyp2f1": grid([-2, 0.5], [1.25], [-3, 1, 4], [-1, 0, 1, 2]),
    "eval_legendre": grid([-3, 0, 4], [-1, 0, 1, 2]),
    "lpmv": grid([-1, 0, 0.5, 3], [1, 2], [-1, 0, 1, np.nan]),
    "sph_harm_y": grid([0, 2], [-3, 0, 1], [0, 1], [0.5]),
}


@pytest.mark.parametrize("name", CASES)
def test_poles_and_edges_are_those_of_scipy(device, name):
    arguments = np.float32(AT_EDGES[name])
    expected = evaluated(special, name, np.float64(arguments), np.asarray)
    assert_close(
        evaluated(nw.special, name, arguments, lambda a: put(a, device)), expected, 2e-5, 1e-6
    )


def test_far_outside_the_range_it_is_right_or_nan():
    for name, arguments in {
        "gammainc": grid([1e4, 1e9], [1e4, 1e9]),
        "betainc": grid([1e5, 1e12], [1e5, 1e12], [0.5]),
        "hyp1f1": grid([-0.5, 300], [2], [-1e6, -3e3]),
        "hyp2f1": grid([0.5, 150.5], [0.25], [3, 400], [-1e30, 0.999999]),
        "j0": [[1e5, 1e9]],
        "airy 0": [[-1e5, -1e30, 1e30]],
    }.items():
        found = evaluated(nw.special, name, np.float64(arguments), nw.asarray).numpy()
        expected = evaluated(special, name, np.float64(arguments), np.asarray)
        known = ~np.isnan(found) & ~np.isnan(expected)
        assert known.any()
        assert_close(found[known], expected[known], rtol=1e-5)


def on_device(name, arguments, device, dtype):
    return evaluated(nw.special, name, arguments, lambda a: put(a.astype(dtype), device))


@pytest.mark.parametrize("dtype", LIMITS)
def test_incomplete_gamma_of_large_parameters(device, dtype):
    a, deviations = grid([999, 1001, 2.5e5, 1e6], [-6, -1, -0.01, 0, 0.3, 2, 7])
    a, x = np.float64(np.float32([a, a + deviations * np.sqrt(a)]))
    upper = [mp.gammainc(*point, regularized=True) for point in zip(a, x, strict=True)]
    for name, expected in [("gammaincc", upper), ("gammainc", [1 - q for q in upper])]:
        assert_close(on_device(name, [a, x], device, dtype), np.float64(expected), LIMITS[dtype])
    a, y = np.float64(np.float32(grid([2.5e5, 1e8, 1e13, 1e30], [0.01, 0.5, 0.9])))
    assert_close(
        on_device("gammainc", [a, a], device, dtype), special.gammainc(a, a), LIMITS[dtype]
    )
    far_apart = np.array([[1e-20], [1e30]]) ** (10 if dtype == "float64" else 1)
    assert on_device("gammainc", far_apart, device, dtype).item() == 1
    found = on_device("gammaincinv", [a, y], device, dtype)
    assert_close(found, special.gammaincinv(a, y), LIMITS[dtype] / 20)


@pytest.mark.parametrize("dtype", LIMITS)
def test_incomplete_beta_of_large_parameters(device, dtype):
    a, b, deviations = grid([3, 1001, 1e6, 1e10], [2000, 1e10], [-1.5, 0, 0.3, 4])
    x = (a + deviations * np.sqrt(a * b / (a + b))) / (a + b)
    a, b, x = np.float64(np.float32([a, b, x]))
    # The limit is that of SciPy's own error.
    limit = max(LIMITS[dtype], 1e-7)
    assert_close(on_device("betainc", [a, b, x], device, dtype), special.betainc(a, b, x), limit)
    y = np.full(a.shape, 0.25)
    found = on_device("betaincinv", [a, b, y], device, dtype)
    assert_close(found, special.betaincinv(a, b, y), limit)


@pytest.mark.parametrize("dtype", LIMITS)
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("hyp2f1", grid([-7, -60, -300], [1.5, 3, 20.5], [3, 7.25], [0.3, 0.75, 0.999, 1])),
        ("hyp2f1", grid([2.5], [-200], [1.5, 4], [0.5, 0.9])),
        ("hyp2f1", grid([-7, -60], [1.5, 3, 5], [3], [1.25, 3])),
        ("hyp1f1", grid([-80, -500], [1, 4.5], [10, 70])),
        ("hyp1f1", grid([40, 90], [1, 3], [-50])),
        ("hyp1f1", grid([-2.5, 0.5, 3], [1.25], [-2e4, -1e7])),
    ],
)
def test_series_that_cancel_or_are_long(device, dtype, name, arguments):
    arguments = np.float64(np.float32(arguments))
    reference = getattr(mp, name)
    expected = np.float64([reference(*point, zeroprec=2000) for point in arguments.T])
    found = on_device(name, arguments, device, dtype)
    assert_close(found, expected, LIMITS[dtype], float(np.finfo(dtype).tiny))


def test_factorials_are_exact_and_parameters_have_no_derivative():
    assert (
        nw.special.gamma(nw.arange(1.0, 19, dtype=nw.float64)).tolist()
        == np.cumprod([1, *range(1, 18)]).tolist()
    )
    with pytest.raises(TypeError, match="gammainc: has no derivative in operand 1"):
        nw.grad(lambda a: nw.special.gammainc(a, 1.0))(nw.asarray(2.0))


def test_a_loop_fuses_with_rows_and_sums(device):
    def f(x):
        return nw.nn.softmax(nw.special.gammaln(x) + 1), nw.special.gammainc(2.0, x).sum(0)

    a = np.random.default_rng(0).uniform(0, 5, (3, 40)).astype("float32")
    rows, sums = nw.compile(f)(put(a, device))
    assert_close(rows, special.softmax(special.gammaln(a), -1), rtol=2e-5)
    assert_close(sums, special.gammainc(2, a).sum(0))
