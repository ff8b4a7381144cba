"""Fourier transforms of one to three axes, and of any length."""

import math
from functools import partial

import numweft as nw
import scipy.fft

from bench.draw import Draw
from bench.inputs import Input, describe
from bench.rows import Call, Kind, Row


def transform(name: str, shape: tuple[int, ...], draw: Draw) -> Row:
    dtype, name = draw.science_dtype(), draw.pick("r", "") + name
    if not name.startswith("r"):
        dtype = {"float32": "complex64", "float64": "complex128"}[dtype]
    points = math.prod(shape) if name.endswith("n") else shape[-1]
    return Call(
        f"{name} {describe(dtype, shape)}",
        lambda xp, x: getattr(xp.fft, name)(x),
        [Input(shape, dtype)],
        flops=(2 if name.startswith("r") else 4) * math.prod(shape) * math.log2(points),
        scipy=partial(getattr(scipy.fft, name), workers=nw.get_num_threads()),
    )


def length(sort: str, about: float, draw: Draw) -> int:
    drawn = draw.between(about * 0.7, about)
    if sort == "power of two":
        return 2 ** round(math.log2(drawn))
    if sort == "smooth":
        return scipy.fft.next_fast_len(drawn, real=True)
    return drawn


def lines(sort: str, draw: Draw) -> Row:
    size = length(sort, draw.between(32, 16384), draw)
    return transform("fft", (draw.count(4 * size), size), draw)


def one_line(sort: str, draw: Draw) -> Row:
    return transform("fft", (length(sort, draw.elements() / 4, draw),), draw)


def grid(rank: int, sort: str, draw: Draw) -> Row:
    side = (draw.elements() / 4) ** (1 / rank)
    return transform("fftn", tuple(length(sort, side, draw) for _ in range(rank)), draw)


def kinds(device_kind: str) -> list[Kind]:
    return [
        *(partial(lines, sort) for sort in ("power of two", "smooth", "any")),
        *(partial(one_line, sort) for sort in ("power of two", "any")),
        *(partial(grid, rank, sort) for rank in (2, 3) for sort in ("power of two", "smooth")),
    ]
