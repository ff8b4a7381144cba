"""ResNet-50, on channels-first images."""

import math
from typing import Any

from bench.inputs import Input

# The width and the number of bottleneck blocks of each stage.
STAGES = [(64, 3), (128, 4), (256, 6), (512, 3)]
FORWARD_FLOPS = 8.2e9


def weights() -> dict[str, Input]:
    made = {}

    def unit(name: str, inputs: int, outputs: int, taps: int, gain: float = 1) -> None:
        spread = math.sqrt(2 / (inputs * taps**2))
        made[name] = Input((outputs, inputs, taps, taps), arrange=lambda x: x * spread)
        made[f"{name}.scale"] = Input((outputs,), arrange=lambda x: gain + 0 * x)
        made[f"{name}.shift"] = Input((outputs,), arrange=lambda x: 0 * x)

    unit("stem", 3, 64, 7)
    channels = 64
    for stage, (width, blocks) in enumerate(STAGES):
        unit(f"{stage}.shortcut", channels, 4 * width, 1)
        for block in range(blocks):
            unit(f"{stage}.{block}.in", channels, width, 1)
            unit(f"{stage}.{block}.middle", width, width, 3)
            unit(f"{stage}.{block}.out", width, 4 * width, 1, gain=0.1)
            channels = 4 * width
    return made | {"head": Input((1000, channels), arrange=lambda x: x * 0.05)}


def logits(xp: Any, w: dict[str, Any], images: Any) -> Any:
    nn = xp.nn

    def unit(x: Any, name: str, stride: int = 1) -> Any:
        filters = xp.astype(w[name], x.dtype)
        x = nn.conv2d(x, filters, stride=stride, padding=filters.shape[-1] // 2)
        scale, shift = w[f"{name}.scale"], w[f"{name}.shift"]
        return xp.astype(nn.batch_norm(x, None, None, scale, shift, True), x.dtype)

    x = nn.max_pool2d(nn.relu(unit(images, "stem", 2)), 3, 2, 1)
    for stage, (_, blocks) in enumerate(STAGES):
        for block in range(blocks):
            stride = 2 if stage and not block else 1
            y = nn.relu(unit(x, f"{stage}.{block}.in"))
            y = nn.relu(unit(y, f"{stage}.{block}.middle", stride))
            shortcut = x if block else unit(x, f"{stage}.shortcut", stride)
            x = nn.relu(unit(y, f"{stage}.{block}.out") + shortcut)
    return nn.linear(xp.mean(x, axis=(2, 3)), xp.astype(w["head"], x.dtype))
