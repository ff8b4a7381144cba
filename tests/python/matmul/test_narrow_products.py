"""The CPU multiplies int8 and bfloat16 in groups of terms, without converting them first."""

import itertools

import numweft as nw
import pytest
from products import LAYOUTS, assert_exact, assert_within_bound
from support import assert_same, normal, numpy_dtype, put, whole

import numpy as np

# As (m, n, k). Each path gets whole groups, a part of one, and several blocks of k.
SIZES = [
    (3, 21, 200),
    (4, 9, 4099),
    (5, 300, 67),
    (7, 70, 3),
    (13, 130, 64),
    (9, 50, 2050),
    (14, 11, 4200),
    (31, 17, 4101),
]


@pytest.mark.parametrize("dtype", ["int8", "bfloat16"])
@pytest.mark.parametrize(("m", "n", "k"), SIZES)
def test_groups_of_terms_in_any_layout_on_the_cpu(dtype, m, n, k):
    if dtype == "int8":
        random = np.random.default_rng(k)
        a, b = (random.integers(-128, 128, shape, dtype) for shape in [(m, k), (k, n)])
    else:
        a, b = whole(1, m, k, dtype=dtype), whole(2, k, n, dtype=dtype)
    sums = "int32" if dtype == "int8" else "float32"
    for left, right in itertools.product(LAYOUTS.values(), repeat=2):
        assert_exact(nw.matmul(left(a, "cpu"), right(b, "cpu"), out_dtype=sums), a, b, sums)


@pytest.mark.parametrize("rows", [2, 50])
@pytest.mark.parametrize(("first", "second"), list(itertools.product([-128, 127], repeat=2)))
def test_the_largest_int8_terms_wrap_and_never_saturate_on_the_cpu(rows, first, second):
    k = 140_000
    a, b = np.full((rows, k), first, "int8"), np.full((50, k), second, "int8")
    result = nw.matmul(put(a, "cpu"), put(b, "cpu").mT, out_dtype="int32")
    assert_same(result, np.full((rows, 50), k * first * second).astype("int32"))


@pytest.mark.parametrize("rows", [1, 8, 100])
def test_bfloat16_keeps_its_bound_and_its_infinities_on_the_cpu(rows):
    a, b = normal(1, rows, 777, dtype="bfloat16"), normal(2, 90, 777, dtype="bfloat16")
    assert_within_bound(nw.matmul(put(a, "cpu"), put(b, "cpu").mT, out_dtype="float32"), a, b.T)
    a[:] = 1
    b[3, -1], b[4, 0] = np.array([np.inf, np.nan], numpy_dtype("bfloat16"))
    result = nw.matmul(put(a, "cpu"), put(b, "cpu").mT, out_dtype="float32").numpy()
    assert np.all(result[:, 3] == np.inf)
    assert np.isnan(result[:, 4]).all()
    assert np.isfinite(np.delete(result, [3, 4], axis=1)).all()
