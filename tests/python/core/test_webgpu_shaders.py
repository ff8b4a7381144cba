"""What WebGPU's shader compilers and adapters may do differently: fold arithmetic, check accesses,
and lack float64."""

from pathlib import Path

import numweft as nw
import pytest
from support import assert_same, held, put, run_python

import numpy as np

pytestmark = pytest.mark.skipif(
    all(device.kind != "webgpu" for device in nw.devices()), reason="there is no WebGPU device"
)
TESTS = Path(__file__).parents[1]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_fused_arithmetic_is_not_simplified(dtype):
    def function(xp, x, y):
        total = x + y
        return xp.stack([total - total, total / total, total - x, total * 0, total + -total])

    for name in held("webgpu", [dtype]):
        a = np.array([1e30, 1, np.inf, np.nan, 2, -0.0], name)
        b = np.array([1, 1e30, 1, 1, -2, -0.0], name)
        with np.errstate(invalid="ignore"):
            expected = function(np, a, b)
        compiled = nw.compile(lambda x, y: function(nw, x, y))
        assert_same(compiled(put(a, "webgpu"), put(b, "webgpu")), expected)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_results_that_are_not_finite_are_noticed(dtype):
    def function(xp, x, y):
        results = [x * y, x / (1 / y), x * y + x, xp.sqrt(x) * y, xp.exp(x) * y]
        return xp.stack([test(z) for z in results for test in [xp.isnan, xp.isinf, xp.isfinite]])

    for name in held("webgpu", [dtype]):
        large = np.finfo(name).max ** 0.75
        a = np.array([large, np.inf, np.nan, -2, 0], name)
        b = np.array([large, 0, 1, 3, np.inf], name)
        with np.errstate(all="ignore"):
            expected = function(np, a, b)
        compiled = nw.compile(lambda x, y: function(nw, x, y))
        assert_same(compiled(put(a, "webgpu"), put(b, "webgpu")), expected)


def test_a_kernel_of_your_own_keeps_its_bounds_checks():
    source = """
        @group(0) @binding(0) var<storage, read_write> x: array<i32>;
        var<workgroup> slots: array<i32, 4>;
        @compute @workgroup_size(1) fn last() { slots[3] = 7; x[0] = slots[u32(x[0])]; }"""
    x = nw.asarray([9], dtype="int32", device="webgpu") + 0
    nw.webgpu.Kernel(source, "last", device="webgpu")(x, grid=1)
    assert x.tolist() == [7]


def test_float64_reaches_a_kernel_of_your_own():
    source = """
        @group(0) @binding(0) var<uniform> a: f64;
        @group(0) @binding(1) var<storage, read_write> x: array<f64>;
        @compute @workgroup_size(1) fn scale() { x[0] *= a; }"""
    for dtype in held("webgpu", ["float64"]):
        x = nw.asarray([3.0], dtype=dtype, device="webgpu")
        nw.webgpu.Kernel(source, "scale", device="webgpu")(0.1, x, grid=1)
        assert x.tolist() == [3 * 0.1]


def test_an_adapter_without_float64_refuses_it_by_name():
    code = """if True:
        import numweft as nw, pytest
        for name in ["float64", "complex128"]:
            assert not nw.holds_dtype("webgpu", name)
            assert name not in nw.__array_namespace_info__().dtypes(device="webgpu")
            with pytest.raises(TypeError, match=f"webgpu:0 has no {name}"):
                nw.ones(3, dtype=name).to_device("webgpu")
            print(nw.ones(1, dtype=name).astype(nw.complex64, device="webgpu").item())"""
    assert run_python(code, NUMWEFT_WEBGPU_FLOAT64="0").split() == ["(1+0j)"] * 2


@pytest.mark.parametrize(
    ("file", "tests"),
    [
        ("ops/test_mixed_numbers.py", "integers or ranges"),
        ("stats/test_statistics.py", "very_long_rows or large_integers"),
        ("stats/test_distributions.py", "extreme_parameters"),
    ],
)
def test_an_adapter_without_float64_keeps_its_digits_in_other_ways(file, tests):
    """These are the tests of the code that stands in for float64, such as pairs of floats."""
    arguments = ["-q", "-p", "no:cacheprovider", str(TESTS / file), "-k", f"webgpu and ({tests})"]
    code = f"import sys, pytest; sys.exit(pytest.main({arguments}))"
    run_python(code, NUMWEFT_WEBGPU_FLOAT64="0")
