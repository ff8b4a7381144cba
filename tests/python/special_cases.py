"""Where each special function is tried, and its value from mpmath. Run, it prints the errors."""

import functools
import sys

import mpmath as mp
import numweft as nw
from scipy import special

import numpy as np

mp.mp.dps = 40


def spread(rng, n, low=1e-6, high=1e3):
    """Half over all magnitudes, and half evenly up to 20, where the methods change."""
    even = rng.uniform(low, min(high, 20), n)
    return np.where(rng.random(n) < 0.5, np.exp(rng.uniform(np.log(low), np.log(high), n)), even)


def signed(rng, n, high=1e3):
    return spread(rng, n, high=high) * rng.choice([-1, 1], n)


def share(rng, n):
    return np.where(rng.random(n) < 0.7, spread(rng, n, high=1), 1 - spread(rng, n, high=1))


def parameter(rng, n):
    return np.where(rng.random(n) < 0.3, rng.uniform(20, 200, n), spread(rng, n, high=200))


def small_parameter(rng, n):
    x = signed(rng, n, 20)
    return np.where((rng.random(n) < 0.25) & (abs(x) > 1), np.round(x), x)


def lower_parameter(rng, n):
    x = small_parameter(rng, n)
    return np.where(x == np.round(x), abs(x), x)


def cosine(rng, n):
    return share(rng, n) * rng.choice([-1, 1], n)


def below_one(rng, n):
    return np.where(rng.random(n) < 0.5, share(rng, n), -spread(rng, n))


def degree(rng, n):
    return rng.integers(0, 21, n) + (rng.random(n) < 0.3) * rng.random(n)


def each(*draws):
    return lambda rng, n: [draw(rng, n) for draw in draws]


def around_the_bulk(rng, n):
    a = parameter(rng, n)
    return [a, np.where(rng.random(n) < 0.5, spread(rng, n), a * rng.uniform(0.5, 1.6, n))]


def order_and_degree(rng, n):
    v = degree(rng, n)
    return [np.trunc(rng.uniform(-1, 1, n) * (np.floor(v) + 1)), v, cosine(rng, n)]


def on_the_sphere(rng, n):
    m, v, x = order_and_degree(rng, n)
    return [np.floor(v), m, np.arccos(x), rng.uniform(0, 6.28, n)]


def lower_gamma(a, x):
    return mp.gammainc(a, 0, x, regularized=True)


def lower_beta(a, b, x):
    return mp.betainc(a, b, 0, x, regularized=True)


def inverse(forward, estimate, slope):
    """Newton's steps on SciPy's estimate."""

    def reference(*arguments):
        *parameters, y = arguments
        x = mp.mpf(estimate(*map(float, arguments)))
        for _ in range(3 if x > 1e-300 and abs(x - 1) > 1e-14 else 0):
            x -= (forward(*parameters, x) - y) / slope(*parameters, x)
        return x

    return reference


def legendre(m, v, x):
    k = int(abs(m))
    factor = (-1) ** k * mp.rf(v - k + 1, 2 * k) if m > 0 else 1
    series = mp.hyp2f1(k - v, k + v + 1, k + 1, (1 - x) / 2)
    return factor * mp.sqrt(1 - x * x) ** k / (2**k * mp.factorial(k)) * series


POSITIVE, SIGNED = each(spread), each(signed)

# The name, or the name and which of the results; the arguments; the reference.
CASES = {
    "erf": (SIGNED, mp.erf),
    "erfc": (SIGNED, mp.erfc),
    "erfinv": (each(cosine), mp.erfinv),
    "gamma": (SIGNED, mp.gamma),
    "gammaln": (SIGNED, lambda x: mp.log(abs(mp.gamma(x)))),
    "digamma": (SIGNED, mp.digamma),
    "beta": (each(parameter, parameter), mp.beta),
    "gammainc": (around_the_bulk, lower_gamma),
    "gammaincc": (around_the_bulk, lambda a, x: mp.gammainc(a, x, regularized=True)),
    "gammaincinv": (
        each(parameter, share),
        inverse(
            lower_gamma, special.gammaincinv, lambda a, x: x ** (a - 1) * mp.exp(-x) / mp.gamma(a)
        ),
    ),
    "betainc": (each(parameter, parameter, share), lower_beta),
    "betaincinv": (
        each(parameter, parameter, share),
        inverse(
            lower_beta,
            special.betaincinv,
            lambda a, b, x: x ** (a - 1) * (1 - x) ** (b - 1) / mp.beta(a, b),
        ),
    ),
    **{
        f"{kind}{order}": (
            SIGNED if kind in "ji" else POSITIVE,
            functools.partial(getattr(mp, f"bessel{kind}"), order),
        )
        for kind in "jyik"
        for order in (0, 1)
    },
    "ellipk": (each(below_one), mp.ellipk),
    "ellipe": (each(below_one), mp.ellipe),
    "airy 0": (SIGNED, mp.airyai),
    "airy 1": (SIGNED, lambda x: mp.airyai(x, 1)),
    "airy 2": (SIGNED, mp.airybi),
    "airy 3": (SIGNED, lambda x: mp.airybi(x, 1)),
    "fresnel 0": (SIGNED, mp.fresnels),
    "fresnel 1": (SIGNED, mp.fresnelc),
    "hyp1f1": (each(small_parameter, lower_parameter, signed), mp.hyp1f1),
    "hyp2f1": (each(small_parameter, small_parameter, lower_parameter, below_one), mp.hyp2f1),
    "eval_legendre": (each(degree, cosine), mp.legendre),
    "lpmv": (order_and_degree, legendre),
    "sph_harm_y": (on_the_sphere, mp.spherharm),
}

# These cross zero away from the origin. There the error is taken against the size that they have
# nearby: over this distance in this argument.
ZEROS = {
    **dict.fromkeys(["gammaln", "digamma", "j0", "j1", "y0", "y1"], (0, 0.1)),
    **{f"airy {i}": (0, 0.02) for i in range(4)},
    "eval_legendre": (1, 0.02),
    "lpmv": (2, 0.02),
    "sph_harm_y": (2, 0.02),
}


@functools.cache
def samples(name, count):
    """The arguments are float32 numbers, so that one reference serves both precisions."""
    draw, reference = CASES[name]
    arguments = np.float64(np.float32(draw(np.random.default_rng(count), count)))
    values = np.array([complex(reference(*map(mp.mpf, point))) for point in arguments.T])
    scale = abs(values)
    if name in ZEROS:
        which, distance = ZEROS[name]
        moved = arguments.copy()
        x = arguments[which]
        room = 1 - abs(x) if name in ["eval_legendre", "lpmv"] else abs(x)
        moved[which] -= np.sign(x) * np.minimum(distance, room / 10)
        with np.errstate(all="ignore"):
            scale = np.fmax(scale, abs(evaluated(special, name, moved, np.asarray)))
    return arguments, values, scale


def evaluated(module, name, arguments, convert):
    function, *part = name.split()
    if function == "sph_harm_y" and module is special:
        arguments = [*np.int64(arguments[:2]), *arguments[2:]]
    result = getattr(module, function)(*map(convert, arguments))
    return result[int(part[0])] if part else result


def errors(name, dtype, device, count):
    """Relative to the value, or to the least normal number. An overflow must be infinite."""
    arguments, values, scale = samples(name, count)
    found = evaluated(
        nw.special, name, arguments, lambda a: nw.asarray(a.astype(dtype), device=device)
    ).numpy()
    info = np.finfo(dtype)
    with np.errstate(all="ignore"):
        error = abs(found - values) / np.maximum(scale, float(info.tiny / info.eps))
        return np.where(
            (abs(values) > info.max) & ~np.isnan(found), found.real != values.real * np.inf, error
        )


if __name__ == "__main__":
    columns = [("float64", "cpu"), *(("float32", device) for device in nw.devices())]
    for name in sys.argv[2:] or CASES:
        found = [errors(name, *column, int(sys.argv[1])) for column in columns]
        print(name, *(f"{np.nanmax(e):.0e} ({np.isnan(e).sum()} NaN)" for e in found), sep=" | ")
