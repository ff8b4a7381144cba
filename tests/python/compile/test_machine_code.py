"""The CPU prints machine code for long arrays and long loops. It must give the bits that short ones
get from the precompiled loops, which other tests hold to NumPy."""

import numweft as nw
import pytest
from support import assert_close, assert_same, normal, numpy_dtype, put

import numpy as np

DTYPES = ["bool", "int8", "uint16", "int32", "uint32", "int64", "uint64"]
DTYPES += ["float16", "bfloat16", "float32", "float64"]
EITHER = ["add", "multiply", "minimum", "maximum", "less", "greater_equal", "equal", "not_equal"]
OF_INTEGERS = ["subtract", "bitwise_and", "bitwise_or", "bitwise_xor", "floor_divide"]
OF_INTEGERS += ["bitwise_left_shift", "bitwise_right_shift"]
OF_FLOATS = ["subtract", "divide", "copysign", "logaddexp"]
UNARY = ["negative", "abs", "sqrt", "floor", "ceil", "trunc", "round", "exp", "isnan"]


def awkward(rng, shape, dtype):
    """Small numbers, with some random bits and the special values among them."""
    dtype = numpy_dtype(dtype)
    with np.errstate(all="ignore"):
        a = (rng.standard_normal(shape) * 4).astype(dtype)
        if dtype.kind not in "biu":
            a = np.where(rng.random(shape) < 0.1, rng.choice([0, -0.0, np.inf, np.nan], shape), a)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    bits = rng.integers(0, 256, (*shape, dtype.itemsize), dtype=np.uint8).view(dtype)[..., 0]
    return np.where(rng.random(shape) < 0.2, bits, a.astype(dtype))


def random_function(seed, length):
    def function(*arrays):
        rng, values = np.random.default_rng(seed), list(arrays)
        for _ in range(length):
            a, b, c = (values[i] for i in rng.integers(len(values), size=3))
            b = nw.astype(b, a.dtype)
            is_float = nw.isdtype(a.dtype, "real floating")
            names = EITHER + (OF_FLOATS if is_float else OF_INTEGERS * (a.dtype != nw.bool))
            match rng.integers(5):
                case 0:
                    values.append(nw.astype(a, str(rng.choice(DTYPES))))
                case 1:
                    values.append(nw.where(c != 0, a, b))
                case 2 if is_float:
                    values.append(getattr(nw, rng.choice(UNARY))(a))
                case _ if a.dtype == nw.bool:
                    values.append(a ^ b if rng.random() < 0.5 else a | (b & (c != 0)))
                case _:
                    values.append(getattr(nw, rng.choice(names))(a, b))
        # Every value is needed at the end, so that registers run out.
        total = sum(nw.astype(x, nw.int32) for x in reversed(values[len(arrays) :]))
        return [*values[-3:], total]

    return function


@pytest.mark.parametrize("seed", range(60))
def test_a_formula_gives_the_same_bits_on_long_and_short_arrays(seed):
    rng = np.random.default_rng(seed)
    rows, columns = 9, int(rng.choice([7, 16, 37]))
    shapes = [(rows, columns + 3), (rows, 1), (1, columns), (1, 1)] * 3
    dtypes = [d for d in DTYPES if seed % 2 or "64" not in d]
    arrays = [put(awkward(rng, shape, str(rng.choice(dtypes))), "cpu") for shape in shapes]
    arrays = [nw.broadcast_to(x[:, :columns], (rows, columns)) for x in arrays]
    function = random_function(seed, int(rng.choice([1, 6, 40])))
    results = nw.compile(function)(*arrays)
    for row in range(rows):
        for result, expected in zip(results, function(*[x[row] for x in arrays]), strict=True):
            assert_same(result[row], np.asarray(expected))


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("other", ["float32", "float64"])
@pytest.mark.parametrize("columns", [5, 16, 43])
def test_complex_numbers_give_the_same_bits_on_long_and_short_arrays(dtype, other, columns):
    def function(z, of_row, of_column, x):
        z *= of_column
        made = nw.astype(x, dtype)
        x += 1
        return z, x, made, abs(z) * x, nw.exp(z / of_row) - 2j * nw.conj(z), z.imag == made.real

    shapes = [(20, columns), (20, 1), (20, columns)]
    arrays = [normal(i, *shape, dtype=dtype) for i, shape in enumerate(shapes)]
    arrays.append(normal(3, 20, columns, dtype=other))
    results = nw.compile(function)(*[put(a.copy(), "cpu") for a in arrays])
    for row in range(20):
        plain = function(*[put(a[row].copy(), "cpu") for a in arrays])
        for result, expected in zip(results, plain, strict=True):
            assert_same(result[row], np.asarray(expected))


@pytest.mark.parametrize("seed", range(20))
def test_a_long_loop_gives_the_bits_of_a_map(seed):
    rng = np.random.default_rng(seed)
    arrays = [put(awkward(rng, (700,), str(dtype)), "cpu") for dtype in rng.choice(DTYPES, 5)]
    function = random_function(seed, 12)
    _, results = nw.scan(lambda carry, items: (carry, function(*items)), (), arrays)
    for result, expected in zip(results, function(*arrays), strict=True):
        assert_same(result, np.asarray(expected))


def test_a_long_loop_checks_its_indices():
    table = nw.ones(900)
    with pytest.raises(IndexError, match="-901 is out of range"):
        nw.fori_loop(0, 1000, lambda i, total: total + table[-i], 0.0)


@pytest.mark.parametrize("size", [5, 40])
def test_a_loop_over_rows_and_columns(size):
    def eliminate(xp, k, a):
        below = xp.arange(size) > k
        factors = xp.where(below, a[:, k] / a[k, k], 0)
        a -= factors[:, None] * a[k]
        a[k, xp.arange(size)[::-1]] += a[k] @ a[:, k] / 1000 + xp.sum(factors)
        return a

    a = normal(0, size, size, dtype="float64") + size * np.eye(size)
    result = nw.fori_loop(0, size, lambda k, a: eliminate(nw, k, a), put(a, "cpu"))
    for k in range(size):
        eliminate(np, k, a)
    assert_close(result, a, rtol=1e-9, atol=1e-9)
