import itertools

import numweft as nw
import pytest
import torch
from against_pytorch import check
from numweft import nn
from support import FLOATS, assert_same, kernels, put, whole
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


LARGE_CONVOLUTIONS = {
    "plain": ((8, 128, 28, 28), (128, 128, 3, 3), {"padding": 1}),
    "ragged": ((5, 70, 33, 37), (150, 70, 3, 2), {"padding": (0, 2)}),
    "strided": (
        (4, 128, 41, 40),
        (96, 64, 3, 5),
        {"stride": (2, 3), "dilation": (2, 1), "groups": 2},
    ),
    "few channels": ((4, 3, 96, 96), (64, 3, 7, 7), {"stride": 2, "padding": 3}),
    "1d": ((6, 64, 3000), (80, 64, 4), {"padding": 5}),
}


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("case", LARGE_CONVOLUTIONS)
def test_convolutions_on_tensor_cores(cuda, case, dtype):
    x, weight, options = LARGE_CONVOLUTIONS[case]
    check_layer(f"conv{len(weight) - 2}d", [x, weight, weight[:1]], cuda, dtype, **options)


def test_a_float32_convolution_keeps_an_infinity(cuda):
    x, weight = whole(0, 8, 128, 28, 28), np.abs(whole(1, 128, 128, 3, 3)) + 1
    x[3, 5, 7, 9] = np.inf
    expected = functional.conv2d(torch.tensor(x), torch.tensor(weight))
    assert_same(nn.conv2d(put(x, cuda), put(weight, cuda)), expected)


def test_transposed_convolutions(device):
    for stride, dilation, padding, extra in [(1, 1, 0, 0), (2, 1, 1, 1), ((4, 3), 2, (3, 0), 1)]:
        options = {"stride": stride, "dilation": dilation, "padding": padding, "groups": 2}
        arrays = [(2, 4, 5, 6), (4, 3, 3, 2), (6,)]
        check_layer("conv_transpose2d", arrays, device, output_padding=extra, **options)
    check_layer("conv_transpose1d", [(3, 11), (3, 2, 4)], device, stride=3, padding=2)


def test_random_geometries_are_exact(device):
    rng = np.random.default_rng(0)
    for seed in range(40):
        taps, stride, dilation = (tuple(rng.integers(1, 4, 2).tolist()) for _ in range(3))
        options = {"stride": stride, "dilation": dilation, "padding": int(rng.integers(3))}
        x, weight = whole(seed, 2, 3, *rng.integers(7, 12, 2)), whole(seed + 1, 3, 3, *taps)
        for name in ("conv2d", "conv_transpose2d"):
            expected = getattr(functional, name)(torch.tensor(x), torch.tensor(weight), **options)
            # The channels are last in memory, and the rows are in reverse.
            turned = nw.moveaxis(put(np.moveaxis(x, 1, 3)[:, ::-1], device)[:, ::-1], 3, 1)
            assert_same(getattr(nn, name)(turned, put(weight, device), **options), expected)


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


def test_convolutions_of_nothing(device):
    weight, bias = nw.ones((2, 3, 1, 1), device=device), nw.ones(2, device=device)
    assert nn.conv2d(nw.ones((0, 3, 4, 4), device=device), weight, bias).shape == (0, 2, 4, 4)
    no_channels = nn.conv2d(nw.ones((1, 0, 4, 4), device=device), weight[:, :0], bias)
    assert_same(no_channels, np.ones((1, 2, 4, 4), "float32"))


WINDOWS = [
    {"kernel_size": 2},
    {"kernel_size": 3, "stride": 2, "padding": 1},
    {"kernel_size": (7, 2), "stride": (3, 1), "padding": (2, 1)},
    {"kernel_size": (11, 12)},
]


def test_pooling(device):
    for window, ceil_mode in itertools.product(WINDOWS, [False, True]):
        # Whole numbers make ties, whose gradient goes to the first.
        check_layer("max_pool2d", [whole(0, 2, 3, 11, 12)], device, ceil_mode=ceil_mode, **window)
        for counts in (False, True):
            options = {"ceil_mode": ceil_mode, "count_include_pad": counts, **window}
            check_layer("avg_pool2d", [(3, 11, 12)], device, **options)
    check_layer("max_pool2d", [(2, 14, 13)], device, "float16", kernel_size=(5, 2), dilation=2)
    check_layer("avg_pool2d", [(2, 9, 9)], device, "float16", kernel_size=3, divisor_override=5)


@pytest.mark.parametrize(
    "window",
    [
        {"kernel_size": 2},
        {"kernel_size": 3, "stride": 1, "padding": 1},
        {"kernel_size": 4, "stride": 1, "padding": 2},
        {"kernel_size": (6, 5), "stride": 2, "padding": (3, 1), "ceil_mode": True},
        {"kernel_size": (3, 5), "stride": 1, "padding": (1, 2), "dilation": 2},
    ],
)
def test_a_pool_gives_its_gradient_to_nan_and_never_to_padding(device, window):
    a = whole(0, 4, 10, 11)
    a[0], a[1, :6, :4], a[2, 0, 1], a[3, 5, 4] = -np.inf, -np.inf, np.nan, np.nan
    check_layer("max_pool2d", [a], device, **window)


def test_nan_wins_a_window(device):
    for size in (2, 6):
        x = np.float32([np.roll([np.nan] + [1] * (size**2 - 1), i) for i in range(size**2)])
        assert np.isnan(nn.max_pool2d(put(x.reshape(-1, size, size), device), size).numpy()).all()


@pytest.mark.parametrize(
    ("mode", "rank"),
    [
        ("nearest", 2),
        ("nearest-exact", 1),
        ("linear", 1),
        ("bilinear", 2),
        ("trilinear", 3),
        ("bicubic", 2),
    ],
)
def test_interpolate(device, mode, rank):
    sizes = [{"size": (13, 4, 1)[:rank]}, {"size": 1}, {"scale_factor": 2}, {"scale_factor": 0.7}]
    # These sizes stay. PyTorch's bicubic gradient is then not that of its own result.
    if mode != "bicubic":
        sizes.append({"scale_factor": 1.1})
    for size, corners in itertools.product(sizes, [None] if "nearest" in mode else [False, True]):
        shape = (2, 2, *(6, 9, 3)[:rank])
        check_layer("interpolate", [shape], device, mode=mode, align_corners=corners, **size)


def test_pixel_shuffle(device):
    check_layer("pixel_shuffle", [(2, 18, 3, 4)], device, upscale_factor=3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: nn.conv2d(x, nw.ones((2, 3, 1, 1))), "conv2d: x has 4 channels"),
        (lambda x: nn.conv2d(x, nw.ones((2, 4, 7, 1))), "reaches over 7"),
        (lambda x: nn.conv2d(x, x, nw.ones(3)), r"bias of shape \(3,\)"),
        (lambda x: nn.conv2d(x, x, stride=0), "stride has 0"),
        (lambda x: nn.conv2d(x, x, padding=(1, 1, 1)), "one number or 2"),
        (lambda x: nn.conv2d(x, x, padding="full"), '"same" or "valid"'),
        (lambda x: nn.conv2d(x, x, activation="relux"), "conv2d: unknown activation"),
        (lambda x: nn.conv1d(x, x), "conv1d: takes x of 2 or 3"),
        (
            lambda x: nn.conv_transpose2d(x, x[0, :, None, None, 0], output_padding=1),
            "output_padding",
        ),
        (lambda x: nn.max_pool2d(x, 2, padding=2), "more than half"),
        (lambda x: nn.avg_pool2d(x, 7), "reaches over 7"),
        (lambda x: nn.interpolate(x), "either size or scale_factor"),
        (lambda x: nn.interpolate(x, 3, mode="area"), "unknown mode"),
        (lambda x: nn.interpolate(x, scale_factor=np.nan), "scale_factor of nan"),
        (lambda x: nn.pixel_shuffle(x, 3), "multiple of 9"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call(nw.ones((1, 4, 6, 6)))
