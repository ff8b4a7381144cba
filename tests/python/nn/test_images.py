import itertools

import numweft as nw
import pytest
from against_pytorch import check
from numweft import nn
from support import put, whole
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
