"""The rows of products with scales, an epilogue or a semiring."""

import functools

import numweft as nw
import torch
from torch.nn import functional

from bench.products import ERROR_LIMITS, Product, cube
from bench.rows import OURS, Field, Row, check, contender, random_inputs, to_ours


def scaled(size: int, device: str) -> Field:
    one = torch.ones((), device="cuda")
    theirs = [
        [*pair, one, one] for pair in Product("float8_e4m3fn", f"{cube(size)} nt").inputs(device)
    ]
    ours = [[to_ours(x, device) for x in inputs] for inputs in theirs]
    contenders = [
        contender(OURS, functools.partial(nw.scaled_matmul, out_dtype=nw.bfloat16), ours),
        contender("PyTorch", functools.partial(torch._scaled_mm, out_dtype=torch.bfloat16), theirs),
    ]
    expected = theirs[0][0].double() @ theirs[0][1].double()
    return Field(contenders, check(contenders, expected, ERROR_LIMITS["bfloat16"]))


def linear_gelu(device: str) -> Field:
    def apart(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
        return functional.gelu(functional.linear(x, weight, bias), approximate="tanh")

    def fused(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
        return torch._addmm_activation(bias, x, weight.T, use_gelu=True)

    theirs = random_inputs([(8192, 768), (3072, 768), (3072,)], "bfloat16", device)
    ours = [[to_ours(x, device) for x in inputs] for inputs in theirs]
    contenders = [
        contender(OURS, functools.partial(nw.nn.linear, activation="gelu_tanh"), ours),
        contender("PyTorch", apart, theirs),
        contender("cuBLASLt", fused, theirs),
    ]
    expected = apart(*(x.double() for x in theirs[0]))
    return Field(contenders, check(contenders, expected, ERROR_LIMITS["bfloat16"]))


def min_plus(device: str) -> Field:
    """The peer is our own kernel for the ordinary product."""
    theirs = Product("float32", cube(2048)).inputs(device)
    ours = [[to_ours(x, device) for x in pair] for pair in theirs]
    contenders = [
        contender(OURS, functools.partial(nw.semiring_matmul, semiring="min_plus"), ours),
        contender("own FMA", functools.partial(nw.matmul, precision="fma"), ours),
    ]
    a, b = (x.double() for x in theirs[0])
    expected = torch.cat([(rows[:, :, None] + b).amin(1) for rows in a.split(8)])
    return Field(contenders, check(contenders[:1], expected, 1e-6), allows_graphs=False)


def rows(kind: str) -> list[Row]:
    listed = [Row("semiring", f"f32 min-plus {cube(2048)}", min_plus, flops=2 * 2048**3)]
    if kind == "cuda":
        listed += [
            Row(
                "fp8 GEMM",
                f"e4m3 {cube(size)} nt",
                functools.partial(scaled, size),
                flops=2 * size**3,
            )
            for size in (4096, 8192)
        ]
        listed.append(
            Row("fused", "bf16 linear+GELU 8192x3072x768", linear_gelu, flops=2 * 8192 * 3072 * 768)
        )
    return listed
