"""Products and convolutions on Intel's AMX. Other processors run them on a model of the tiles."""

import itertools
import os
from pathlib import Path

import numweft as nw
import pytest
import torch
from support import run_python

import numpy as np


def uses_amx():
    square = nw.ones((64, 64), dtype="bfloat16", device="cpu")
    return "on AMX" in str(nw.explain_matmul(square, square))


needs_amx = pytest.mark.skipif(not uses_amx(), reason="AMX is neither present nor emulated")


def test_the_rest_pass_on_the_model():
    if uses_amx() or "NUMWEFT_AMX" in os.environ:
        pytest.skip("the other tests run here")
    if "avx512_bf16" not in Path("/proc/cpuinfo").read_text().split():
        pytest.skip("the model needs AVX512-BF16")
    if nw.describe_device("cpu").architecture != "AVX-512":
        pytest.skip("the model needs AVX-512")
    code = (
        "import pytest;"
        f"raise SystemExit(pytest.main(['-q', '-p', 'no:cacheprovider', {__file__!r}]))"
    )
    assert " passed, 1 skipped" in run_python(code, NUMWEFT_AMX="emulate")


def laid_out(values, dtype, is_transposed):
    """The rows start at odd addresses, and are followed by numbers that must not be read."""
    values = values.swapaxes(-1, -2) if is_transposed else values
    margins = [(0, 0)] * (values.ndim - 1) + [(1, 2)]
    wide = np.pad(values, margins, constant_values=99 if dtype == "int8" else np.nan)
    inner = nw.asarray(np.ascontiguousarray(wide)).astype(dtype)[..., 1:-2]
    return inner.mT if is_transposed else inner


def as_float64(x):
    return np.asarray(x.astype("float64"))


SIZES = [
    (3, 50, 33),
    (17, 15, 64),
    (33, 300, 1100),
    (131, 140, 531),
    (200, 49, 2200),
    (16, 16, 9000),
]


@needs_amx
@pytest.mark.parametrize("dtype", ["bfloat16", "int8"])
@pytest.mark.parametrize(("m", "n", "k"), SIZES)
def test_products_of_whole_numbers_are_exact(dtype, m, n, k):
    random = np.random.default_rng(0)
    most = 128 if dtype == "int8" else 16
    a, b = (random.integers(-most, most, shape).astype(float) for shape in [(2, m, k), (k, n)])
    sums = "int32" if dtype == "int8" else "float32"
    for turns_a, turns_b in itertools.product([False, True], repeat=2):
        x, y = laid_out(a, dtype, turns_a), laid_out(b, dtype, turns_b)
        np.testing.assert_array_equal(nw.matmul(x, y, out_dtype=sums), a @ b)
        if dtype == "bfloat16":
            rounded = nw.asarray(a @ b).astype(dtype)
            np.testing.assert_array_equal(as_float64(x @ y), as_float64(rounded))


@needs_amx
@pytest.mark.parametrize("is_channels_last", [False, True])
@pytest.mark.parametrize(
    ("images", "filters", "options"),
    [
        ((2, 32, 14, 15), (40, 32, 3, 3), {"padding": 1}),
        ((1, 96, 30, 30), (33, 96, 3, 3), {"padding": 1}),
        ((3, 3, 21, 20), (16, 3, 7, 7), {"padding": 3, "stride": 2}),
        ((2, 20, 9, 11), (64, 20, 2, 3), {"stride": 3, "padding": 1}),
        ((2, 64, 8, 12), (64, 32, 3, 3), {"dilation": 2, "padding": 2, "groups": 2}),
        ((5, 48, 7, 7), (48, 8, 3, 3), {"padding": 1, "groups": 6}),
        ((2, 32, 700), (8, 32, 5), {"padding": 1}),
        ((1, 8, 5, 6, 7), (32, 8, 2, 3, 2), {"padding": 1, "stride": 2}),
    ],
)
def test_convolutions_and_gradients_are_exact(images, filters, options, is_channels_last):
    torch.manual_seed(0)
    name = f"conv{len(images) - 2}d"
    x, w = (torch.randint(-3, 4, shape).float().requires_grad_() for shape in [images, filters])
    bias = torch.randint(-3, 4, filters[:1]).float()
    y = getattr(torch.nn.functional, name)(x, w, **options)
    cotangent = torch.randint(-3, 4, y.shape).float()
    expected = [
        y,
        *torch.autograd.grad(y, [x, w], cotangent),
        (y.movedim(1, -1) + bias).movedim(-1, 1),
    ]

    def ours(array):
        if not is_channels_last:
            return nw.asarray(array.detach().numpy()).astype("bfloat16")
        dense = nw.asarray(array.detach().movedim(1, -1).contiguous().numpy())
        return nw.moveaxis(dense.astype("bfloat16"), -1, 1)

    convolve = getattr(nw.nn, name)
    result, pull_back = nw.vjp(lambda x, w: convolve(x, w, **options), ours(x), ours(w))
    biased = convolve(ours(x), ours(w), nw.asarray(bias.numpy()).astype("bfloat16"), **options)
    for got, want in zip([result, *pull_back(ours(cotangent)), biased], expected, strict=True):
        np.testing.assert_array_equal(as_float64(got), want.detach().bfloat16().double())


@needs_amx
def test_threads_do_not_change_the_bits(restore_threads):
    random = np.random.default_rng(2)
    a, b, x, w = (
        nw.asarray(random.normal(size=shape).astype(np.float32))
        for shape in [(200, 700), (700, 300), (4, 96, 12, 12), (96, 96, 3, 3)]
    )

    def results(threads):
        nw.set_num_threads(threads)
        y, pull_back = nw.vjp(nw.nn.conv2d, x.astype("bfloat16"), w.astype("bfloat16"))
        narrow = nw.matmul(a.astype("bfloat16"), b.astype("bfloat16"), out_dtype="float32")
        return [as_float64(each) for each in [narrow, y, *pull_back(y)]]

    for one, many in zip(results(1), results(7), strict=True):
        np.testing.assert_array_equal(one, many)
