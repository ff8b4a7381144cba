"""The rows of common functions on plain shapes."""

import numweft as nw
import torch
from torch.nn import functional

from bench.cliffs import Cliff, below
from bench.rows import Row


def rows(kind: str) -> list[Row]:
    n = 2**22 if kind == "cpu" else 2**25
    table = (n >> 10, 1024)
    calls = [
        Cliff("tanh", [(n,)], nw.tanh, torch.tanh),
        Cliff("exact GELU", [(n,)], nw.nn.gelu, functional.gelu),
        Cliff("power of 0.5", [(n,)], lambda x: x**0.5, last=torch.abs),
        Cliff("floor division of int64", [(n,)], lambda x: x // 7, last=below(10**6)),
        Cliff("argmax of rows", [table], lambda x: nw.argmax(x, axis=1), lambda x: x.argmax(1)),
        Cliff("minimum of rows", [table], lambda x: nw.min(x, axis=1), lambda x: x.amin(1)),
        Cliff("vector norm", [(n,)], nw.linalg.vector_norm, torch.linalg.vector_norm),
        Cliff(
            "searchsorted",
            [(n // 4,), (10_000,)],
            lambda x, edges: nw.searchsorted(edges, x),
            lambda x, edges: torch.searchsorted(edges, x),
            torch.msort,
        ),
        Cliff(
            "sums scattered to 1000 places",
            [(1000,), (n // 4,), (n // 4,)],
            lambda x, terms, places: nw.scatter_reduce(x, places, terms),
            lambda x, terms, places: x.index_add(0, places, terms),
            below(1000),
        ),
        Cliff(
            "rows of 64 scattered to 10,000 places",
            [(10_000, 64), (n >> 6, 64), (n >> 6,)],
            lambda x, terms, places: nw.scatter_reduce(x, places[:, None], terms),
            lambda x, terms, places: x.index_add(0, places, terms),
            below(10_000),
        ),
        Cliff(
            "cross entropy",
            [table, table[:1]],
            nw.nn.cross_entropy,
            functional.cross_entropy,
            below(table[1]),
        ),
        Cliff(
            "depthwise conv2d 3x3",
            [(n >> 19, 64, 56, 56), (64, 1, 3, 3)],
            lambda x, filters: nw.nn.conv2d(x, filters, padding=1, groups=64),
            lambda x, filters: functional.conv2d(x, filters, padding=1, groups=64),
        ),
    ]
    return [Row("everyday", each.name, each.prepare) for each in calls]
