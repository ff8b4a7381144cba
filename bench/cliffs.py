"""The rows of awkward shapes, views and dtypes."""

from collections.abc import Callable
from dataclasses import dataclass

import numweft as nw
import torch

from bench.rows import OURS, Field, Row, check, contender, random_inputs, to_ours
from bench.streaming import Function

type Maker = Callable[[torch.Tensor], torch.Tensor]


def as_bytes(x: torch.Tensor) -> torch.Tensor:
    return (x * 20).to(torch.int8)


def as_mask(x: torch.Tensor) -> torch.Tensor:
    return x > 0


def below(bound: int) -> Maker:
    return lambda x: (torch.special.ndtr(x.double()) * bound).long().clamp(max=bound - 1)


@dataclass
class Cliff:
    name: str
    shapes: list[tuple[int, ...]]
    ours: Function
    # Unset, it is the same code.
    pytorch: Function | None = None
    # Makes the last input from normal numbers.
    last: Maker = torch.Tensor.contiguous

    def prepare(self, device: str) -> Field:
        pytorch = self.pytorch or self.ours
        theirs = [
            [*x[:-1], self.last(x[-1])] for x in random_inputs(self.shapes, "float32", device)
        ]
        ours = [[to_ours(x, device) for x in inputs] for inputs in theirs]
        contenders = [contender(OURS, self.ours, ours), contender("PyTorch", pytorch, theirs)]
        expected = pytorch(*(x.double() if x.is_floating_point() else x for x in theirs[0]))
        limit = 6e-3 if theirs[0][-1].dtype == torch.bfloat16 else 1e-4
        errors = check(contenders[:1], expected.double(), limit)
        return Field(contenders, errors, allows_graphs=False)


def reductions(n: int) -> list[Cliff]:
    def along(name: str, shape: tuple[int, ...], axis: int) -> Cliff:
        return Cliff(f"sum, {name}", [shape], lambda x: x.sum(axis))

    return [
        along("long middle axis", (n >> 17, 512, 256), 1),
        along("short middle axis", (n >> 13, 8, 1024), 1),
        along("rows of 3", (n // 3, 3), 1),
        along("3 columns", (n // 3, 3), 0),
        along("3 odd rows", (3, n // 3 | 1), 1),
        Cliff("sum of int8", [(n,)], lambda x: x.sum(), last=as_bytes),
        Cliff(
            "argmax, rows of 10",
            [(n // 10, 10)],
            lambda x: nw.argmax(x, axis=1),
            lambda x: x.argmax(1),
        ),
        Cliff(
            "argmax of columns",
            [(n >> 10, 1024)],
            lambda x: nw.argmax(x, axis=0),
            lambda x: x.argmax(0),
        ),
        Cliff(
            "variance of columns",
            [(n >> 10, 1024)],
            lambda x: nw.var(x, axis=0),
            lambda x: x.var(0, correction=0),
        ),
    ]


def maps(n: int) -> list[Cliff]:
    odd = (n // 2047, 2047)
    return [
        Cliff("add, offset views", [odd], lambda x: x[1:, 1:] + x[:-1, :-1]),
        Cliff("add, every other", [(n,)], lambda x: x[::2] + x[1::2]),
        Cliff("add to rows of 3", [(n // 3, 3), (3,)], lambda x, y: x + y),
        Cliff("add of int8", [(n,)], lambda x: x + x, last=as_bytes),
        Cliff(
            "int8 transposed",
            [odd],
            lambda x: nw.ascontiguousarray(x.T),
            lambda x: x.T.contiguous(),
            as_bytes,
        ),
        Cliff(
            "3 channels to last",
            [(n // 150528, 3, 50176)],
            lambda x: nw.ascontiguousarray(x.mT),
            lambda x: x.mT.contiguous(),
        ),
        Cliff(
            "concat of rows of 3",
            [(n // 6, 3)],
            lambda x: nw.concat([x, x], axis=1),
            lambda x: torch.cat([x, x], 1),
        ),
    ]


def along_lines(n: int) -> list[Cliff]:
    def cumsum(name: str, shape: tuple[int, ...], axis: int) -> Cliff:
        return Cliff(
            f"cumsum, {name}",
            [shape],
            lambda x: nw.cumulative_sum(x, axis=axis),
            lambda x: x.cumsum(axis),
        )

    def softmax(
        name: str, shape: tuple[int, ...], axis: int, last: Maker = torch.Tensor.contiguous
    ) -> Cliff:
        return Cliff(
            f"softmax, {name}",
            [shape],
            lambda x: nw.nn.softmax(x, axis=axis),
            lambda x: x.softmax(axis),
            last,
        )

    return [
        cumsum("one row", (n,), 0),
        cumsum("rows of 7", (n // 7, 7), 1),
        cumsum("columns", (n >> 10, 1024), 0),
        softmax("4 rows", (4, n // 4), 1),
        softmax("bf16 rows of 50257", (n // 50257, 50257), 1, torch.Tensor.bfloat16),
        softmax("rows of 10", (n // 10, 10), 1),
        softmax("rows of 197", (n // 197, 197), 1),
        softmax("middle axis", (n >> 16, 16, 4096), 1),
        Cliff("sort, rows of 100", [(n // 400, 100)], nw.sort, lambda x: x.sort().values),
        Cliff(
            "argsort, one row",
            [(n // 4,)],
            nw.argsort,
            lambda x: x.argsort(stable=True),
            lambda x: (x * 1e4).int(),
        ),
        Cliff(
            "top 2, rows of 64",
            [(n // 256, 64)],
            lambda x: nw.topk(x, 2).values,
            lambda x: x.topk(2).values,
        ),
    ]


def indexed(n: int) -> list[Cliff]:
    return [
        Cliff("gather of elements", [(n // 4,), (n // 4,)], lambda x, i: x[i], last=below(n // 4)),
        Cliff(
            "gather of rows", [(n >> 10, 768), (n >> 10,)], lambda x, i: x[i], last=below(n >> 10)
        ),
        Cliff("selection by a mask", [(n,), (n,)], lambda x, mask: x[mask], last=as_mask),
        Cliff("bincount", [(n // 4,)], nw.bincount, torch.bincount, below(1000)),
        Cliff("unique", [(n // 4,)], nw.unique_values, torch.unique, below(1000)),
    ]


def products(n: int) -> list[Cliff]:
    shapes = {
        "many of 4x4": [(n >> 6, 4, 4)] * 2,
        "many of 32x32": [(n >> 12, 32, 32)] * 2,
        "rows of 3 by 3x3": [(n // 12, 3), (3, 3)],
        "16 x long x 16": [(16, n >> 6), (n >> 6, 16)],
        "vector by matrix": [(n >> 12,), (n >> 12, 4095)],
    }
    return [Cliff(f"product, {name}", pair, lambda a, b: a @ b) for name, pair in shapes.items()]


def rows(kind: str) -> list[Row]:
    n = 2**22 if kind == "cpu" else 2**25
    areas = (reductions, maps, along_lines, indexed, products)
    return [Row("awkward", each.name, each.prepare) for area in areas for each in area(n)]
