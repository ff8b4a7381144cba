"""The rows that are bound by memory, and sorting."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import numweft as nw
import torch
from torch.nn import functional

from bench.rows import OURS, SHORT_NAMES, Field, Row, check, contender, random_inputs, to_ours

Function = Callable[..., Any]
SHAPES = {"cpu": (2048, 2048), "cuda": (16384, 4096), "webgpu": (8192, 4096)}


@dataclass
class Work:
    name: str
    shapes: list[tuple[int, ...]]
    ours: Function
    pytorch: Function
    numpy: Function | None = None
    dtype: str = "float32"
    # Whether the result is as large as the first input.
    writes: bool = True
    # For a peer that can fuse what PyTorch does in several kernels.
    compiles: bool = False
    # For work that is bound by arithmetic.
    flops: float = 0

    def prepare(self, device: str) -> Field:
        theirs = random_inputs(self.shapes, self.dtype, device)
        ours = [[to_ours(x, device) for x in inputs] for inputs in theirs]
        contenders = [contender(OURS, self.ours, ours), contender("PyTorch", self.pytorch, theirs)]
        if device == "cpu" and self.numpy:
            contenders.append(contender("NumPy", self.numpy, [[x.numpy() for x in theirs[0]]]))
        if self.compiles:
            contenders.append(contender("torch.compile", torch.compile(self.pytorch), theirs))
        expected = self.pytorch(*(x.double() for x in theirs[0]))
        return Field(
            contenders, check(contenders, expected, 1e-5 if self.dtype == "float32" else 6e-3)
        )

    def row(self, group: str) -> Row:
        elements = sum(map(np.prod, self.shapes)) + self.writes * np.prod(self.shapes[0])
        moved = float(elements * getattr(torch, self.dtype).itemsize)
        name = f"{SHORT_NAMES[self.dtype]} {self.name}"
        return Row(group, name, self.prepare, self.flops, 0 if self.flops else moved)


def streaming(kind: str) -> list[Work]:
    shape = rows, columns = SHAPES[kind]
    narrow = "bfloat16" if kind == "cuda" else "float32"

    def add_transposed(a: Any, b: Any) -> Any:  # noqa: ANN401
        return a + b.T

    def layer_norm(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
        return functional.layer_norm(x, (columns,), weight, bias)

    return [
        Work("add", [shape, shape], *[operator.add] * 3),
        Work("add, one transposed", [shape, (columns, rows)], *[add_transposed] * 3),
        Work("exp", [shape], nw.exp, torch.exp, np.exp),
        Work("row sums", [shape], *[lambda x: x.sum(1)] * 3, writes=False),
        Work("column sums", [shape], *[lambda x: x.sum(0)] * 3, writes=False),
        Work(
            "row cumsum",
            [shape],
            lambda x: nw.cumulative_sum(x, axis=1),
            *[lambda x: x.cumsum(1)] * 2,
        ),
        Work(
            "compiled tanh-GELU(a*b+c)",
            [shape] * 3,
            nw.compile(lambda a, b, c: nw.nn.gelu(a * b + c, approximate="tanh")),
            lambda a, b, c: functional.gelu(a * b + c, approximate="tanh"),
            compiles=True,
        ),
        Work(
            "softmax", [shape], nw.nn.softmax, lambda x: x.softmax(-1), dtype=narrow, compiles=True
        ),
        Work(
            "layer_norm",
            [shape, (columns,), (columns,)],
            nw.nn.layer_norm,
            layer_norm,
            dtype=narrow,
            compiles=True,
        ),
        Work(
            "silu_mul",
            [shape, shape],
            nw.nn.silu_mul,
            lambda a, b: functional.silu(a) * b,
            dtype=narrow,
            compiles=True,
        ),
    ]


def algorithms(kind: str) -> list[Work]:
    power, rows = (22, 16) if kind == "cpu" else (25, 256)
    return [
        Work(f"sort 2^{power}", [(2**power,)], nw.sort, lambda x: x.sort().values, np.sort),
        Work(
            f"top 50 of {rows}x50257",
            [(rows, 50257)],
            lambda x: nw.topk(x, 50).values,
            lambda x: x.topk(50).values,
            writes=False,
        ),
    ]


def rows(kind: str) -> list[Row]:
    return [work.row("streaming") for work in streaming(kind)] + [
        work.row("algorithms") for work in algorithms(kind)
    ]
