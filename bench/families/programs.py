"""Array programs as people write them by hand, under each library's compiler."""

import math
from functools import partial
from typing import Any

from bench.draw import Draw
from bench.inputs import Input, describe, indices
from bench.models.llama import rotate
from bench.rows import Call, Function, Kind, Row


def smooth(xp: Any, u: Any) -> Any:
    return 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]) - 0.1 * u[1:-1, 1:-1]


def limited_flux(xp: Any, u: Any) -> Any:
    left, right = u[:, 1:-1] - u[:, :-2], u[:, 2:] - u[:, 1:-1]
    slope = xp.where(left * right > 0, 2 * left * right / (xp.abs(left + right) + 1), 0.0)
    flux = (u[:, 1:-1] + 0.5 * slope) ** 2
    return u[1:, 2:-1] - 0.1 * (flux[1:, 1:] - flux[:-1, :-1])


def reaction_diffusion(xp: Any, u: Any) -> Any:
    neighbours = sum(xp.roll(u, step, axis) for axis in range(u.ndim) for step in (1, -1))
    return u + 0.1 * (neighbours - 2 * u.ndim * u) + 0.01 * u * (1 - u * u)


def softmax(xp: Any, x: Any) -> Any:
    weights = xp.exp(x - xp.max(x, axis=-1, keepdims=True))
    return weights / xp.sum(weights, axis=-1, keepdims=True)


def standardise(xp: Any, x: Any) -> Any:
    centred = x - xp.mean(x, axis=-1, keepdims=True)
    return centred * xp.rsqrt(xp.mean(centred**2, axis=-1, keepdims=True) + 1e-5)


def series(xp: Any, x: Any) -> Any:
    total = x
    for degree in range(16, 0, -1):
        total = 1 + total * x / degree
    return xp.tanh(total)


def forces(xp: Any, points: Any) -> Any:
    apart = points[None] - points[:, None]
    return xp.sum(apart * (xp.sum(apart**2, axis=-1, keepdims=True) + 0.1) ** -1.5, axis=1)


def density(xp: Any, points: Any) -> Any:
    return xp.sum(xp.exp(-xp.sum((points[:, None] - points[None]) ** 2, axis=-1)), axis=1)


def adam(xp: Any, *arrays: Any) -> list[Any]:
    results = []
    for first in range(0, len(arrays), 4):
        weight, gradient, mean, square = arrays[first : first + 4]
        mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
        results += [weight - 1e-3 * mean / (xp.sqrt(square) + 1e-8), mean, square]
    return results


def program(name: str, function: Function, *inputs: Input, **options: Any) -> Row:
    name = f"{name} {describe(inputs[0].dtype, inputs[0].shape)}"
    return Call(name, function, list(inputs), compiled=True, **options)


def on_rows(name: str, function: Function, draw: Draw) -> Row:
    return program(name, function, Input(draw.matrix(16, 8192), draw.science_dtype()))


def on_grid(name: str, function: Function, ranks: tuple[int, ...], draw: Draw) -> Row:
    rank = draw.pick(*ranks)
    side = draw.elements() ** (1 / rank)
    shape = tuple(draw.size(side * 0.7, side * 1.1) for _ in range(rank))
    return program(name, function, Input(shape, draw.science_dtype()))


def pairwise(name: str, function: Function, draw: Draw) -> Row:
    count, width = math.isqrt(draw.elements()), draw.pick(2, 3)
    points = Input((count, width), draw.science_dtype())
    return program(name, function, points, flops=count**2 * (3 * width + 2))


def rotary(draw: Draw) -> Row:
    dtype, width, length = draw.network_dtype(), draw.pick(64, 128), draw.size(64, 4096)
    angles = Input((length, width // 2), dtype)
    x = Input((draw.count(length * width), length, width), dtype)
    return program("rotary embedding", rotate, x, angles, angles)


def optimiser(draw: Draw) -> Row:
    count, width = draw.between(9, 48), draw.size(128, 1024)
    shapes = [(draw.count(4 * count * width), width), (width,), (4 * width,)]
    inputs = [
        each
        for shape in (shapes * count)[:count]
        for each in [*[Input(shape)] * 3, Input(shape, arrange=lambda x: x * x + 0.1)]
    ]
    return program(f"Adam on {count} arrays, the largest", adam, *inputs)


def gathered_dots(draw: Draw) -> Row:
    width, rows = draw.pick(16, 32, 64, 100, 128), draw.size(1000, 200_000)
    pairs = indices((draw.count(2 * width),), rows)
    return program(
        f"{pairs.shape[0]} dots of rows gathered from",
        lambda xp, table, i, j: xp.sum(table[i] * table[j], axis=-1),
        Input((rows, width)),
        pairs,
        pairs,
        bytes_moved=4 * width * min(rows, 2 * pairs.shape[0]) + 20 * pairs.shape[0],
    )


def int8_weights(draw: Draw) -> Row:
    dtype, width = draw.network_dtype(), draw.pick(1024, 2048, 4096)
    outputs = draw.count(64 * width) * 64
    return program(
        f"{outputs} rows of int8 weights, times",
        lambda xp, x, weights, scales: x @ (xp.astype(weights, x.dtype) * scales).mT,
        Input((1, width), dtype),
        indices((outputs, width), 127, "int8"),
        Input((outputs, 1), dtype, lambda x: x / 128),
    )


def kinds(device_kind: str) -> list[Kind]:
    return [
        partial(on_grid, "five-point stencil", smooth, (2,)),
        partial(on_grid, "periodic stencil", reaction_diffusion, (2, 3)),
        partial(on_grid, "stencil in three stages", limited_flux, (2,)),
        partial(on_rows, "softmax by hand", softmax),
        partial(on_rows, "norm by hand", standardise),
        partial(on_rows, "series", series),
        partial(pairwise, "n-body forces", forces),
        partial(pairwise, "kernel density", density),
        rotary,
        optimiser,
        gathered_dots,
        int8_weights,
    ]
