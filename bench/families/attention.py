"""Attention: whole sequences with and without gradients, and one query over a cache."""

from functools import partial

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from bench.draw import Draw
from bench.inputs import Input, describe
from bench.pytorch import PYTORCH
from bench.rows import Call, Function, Kind, Row

FUSED_KERNELS = {"cuDNN": SDPBackend.CUDNN_ATTENTION, "flash": SDPBackend.FLASH_ATTENTION}


def with_kernel(kernel: SDPBackend, causal: bool, *arrays: torch.Tensor) -> torch.Tensor:
    with sdpa_kernel([kernel, SDPBackend.FLASH_ATTENTION], set_priority=True):
        return PYTORCH.nn.attention(*arrays, causal=causal)


def in_float32(causal: bool, *arrays: torch.Tensor) -> torch.Tensor:
    """On some processors, PyTorch's 16-bit attention is far slower than this."""
    return PYTORCH.nn.attention(*(x.float() for x in arrays), causal=causal).to(arrays[0].dtype)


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
    other_peers: dict[str, Function] = {}
    if dtype != "float32":
        other_peers = draw.by_device(
            cpu={"PyTorch, in float32": partial(in_float32, causal)},
            gpu={
                f"PyTorch, {name}": partial(with_kernel, kernel, causal)
                for name, kernel in FUSED_KERNELS.items()
            },
        )
    return Call(
        f"{sort} {describe(dtype, *shapes)}",
        lambda xp, q, k, v: xp.nn.attention(q, k, v, causal=causal),
        [Input(shapes[0], dtype), *[Input(shapes[1], dtype)] * 2],
        other_peers=other_peers,
        flops=(14 if backward else 4) * batch * heads * queries * keys * width / (1 + causal),
        backward=backward,
    )


def kinds(device_kind: str) -> list[Kind]:
    whole = [
        (sort, backward) for backward in (False, True) for sort in ("full", "causal", "causal")
    ]
    return [partial(attention, *each) for each in [*whole, *[("decoding", False)] * 2]]
