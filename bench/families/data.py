"""Masks, gathers, scatters, histograms and sorts."""

from typing import Any

import torch

import numpy as np
from bench.draw import Draw
from bench.inputs import Input, describe, indices
from bench.rows import Call, Function, Kind, Row


def row(name: str, function: Function, *inputs: Input, **options: Any) -> Row:
    name = f"{name} {describe(inputs[0].dtype, inputs[0].shape)}"
    return Call(name, function, list(inputs), **{"numpy": True} | options)


def waiting(name: str, function: Function, *inputs: Input, **options: Any) -> Row:
    """The size of its result depends on the values, so no graph can hold it."""
    return row(name, function, *inputs, graph_microseconds=0, **options)


def vector(draw: Draw) -> Input:
    return Input((draw.count(2),), draw.science_dtype())


def mask(draw: Draw) -> Row:
    limit = draw.pick(-1, 0, 1, 2)
    return waiting(f"x[x > {limit}]", lambda xp, x: x[x > limit], vector(draw))


def nonzero(draw: Draw) -> Row:
    limit = draw.pick(0, 1, 2)
    return waiting(f"nonzero(x > {limit})", lambda xp, x: xp.nonzero(x > limit), vector(draw))


def unique(draw: Draw) -> Row:
    values = draw.between(100, 10**6)
    keys = indices((draw.count(4),), values, draw.pick("int32", "int64"))
    return waiting(f"unique_counts of {values} values", lambda xp, x: xp.unique_counts(x), keys)


def bincount(draw: Draw) -> Row:
    bins = draw.size(10, 10**5)
    keys = indices((draw.count(2),), bins)
    return waiting(f"bincount of {bins} values", lambda xp, x: xp.bincount(x), keys)


def histogram(draw: Draw) -> Row:
    bins = draw.pick(16, 64, 256, 1024)
    return waiting(
        f"histogram in {bins} bins",
        lambda xp, x: xp.histogram(x, bins, (-4, 4))[0],
        vector(draw),
        pytorch=lambda x: x.histc(bins, -4, 4),
        # The peer rounds a value's distance from the first edge, so a few change bins.
        error_limit=1e-2,
    )


def sort(draw: Draw) -> Row:
    x = draw.pick(vector(draw), Input(draw.matrix(16), draw.science_dtype()))
    return row("sort", lambda xp, x: xp.sort(x), x)


def argsort(draw: Draw) -> Row:
    count = draw.count(4)
    keys = draw.pick(Input((count,)), indices((count,), draw.between(1000, 10**9)))
    return row("argsort", lambda xp, x: xp.argsort(x, stable=True), keys)


def top(draw: Draw) -> Row:
    k, x = draw.between(1, 64), Input(draw.matrix(128, 131072), draw.network_dtype())
    return row(
        f"top {k}", lambda xp, x: xp.topk(x, k), x, numpy=False, compared=lambda found: found[0]
    )


def search(draw: Draw) -> Row:
    x = vector(draw)
    edges = Input((draw.size(100, 10**6),), x.dtype, torch.msort)
    name = f"searchsorted among {edges.shape[0]}"
    return row(name, lambda xp, x, edges: xp.searchsorted(edges, x), x, edges)


def gather(draw: Draw) -> Row:
    item = draw.pick((), (3,), (64,), (768,))
    count = max(2, draw.count(2 * int(np.prod(item))))
    return row("x[i]", lambda xp, x, i: x[i], Input((count, *item)), indices((count,), count))


def write(draw: Draw) -> Row:
    def assign(xp: Any, x: Any, places: Any, values: Any) -> Any:
        x[places] = values
        return x

    x = vector(draw)
    permutation = Input(x.shape, "int64", torch.argsort)
    return row("x[permutation] = y", assign, x, permutation, x)


def group_sums(draw: Draw) -> Row:
    groups, width = draw.size(100, 10**5), draw.pick(1, 1, 16, 64)
    count = draw.count(2 * width)
    return row(
        f"sums in {groups} groups",
        lambda xp, values, keys, totals: xp.scatter_reduce(totals, keys[:, None], values),
        Input((count, width)),
        indices((count,), groups),
        Input((groups, width)),
        pytorch=lambda values, keys, totals: totals.index_add(0, keys, values),
        other_peers={
            "PyTorch, scatter_add": lambda values, keys, totals: totals.squeeze(1).scatter_add(
                0, keys[:, None].expand_as(values).squeeze(1), values.squeeze(1)
            )
        },
        numpy=False,
    )


def kinds(device_kind: str) -> list[Kind]:
    counting = [mask, nonzero, unique, bincount, histogram]
    return [*counting, sort, argsort, top, search, gather, write, group_sums]
