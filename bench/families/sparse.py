"""Sparse matrices. The peer is CuPy, on cuSPARSE, or on the CPU SciPy."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numweft as nw
import scipy.sparse as sp
import scipy.sparse.linalg

import numpy as np
from bench.draw import Draw
from bench.inputs import describe, peer_device
from bench.rows import OURS, Function, Kind, Row, checked_error
from bench.timing import Contender, contender


def poisson(rows: int) -> sp.csr_array:
    side = math.isqrt(rows)
    line = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    return sp.csr_array(sp.kronsum(line, line))


def power_law(rows: int) -> sp.csr_array:
    """Most rows have a few entries, and a few have thousands."""
    rng = np.random.default_rng(0)
    owners = np.repeat(np.arange(rows, dtype="int32"), np.minimum(rng.zipf(2, rows), rows // 16))
    columns = rng.integers(0, rows, owners.size, dtype="int32")
    return sp.csr_array((rng.standard_normal(owners.size), (owners, columns)), shape=(rows, rows))


@dataclass
class SparseRow(Row):
    """`function(solvers, a, x)`, for a sparse `a` and a dense `x` with these further axes."""

    function: Function
    make: Callable[[], sp.csr_array]
    columns: tuple[int, ...]

    def peers(self, device: str) -> list[Contender]:
        self.a = self.make().astype(self.dtype)
        shape = (self.a.shape[1], *self.columns)
        self.x = np.random.default_rng(0).standard_normal(shape).astype(self.dtype)
        if peer_device(device) == "cpu":
            return [contender("SciPy", self.function, [[scipy.sparse.linalg, self.a, self.x]])]
        import cupy
        from cupyx.scipy.sparse import csr_matrix, linalg

        arguments = [linalg, csr_matrix(sp.csr_matrix(self.a)), cupy.asarray(self.x)]
        return [contender("CuPy", self.function, [arguments])]

    def ours(self, device: str) -> Contender:
        a, x = nw.sparse.csr_array(self.a, device=device), nw.asarray(self.x, device=device)
        return contender(OURS, self.function, [[nw.sparse.linalg, a, x]])

    def check(self, result: Any) -> float:
        expected = self.function(scipy.sparse.linalg, self.a.astype("float64"), self.x)
        entries = self.a.nnz + getattr(expected, "nnz", 0)
        self.bytes_moved = entries * (self.x.itemsize + 4) + 2 * self.x.nbytes
        if sp.issparse(expected):
            result, expected = result @ self.x, expected @ self.x
        return checked_error([result], [expected], 1e-3 if self.dtype == "float32" else 1e-9)


WORK: dict[str, Function] = {
    "a @ x": lambda solvers, a, x: a @ x,
    "a @ a": lambda solvers, a, x: a @ a,
    "a + a.T": lambda solvers, a, x: a + a.T,
    "32 steps of cg": lambda solvers, a, x: solvers.cg(a, x, maxiter=32)[0],
}


def sparse(work: str, make: Callable[[int], sp.csr_array], is_wide: bool, draw: Draw) -> Row:
    columns = (draw.size(4, 64),) if is_wide else ()
    rows, dtype = max(32, math.isqrt(draw.count(32))) ** 2, draw.science_dtype()
    return SparseRow(
        f"{work}, {make.__name__.replace('_', ' ')} {describe(dtype, (rows, *columns))}",
        WORK[work],
        partial(make, rows),
        columns,
        dtype=dtype,
        graph_microseconds=0,
    )


def kinds(device_kind: str) -> list[Kind]:
    return [
        *(partial(sparse, work, poisson, False) for work in WORK),
        partial(sparse, "a @ x", power_law, False),
        partial(sparse, "a @ x", power_law, True),
    ]
