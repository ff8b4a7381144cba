import numpy as np
import numweft as nw
import pytest
from scipy import special
from special_cases import CASES, errors, evaluated
from support import assert_close, put

LIMITS = {"float32": 2e-5, "float64": 1e-12}
# Near -1, a fractional degree magnifies the rounding of (1 - x) / 2 as it does that of x. float64
# leaves room for that.
ILL_CONDITIONED = ["eval_legendre", "lpmv"]
# Without it, these also give up more often.
CANCELLING = ["hyp1f1", "hyp2f1", "eval_legendre", "lpmv"]


@pytest.mark.parametrize("dtype", LIMITS)
@pytest.mark.parametrize("name", CASES)
def test_agrees_with_mpmath(device, dtype, name):
    error = errors(name, dtype, device, 200)
    is_narrow = not nw.holds_dtype(device, "float64")
    if is_narrow and name in CANCELLING:
        assert np.isnan(error).mean() < 0.03
        error = error[~np.isnan(error)]
    if is_narrow and name in ILL_CONDITIONED:
        assert np.quantile(error, 0.95) < LIMITS[dtype]
        assert error.max() < 0.1
    else:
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
