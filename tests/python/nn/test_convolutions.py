import itertools

import numweft as nw
import pytest
import torch
from against_pytorch import assert_near, check
from numweft import nn
from support import FLOATS, assert_same, kernels, numpy_dtype, put, whole, wide
from torch.nn import functional

import numpy as np


def check_layer(name, arrays, device, dtype="float32", **options):
    check(
        lambda *x: getattr(nn, name)(*x, **options),
        lambda *x: getattr(functional, name)(*x, **options),
        arrays,
        device,
        dtype,
    )


def laid_out(a, device, layout):
    if layout == "first":
        return put(a, device)
    last = np.moveaxis(a, 1, -1)
    if layout == "last":
        return nw.moveaxis(put(last, device), -1, 1)
    # Channels-last, with the first axis of positions reversed, and a gap before each pixel.
    padded = np.concatenate([np.full_like(last[..., :1], np.nan), last], axis=-1)
    return nw.moveaxis(put(padded[:, ::-1], device)[:, ::-1, ..., 1:], -1, 1)


def check_exactly(name, shapes, options, device, dtype, layouts, has_bias=False):
    """Sums of small whole numbers are exact, so each result has only its last rounding."""
    arrays = [whole(i, *shape, dtype=dtype, low=-2, high=2) for i, shape in enumerate(shapes)]
    exact = [torch.tensor(a.astype("float32"), requires_grad=True) for a in arrays]
    expected = getattr(functional, name)(*exact, **options)
    cotangent = whole(2, *expected.shape, dtype=dtype, low=-2, high=2)
    gradients = torch.autograd.grad(expected, exact, torch.tensor(cotangent.astype("float32")))
    *inputs, given = (
        laid_out(a, device, layout) for a, layout in zip([*arrays, cotangent], layouts, strict=True)
    )
    result, pullback = nw.vjp(lambda *x: getattr(nn, name)(*x, **options), *inputs)
    pairs = list(zip([result, *pullback(given)], [expected, *gradients], strict=True))
    if has_bias:
        bias = whole(3, expected.shape[1], dtype=dtype)
        shift = torch.tensor(bias.astype("float32")).reshape(-1, *[1] * (expected.ndim - 2))
        found = getattr(nn, name)(*inputs, put(bias, device), activation="relu", **options)
        pairs.append((found, (expected + shift).relu()))
    for found, wanted in pairs:
        assert_same(found, wanted.detach().numpy().astype(numpy_dtype(dtype)))


# For each: the groups, and a group's channels and filters.
CHANNELS = [
    (1, 3, 20),
    (1, 24, 40),
    (1, 1, 1),
    (1, 17, 2),
    (20, 1, 1),
    (3, 1, 1),
    (4, 1, 2),
    (6, 4, 4),
    (2, 8, 8),
    (2, 3, 6),
    (2, 24, 16),
    (1, 72, 70),
]


def random_case(seed):
    rng = np.random.default_rng(seed)
    rank = (2, 1, 2, 3, 2)[seed % 5]
    groups, channels, filters = CHANNELS[seed % len(CHANNELS)]
    taps, stride, dilation = (rng.integers(1, most + 1, rank) for most in (4, 3, 2))
    padding = rng.integers(0, 3, rank)
    sizes = (taps - 1) * dilation + rng.integers(1, (70, 18, 5)[rank - 1], rank)
    options = {"stride": stride, "dilation": dilation, "padding": padding}
    name, weight = f"conv{rank}d", (groups * filters, channels)
    if rng.integers(4) == 0:
        name, weight = f"conv_transpose{rank}d", (groups * channels, filters)
        sizes = sizes // stride + 2 * padding + 1
        options["output_padding"] = rng.integers(0, stride)
    options = {key: tuple(value.tolist()) for key, value in options.items()} | {"groups": groups}
    shapes = [(int(rng.integers(1, 4)), groups * channels, *sizes), (*weight, *taps)]
    layouts = rng.choice(["first", "last", "odd"], 3, p=[0.4, 0.45, 0.15])
    return name, shapes, options, layouts


@pytest.mark.parametrize("batch", range(6))
def test_random_convolutions_are_exact(device, batch):
    # A GPU compiles new kernels for most cases.
    count = 60 if device == "cpu" else 8 if device.startswith("cuda") else 2
    dtypes = ["bfloat16", "float32", "float16", "float32", "bfloat16", "float64", "float16"]
    for seed in range(batch * count, (batch + 1) * count):
        name, shapes, options, layouts = random_case(seed)
        dtype = dtypes[seed % 7] if nw.holds_dtype(device, dtypes[seed % 7]) else "float32"
        check_exactly(name, shapes, options, device, dtype, layouts, has_bias=seed % 11 < 3)


LARGE_CONVOLUTIONS = {
    "plain": ((24, 128, 28, 28), (128, 128, 3, 3), {"padding": 1}),
    "expanding": ((9, 64, 56, 56), (256, 64, 1, 1), {}),
    "small images": ((3, 512, 7, 7), (256, 512, 3, 3), {"padding": 1}),
    "shortcut": ((16, 128, 28, 28), (256, 128, 1, 1), {"stride": 2}),
    "halving": ((20, 96, 41, 40), (160, 96, 3, 3), {"stride": 2, "padding": 1}),
    "ragged": ((5, 70, 33, 37), (150, 70, 3, 2), {"padding": (0, 2)}),
    "two groups": (
        (4, 128, 41, 40),
        (96, 64, 3, 5),
        {"stride": (2, 3), "dilation": (2, 1), "groups": 2},
    ),
    "stem": ((4, 3, 96, 96), (64, 3, 7, 7), {"stride": 2, "padding": 3}),
    "patches": ((2, 3, 64, 64), (96, 3, 16, 16), {"stride": 16}),
    "depthwise": ((8, 96, 28, 28), (96, 1, 7, 7), {"padding": 3, "groups": 96}),
    "long depthwise": ((2, 32, 500), (32, 1, 31), {"padding": 15, "groups": 32}),
    "small groups": ((16, 160, 20, 20), (160, 16, 3, 3), {"padding": 1, "groups": 10}),
    "tiny groups": ((9, 128, 56, 56), (128, 4, 3, 3), {"padding": 1, "groups": 32}),
    "eights": ((37, 48, 7, 7), (48, 8, 3, 3), {"padding": 1, "groups": 6}),
    "narrow": ((3, 32, 70, 300), (24, 32, 3, 3), {"padding": (1, 2), "dilation": (1, 2)}),
    "wide stem": ((3, 3, 50, 56), (96, 3, 3, 3), {"padding": 1}),
    "far taps": ((1, 32, 150, 9), (32, 32, 3, 3), {"padding": (140, 1), "dilation": (140, 1)}),
    "shallow": ((4, 16, 40, 41), (48, 16, 3, 3), {}),
    "few filters": ((2, 16, 15, 15, 15), (3, 16, 3, 3, 3), {"padding": 1, "stride": 2}),
    "1d": ((6, 64, 3000), (80, 64, 4), {"padding": 5, "dilation": 300}),
    "3d": ((2, 32, 9, 14, 16), (48, 32, 3, 3, 3), {"padding": 1, "stride": (1, 2, 1)}),
}


@pytest.mark.parametrize(
    ("dtype", "layout"), [("bfloat16", "last"), ("float16", "first"), ("float32", "last")]
)
@pytest.mark.parametrize("case", LARGE_CONVOLUTIONS)
def test_large_convolutions_are_exact(request, device, case, dtype, layout):
    if device.startswith("webgpu") and not request.config.getoption("large"):
        pytest.skip("a software adapter takes minutes")
    *shapes, options = LARGE_CONVOLUTIONS[case]
    check_exactly(f"conv{len(shapes[0]) - 2}d", shapes, options, device, dtype, [layout] * 3)


@pytest.mark.large
@pytest.mark.parametrize("name", ["conv2d", "conv_transpose2d"])
def test_a_batch_of_more_than_a_billion_results(cuda, name):
    shape = (64, 8, 3, 3) if name == "conv2d" else (8, 64, 3, 3)
    image, w, bias = whole(0, 1, 8, 512, 512), whole(1, *shape), whole(2, 64)
    factors = nw.arange(65.0, device=cuda).reshape(65, 1, 1, 1)
    given = [factors * put(image, cuda), put(w, cuda), put(bias, cuda)]
    found = getattr(nn, name)(*given, padding=1)
    one = getattr(functional, name)(torch.tensor(image), torch.tensor(w), padding=1).numpy()
    for item in [0, 31, 32, 64]:
        assert_same(found[item], item * one[0] + bias[:, None, None])


CONVOLUTIONS = {
    "plain": ((2, 5, 9, 11), (7, 5, 3, 3), {"padding": 1}),
    "wide": ((1, 70, 20, 37), (70, 70, 3, 3), {"padding": (0, 2)}),
    "strided": ((2, 3, 17, 12), (4, 3, 7, 2), {"stride": (2, 3), "padding": (3, 0)}),
    "dilated": ((1, 4, 15, 16), (6, 2, 3, 3), {"stride": (4, 2), "dilation": (2, 3), "groups": 2}),
    "depthwise": ((3, 6, 14, 14), (12, 1, 3, 3), {"groups": 6, "padding": 1}),
    "pointwise": ((2, 40, 6, 6), (9, 40, 1, 1), {}),
    "pointwise with a stride": ((2, 4, 7, 7), (3, 4, 1, 1), {"stride": 2}),
    "mostly padding": ((1, 2, 1, 2), (3, 2, 2, 1), {"padding": 4}),
    "same": ((3, 8, 9), (2, 3, 4, 3), {"padding": "same", "dilation": (1, 2)}),
    "1d": ((2, 4, 50), (6, 2, 5), {"stride": 3, "padding": 2, "groups": 2}),
}


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("case", CONVOLUTIONS)
def test_convolutions(device, case):
    x, weight, options = CONVOLUTIONS[case]
    check_layer(f"conv{len(weight) - 2}d", [x, weight, weight[:1]], device, **options)


@pytest.mark.parametrize("dtype", FLOATS)
def test_convolution_dtypes(device, dtype):
    check_layer("conv2d", [(2, 8, 9, 9), (8, 8, 3, 3), (8,)], device, dtype, stride=2)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("layout", ["first", "last"])
def test_depthwise_filters_that_keep_the_size_are_exact(layout, dtype):
    for taps, sides in itertools.product((3, 5, 7), [(7, 7), (2, 8), (9, 1), (5, 37), (16, 16)]):
        shapes = [(2, 20, *sides), (20, 1, taps, taps)]
        options = {"padding": taps // 2, "groups": 20}
        check_exactly("conv2d", shapes, options, "cpu", dtype, [layout] * 3)


def test_a_float32_convolution_keeps_an_infinity(cuda):
    x, weight = whole(0, 8, 128, 28, 28), np.abs(whole(1, 128, 128, 3, 3)) + 1
    x[3, 5, 7, 9] = np.inf
    expected = functional.conv2d(torch.tensor(x), torch.tensor(weight))
    assert_same(nn.conv2d(put(x, cuda), put(weight, cuda)), expected)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_an_infinity_stays_in_its_group(cuda, dtype):
    for width in (8, 48):
        x = whole(0, 16, 96, 40, 40, dtype=dtype, low=-1, high=1)
        weight = whole(1, 96, width, 3, 3, dtype=dtype, low=1, high=2)
        x[3, 50, 7, 9] = np.inf
        options = {"groups": 96 // width}
        exact = (torch.tensor(a.astype("float32")) for a in (x, weight))
        expected = functional.conv2d(*exact, **options).numpy().astype(numpy_dtype(dtype))
        found = nn.conv2d(laid_out(x, cuda, "last"), put(weight, cuda), **options)
        assert_same(found, expected)


@pytest.mark.parametrize(
    ("dtype", "scale", "shift"),
    [("bfloat16", 1, 0), ("bfloat16", 2.0**100, 0), ("float16", 1, 900), ("float32", 1, 0)],
)
def test_batch_norm_takes_its_moments_in_the_convolution(gpu, dtype, scale, shift):
    is_cuda = gpu.startswith("cuda")
    x = put(whole(0, *((23, 64, 57, 41) if is_cuda else (2, 8, 5, 5)), dtype=dtype), gpu) * scale
    weight = put(whole(1, 168 if is_cuda else 8, x.shape[1], 1, 1, dtype=dtype), gpu)
    bias = nw.full(len(weight), shift, dtype=x.dtype, device=gpu)

    def layer(x):
        return nn.batch_norm(nn.conv2d(x, weight, bias), None, None, None, None, True)

    y = torch.tensor(wide(nn.conv2d(x, weight, bias).numpy()))
    compiled = nw.compile(layer)
    assert_near(compiled(x), functional.batch_norm(y, None, None, training=True), dtype)
    assert "conv_moments" in [row.name for row in kernels(lambda: compiled(x))]


def test_transposed_convolutions(device):
    for stride, dilation, padding, extra in [(1, 1, 0, 0), (2, 1, 1, 1), ((4, 3), 2, (3, 0), 1)]:
        options = {"stride": stride, "dilation": dilation, "padding": padding, "groups": 2}
        arrays = [(2, 4, 5, 6), (4, 3, 3, 2), (6,)]
        check_layer("conv_transpose2d", arrays, device, output_padding=extra, **options)
    check_layer("conv_transpose1d", [(3, 11), (3, 2, 4)], device, stride=3, padding=2)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_single_filters_are_exact(device, dtype):
    rng = np.random.default_rng(1)
    for seed, sides in enumerate([(9, 10), (13, 40), (70, 131), (9, 9000)] * 6):
        taps, stride, dilation = (tuple(rng.integers(1, 4, 2).tolist()) for _ in range(3))
        options = {"stride": stride, "dilation": dilation, "padding": seed % 5, "groups": 2}
        channels = int(rng.integers(1, 3))
        x = whole(seed, 2, 2 * channels, *sides, dtype=dtype)
        weight = whole(seed + 1, 2, channels, *taps, dtype=dtype)
        image = put(x[..., ::-1], device)[..., ::-1] if seed % 3 == 0 else put(x, device)
        expected = functional.conv2d(torch.tensor(x), torch.tensor(weight), **options)
        assert_same(nn.conv2d(image, put(weight, device), **options), expected)


def test_bias_and_activation_are_in_the_convolutions_kernel(device):
    shapes = [(2, 3, 8, 8), (4, 3, 3, 3), (4,)]
    check(
        lambda *x: nn.conv2d(*x, activation="silu"),
        lambda *x: functional.silu(functional.conv2d(*x)),
        shapes,
        device,
    )
    arrays = [nw.ones(shape, device=device) for shape in shapes]
    assert [row.launches for row in kernels(lambda: nn.conv2d(*arrays, activation="silu"))] == [1]


@pytest.mark.parametrize("name", ["conv1d", "conv2d", "conv3d", "conv_transpose2d"])
def test_a_result_is_laid_out_like_its_image(name):
    rank = int(name[-2])
    x, weight = whole(0, 2, 4, *[5] * rank), nw.ones((4, 4, *[2] * rank))
    assert getattr(nn, name)(put(x, "cpu"), weight).strides[-1] == 1
    assert getattr(nn, name)(laid_out(x, "cpu", "last"), weight).strides[1] == 1


def test_convolutions_of_nothing(device):
    weight, bias = nw.ones((2, 3, 1, 1), device=device), nw.ones(2, device=device)
    assert nn.conv2d(nw.ones((0, 3, 4, 4), device=device), weight, bias).shape == (0, 2, 4, 4)
    no_channels = nn.conv2d(nw.ones((1, 0, 4, 4), device=device), weight[:, :0], bias)
    assert_same(no_channels, np.ones((1, 2, 4, 4), "float32"))
