"""The warp-level kernel on the inputs that are not 16-bit floats. NUMWEFT_CUDA_ARCH runs these as
an older card would."""

import numweft as nw
import pytest
from products import (
    LAYOUTS,
    VARIABLE,
    assert_exact,
    assert_within_bound,
    configurations_of,
    exact_product,
    kernels_for,
)
from support import assert_same, normal, put, whole, wide

import numpy as np


@pytest.fixture
def ampere(cuda):
    """A card whose tensor cores take tf32 and bfloat16."""
    if "wmma" not in kernels_for(cuda, "float32"):
        pytest.skip("needs sm_80 or later")
    return cuda


def on_warps(a, b, device, **options):
    return nw.matmul(put(a, device), put(b, device), kernel="wmma", **options)


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("float16", {}),
        ("float32", {}),
        ("float32", {"precision": "high"}),
        ("float32", {"precision": "tf32"}),
        ("float8_e4m3fn", {"precision": "tf32", "out_dtype": "float32"}),
        ("float8_e5m2", {"precision": "tf32", "out_dtype": "bfloat16"}),
        ("int8", {"out_dtype": "int32"}),
        ("uint8", {}),
        ("float64", {}),
    ],
)
def test_every_configuration(cuda, monkeypatch, dtype, options):
    if "wmma" not in kernels_for(cuda, dtype):
        pytest.skip("the card's tensor cores do not take it")
    a, b = whole(5, 2, 331, 843, dtype=dtype), whole(6, 2, 843, 519, dtype=dtype)
    x, y = LAYOUTS["aligned_rows"](a, cuda), LAYOUTS["aligned_columns"](b, cuda)
    expected = exact_product(a, b, options.get("out_dtype"))
    names = configurations_of(
        monkeypatch, lambda: nw.explain_matmul(x, y, kernel="wmma", **options)
    )
    whole_sums = [name for name in names if "split-k" not in name]
    for name in [*whole_sums, names[-1]]:
        monkeypatch.setenv(VARIABLE, name)
        assert_same(nw.matmul(x, y, kernel="wmma", **options), expected)


def test_the_rows_after_whole_waves_of_float64_tiles(hopper, monkeypatch):
    # A column of tiles that is one wave and a bit long.
    m = 128 * nw.describe_device(hopper).processors + 150
    arrays = [
        whole(i, *shape, dtype="float64") for i, shape in enumerate([(m, 300), (70, 300), (m, 70)])
    ]
    x, weight, residual = (put(a, hopper) for a in arrays)
    names = configurations_of(monkeypatch, lambda: nw.explain_matmul(x, weight.T))
    [name] = [name for name in names if name.startswith("128x128x") and "tail-split-k" in name]
    monkeypatch.setenv(VARIABLE, name)
    assert_exact(x @ weight.T, arrays[0], arrays[1].T)
    expected = (arrays[0] @ arrays[1].T).clip(min=0) + arrays[2]
    assert_same(nw.nn.linear(x, weight, activation="relu", residual=residual), expected)


@pytest.mark.parametrize("precision", ["full", "high"])
@pytest.mark.parametrize("k", [64, 256, 2048])
@pytest.mark.parametrize("shaped", [np.positive, np.abs])
def test_the_error_of_parts_is_no_larger_than_that_of_fma(ampere, precision, k, shaped):
    a, b = shaped(normal(0, 256, k)), shaped(normal(1, k, 256))
    exact = wide(a) @ wide(b)
    fma = nw.matmul(put(a, ampere), put(b, ampere), kernel="simple")
    ours = on_warps(a, b, ampere, precision=precision)
    assert np.linalg.norm(wide(ours) - exact) <= np.linalg.norm(wide(fma) - exact)


@pytest.mark.parametrize("precision", ["full", "high"])
@pytest.mark.parametrize("bits", [4, 30, 60])
def test_parts_of_data_of_wide_range_stay_within_the_bound(ampere, precision, bits):
    a, b = (
        (normal(i, 300, 300) * 2 ** np.random.default_rng(i).uniform(-bits, bits, (300, 300)))
        for i in range(2)
    )
    a, b = a.astype("float32"), b.astype("float32")
    assert_within_bound(on_warps(a, b, ampere, precision=precision), a, b)
    assert_same(on_warps(a, np.eye(300, dtype="float32"), ampere), a)


@pytest.mark.parametrize("precision", ["full", "high", "tf32"])
@pytest.mark.parametrize("value", [np.inf, np.nan])
def test_infinities_and_nan(ampere, precision, value):
    a, b = np.sign(normal(0, 300, 300)), np.sign(normal(1, 300, 300))
    a[-1, -1] = value
    with np.errstate(invalid="ignore"):
        assert_same(on_warps(a, b, ampere, precision=precision), a @ b)


def test_tf32_is_rounded_and_not_truncated(ampere):
    positive = np.abs(normal(0, 512, 512))
    exact = wide(positive) @ wide(positive)
    relative = wide(on_warps(positive, positive, ampere, precision="tf32")) / exact - 1
    # Truncation would make each sum too small by about 2^-10.5.
    assert abs(relative.mean()) < 2**-14
    a = np.full((128, 128), 1 + 2**-10 - 2**-20, "float32")
    expected = np.full_like(a, 1 + 2**-10)
    identity = np.eye(128, dtype="float32")
    assert_same(on_warps(a, identity, ampere, precision="tf32"), expected)
    assert_same(on_warps(identity, a, ampere, precision="tf32"), expected)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("before", [1, 2, 7])
def test_a_misaligned_result_leaves_its_neighbours_alone(cuda, dtype, before):
    a, b = whole(0, 150, 70, dtype="float16"), whole(1, 70, 200, dtype="float16")
    expected = np.full((150, 211), 9, dtype)
    result = put(expected, cuda)
    nw.matmul(put(a, cuda), put(b, cuda), out=result[:, before : before + 200], kernel="wmma")
    expected[:, before : before + 200] = exact_product(a, b, dtype)
    assert_same(result, expected)
