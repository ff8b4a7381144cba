"""Layouts of matrices, and the bound that every product is held to."""

import re

import ml_dtypes
import numweft as nw
import pytest
from support import COMPLEX, FLOAT8, HALVES, assert_same, numpy_dtype, put, wide

import numpy as np

FMA_KERNELS = ["simple", "tiled", "shared"]


def kernels_for(device, dtype):
    """None, for the library's own choice, and each kernel that the device must be able to force."""
    if device == "cpu":
        return [None]
    kernels = [None, *FMA_KERNELS]
    architecture = nw.describe_device(device).architecture
    if not device.startswith("cuda"):
        return kernels
    if dtype in [*FLOAT8, "float16", "int8", "uint8"] or (
        dtype in ["bfloat16", "float32", "complex64"] and architecture != "sm_75"
    ):
        kernels.append("wmma")
    if dtype in ["float64", "complex128"] and architecture in ["sm_80", "sm_90", "sm_100"]:
        kernels.append("wmma")
    if architecture == "sm_90" and dtype in [
        *FLOAT8,
        *HALVES,
        "int8",
        "uint8",
        "float32",
        "complex64",
    ]:
        kernels.append("wgmma")
    return kernels


def surrounded(a, device, before, after):
    """A view into wider rows, whose other elements would spoil any product that read them."""
    poison = np.nan if a.dtype.name in [*FLOAT8, *HALVES, "float32", "float64", *COMPLEX] else 1
    padded = np.full((*a.shape[:-1], before + a.shape[-1] + after), poison).astype(a.dtype)
    padded[..., before : before + a.shape[-1]] = a
    return put(padded, device)[..., before : before + a.shape[-1]]


def transposed(a):
    return np.swapaxes(a, -1, -2)


LAYOUTS = {
    "rows": put,
    "columns": lambda a, device: put(transposed(a), device).mT,
    "aligned_rows": lambda a, device: surrounded(a, device, 8, 8 + -a.shape[-1] % 8),
    "aligned_columns": lambda a, device: LAYOUTS["aligned_rows"](transposed(a), device).mT,
    "unaligned": lambda a, device: surrounded(a, device, 1, 2),
    "reversed": lambda a, device: put(a[..., ::-1, ::-1], device)[..., ::-1, ::-1],
    "every_other": lambda a, device: put(np.repeat(a, 2, axis=-1), device)[..., ::2],
}


def exact_product(a, b, dtype=None):
    """For small whole numbers: the true product, rounded or wrapped once."""
    dtype = a.dtype if dtype is None else numpy_dtype(dtype)
    product = wide(a) @ wide(b)
    return np.asarray(product.astype(np.int64) if dtype.kind in "iu" else product).astype(dtype)


def assert_exact(result, a, b, dtype=None):
    assert_same(result, exact_product(a, b, dtype))


def assert_within_bound(result, a, b):
    """K * epsilon * (|A| @ |B|) for the accumulator, plus the rounding of the output."""
    epsilon = 2.0**-52 if a.dtype.name in ["float64", "complex128"] else 2.0**-23
    output = ml_dtypes.finfo(numpy_dtype(result.dtype.name))
    expected = wide(a) @ wide(b)
    bound = a.shape[-1] * epsilon * (np.abs(wide(a)) @ np.abs(wide(b)))
    bound += float(output.eps) / 2 * (np.abs(expected) + bound) + float(output.smallest_subnormal)
    assert result.shape == expected.shape
    assert np.all(np.abs(wide(result) - expected) <= bound)


VARIABLE = "NUMWEFT_MATMUL_CONFIG"


def configurations_of(monkeypatch, multiply):
    """The error for an unknown one lists them."""
    monkeypatch.setenv(VARIABLE, "?")
    with pytest.raises(ValueError, match=VARIABLE) as refusal:
        multiply()
    return re.findall(r'"(\d[^"]*)"', str(refusal.value))
