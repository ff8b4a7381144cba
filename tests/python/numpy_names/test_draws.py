"""The generator's further distributions, against SciPy's distribution functions."""

import numweft as nw
import pytest
from scipy import stats

import numpy as np

COUNT = 20_000
# By the Dvoretzky-Kiefer-Wolfowitz inequality, a right sampler is further off once in a million.
LARGEST_GAP = np.sqrt(np.log(2e6) / (2 * COUNT))
DISTRIBUTIONS = [
    ("standard_cauchy", (), stats.cauchy()),
    ("standard_exponential", (), stats.expon()),
    ("standard_gamma", (2.5,), stats.gamma(2.5)),
    ("lognormal", (1, 0.5), stats.lognorm(0.5, scale=np.e)),
    ("gumbel", (1, 2), stats.gumbel_r(1, 2)),
    ("logistic", (1, 2), stats.logistic(1, 2)),
    ("rayleigh", (2,), stats.rayleigh(scale=2)),
    ("pareto", (3,), stats.lomax(3)),
    ("power", (0.4,), stats.powerlaw(0.4)),
    ("weibull", (1.5,), stats.weibull_min(1.5)),
    ("triangular", (-1, 0, 3), stats.triang(0.25, -1, 4)),
    ("triangular", (0, 0, 1), stats.triang(0)),
    ("wald", (2, 3), stats.invgauss(2 / 3, scale=3)),
    ("vonmises", (0, 0), stats.uniform(-np.pi, 2 * np.pi)),
    ("vonmises", (0, 2), stats.vonmises(2)),
    ("vonmises", (1, 1e8), stats.norm(1, 1e-4)),
    ("noncentral_chisquare", (0.5, 3), stats.ncx2(0.5, 3)),
    ("noncentral_f", (3, 7, 2), stats.ncf(3, 7, 2)),
    ("geometric", (0.3,), stats.geom(0.3)),
    ("geometric", (1e-9,), stats.geom(1e-9)),
    ("geometric", (1,), stats.randint(1, 2)),
    ("logseries", (0.9,), stats.logser(0.9)),
    ("logseries", (0,), stats.randint(1, 2)),
    ("zipf", (2.5,), stats.zipf(2.5)),
    ("zipf", (2000,), stats.randint(1, 2)),
    ("negative_binomial", (2.5, 0.3), stats.nbinom(2.5, 0.3)),
    *[
        ("hypergeometric", (good, bad, n), stats.hypergeom(good + bad, good, n))
        for good, bad, n in [
            (7, 9, 5),
            (30, 4, 29),
            (1, 50, 2),
            (5, 5, 10),
            (10**6, 10**7, 5000),
            (50, 50, 50),
            (400, 400, 400),
        ]
    ],
]


@pytest.mark.parametrize(("name", "parameters", "reference"), DISTRIBUTIONS)
def test_distribution(device, name, parameters, reference):
    drawn = getattr(nw.random.default_rng(0, device), name)(*parameters, size=COUNT)
    assert drawn.device == device
    assert drawn.dtype == ("int64" if hasattr(reference, "pmf") else "float32")
    ordered = np.sort(drawn.numpy())
    points = np.unique(ordered[:: COUNT // 100])
    shares = np.searchsorted(ordered, points, "right") / COUNT
    assert np.abs(shares - reference.cdf(points)).max() < LARGEST_GAP


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("lognormal", (0, -1)),
        ("pareto", (0,)),
        ("triangular", (0, 2, 1)),
        ("wald", (0, 1)),
        ("vonmises", (0, -1)),
        ("geometric", (0,)),
        ("logseries", (1,)),
        ("zipf", (1,)),
        ("negative_binomial", (1, 0)),
        ("hypergeometric", (2, 2, 5)),
        ("hypergeometric", (2.5, 2, 1)),
        ("multivariate_hypergeometric", ([1, 2], 4)),
    ],
)
def test_a_parameter_out_of_range_is_refused(device, name, parameters):
    with pytest.raises(ValueError, match="must"):
        getattr(nw.random.default_rng(0, device), name)(*parameters).numpy()


def test_colours_are_drawn_without_replacement(device):
    rng = nw.random.default_rng(0, device)
    drawn = rng.multivariate_hypergeometric([2, 0, 10, 8], 10, 4000).numpy()
    assert (drawn.sum(1) == 10).all()
    assert (drawn <= [2, 0, 10, 8]).all()
    np.testing.assert_allclose(drawn.mean(0), [1, 0, 5, 4], atol=0.1)


def test_shuffles_keep_the_elements(device):
    rng = nw.random.default_rng(0, device)
    a = np.arange(600).reshape(20, 30)
    x = nw.asarray(a, device=device, copy=True)
    apart = rng.permuted(x, axis=1).numpy()
    np.testing.assert_array_equal(np.sort(apart), a)
    assert len(np.unique(apart % 30, axis=0)) == 20
    np.testing.assert_array_equal(np.sort(rng.permuted(x).numpy(), None), a.ravel())
    rng.shuffle(x)
    assert (x.numpy() != a).any()
    np.testing.assert_array_equal(x.numpy()[np.argsort(x.numpy()[:, 0])], a)
    with pytest.raises(TypeError, match="in place"):
        rng.shuffle([1, 2, 3])
