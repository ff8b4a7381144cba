"""The rows of matrix products."""

import functools
import importlib.util
import operator
from dataclasses import dataclass

import numpy as np
import numweft as nw
import torch

from bench.rows import OURS, SHORT_NAMES, Field, Row, check, contender, random_inputs, to_ours

ERROR_LIMITS = {"float16": 1e-3, "bfloat16": 6e-3, "float32": 1e-5, "float64": 1e-13}


def triton_matmul(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    from numweft._triton import launch

    c = a.new_empty((*a.shape[:-1], b.shape[-1]))
    stacks = [x if x.ndim == 3 else x[None] for x in (a, b, c)]
    launch(tuple(stacks), (*stacks[0].stride(), *stacks[1].stride()))
    return c


@dataclass
class Product:
    dtype: str
    # [batch x] M x N x K, then "nt" if B is a transposed view, or "tn" or "tt".
    shape: str
    kernel: str | None = None

    @property
    def sizes(self) -> list[int]:
        return [int(size) for size in self.shape.split()[0].split("x")]

    def inputs(self, device: str) -> list[list[torch.Tensor]]:
        *batch, m, n, k = self.sizes
        flips = [letter == "t" for letter in f"{self.shape} nn".split()[1]]
        sides = zip([(m, k), (k, n)], flips, strict=True)
        shapes = [(*batch, *(side[::-1] if flip else side)) for side, flip in sides]
        return [
            [x.mT if flip else x for x, flip in zip(pair, flips, strict=True)]
            for pair in random_inputs(shapes, self.dtype, device)
        ]

    def prepare(self, device: str) -> Field:
        theirs = self.inputs(device)
        ours = [[to_ours(x, device) for x in pair] for pair in theirs]
        multiply = (
            functools.partial(nw.matmul, kernel=self.kernel) if self.kernel else operator.matmul
        )
        contenders = [
            contender(OURS, multiply, ours),
            contender("PyTorch", operator.matmul, theirs),
        ]
        a, b = theirs[0]
        if not a.is_cuda:
            contenders.append(contender("NumPy", operator.matmul, [[a.numpy(), b.numpy()]]))
        elif a.itemsize == 2 and importlib.util.find_spec("triton"):
            contenders.append(contender("Triton", triton_matmul, theirs))
        errors = check(contenders, a.double() @ b.double(), ERROR_LIMITS[self.dtype])
        return Field(contenders, errors, repr(nw.explain_matmul(*ours[0], kernel=self.kernel)))

    def row(self, group: str) -> Row:
        return Row(
            group,
            f"{SHORT_NAMES[self.dtype]} {self.shape}",
            self.prepare,
            flops=2.0 * np.prod(self.sizes),
        )


def round_trip(device: str) -> Field:
    """Two float64 NumPy arrays to float32 on the device, their product, and back."""

    def ours(*arrays: np.ndarray) -> np.ndarray:
        a, b = (nw.asarray(x, dtype=nw.float32, device=device) for x in arrays)
        return (a @ b).numpy()

    def cast_first(*arrays: np.ndarray) -> np.ndarray:
        a, b = (torch.from_numpy(x).to("cuda", torch.float32) for x in arrays)
        return (a @ b).cpu().numpy()

    def move_first(*arrays: np.ndarray) -> np.ndarray:
        a, b = (torch.from_numpy(x).cuda().float() for x in arrays)
        return (a @ b).cpu().numpy()

    inputs = [list(np.random.default_rng(0).standard_normal((2, 2048, 2048)))]
    functions = {OURS: ours, "PyTorch": cast_first, "PyTorch, cast on the GPU": move_first}
    contenders = [contender(name, function, inputs) for name, function in functions.items()]
    errors = check(contenders, torch.from_numpy(inputs[0][0] @ inputs[0][1]), 1e-5)
    return Field(contenders, errors, allows_graphs=False)


def call_cost(operation: str, shape: tuple[int, ...]) -> Row:
    def prepare(device: str) -> Field:
        theirs = random_inputs([shape, shape], "float32", device)[:1]
        function = getattr(operator, operation)
        contenders = [
            contender(OURS, function, [[to_ours(x, device) for x in theirs[0]]]),
            contender("PyTorch", function, theirs),
        ]
        if device == "cpu":
            contenders.append(contender("NumPy", function, [[x.numpy() for x in theirs[0]]]))
        errors = check(contenders, function(*(x.double() for x in theirs[0])), 1e-5)
        return Field(contenders, errors, allows_graphs=False)

    return Row("call cost", f"{operation} of {'x'.join(map(str, shape))}", prepare)


def cube(size: int) -> str:
    return f"{size}x{size}x{size}"


FLOAT32_SHAPES = [cube(2048), cube(2047), cube(2044), "64x512x512x64"]
CUDA_GROUPS = {
    "half GEMM": [
        *[Product("float16", shape) for shape in ["64x512x512x64", "64x512x64x512", cube(2048)]],
        *[Product("bfloat16", shape) for shape in [cube(4096), cube(8192)]],
        *[
            Product("bfloat16", f"{shape} nt")
            for shape in ["4096x14336x4096", "16x14336x4096", "1x4096x4096"]
        ],
    ],
    "ragged GEMM": [
        Product("float16", cube(2047)),
        Product("float16", cube(2044)),
        Product("bfloat16", "4096x50257x768 nt"),
    ],
    "float32 GEMM": [Product("float32", shape) for shape in [*FLOAT32_SHAPES, cube(4096)]],
    "float64 GEMM": [Product("float64", cube(4096))],
    "kernel=wmma": [Product("float16", cube(4096), "wmma")],
    "kernel=shared": [Product("float32", cube(2048), "shared")],
}
CPU_GROUPS = {
    "GEMM": [
        *[Product("float32", shape) for shape in [*FLOAT32_SHAPES, cube(256), "1x4096x4096 nt"]],
        Product("float64", cube(1024)),
    ]
}


WEBGPU_GROUPS = {"float32 GEMM": [Product("float32", shape) for shape in FLOAT32_SHAPES]}


def rows(kind: str) -> list[Row]:
    groups = {"cpu": CPU_GROUPS, "cuda": CUDA_GROUPS, "webgpu": WEBGPU_GROUPS}[kind]
    listed = [product.row(group) for group, products in groups.items() for product in products]
    listed += [call_cost("add", (16,)), call_cost("matmul", (16, 16))]
    if kind == "cuda":
        listed.append(Row("round trip", "f64 to f32 2048x2048x2048", round_trip))
    return listed
