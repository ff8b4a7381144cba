import numweft as nw
import pytest
from support import (
    COMPLEX,
    FLOATS,
    assert_close,
    assert_same,
    held,
    normal,
    numpy_dtype,
    put,
    whole,
)

import numpy as np

WHOLE = ["int8", "uint16", "int32", "int64", "uint64"]
ORDERED = [*WHOLE, *FLOATS]
NUMERIC = [*ORDERED, *COMPLEX]
# A function, its number of operands, and its dtypes. NumPy has each under the same name.
EXACT = [
    *[(name, 2, ["bool", *NUMERIC]) for name in ["add", "equal", "not_equal"]],
    *[(name, 2, ["bool", *ORDERED]) for name in ["multiply", "maximum", "minimum"]],
    *[(name, 2, ORDERED) for name in ["less", "less_equal", "greater", "greater_equal"]],
    *[(name, 1, NUMERIC) for name in ["negative", "positive"]],
    *[(name, 1, ORDERED) for name in ["abs", "square"]],
    ("subtract", 2, NUMERIC),
    ("divide", 2, FLOATS),
    *[(name, 2, ["bool", *WHOLE]) for name in ["bitwise_and", "bitwise_or", "bitwise_xor"]],
    *[(name, 2, WHOLE) for name in ["bitwise_left_shift", "bitwise_right_shift", "floor_divide"]],
    *[(name, 2, ["bool", "float32"]) for name in ["logical_and", "logical_or", "logical_xor"]],
    *[(name, 1, FLOATS) for name in ["ceil", "floor", "trunc", "signbit"]],
    *[(name, 1, ["int32", "float32", *COMPLEX]) for name in ["round", "real", "imag", "conj"]],
    *[(name, 1, NUMERIC) for name in ["isnan", "isinf", "isfinite"]],
    *[(name, 2, ["float16", "float32", "float64"]) for name in ["copysign", "nextafter"]],
    ("remainder", 2, [*WHOLE, "float32", "float64"]),
    ("bitwise_invert", 1, ["bool", *WHOLE]),
    ("logical_not", 1, ["bool", "int8"]),
    ("sign", 1, ORDERED),
    ("where", 3, ["bool", "int8", "float16", "complex64"]),
]


def awkward_values(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if numpy_dtype(dtype).kind in "iu":
        limits = np.iinfo(dtype)
        values = [0, 1, 2, 7, 8, 32, 77, limits.max, limits.min, limits.max // 3]
        return np.concatenate([np.array(values, dtype), np.array([-1, -13]).astype(dtype)])
    special = np.array([0, -0.0, 1, -2.5, 1e4, np.inf, -np.inf, np.nan]).astype(numpy_dtype(dtype))
    return np.concatenate([special, normal(0, 20, dtype=dtype)])


@pytest.mark.parametrize(("name", "arity", "dtypes"), EXACT, ids=[row[0] for row in EXACT])
def test_agrees_with_numpy_exactly(device, name, arity, dtypes):
    for dtype in held(device, dtypes):
        operands = np.meshgrid(*[awkward_values(dtype)] * arity)
        with np.errstate(all="ignore"):
            expected = getattr(np, name)(*operands)
        result = getattr(nw, name)(*(put(a, device) for a in operands))
        if (name, dtype, result.device.kind) == ("divide", "float32", "webgpu"):
            # WGSL does not promise the last bit of a quotient.
            assert_close(result, expected, rtol=2**-23)
        else:
            assert_same(result, expected)


def test_complex_arithmetic(device):
    a, b = normal(1, 99, dtype="complex64"), normal(2, 99, dtype="complex64")
    x, y = put(a, device), put(b, device)
    assert_close(x * y, a * b)
    assert_close(x * 1e30 / (y * 1e30), a / b)
    assert_close(abs(x * 1e30), np.abs(a.astype(np.complex128)) * 1e30)


def test_only_fma_fuses(device):
    if device.startswith("webgpu"):
        pytest.skip("WGSL leaves fusing to the driver")
    x = nw.asarray([1 + 2**-12], device=device)
    assert nw.fma(x, x, -(1 + 2**-11)).item() == 2**-24
    assert (x * x - (1 + 2**-11)).item() == 0


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "complex128"])
def test_layouts(device, dtype):
    a, b = whole(3, 6, 140, 150, dtype=dtype), whole(4, 6, 150, 140, dtype=dtype)
    x, y = put(a, device), put(b, device)
    for view in [
        lambda p, q: (p, q.swapaxes(1, 2)),
        lambda p, q: (p[:, :20, :13], q.swapaxes(1, 2)[:, :20, :13]),
        lambda p, q: (p[::-1, ::2, ::-3], q[0, :70, :50]),
        lambda p, q: (p[:, :, :1], q[0, 0]),
        lambda p, q: (p.reshape(-1)[1:1025], q.reshape(-1)[:1024]),
        lambda p, q: (p.reshape(-1)[:100003], q.reshape(-1)[:100003]),
        lambda p, q: (p.swapaxes(0, 2), q[2, 3, 4]),
        lambda p, q: (p[:0], q[0, 0, 0]),
    ]:
        assert_same(nw.add(*view(x, y)), np.add(*view(a, b)))


def test_floor_division_of_floats(device):
    a, b = np.meshgrid(np.float32([-7.5, -6, -0.0, 1, 6, 1e7]), np.float32([-2, -0.1, 0.1, 3]))
    assert_close(put(a, device) // put(b, device), a // b, rtol=2**-23)
    assert (nw.asarray([np.inf, 1], device=device) // 2).tolist() == [np.inf, 0]


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
@pytest.mark.parametrize("bits", [31, 51, 52, 54, 63])
def test_quotients_next_to_whole_numbers(device, dtype, bits):
    divisors = [1, 3, 7, 2 ** (bits // 2) + 1, 2 ** (bits - 1) - 1, 2**bits - 2]
    pairs = [((2**bits - 2) // b * b + offset, b) for b in divisors for offset in (-1, 0, 1)]
    if dtype == "int64":
        pairs = [(a * s, b * t) for a, b in pairs for s in (1, -1) for t in (1, -1)]
    x, y = (put(np.array(column, dtype), device) for column in zip(*pairs, strict=True))
    assert (x // y).tolist() == [a // b for a, b in pairs]
    assert (x % y).tolist() == [a % b for a, b in pairs]


@pytest.mark.parametrize("dtype", ["int8", "int64", "uint32"])
def test_integer_powers_wrap(device, dtype):
    a, b = np.meshgrid(np.arange(-3, 8).astype(dtype), np.array([0, 1, 2, 5, 39, 127], dtype))
    assert_same(put(a, device) ** put(b, device), a**b)
    for exponent in (0, 2, 7, 8):
        assert_same(put(a, device) ** exponent, a**exponent)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_power_of_one_half(device, dtype):
    x = put(np.array([-np.inf, -1, -0.0, 0, 2.25, np.inf, np.nan], dtype), device)
    assert_same(x**0.5, np.array([np.inf, np.nan, 0, 0, 1.5, np.inf, np.nan], dtype))
    assert not np.signbit((x**0.5).numpy()[2])
    assert nw.grad(lambda y: y**0.5)(x[4]).item() == pytest.approx(1 / 3, rel=1e-3)
    assert_same(nw.asarray([4, 9], device=device) ** 0.5, np.float32([2, 3]))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("exponent", [3, -1])
def test_cubes_and_inverses(device, dtype, exponent):
    special = np.array([-np.inf, -2, -0.0, 0, 0.5, np.inf, np.nan], dtype)
    with np.errstate(divide="ignore"):
        expected = special**exponent
    found = (put(special, device) ** exponent).numpy()
    np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(np.signbit(found[:-1]), np.signbit(expected[:-1]))

    a = np.linspace(0.5, 4, 999).astype(dtype)
    exact = a.astype(np.longdouble) ** exponent
    errors = abs((put(a, device) ** exponent).numpy() - exact) / np.spacing(exact.astype(dtype))
    assert errors.max() <= 1.5
    slope = nw.grad(lambda y: y**exponent)(put(special[1], device))
    assert slope.item() == exponent * (-2.0) ** (exponent - 1)


def test_clip_fill_and_closeness(device):
    a = np.float32([-np.inf, -2, 0.5, 3, np.inf, np.nan])
    x = put(a, device)
    assert_same(nw.clip(x, -1, 1), a.clip(-1, 1))
    assert_same(x.clip(max=x[::-1]), a.clip(max=a[::-1]))
    assert nw.clip(nw.arange(3, dtype=nw.uint8, device=device), -5, 999).tolist() == [0, 1, 2]
    assert_same(nw.nan_to_num(x, nan=7), np.nan_to_num(a, nan=7))
    assert_same(nw.masked_fill(x, x > 0, 9), np.where(a > 0, np.float32(9), a))
    assert_same(nw.add_mul(x[1:4], 1, x[1:4]), (a[1:4] + 1) * a[1:4])
    for options in [{}, {"rtol": 1e-3, "equal_nan": True}]:
        assert_same(nw.isclose(x, x + 1e-4, **options), np.isclose(a, a + 1e-4, **options))
    assert nw.allclose(x[:5], x[:5])
    assert not nw.allclose(x, x)


def test_large_arrays(device):
    count = 65536 * 256 + 77
    result = nw.arange(count, dtype=nw.int32, device=device) * 3 + 1
    assert_same(result, np.arange(1, 3 * count, 3, dtype=np.int32))


def test_scalars_are_weak(device):
    a = whole(5, 9, dtype="int8")
    x = put(a, device)
    assert_same(100 - x * 100, 100 - a * 100)
    assert_same(x / 2, (a / 2).astype(np.float32))
    assert_same(np.float32(2) * x, (2 * a).astype(np.float32))
    assert_same(x.astype(nw.float32) * 10**30, a.astype(np.float32) * np.float32(1e30))
    for too_large in (128, 10**30):
        with pytest.raises(ValueError, match="out of range for int8"):
            x + too_large


def test_in_place_acts_as_if_the_input_were_copied(device):
    a = whole(6, 301, 301, high=1000)
    x = put(a, device)
    x -= x.T
    a = a - a.T
    x[1:] += x[:-1]
    a[1:] += a[:-1].copy()
    view = x.T
    view *= view
    assert_same(x, a * a)


def test_out_is_broadcast_into_and_cast(device):
    out = nw.zeros((2, 3), dtype=nw.float32, device=device)
    assert nw.add(nw.arange(3, device=device), 1, out=out) is out
    assert out.tolist() == [[1, 2, 3]] * 2


def test_bad_calls_change_nothing(device):
    x = nw.arange(3, device=device)
    spread = nw.broadcast_to(x, (5, 3))
    with pytest.raises(ValueError, match="read-only or a broadcast view"):
        spread += 1
    with pytest.raises(TypeError, match="float32 values cannot be stored in a int64"):
        x += 0.5
    with pytest.raises(ValueError, match=r"add: a result of shape \(5, 3\) does not fit"):
        x += spread
    with pytest.raises(ValueError, match=r"the shapes \(3,\) and \(4,\) could not be broadcast"):
        x + nw.ones(4, device=device)
    with pytest.raises(TypeError, match="add: expected an array, a sequence or a number, not str"):
        nw.add(x, "1")
    with pytest.raises(TypeError, match="subtract: is not defined for bool"):
        (x > 0) - (x > 1)
    assert x.tolist() == [0, 1, 2]


def test_bounds_beyond_the_dtype_do_not_wrap(device):
    x, bounds = put(np.int8([0, 0]), device), put([300, -300], device)
    assert_same(nw.clip(x, min=bounds), np.int8([127, 0]))
    assert_same(nw.clip(x, max=bounds), np.int8([0, -128]))


def test_out_is_given_back():
    x, flags = nw.ones(2), nw.zeros(2, dtype=nw.bool)
    assert nw.clip(x, 0, 1, out=x) is x
    assert nw.nan_to_num(x, out=x) is x
    assert nw.isclose(x, x, out=flags) is flags


@pytest.mark.parametrize("other", [[1, 2], (1, 2), range(2)])
def test_a_sequence_is_neither_repeated_nor_unequal(other):
    assert (nw.asarray(2) * other).tolist() == [2 * item for item in other]
    assert (nw.asarray(list(other)) == other).tolist() == [True, True]


@pytest.mark.parametrize("length", [1, 2, 7, 256, 257])
def test_a_few_elements_that_overlap_or_lie_apart(length):
    def work(xp, x):
        x[1 : length + 1] += x[:length]
        x[: 2 * length : 2] *= x[length - 1 :: -1]
        xp.subtract(x[3, ...], x[:length], out=x[:length])
        xp.negative(x[-1, ...], out=x[1 : length + 1])
        return x[::-1][:length] // 3 + (x[:length] > 2)

    a = np.arange(2 * length + 4) % 11
    x = nw.array(a)
    assert work(nw, x).tolist() == work(np, a).tolist()
    assert x.tolist() == a.tolist()
