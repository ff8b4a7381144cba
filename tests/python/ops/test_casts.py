import itertools

import numweft as nw
import pytest
from support import (
    COMPLEX,
    DTYPES,
    FLOAT8,
    HALVES,
    INTEGERS,
    assert_same,
    held,
    numpy_dtype,
    put,
    whole,
    wide,
)

import numpy as np

NARROW = [*FLOAT8, *HALVES]


def every_value(dtype):
    size = numpy_dtype(dtype).itemsize
    return np.arange(256**size).astype(f"u{size}").view(numpy_dtype(dtype))


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_pair(device, dtype):
    a = whole(1, 67, dtype=dtype, low=0)
    x = put(a, device)
    for target in held(device, DTYPES):
        if dtype in COMPLEX and target not in [*COMPLEX, "bool"]:
            with pytest.raises(TypeError, match="imaginary part"):
                x.astype(target)
        else:
            assert_same(x.astype(target), wide(a).astype(numpy_dtype(target)))


@pytest.mark.parametrize("dtype", NARROW)
def test_widening_is_exact(device, dtype):
    a = every_value(dtype)
    assert_same(put(a, device).astype(nw.float32), a.astype(np.float32))


@pytest.mark.parametrize("dtype", NARROW)
def test_narrowing_rounds_to_nearest_even(device, dtype):
    values = np.unique(wide(every_value(dtype)))
    finite = values[np.isfinite(values)]
    ties = ((finite[1:] + finite[:-1]) / 2).astype(np.float32)
    edges = np.array([np.inf, -np.inf, np.nan, 3e38, 464, 465, 61440, 65519, 65520], np.float32)
    a = np.concatenate([ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), edges])
    with np.errstate(over="ignore", invalid="ignore"):
        assert_same(put(a, device).astype(dtype), a.astype(numpy_dtype(dtype)))


@pytest.mark.parametrize("narrow", NARROW)
@pytest.mark.parametrize("dtype", ["float64"])
def test_float64_is_rounded_once(device, dtype, narrow):
    with np.errstate(invalid="ignore"):
        values = np.unique(wide(every_value(narrow)))
    values = values[np.isfinite(values)]
    # WebGPU may flush what is subnormal in float32.
    if device.startswith("webgpu"):
        values = values[np.abs(values) >= 2.0**-126]
    ties = (values[:-1] + values[1:]) / 2
    for toward, expected in [(-np.inf, values[:-1]), (np.inf, values[1:])]:
        beside = np.nextafter(ties, toward)[ties != 0]
        assert np.array_equal(wide(put(beside, device).astype(narrow).numpy()), expected[ties != 0])
    quietest = np.array([0x7FF0000000000001, 0xFFFFFFFFFFFFFFFF], "uint64").view(dtype)
    assert np.isnan(wide(put(quietest, device).astype(narrow).numpy())).all()


@pytest.mark.parametrize("dtype", INTEGERS)
def test_floats_saturate_and_nan_is_zero(device, dtype):
    limits = np.iinfo(dtype)
    x = put(np.array([1e30, -1e30, np.inf, -np.inf, np.nan, 2.9, -0.9], np.float32), device)
    assert x.astype(dtype).tolist() == [limits.max, limits.min, limits.max, limits.min, 0, 2, 0]


def test_integers_wrap(device):
    a = np.array([-(2**63), -129, -1, 255, 2**31, 2**53 + 1])
    for dtype in INTEGERS:
        assert_same(put(a, device).astype(dtype), a.astype(dtype))


def test_promotion_within_a_kind_is_numpys():
    for group in (["bool", *INTEGERS], ["float16", "float32", "float64", *COMPLEX]):
        for first, second in itertools.product(group, repeat=2):
            expected = np.result_type(first, second)
            if expected.name in group:
                assert nw.result_type(first, second).name == expected.name
            else:
                with pytest.raises(TypeError, match="no common dtype"):
                    nw.result_type(first, second)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (nw.float16, nw.bfloat16, nw.float32),
        (nw.int64, nw.float16, nw.float16),
        (nw.int8, 1, nw.int8),
        (nw.int8, 0.5, nw.float32),
        (nw.bool, 1, nw.int64),
        (nw.float16, 0.5, nw.float16),
        (nw.float64, 1j, nw.complex128),
    ],
)
def test_promotion_across_kinds(first, second, expected):
    assert nw.result_type(first, second) == expected


def test_float8_does_not_promote():
    with pytest.raises(TypeError, match="float8_e5m2 and float32 have no common dtype"):
        nw.ones(2, dtype=nw.float8_e5m2) + nw.ones(2)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "int64"])
def test_a_copy_of_every_other_element_of_rows_of_any_length(device, dtype):
    a = np.arange(5 * 271).reshape(5, 271).astype(dtype)
    x = put(a, device)
    for length in [7, 8, 15, 16, 17, 31, 32, 33, 63, 65, 127, 129, 271]:
        assert_same(x[:, -length::2].copy(), a[:, -length::2])
