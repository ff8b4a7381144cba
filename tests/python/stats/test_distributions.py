import numweft as nw
import pytest
from scipy import stats
from support import assert_close, assert_same, put, wide

import numpy as np

DRAWS = 100_000
SIGNIFICANT = 1e-4
WEIGHTS = [0.1, 0, 0.55, 0.05, 0.3]
COVARIANCE = np.array([[2, 0.8, 0], [0.8, 1, -0.3], [0, -0.3, 4]])
MIXTURE = np.array([1, -2, 0.5])
WEIGHTED = stats.rv_discrete(values=(range(5), WEIGHTS))


def case(method, arguments, reference, summary=None, **options):
    return pytest.param(
        method, arguments, options, reference, summary, id=f"{method}{arguments}"[:40]
    )


def fit(sample, reference):
    """Pearson's test, on about 50 classes that are equally likely."""
    levels = np.linspace(0, 1, 51)[1:-1]
    edges = np.unique(reference.ppf(levels))
    expected = np.diff([0, *reference.cdf(edges), 1]) * len(sample)
    observed = np.bincount(np.searchsorted(edges, sample), minlength=len(expected))
    if observed[expected < 1e-9].any():
        return 0
    return stats.chisquare(observed[expected >= 1e-9], expected[expected >= 1e-9]).pvalue


@pytest.mark.parametrize(
    ("method", "arguments", "options", "reference", "summary"),
    [
        case("uniform", (-1, 3), stats.uniform(-1, 4)),
        case("normal", ([2], 3), stats.norm(2, 3)),
        case("exponential", (2,), stats.expon(0, 2)),
        case("laplace", (3, 2), stats.laplace(3, 2)),
        *[case("gamma", (shape, 2), stats.gamma(shape, 0, 2)) for shape in [0.9, 1, 7.5, 1e6]],
        *[case("beta", pair, stats.beta(*pair)) for pair in [(0.5, 0.4), (2, 300)]],
        case("chisquare", (3,), stats.chi2(3)),
        case("standard_t", (5,), stats.t(5)),
        case("f", (4, 9), stats.f(4, 9)),
        case("dirichlet", ([0.5, 2, 3],), stats.beta(2, 3.5), lambda x: x[:, 1]),
        case(
            "multivariate_normal",
            ([1, 2, 3], COVARIANCE),
            stats.norm(-1.5, (MIXTURE @ COVARIANCE @ MIXTURE) ** 0.5),
            lambda x: x @ MIXTURE,
        ),
        case(
            "wishart",
            (3.5, COVARIANCE),
            stats.chi2(3.5, 0, MIXTURE @ COVARIANCE @ MIXTURE),
            lambda x: x @ MIXTURE @ MIXTURE,
        ),
        case("integers", (-3, 10), stats.randint(-3, 10)),
        case("bernoulli", (0.3,), stats.bernoulli(0.3)),
        *[case("poisson", (mean,), stats.poisson(mean)) for mean in [0.02, 9.9, 10, 321.5]],
        *[
            case("binomial", pair, stats.binom(*pair))
            for pair in [(7, 0.8), (20, 0.5), (10**9, 3e-9), (5000, 0.93)]
        ],
        case("multinomial", (50, WEIGHTS), stats.binom(50, 0.35), lambda x: x[:, 3] + x[:, 4]),
        case("categorical", (WEIGHTS,), WEIGHTED),
        case("categorical", ([WEIGHTS],), WEIGHTED),
        case("choice", (5,), WEIGHTED, p=WEIGHTS),
        case("choice", (np.arange(3, 10),), stats.randint(3, 10)),
    ],
)
def test_fits_and_the_test_has_power(device, method, arguments, options, reference, summary):
    drawn = getattr(nw.random.default_rng(1, device), method)(*arguments, size=DRAWS, **options)
    sample = (summary or np.asarray)(wide(drawn))
    assert fit(sample, reference) > SIGNIFICANT
    is_continuous = nw.isdtype(drawn.dtype, "real floating")
    assert fit(sample * 1.05 if is_continuous else sample + 1, reference) < SIGNIFICANT


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_extreme_parameters(device, dtype):
    generator = nw.random.default_rng(2, device)
    # Most of these are below the least float, so the test is of the share above each level.
    tiny = wide(generator.gamma(1e-3, size=DRAWS, dtype=dtype))
    for level in [1e-30, 1e-8, 1e-2]:
        assert (
            stats.binomtest(int((tiny > level).sum()), DRAWS, stats.gamma(1e-3).sf(level)).pvalue
            > SIGNIFICANT
        )
    ends = wide(generator.beta(1e-3, 3e-3, DRAWS, dtype=dtype))
    assert abs(ends.mean() - 0.25) < 0.006
    counts = generator.poisson(1e7, DRAWS).numpy()
    assert fit(counts, stats.poisson(1e7)) > SIGNIFICANT
    assert fit(counts % 8, stats.randint(0, 8)) > SIGNIFICANT
    assert (
        fit(generator.binomial(10**10, 0.25, DRAWS).numpy(), stats.binom(10**10, 0.25))
        > SIGNIFICANT
    )
    assert_same(generator.binomial([0, 9, 9], [0.5, 0, 1]), np.int64([0, 0, 9]))
    assert not (generator.poisson(0, 9).numpy().any() or generator.gamma(0, size=9).numpy().any())


def test_array_parameters_broadcast(device):
    generator = nw.random.default_rng(3, device)
    means = put([[0.5], [40.0]], device)
    assert_close(wide(generator.poisson(means, (2, DRAWS))).mean(1), [0.5, 40], rtol=0.01)
    assert_close(
        wide(generator.gamma(means, [1, 2], (DRAWS, 2, 2))).mean(0), [[0.5, 1], [40, 80]], rtol=0.02
    )
    assert_same(generator.multinomial([5, 1000], WEIGHTS).sum(-1), np.int64([5, 1000]))


def test_integers_have_no_bias_and_are_the_same_everywhere(device):
    def draws(generator):
        return [
            generator.integers(3 * 2**62, size=DRAWS, dtype="uint64"),
            generator.integers(-(2**63), 2**63, 99),
            generator.integers(255, size=9999, dtype="uint8", endpoint=True),
            generator.permutation(1000),
        ]

    found = draws(nw.random.default_rng(4, device))
    assert fit(found[0].numpy() >> 62, stats.randint(0, 3)) > SIGNIFICANT
    assert set(found[2].tolist()) == set(range(256))
    assert sorted(found[3].tolist()) == list(range(1000))
    for here, there in zip(found, draws(nw.random.default_rng(4)), strict=True):
        assert_same(here, there.numpy())


def test_draws_do_not_depend_on_threads(restore_threads):
    samples = []
    for threads in [1, 3]:
        nw.set_num_threads(threads)
        samples.append(nw.random.default_rng(5).gamma(2, size=DRAWS).numpy())
    assert_same(*samples)


def test_orders_and_draws_without_replacement():
    generator = nw.random.default_rng(6)
    orders = [tuple(generator.permutation(3).tolist()) for _ in range(3000)]
    assert stats.chisquare(np.unique(orders, axis=0, return_counts=True)[1]).pvalue > SIGNIFICANT
    pairs = np.array([generator.choice(5, 2, False, WEIGHTS).numpy() for _ in range(3000)])
    assert (pairs[:, 0] != pairs[:, 1]).all()
    assert fit(pairs[:, 0], WEIGHTED) > SIGNIFICANT
    assert abs((pairs[pairs[:, 0] == 2, 1] == 4).mean() - 0.3 / 0.45) < 0.04


def test_children_are_independent():
    parent = nw.random.default_rng(7)
    family = [parent, *parent.spawn(2), *parent.spawn(1), *parent.spawn(1)[0].spawn(2)]
    samples = [each.random(DRAWS).numpy() for each in family]
    assert np.abs(np.corrcoef(samples) - np.eye(6)).max() < 0.015


def test_replays_draw_afresh_and_checkpoints_do_not(device):
    generator = nw.random.default_rng(8, device)
    x = nw.ones(50, device=device)
    compiled = nw.compile(lambda scale: generator.gamma(2, scale))
    assert (compiled(x) != compiled(x)).numpy().all()
    value, slope = nw.value_and_grad(
        lambda s: nw.checkpoint(lambda t: generator.gamma(2, t) ** 2)(s).sum()
    )(x)
    assert_close(slope.sum(), 2 * value.numpy())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda g: g.exponential(-1), "scale must"),
        (lambda g: g.gamma(2, [1, -1]), "scale must"),
        (lambda g: g.beta(0, 1), "a must"),
        (lambda g: g.uniform([2], 1), "high"),
        (lambda g: g.poisson(float("nan")), "lam must"),
        (lambda g: g.binomial(5, [1.5]), "p must"),
        (lambda g: g.integers(3, 3), "low must be below high"),
        (lambda g: g.integers(300, dtype="uint8"), "fit the dtype"),
        (lambda g: g.integers([-1], 5, dtype="uint64"), "fit the dtype"),
        (lambda g: g.beta(1e-60, 1), "cannot hold"),
        (lambda g: g.choice(2, p=[0.5, 0.4]), "sum to 1"),
        (lambda g: g.categorical([0.5, 0.4]), "^categorical: .*sum to 1"),
        (lambda g: g.choice(2, 3, replace=False), "without replacement"),
        (lambda g: g.choice(2, 2, False, [1, 0]), "fewer"),
        (lambda g: g.multinomial(3, [0.7, 0.7]), "pvals"),
        (lambda g: g.multivariate_normal([0, 0], [[1, 2], [2, 1]]), "cov must"),
        (lambda g: g.normal([0, 0], size=3), "do not fit the size"),
    ],
)
def test_bad_parameters_are_named(device, call, message):
    with pytest.raises(ValueError, match=message):
        call(nw.random.default_rng(0, device)).numpy()


@pytest.mark.parametrize(("name", "d"), [("Sobol", 1111), ("Halton", 40)])
def test_plain_sequences_are_those_of_scipy(device, name, d):
    ours = getattr(nw.stats.qmc, name)(d, scramble=False, device=device)
    theirs = getattr(stats.qmc, name)(d, scramble=False)
    assert_close(ours.random(256), theirs.random(256), rtol=0, atol=2e-7)
    assert_close(
        ours.fast_forward(70_000).random(3),
        theirs.fast_forward(70_000).random(3),
        rtol=0,
        atol=2e-7,
    )
    assert ours.num_generated == 70_259
    assert not ours.reset().random().numpy().any()


@pytest.mark.parametrize("name", ["Sobol", "Halton", "LatinHypercube"])
def test_scrambled_points_are_even_and_follow_the_seed(device, name):
    first, again, other = (
        wide(getattr(nw.stats.qmc, name)(3, seed=seed, device=device).random(256))
        for seed in [1, 1, 2]
    )
    assert_same(first, again)
    assert (first != other).mean() > 0.99
    assert sorted(np.floor(first[:, 0] * 256)) == list(range(256))
    assert (
        stats.qmc.discrepancy(first)
        < stats.qmc.discrepancy(np.random.default_rng(0).random((256, 3))) / 4
    )


def test_a_diagonal_covariance_has_a_gradient(device):
    def draw(cov):
        return nw.random.default_rng(0, device).multivariate_normal(nw.zeros(2, device=device), cov)

    one = nw.eye(2, device=device)
    first, second = draw(one).tolist()
    slope = nw.grad(lambda cov: draw(cov)[0])(one)
    assert_close(slope, [[first / 2, second / 4], [second / 4, 0]], atol=1e-6)


@pytest.mark.parametrize("wrap", [float, lambda p: [p], lambda p: np.array([p])])
def test_counts_keep_the_digits_of_their_parameters(device, wrap):
    generator = nw.random.default_rng(5, device)
    for n, miss in [(10**9, 1e-7), (10**12, 3e-12)]:
        misses = n - generator.binomial(n, wrap(1 - miss), DRAWS).numpy()
        assert fit(misses, stats.binom(n, 1 - (1 - miss))) > SIGNIFICANT
    # Rounded to float32, each of these means would move by a good part of a deviation.
    n, p, lam = 10**15 + 33_000_000, 0.3, 1e15 + 2e7
    counts = generator.binomial(n, wrap(p), DRAWS).numpy()
    assert fit(counts, stats.norm(n * p, np.sqrt(n * p * (1 - p)))) > SIGNIFICANT
    for given in [wrap(lam), [int(lam)]]:
        assert fit(generator.poisson(given, DRAWS).numpy(), stats.norm(lam, lam**0.5)) > SIGNIFICANT
    compiled = nw.compile(lambda: generator.binomial(10**9, wrap(1 - 1e-7), DRAWS))
    assert fit(10**9 - compiled().numpy(), stats.binom(10**9, 1e-7)) > SIGNIFICANT
    with pytest.raises(ValueError, match="p must be from 0 to 1"):
        generator.bernoulli(wrap(1 + 1e-9)).numpy()


def test_a_rare_outcome_beside_a_common_one(device):
    counts = nw.random.default_rng(6, device).multinomial(10**9, [1 - 1e-7, 1e-7], DRAWS).numpy()
    assert fit(counts[:, 1], stats.binom(10**9, 1e-7)) > SIGNIFICANT
