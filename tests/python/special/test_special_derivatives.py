"""The first three derivatives of the special functions, at and near the ends of their domains."""

import functools

import mpmath as mp
import numweft as nw
import pytest
from special_cases import CASES, evaluated
from support import put

import numpy as np

ORDERS = (1, 2, 3)
LIMITS = {"float32": 1e-4, "float64": 1e-10}
TINY = [1e-12, 1e-5, 0.01]
POSITIVE = [*TINY, 0.3, 0.99, 1.01, 1.9, 2.1, 7, 30]
REAL = [0, *POSITIVE, -1e-9, -2.5]
SHARES = [0, *TINY, 0.2, 0.55, 0.9, 1 - 2**-12, 1 - 2**-23, 1]
COSINES = [-1, 2**-23 - 1, -0.999, 0.001, 0.4, 1 - 2**-20, 1]


def over(points, *parameters):
    return [(*given, x) for given in parameters or [()] for x in points]


POINTS = {
    **dict.fromkeys(["j0", "j1", "i0", "i1", "erf", "erfc", "fresnel 0", "fresnel 1"], over(REAL)),
    **dict.fromkeys(["airy 0", "airy 1", "airy 2", "airy 3"], over(REAL[:-3] + REAL[-2:])),
    **dict.fromkeys(["y0", "y1", "k0", "k1"], over(POSITIVE)),
    **dict.fromkeys(["gamma", "gammaln", "digamma"], over([*POSITIVE, -1e-4, -0.5, -2.5, -3.001])),
    **dict.fromkeys(["ellipk", "ellipe"], over([*SHARES[:-1], 0.26, -0.24, -3, -1e6])),
    "erfinv": over(SHARES[:-1]),
    "beta": over([1e-4, 0.7, 40, 1e5], (1e-5,), (2.5,)),
    **dict.fromkeys(
        ["gammainc", "gammaincc"], over([0, *POSITIVE], (0.5,), (1,), (2,), (3,), (4.5,), (25,))
    ),
    "betainc": over(SHARES, (1, 1), (2, 3), (3, 1), (0.5, 4.5), (1, 60)),
    "gammaincinv": over(SHARES[:-1], (0.25,), (0.5,), (1,), (3,)),
    "betaincinv": over(SHARES, (0.5, 0.5), (1, 0.25), (1, 3), (2, 2)),
    "hyp1f1": over([-20, 0, 1e-12, 3], (-1, -3), (-2, -2), (0, 2), (-2, 1.5), (0.5, 2.5)),
    "hyp2f1": over([-9, 0, 1e-12, 0.9, 1], (-1, 2, -3), (-2, 0.5, -2), (0, 1, 2), (0.5, 0.25, 6)),
    "eval_legendre": over(COSINES, (1,), (2,), (7,)) + over(COSINES[1:], (2.5,)),
    "lpmv": over(COSINES, (0, 3), (2, 2), (2, 5), (-4, 6), (3, 4)) + over(COSINES[1:], (2, 3.5)),
}


def inverse_derivatives(name, *arguments):
    """From the derivatives of the function that is inverted, in enough digits that none cancel."""
    *shape, y = arguments
    if name == "betaincinv" and y > 0.5:
        first, second, third = inverse_derivatives(name, *shape[::-1], 1 - y)
        return first, -second, third
    forward = functools.partial(CASES[name.removesuffix("inv")][1], *shape)
    a, b, y = shape[0], shape[-1], max(y, mp.mpf(10) ** -40)

    def density(x):
        if name == "gammaincinv":
            return x ** (a - 1) * mp.exp(-x) / mp.gamma(a)
        return x ** (a - 1) * (1 - x) ** (b - 1) / mp.beta(a, b)

    x = CASES[name][1](*shape, y)
    for _ in range(4):
        x -= (forward(x) - y) / density(x)
    p, q, r = (mp.diff(density, x, k, h=x * mp.mpf(10) ** -60) for k in range(3))
    return 1 / p, -q / p**3, (3 * q**2 - p * r) / p**5


def differences(function, x, step):
    values = [function(x + k * step) for k in range(4)]
    return [mp.difference(values, order) / step**order for order in ORDERS]


@functools.cache
def references(name):
    """One-sided differences, in 200 digits. An infinite derivative comes out huge."""
    arguments = np.float64(np.float32(POINTS[name]))
    found = []
    for point in arguments:
        with mp.workdps(200):
            *parameters, x = map(mp.mpf, point)
            if name.endswith("incinv"):
                found.append(inverse_derivatives(name, *parameters, x))
            else:
                step = mp.mpf(10) ** -45 * (-1 if x == 1 else 1)
                function = functools.partial(CASES[name][1], *parameters)
                if name in ["erf", "erfc"]:
                    function = mp.erfc if name == "erfc" else lambda t: -mp.erfc(t)
                found.append(differences(function, x, step))
    return arguments.T, np.array([[float(mp.re(d)) for d in row] for row in found]).T


def reverse(f):
    return nw.grad(lambda x: nw.sum(f(x)))


def forward(f):
    return lambda x: nw.jvp(f, (x,), (nw.ones_like(x),))[1]


@pytest.mark.parametrize(
    ("dtype", "mode"), [("float64", reverse), ("float64", forward), ("float32", reverse)]
)
@pytest.mark.parametrize("name", POINTS)
def test_agree_with_mpmath(device, dtype, mode, name):
    arguments, expected = references(name)
    *parameters, x = (put(a.astype(dtype), device) for a in arguments)

    def f(x):
        return evaluated(nw.special, name, [*parameters, x], lambda a: a)

    at_end = np.isin(arguments[-1], [-1, 0, 1])
    # Near a zero of one derivative, its error is held against the least of the others.
    floor = np.where(abs(expected) > 1e-15, abs(expected), np.inf).min(0).clip(1e-15, 1)
    for order in ORDERS:
        f = mode(f)
        found, wanted = f(x).numpy(), expected[order - 1]
        is_infinite = abs(wanted) > np.where(at_end, 1e12, float(np.finfo(dtype).max) / 1e3)
        scale = np.maximum(abs(wanted), np.sort(abs(expected), 0)[1].clip(0, 1) + floor * 1e-3)
        with np.errstate(invalid="ignore"):
            is_right = np.where(
                is_infinite,
                np.isnan(found) | (found * np.sign(wanted) > 1e12),
                abs(found - wanted) <= LIMITS[dtype] * scale,
            )
        assert is_right.all(), (order, np.c_[arguments.T, found, wanted][~is_right].tolist())


def test_at_a_pole_they_have_its_sign(device):
    for name, x, slope in [
        ("y1", 0, np.inf),
        ("k1", 0, -np.inf),
        ("i1", 1000, np.inf),
        ("ellipk", 1, np.inf),
        ("ellipe", 1, -np.inf),
    ]:
        assert reverse(getattr(nw.special, name))(put(np.float32(x), device)).item() == slope
    at_one = reverse(lambda x: nw.special.hyp2f1(-0.5, 1.25, 1, x))(nw.ones((), device=device))
    assert at_one.item() == -np.inf


def test_at_infinity_they_vanish(device):
    x = put(np.float32([np.inf, 1e30]), device)
    for f in [nw.special.erf, nw.special.erfc, lambda x: nw.special.gammainc(2.5, x)]:
        assert reverse(reverse(f))(x).tolist() == [0, 0]


def test_harmonics_at_the_pole(device):
    theta = np.float32([0, 1e-12, 1e-4, 1])
    # The harmonics of degree 1 and 2 with the highest order are multiples of powers of the sine.
    for m, factor, derivatives in [
        (1, -np.sqrt(3 / 8 / np.pi), [np.cos(theta), -np.sin(theta), -np.cos(theta)]),
        (2, np.sqrt(15 / 32 / np.pi), np.sin([2 * theta, 2 * theta + np.pi / 2]) * [[1], [2]]),
    ]:

        def f(t, m=m):
            return nw.real(nw.special.sph_harm_y(m, m, t, 0.0))

        for expected in derivatives:
            f = reverse(f)
            np.testing.assert_allclose(f(put(theta, device)).numpy(), factor * expected, 1e-5, 1e-6)
