"""`precision="high"`: as accurate as fused multiply-adds on ordinary data, and within the same
bound on any."""

import numweft as nw
import pytest
import torch
from numweft import nn
from products import LAYOUTS, assert_within_bound
from support import assert_same, normal, put, wide

import numpy as np


def high(a, b, device):
    """On Hopper the kernel is named, since so small a product would not get scaled parts."""
    is_hopper = nw.describe_device(device).architecture == "sm_90"
    x, y = (put(c, device) if isinstance(c, np.ndarray) else c for c in (a, b))
    return nw.matmul(x, y, precision="high", kernel="wgmma" if is_hopper else None)


def powers(bits, count):
    return (2 ** np.linspace(-bits / 2, bits / 2, count)).astype("float32")


def scattered(a, bits):
    exponents = np.random.default_rng(a.size).uniform(-bits / 2, bits / 2, a.shape)
    return (np.sign(a) * 2**exponents).astype("float32")


def with_outlier(a):
    a = a.copy()
    a[3, 5] = 1000
    return a


ORDINARY = {
    "normal": lambda a, b: (a, b),
    "positive": lambda a, b: (abs(a), abs(b)),
    "half_zeros": lambda a, b: (a.clip(min=0), b),
    "tiny_and_huge": lambda a, b: (a * np.float32(1e-24), b * np.float32(1e30)),
    "an_outlier": lambda a, b: (with_outlier(a), b),
    "gently_graded": lambda a, b: (a * powers(8, len(a))[:, None], b * powers(8, b.shape[1])),
}
WIDE = {
    "graded_rows": lambda a, b, bits: (a * powers(bits, len(a))[:, None], b),
    "graded_columns": lambda a, b, bits: (a, np.sign(b) * powers(bits, b.shape[1])),
    "graded_both_ways": lambda a, b, bits: (
        np.sign(a) * powers(bits, len(a))[:, None],
        np.sign(b) * powers(bits, b.shape[1]),
    ),
    "graded_along_k": lambda a, b, bits: (
        a * powers(bits, len(b)),
        b / powers(bits, len(b))[:, None],
    ),
    "scattered": lambda a, b, bits: (scattered(a, bits), scattered(b, bits)),
    "picked_out": lambda a, b, bits: (scattered(a, bits), np.eye(*b.shape, dtype="float32")),
}


@pytest.mark.parametrize("k", [100, 256, 2000])
@pytest.mark.parametrize("kind", ORDINARY)
def test_on_ordinary_data_the_error_is_no_larger_than_that_of_fma(hopper, kind, k):
    a, b = ORDINARY[kind](normal(0, 1024, k), normal(1, k, 1024))
    exact = wide(a) @ wide(b)
    fma = nw.matmul(put(a, hopper), put(b, hopper), precision="fma")
    errors = [np.linalg.norm(wide(c) - exact) for c in (high(a, b, hopper), fma)]
    assert errors[0] <= errors[1]


@pytest.mark.parametrize("kind", ORDINARY)
def test_ordinary_data_stays_within_the_bound(device, kind):
    a, b = ORDINARY[kind](normal(0, 70, 300), normal(1, 300, 90))
    assert_within_bound(high(a, b, device), a, b)


@pytest.mark.parametrize("kind", WIDE)
def test_data_of_any_range_stays_within_the_bound(device, kind):
    # These pass the limit of scaled parts, and then that of exact ones.
    for bits in [*range(10, 50, 3), 70, 110]:
        a, b = WIDE[kind](normal(0, 70, 300), normal(1, 300, 90), bits)
        assert_within_bound(high(a, b, device), a, b)


@pytest.mark.parametrize("kind", WIDE)
def test_data_of_wide_range_comes_out_as_at_full_precision(hopper, kind):
    a, b = WIDE[kind](normal(0, 200, 300), normal(1, 300, 200), 50)
    full = nw.matmul(put(a, hopper), put(b, hopper), kernel="wgmma")
    assert_same(high(a, b, hopper), full.numpy())


@pytest.mark.parametrize("shaped", [np.positive, with_outlier, lambda a: np.triu(a, 280)])
def test_factors_keep_23_bits_even_if_a_sample_misjudges_their_scale(hopper, shaped):
    a = shaped(scattered(normal(0, 300, 300), 8) * np.float32(2**-6))
    error = abs(wide(high(a, np.eye(300, dtype="float32"), hopper)) - a)
    assert error.any()
    assert np.all(error <= 2**-23 * abs(a))


@pytest.mark.parametrize("value", [np.inf, -np.inf, np.nan, 3.4e38, 1e-37, 1e-44])
@pytest.mark.parametrize("factor", [0, 1])
def test_extreme_values_come_out_as_with_fma(hopper, value, factor):
    arrays = [normal(0, 515, 260), normal(1, 260, 515)]
    arrays[factor][-1, -1] = value
    expected = nw.matmul(*(put(a, hopper) for a in arrays), kernel="simple")
    assert_same(high(*arrays, hopper), expected.numpy())


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_and_a_broadcast_batch(device, layout):
    a, b = normal(0, 3, 67, 259), normal(1, 259, 35)
    assert_within_bound(high(LAYOUTS[layout](a, device), LAYOUTS[layout](b, device), device), a, b)


def test_an_operand_of_zeros_gives_zeros(device):
    zeros = np.zeros((256, 256), "float32")
    assert_same(high(zeros, normal(0, 256, 256), device), zeros)


def layers(size):
    """Ours, PyTorch's and the inputs' shapes. At size 16, scaled parts are worth their launches."""
    functional = torch.nn.functional
    images = (size, 4 * size, 2 * size, 2 * size)
    filters = (4 * size, 4 * size, 3, 3)
    return {
        "linear": (nn.linear, functional.linear, [(64 * size, 48 * size), (40 * size, 48 * size)]),
        "conv2d": (nn.conv2d, functional.conv2d, [images, filters]),
        "conv_transpose2d": (nn.conv_transpose2d, functional.conv_transpose2d, [images, filters]),
        "attention": (
            nn.attention,
            functional.scaled_dot_product_attention,
            [(2, size // 2, 48 * size, 64)] * 3,
        ),
    }


def errors_of_layer(name, size, precisions, device, shaped=np.positive):
    """For each precision, the relative errors of the result and of each gradient."""
    ours, theirs, shapes = layers(size)[name]
    arrays = [shaped(normal(seed, *shape)) for seed, shape in enumerate(shapes)]
    exact = [torch.tensor(wide(a), requires_grad=True) for a in arrays]
    result = theirs(*exact)
    cotangent = normal(9, *result.shape)
    gradients = torch.autograd.grad(result, exact, torch.tensor(wide(cotangent)))
    expected = [x.detach().numpy() for x in (result, *gradients)]
    for precision in precisions:
        found, pullback = nw.vjp(
            lambda *x, precision=precision: ours(*x, precision=precision),
            *(put(a, device) for a in arrays),
        )
        yield np.array(
            [
                np.linalg.norm(wide(x) - y) / np.linalg.norm(y)
                for x, y in zip([found, *pullback(put(cotangent, device))], expected, strict=True)
            ]
        )


@pytest.mark.parametrize("name", layers(2))
def test_layers_take_every_precision(device, name):
    for errors in errors_of_layer(name, 2, ["fma", "high"], device):
        assert np.all(errors < 2e-6)
    ours, _, shapes = layers(2)[name]
    with pytest.raises(ValueError, match=f"{name}: unknown precision"):
        ours(*(nw.ones(shape, device=device) for shape in shapes), precision="highest")


@pytest.mark.parametrize("name", layers(2))
def test_layers_and_their_gradients_are_as_accurate_as_with_fma(hopper, name):
    scaled, full, fma = errors_of_layer(name, 16, ["high", "full", "fma"], hopper)
    assert np.all(scaled <= fma)
    assert np.all(scaled != full)


@pytest.mark.parametrize("name", ["linear", "conv2d"])
def test_layers_on_data_of_wide_range_are_as_accurate_as_with_fma(hopper, name):
    scaled, fma = errors_of_layer(name, 16, ["high", "fma"], hopper, lambda a: scattered(a, 50))
    assert np.all(scaled <= fma)


@pytest.mark.parametrize("which", range(3))
@pytest.mark.parametrize("value", [1e-15, -np.inf])
def test_attention_on_data_of_wide_range_comes_out_as_at_full_precision(hopper, which, value):
    arrays = [normal(seed, 2, 8, 800, 64) for seed in range(3)]
    arrays[which][1, 2, 3, 4] = value
    q, k, v = (put(a, hopper) for a in arrays)
    assert_same(nn.attention(q, k, v, precision="high"), nn.attention(q, k, v).numpy())


@pytest.mark.parametrize("width", [40, 128])
def test_attention_with_its_options(hopper, width):
    q, k, v = (put(normal(i, 2, n, 1001, width), hopper) for i, n in enumerate([8, 2, 2]))
    options = {"causal": True, "softcap": 20, "key_lengths": put(np.array([1001, 300]), hopper)}
    v = v * 1e-20
    exact = wide(nn.attention(*(x.astype("float64") for x in (q, k, v)), **options))
    scaled, full, fma = (
        np.linalg.norm(wide(nn.attention(q, k, v, precision=precision, **options)) - exact)
        for precision in ["high", "full", "fma"]
    )
    assert full != scaled <= fma
