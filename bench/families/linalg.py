"""Dense factorisations and solves: large, tall, and in batches."""

import math
from functools import partial

import torch

from bench.draw import Draw
from bench.inputs import Input, describe
from bench.rows import Call, Function, Kind, Row


def definite(a: torch.Tensor) -> torch.Tensor:
    size = a.shape[-1]
    return a + a.mT + (4 * math.sqrt(size) + 8) * torch.eye(size, device=a.device)


def needs_pivoting(a: torch.Tensor) -> torch.Tensor:
    return definite(a).flip(-2)


# For each function: what makes its matrix, the part of its result that is unique, and its
# arithmetic over rows times columns squared.
ROUTINES: dict[str, tuple[Function, Function, float]] = {
    "cholesky": (definite, lambda lower: lower, 1 / 3),
    "solve": (needs_pivoting, lambda x: x, 2 / 3),
    "inv": (needs_pivoting, lambda inverse: inverse, 2),
    "qr": (torch.Tensor.contiguous, lambda factors: abs(factors[1]), 8 / 3),
    "eigh": (definite, lambda pairs: pairs[0], 10 / 3),
    "svd": (torch.Tensor.contiguous, lambda factors: factors[1], 4),
}


def routine(name: str, shape: tuple[int, ...], draw: Draw) -> Row:
    arrange, compared, work = ROUTINES[name]
    dtype = draw.science_dtype()
    inputs = [Input(shape, dtype, arrange)]
    if name == "solve":
        inputs.append(Input((*shape[:-1], draw.pick(1, 4, 16)), dtype))
    options = {"full_matrices": False} if name == "svd" else {}
    return Call(
        f"{name} {describe(dtype, shape)}",
        lambda xp, *arrays: getattr(xp.linalg, name)(*arrays, **options),
        inputs,
        numpy=True,
        compared=compared,
        # cuSOLVER's float32 Jacobi iterations stop at about this.
        error_limit=1e-3 if dtype == "float32" else None,
        flops=work * math.prod(shape) * shape[-1],
        graph_microseconds=0,
    )


def square(name: str, largest: int, draw: Draw) -> Row:
    side = draw.scale(largest / 32, largest) // draw.by_device(cpu=3, gpu=1)
    return routine(name, (side, side), draw)


def tall(name: str, draw: Draw) -> Row:
    columns = draw.size(16, 256)
    return routine(name, (max(4 * columns, draw.count(8 * columns, 262144)), columns), draw)


def batched(names: tuple[str, ...], widest: int, draw: Draw) -> Row:
    side = draw.size(3, widest)
    return routine(draw.pick(*names), (max(8, draw.count(16 * side**2, 16384)), side, side), draw)


def kinds(device_kind: str) -> list[Kind]:
    largest = {"cholesky": 12288, "solve": 8192, "inv": 6144, "qr": 4096, "eigh": 3072, "svd": 2048}
    return [
        *(partial(square, name, side) for name, side in largest.items()),
        partial(tall, "qr"),
        partial(tall, "svd"),
        partial(batched, ("cholesky", "solve", "inv"), 128),
        partial(batched, ("eigh", "svd"), 32),
    ]
