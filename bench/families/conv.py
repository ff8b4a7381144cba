"""Convolutions, forward and with both gradients. Our images are channels-first or channels-last."""

from functools import partial

import torch

from bench.draw import Draw
from bench.inputs import Input, channels_last, describe
from bench.rows import Call, Kind, Row


def convolution(sort: str, backward: bool, draw: Draw) -> Row:
    side = draw.pick(7, 14, 20, 28, 32, 56, 64)
    # Networks double their channels as they halve their images.
    channels = filters = max(32, round(draw.pick(1792, 3584, 7168) / side / 32) * 32)
    taps, stride, groups = 3, 1, 1
    match sort:
        case "stem":
            side, channels, filters = draw.pick(96, 160, 224, 256), 3, draw.pick(32, 64, 96)
            taps, stride = draw.pick((7, 2), (3, 2), (3, 1))
        case "pointwise":
            taps, filters = 1, draw.pick(channels // 2, 4 * channels)
        case "strided":
            stride, filters = 2, draw.pick(channels, 2 * channels)
        case "grouped":
            groups = channels // draw.pick(4, 8, 16)
        case "depthwise":
            taps, groups = draw.pick(3, 5, 7), channels
    out = (side - 1) // stride + 1
    batch = draw.count(2 * (channels * side**2 + filters * out**2), draw.by_device(32, 256))
    dtype, is_last = draw.network_dtype(), draw.pick(False, True)
    shapes = [(batch, channels, side, side), (filters, channels // groups, taps, taps)]
    arrange = channels_last if is_last else torch.Tensor.contiguous
    return Call(
        f"{sort} {describe(dtype, *shapes)}{' channels-last' * is_last}",
        lambda xp, x, w: xp.nn.conv2d(x, w, stride=stride, padding=taps // 2, groups=groups),
        [Input(shape, dtype, arrange) for shape in shapes],
        flops=(6 if backward else 2) * batch * out**2 * filters * channels // groups * taps**2,
        backward=backward,
        has_images=not is_last,
    )


def kinds(device_kind: str) -> list[Kind]:
    sorts = ["stem", "3x3", "pointwise", "strided", "grouped", "depthwise"]
    return [partial(convolution, sort, backward) for sort in sorts for backward in (False, True)]
