"""float32 on tensor cores must be as accurate as fused multiply-adds."""

import numweft as nw
import pytest
from products import assert_within_bound
from support import assert_same, normal, put, wide

import numpy as np


def on_tensor_cores(a, b, device, **options):
    return nw.matmul(put(a, device), put(b, device), kernel="wgmma", **options)


def of_wide_range(seed, shape, bits):
    exponents = np.random.default_rng(seed).uniform(-bits, bits, shape)
    return (np.sign(normal(seed, *shape)) * 2**exponents).astype("float32")


@pytest.mark.parametrize("k", [64, 100, 256, 4096])
@pytest.mark.parametrize("shaped", [np.positive, np.abs])
def test_the_error_is_no_larger_than_that_of_fma(hopper, k, shaped):
    a, b = shaped(normal(0, 1024, k)), shaped(normal(1, k, 1024))
    exact = wide(a) @ wide(b)
    fma = nw.matmul(put(a, hopper), put(b, hopper), precision="fma")
    errors = [np.linalg.norm(wide(c) - exact) for c in (on_tensor_cores(a, b, hopper), fma)]
    assert errors[0] <= errors[1]


@pytest.mark.parametrize("bits", [10, 38, 60])
def test_data_of_wide_range_stays_within_the_bound(hopper, bits):
    a, b = of_wide_range(0, (200, 64), bits), of_wide_range(1, (64, 200), bits)
    assert_within_bound(on_tensor_cores(a, b, hopper), a, b)


@pytest.mark.parametrize("bits", [1, 70, 127])
def test_the_identity_changes_nothing(hopper, bits):
    a, identity = of_wide_range(0, (300, 300), bits), np.eye(300, dtype="float32")
    assert_same(on_tensor_cores(a, identity, hopper), a)
    assert_same(on_tensor_cores(identity, a, hopper), a)


@pytest.mark.parametrize("value", [np.inf, -np.inf, np.nan, 3.4e38, 1e-37, 1e-44])
@pytest.mark.parametrize("factor", [0, 1])
def test_extreme_values_come_out_as_with_fma(hopper, value, factor):
    arrays = [normal(0, 515, 200), normal(1, 200, 515)]
    arrays[factor][-1, -1] = value
    expected = nw.matmul(*(put(a, hopper) for a in arrays), kernel="simple")
    assert_same(on_tensor_cores(*arrays, hopper), expected.numpy())


@pytest.mark.parametrize("scale", [1e19, 1e-21])
def test_sums_near_the_ends_come_out_as_with_fma(hopper, scale):
    a = normal(0, 200, 200) * np.float32(scale)
    expected = nw.matmul(put(a, hopper), put(a, hopper), kernel="simple")
    assert_same(on_tensor_cores(a, a, hopper), expected.numpy())


def test_tf32_is_used_only_on_request(hopper):
    a = normal(0, 1024, 1024)
    x, exact = put(a, hopper), wide(a) @ wide(a)

    def error(precision):
        return np.linalg.norm(wide(nw.matmul(x, x, precision=precision)) - exact) / np.linalg.norm(
            exact
        )

    assert error("full") <= error("fma") < 1e-6 < error("tf32") < 2**-11
    with pytest.raises(ValueError, match='does not give precision "fma"'):
        nw.matmul(x, x, precision="fma", kernel="wgmma")
