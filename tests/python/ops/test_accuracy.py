"""The error of each scalar function in units of the last place, over its whole range."""

import mpmath
import numweft as nw
import pytest
from support import assert_close, put, wide

import numpy as np

# Our name, and the reference in mpmath. NumPy has the rest under the same names, in float64.
UNARY = {
    **{name: getattr(mpmath, name) for name in ["sqrt", "exp", "expm1", "log", "log1p", "log10"]},
    **{name: getattr(mpmath, name) for name in ["sin", "cos", "tan", "asin", "acos", "atan"]},
    **{name: getattr(mpmath, name) for name in ["sinh", "cosh", "tanh", "asinh", "acosh", "atanh"]},
    "exp2": lambda x: 2**x,
    "log2": lambda x: mpmath.log(x, 2),
    "cbrt": lambda x: mpmath.sign(x) * mpmath.cbrt(abs(x)),
    "rsqrt": lambda x: 1 / mpmath.sqrt(x),
    "reciprocal": lambda x: 1 / x,
}
BINARY = {"atan2": mpmath.atan2, "hypot": mpmath.hypot, "pow": mpmath.power}
COMPLEX_FUNCTIONS = [name for name in UNARY if name not in ["cbrt", "rsqrt", "reciprocal"]]
SPECIAL = [0.0, -0.0, 1, -1, 0.5, -0.5, 2, -3, np.inf, -np.inf, np.nan]


def numpy_function(name):
    return (lambda x: 1 / np.sqrt(x)) if name == "rsqrt" else getattr(np, name)


def samples(seed, dtype, count):
    """Every magnitude, ordinary ones, those near 1, and those where exponentials overflow."""
    rng = np.random.default_rng(seed)
    limits = np.finfo(dtype)
    magnitudes = [
        2.0 ** rng.uniform(limits.minexp, limits.maxexp, count),
        rng.uniform(0, 10, count),
        1 + rng.uniform(-1, 1, count) * 2.0 ** rng.uniform(-limits.nmant, 0, count),
        rng.uniform(0, limits.maxexp, count),
    ]
    return (rng.permutation(np.concatenate(magnitudes)) * rng.choice([-1, 1], 4 * count)).astype(
        dtype
    )


def ulps(name, result, operands):
    """Results that are subnormal are left out: WebGPU may flush them."""
    limits = np.finfo(result.dtype)
    with np.errstate(all="ignore"):
        expected = numpy_function(name)(*map(wide, operands))
        is_normal = (abs(expected) >= limits.smallest_normal * 4) & (abs(expected) <= limits.max)
        rounded = expected.astype(result.dtype)
    others = ~is_normal
    np.testing.assert_allclose(result[others], rounded[others], atol=limits.smallest_normal * 4)
    gaps = wide(result[is_normal]) - expected[is_normal]
    if result.dtype == np.float64:
        reference = {**UNARY, **BINARY}[name]
        with mpmath.workdps(40):
            rows = zip(result[is_normal], *(a[is_normal] for a in operands), strict=True)
            gaps = [float(y - reference(*map(mpmath.mpf, x))) for y, *x in rows]
    return np.abs(gaps / wide(np.spacing(abs(rounded[is_normal]))))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", [*UNARY, *BINARY])
def test_error_in_the_last_place(device, dtype, name):
    count = 50_000 if dtype == "float32" else 300
    operands = [samples(seed, dtype, count) for seed in range(1 if name in UNARY else 2)]
    result = getattr(nw, name)(*(put(a, device) for a in operands)).numpy()
    is_loose = device.startswith("webgpu") and dtype == "float32"
    assert ulps(name, result, operands).max() <= (16 if is_loose else 4)


def hard_arguments():
    """Where formulas change their method, and where reducing an angle cancels most."""
    rng = np.random.default_rng(0)
    quarter_turns = np.concatenate([np.arange(1, 40), np.round(2 ** rng.uniform(5, 60, 100))])
    nearest_to_a_quarter_turn = 6381956970095103 * 2.0**797
    moderate = rng.uniform(1, 2, 280) * 2.0 ** np.repeat(np.arange(-70, 70), 2)
    return np.concatenate([moderate, quarter_turns * (np.pi / 2), [nearest_to_a_quarter_turn]])


@pytest.mark.parametrize("name", UNARY)
def test_hard_arguments_in_float64(device, name):
    if not nw.holds_dtype(device, "float64"):
        pytest.skip("the device has no float64")
    a = hard_arguments()
    assert ulps(name, getattr(nw, name)(put(a, device)).numpy(), [a]).max() <= 4


@pytest.mark.parametrize("dtype", ["float64"])
def test_results_that_a_float_holds_are_exact(device, dtype):
    if device.startswith("cuda"):
        pytest.skip("CUDA's own functions promise only a bound on the error")
    bases, exponents = np.meshgrid(np.arange(-11, 12), np.arange(15))
    powers = nw.pow(put(bases.astype(dtype), device), put(exponents.astype(dtype), device))
    assert powers.tolist() == (bases**exponents).tolist()
    n = np.arange(23, dtype=dtype)
    assert nw.log10(put(10**n, device)).tolist() == n.tolist()
    assert nw.log2(nw.exp2(put(n - 9, device))).tolist() == (n - 9).tolist()
    assert nw.cbrt(put(n**3, device)).tolist() == n.tolist()


@pytest.mark.parametrize("name", ["exp", "exp2", "expm1", "log", "log1p"])
def test_the_ends_of_float32_on_the_cpu(name):
    """Subnormal operands and results count here, as does the very place of each overflow."""
    ends = np.float32(
        [*2.0 ** np.arange(-149, 128), 2**0.5, 2**0.5 - 1, 1 - 0.5**0.5, 88.72284, 103.97208, 149]
    )
    bits = ends.view(np.int32)[:, None] + np.arange(-8, 9, dtype=np.int32)
    x = np.append(bits.clip(0).view(np.float32), np.finfo(np.float32).max)
    x = np.append(x, -x)
    result = getattr(nw, name)(put(x, "cpu")).numpy()
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(wide(x))
        rounded = expected.astype(np.float32)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(result[~finite], rounded[~finite])
    gaps = abs(result[finite] - expected[finite]) / wide(np.spacing(abs(rounded[finite])))
    assert gaps.max() <= 2


def test_whole_powers_of_two_are_exact_on_the_cpu():
    exponents = np.arange(-149, 128, dtype=np.float32)
    np.testing.assert_array_equal(nw.exp2(put(exponents, "cpu")).numpy(), 2 ** wide(exponents))


@pytest.mark.parametrize("name", [*UNARY, *BINARY, "logaddexp"])
def test_zeros_infinities_and_nan(device, name):
    operands = np.meshgrid(*[np.float32(SPECIAL)] * (1 if name in UNARY else 2))
    result = getattr(nw, name)(*(put(a, device) for a in operands)).numpy()
    with np.errstate(all="ignore"):
        expected = numpy_function(name)(*map(wide, operands))
    assert_close(result, expected, rtol=2e-6)
    np.testing.assert_array_equal(
        np.signbit(result[expected == 0]), np.signbit(expected[expected == 0])
    )


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("name", COMPLEX_FUNCTIONS)
def test_complex_functions(device, dtype, name):
    parts = np.array([1e-12, 1e-3, 0.3, 0.9, 1.2, 7, 30])
    if name not in ["exp", "exp2", "expm1", "sin", "cos", "sinh", "cosh"]:
        parts = np.append(parts, 1e25)
    parts = np.concatenate([parts, -parts])
    z = (parts[:, None] + 1j * parts).astype(dtype)
    with mpmath.workdps(120):
        expected = [[complex(UNARY[name](mpmath.mpc(v))) for v in row] for row in z.tolist()]
    assert_close(
        getattr(nw, name)(put(z, device)),
        np.array(expected),
        rtol=24 * np.finfo(dtype).eps,
        atol=1e-37,
    )


@pytest.mark.parametrize(
    "name", ["sqrt", "exp", "log", "asin", "acos", "sinh", "cosh", "tanh", "atanh"]
)
def test_complex_infinities(device, name):
    z = np.empty((len(SPECIAL),) * 2, np.complex64)
    z.real, z.imag = np.meshgrid(SPECIAL, SPECIAL)
    # C leaves many signs open where a part is not finite, and its versions differ where x is 0.
    z = z[(z.real != 0) | np.isfinite(z.imag)]
    result = getattr(nw, name)(put(z, device)).numpy()
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(z)
    for part in (np.real, np.imag):
        assert_close(abs(part(result)), abs(part(expected)), atol=1e-6)
        assert_close(part(result[np.isfinite(z)]), part(expected[np.isfinite(z)]), atol=1e-6)
