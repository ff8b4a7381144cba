"""Attention: whole sequences with and without gradients, and one query over a cache."""

from functools import partial

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from bench.draw import Draw
from bench.inputs import Input, describe
from bench.pytorch import PYTORCH
from bench.rows import Call, Kind, Row

FUSED_KERNELS = {"cuDNN": SDPBackend.CUDNN_ATTENTION, "flash": SDPBackend.FLASH_ATTENTION}


def with_kernel(kernel: SDPBackend, causal: bool, *arrays: torch.Tensor) -> torch.Tensor:
    with sdpa_kernel([kernel, SDPBackend.FLASH_ATTENTION], set_priority=True):
        return PYTORCH.nn.attention(*arrays, causal=causal)


def attention(sort: str, backward: bool, draw: Draw) -> Row:
    dtype, causal = draw.network_dtype(), sort == "causal"
    width = draw.pick(64, 64, 80, 128, 128, 256)
    heads, key_heads = draw.pick((8, 8), (12, 12), (16, 16), (16, 2), (32, 8))
    if sort == "decoding":
        queries, keys = 1, draw.scale(256, draw.by_device(cpu=8192, gpu=32768))
        batch = draw.count(2 * key_heads * keys * width, 64)
    else:
        queries = keys = draw.scale(64, draw.by_device(cpu=1024, gpu=4096))
        batch = draw.count(8 * heads * keys * width, 128)
    shapes = [(batch, heads, queries, width), (batch, key_heads, keys, width)]
    has_kernels = draw.device_kind == "cuda" and dtype != "float32"
    return Call(
        f"{sort} {describe(dtype, *shapes)}",
        lambda xp, q, k, v: xp.nn.attention(q, k, v, causal=causal),
        [Input(shapes[0], dtype), *[Input(shapes[1], dtype)] * 2],
        other_peers={
            f"PyTorch, {name}": partial(with_kernel, kernel, causal)
            for name, kernel in FUSED_KERNELS.items()
            if has_kernels
        },
        flops=(14 if backward else 4) * batch * heads * queries * keys * width / (1 + causal),
        backward=backward,
    )


def kinds(device_kind: str) -> list[Kind]:
    whole = [
        (sort, backward) for backward in (False, True) for sort in ("full", "causal", "causal")
    ]
    return [partial(attention, *each) for each in [*whole, *[("decoding", False)] * 2]]
