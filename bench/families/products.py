"""Matrix products of any shape, layout and dtype."""

import math
from functools import partial

import torch

from bench.draw import Draw
from bench.inputs import Input, column_major, describe, indices
from bench.rows import Call, Kind, Row


def product(dtype: str, sizes: tuple[int, ...], layout: str) -> Call:
    """The sizes are [batch,] M, N and K. A `t` in the layout marks a transposed operand."""
    *batch, m, n, k = sizes
    inputs = [
        Input((*batch, *shape), dtype, column_major if letter == "t" else torch.Tensor.contiguous)
        for shape, letter in zip([(m, k), (k, n)], layout, strict=True)
    ]
    flops = (8 if "complex" in dtype else 2) * math.prod(sizes)
    name = f"{describe(dtype, sizes)} {layout}"
    return Call(name, lambda xp, a, b: a @ b, inputs, flops=flops, numpy=True)


def layout(draw: Draw) -> str:
    return draw.pick("nn", "nn", "nt", "nt", "tn", "tt")


def sides(draw: Draw) -> tuple[int, ...]:
    low, high = draw.by_device(cpu=(64, 2560), gpu=(512, 10240))
    return tuple(draw.scale(low, high) for _ in "mnk")


def general(dtype: str, draw: Draw) -> Row:
    return product(dtype, sides(draw), layout(draw))


def aligned(draw: Draw) -> Row:
    sizes = tuple(-(-side // 64) * 64 for side in sides(draw))
    return product(draw.network_dtype(), sizes, layout(draw))


def few_rows(draw: Draw) -> Row:
    n, k = (draw.scale(6, draw.by_device(cpu=48, gpu=128)) * 128 for _ in "nk")
    return product(draw.network_dtype(), (draw.between(1, 96), n, k), "nt")


def long_sums(draw: Draw) -> Row:
    m, n = draw.size(8, 256), draw.size(8, 256)
    return product(draw.science_dtype(), (m, n, draw.count(m + n)), draw.pick("tn", "nt"))


def short_sums(draw: Draw) -> Row:
    m, n = draw.matrix(256)
    return product(draw.science_dtype(), (m, n, draw.between(2, 32)), layout(draw))


def batched(draw: Draw) -> Row:
    m, n, k = (draw.size(4, 256) for _ in "mnk")
    batch = max(2, draw.count(m * k + k * n + m * n))
    return product(draw.network_dtype(), (batch, m, n, k), layout(draw))


def linear(draw: Draw) -> Row:
    m, n, k = (-(-side // 64) * 64 for side in sides(draw))
    dtype = draw.network_dtype()
    return Call(
        f"linear and GELU {describe(dtype, (m, n, k))}",
        lambda xp, x, w, b: xp.nn.gelu(xp.nn.linear(x, w, b), approximate="tanh"),
        [Input((m, k), dtype), Input((n, k), dtype), Input((n,), dtype)],
        other_peers={
            "PyTorch, fused": lambda x, w, b: torch._addmm_activation(b, x, w.T, use_gelu=True)
        }
        if draw.device_kind == "cuda"
        else {},
        flops=2 * m * n * k,
        compiled=True,
    )


def einsum(draw: Draw) -> Row:
    length, width = draw.size(32, 512), draw.pick(32, 64, 128)
    shape = (draw.count(16 * length * width), 8, length, width)
    return Call(
        f"einsum bhqd,bhkd,bhke {describe('float32', shape)}",
        lambda xp, *arrays: xp.einsum("bhqd,bhkd,bhke->bhqe", *arrays),
        [Input(shape)] * 3,
        flops=4 * math.prod(shape) * min(length, width),
    )


def int8(draw: Draw) -> Row:
    m, n, k = (-(-side // 32) * 32 for side in sides(draw))
    return Call(
        f"{describe('int8', (m, n, k))} nt",
        lambda xp, a, b: xp.matmul(a, b.mT, out_dtype="int32"),
        [indices((m, k), 127, "int8"), indices((n, k), 127, "int8")],
        pytorch=lambda a, b: torch._int_mm(a, b.mT),
        flops=2 * m * n * k,
    )


def float8(draw: Draw) -> Row:
    m, n, k = (-(-side // 16) * 16 for side in sides(draw))
    dtype = "float8_e4m3fn"
    return Call(
        f"{describe(dtype, (m, n, k))} nt",
        lambda xp, a, b, *scales: xp.scaled_matmul(a, b.mT, *scales, out_dtype="bfloat16"),
        [Input((m, k), dtype), Input((n, k), dtype), Input(()), Input(())],
        pytorch=lambda a, b, *scales: torch._scaled_mm(a, b.mT, *scales, out_dtype=torch.bfloat16),
        flops=2 * m * n * k,
    )


def high(draw: Draw) -> Row:
    m, n, k = (draw.scale(2048, 10240) for _ in "mnk")
    return Call(
        f"{describe('float32', (m, n, k))} at high precision",
        lambda xp, a, b: xp.matmul(a, b, precision="high"),
        [Input((m, k)), Input((k, n))],
        pytorch=torch.matmul,
        flops=2 * m * n * k,
    )


def kinds(device_kind: str) -> list[Kind]:
    dtypes = {
        "cpu": ["float32", "float32", "float64", "bfloat16", "complex64"],
        "cuda": ["float32", "float64", "bfloat16", "float16", "complex64"],
        "webgpu": ["float32", "float32", "complex64"],
    }[device_kind]
    narrow = {"cpu": [int8], "cuda": [int8, float8, high], "webgpu": []}[device_kind]
    shaped = [aligned, few_rows, long_sums, short_sums, batched, linear, einsum]
    return [*(partial(general, dtype) for dtype in dtypes), *shaped, *narrow]
