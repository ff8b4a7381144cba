"""How time and memory grow at ten times the size: python -m bench.growth"""

import argparse
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numweft as nw

from bench.rows import OURS
from bench.timing import contender, race

# More floats than a last-level cache holds, so that both sizes run from memory.
ELEMENTS = 2**24
GROWTH = 10
# A prime length at each of the two sizes.
PRIMES = {1: 1_000_003, GROWTH: 10_000_019}

type Shapes = Callable[[int], list[tuple[int, ...]]]


@dataclass
class Job:
    name: str
    function: Callable[..., Any]
    # Of the inputs, at 1 and at 10 times the size.
    shapes: Shapes
    # How much more arithmetic the larger one needs.
    work: float = GROWTH
    # Makes the arguments from normal numbers.
    arguments: Callable[..., list[Any]] = lambda *inputs: list(inputs)

    def measure(self, times: int, device: str) -> tuple[float, int]:
        """Microseconds, and the most bytes that were allocated at once, inputs included."""
        nw.empty_cache(device)
        before = nw.memory_stats(device).allocated_bytes
        random = nw.random.default_rng(0, device)
        arguments = self.arguments(
            *(random.standard_normal(shape, dtype=nw.float32) for shape in self.shapes(times))
        )
        nw.empty_cache(device)
        took = race([contender(OURS, self.function, [arguments])], device, rounds=3)[OURS]
        return took, nw.memory_stats(device).peak_bytes - before


def n_log_n(length: int) -> float:
    return GROWTH * math.log(GROWTH * length) / math.log(length)


def with_places(x: nw.Tensor) -> list[Any]:
    return [x, nw.random.default_rng(1, x.device).integers(0, x.shape[0], (x.shape[0],))]


def with_keys(most: int) -> Callable[[nw.Tensor], list[Any]]:
    return lambda x: [x, nw.random.default_rng(1, x.device).integers(0, most, (x.shape[0],))]


def positive_definite(a: nw.Tensor) -> list[Any]:
    return [a + a.mT + nw.eye(a.shape[-1], device=a.device) * a.shape[-1]]


def as_sparse(values: nw.Tensor) -> list[Any]:
    """A square matrix with a row of `values` in each row, at random columns."""
    size, entries = values.shape
    rows = nw.repeat(nw.arange(size, device=values.device), entries)
    columns = nw.random.default_rng(1, values.device).integers(0, size, (values.size,))
    return [nw.sparse.csr_array((values.reshape(-1), (rows, columns)), shape=(size, size))]


def write(x: nw.Tensor, places: nw.Tensor) -> None:
    nw.empty_like(x)[places] = x


def group_sums(x: nw.Tensor, keys: nw.Tensor) -> nw.Tensor:
    return nw.scatter_reduce(nw.zeros((1000, x.shape[1]), device=x.device), keys[:, None], x)


def jobs(n: int) -> list[Job]:
    def vector(times: int) -> list[tuple[int, ...]]:
        return [(n * times,)]

    def more_rows(length: int) -> Shapes:
        return lambda times: [(n // length * times, length)]

    def longer_rows(length: int) -> Shapes:
        return lambda times: [(n // length, length * times)]

    def square(side: int) -> Shapes:
        return lambda times: [(side * times, side * times)]

    def shorter(shapes: Shapes, factor: int) -> Shapes:
        return lambda times: [(shapes(times)[0][0] // factor, *shapes(times)[0][1:])]

    def stack(side: int) -> Shapes:
        return lambda times: [(n // 16 // side**2 * times, side, side)]

    def thin_svd(a: nw.Tensor) -> Any:
        return nw.linalg.svd(a, full_matrices=False)

    return [
        Job("exp", nw.exp, vector),
        Job("transposition", lambda x: nw.ascontiguousarray(x.T), more_rows(4096)),
        Job("sum", nw.sum, vector),
        Job("column sums", lambda x: x.sum(0), more_rows(1024)),
        Job("cumsum", nw.cumulative_sum, vector),
        Job("softmax, more rows", nw.nn.softmax, more_rows(1024)),
        Job("softmax, longer rows", nw.nn.softmax, longer_rows(4096)),
        Job("selection by a mask", lambda x: x[x > 0], vector),
        Job("gather of rows", lambda x, i: x[i], more_rows(256), arguments=with_places),
        Job("nonzero", lambda x: nw.nonzero(x > 0), vector),
        Job("indexed write", write, vector, arguments=with_places),
        Job("sums by group", group_sums, more_rows(1), arguments=with_keys(1000)),
        Job("sums of rows by group", group_sums, more_rows(64), arguments=with_keys(1000)),
        Job("bincount", lambda x, keys: nw.bincount(keys), vector, arguments=with_keys(10**5)),
        Job("histogram", lambda x: nw.histogram(x, 256, (-4, 4)), vector),
        Job("norm", nw.linalg.vector_norm, vector),
        Job("sort", nw.sort, vector, n_log_n(n)),
        Job("sort, longer rows", nw.sort, longer_rows(1024), n_log_n(1024)),
        Job("argsort", nw.argsort, vector, n_log_n(n)),
        Job("unique", nw.unique_values, vector, n_log_n(n)),
        Job("median", nw.median, vector),
        Job("top 50", lambda x: nw.topk(x, 50), longer_rows(65536)),
        Job("rfft, more rows", nw.fft.rfft, more_rows(2048)),
        Job("rfft, longer rows", nw.fft.rfft, longer_rows(2048), n_log_n(2048)),
        Job("rfft, one row", nw.fft.rfft, vector, n_log_n(n)),
        Job(
            "rfft, one prime row", nw.fft.rfft, lambda times: [(PRIMES[times],)], n_log_n(PRIMES[1])
        ),
        Job("rfft, more prime rows", nw.fft.rfft, more_rows(1009)),
        Job(
            "rfftn, more planes",
            nw.fft.rfftn,
            lambda times: [(n // 2**16 * times, 256, 256)],
            n_log_n(n),
        ),
        Job("sparse sum", lambda a: a + a.T, shorter(more_rows(8), 16), arguments=as_sparse),
        Job("sparse product", lambda a: a @ a, shorter(more_rows(16), 64), arguments=as_sparse),
        Job("product, more rows", nw.matmul, lambda times: [*more_rows(1024)(times), (1024, 1024)]),
        Job("product, longer sums", lambda x: x @ x.T, longer_rows(16384)),
        Job(
            "conv2d, more images",
            nw.nn.conv2d,
            lambda times: [(n // 2**18 * times, 64, 64, 64), (64, 64, 3, 3)],
        ),
        Job(
            "attention, longer",
            lambda x: nw.nn.attention(x, x, x),
            lambda times: [(1, 8, 2048 * times, 64)],
            GROWTH**2,
        ),
        Job("solve, more unknowns", lambda a: nw.linalg.solve(a, a[:, :4]), square(800), GROWTH**3),
        Job("cholesky, larger", nw.linalg.cholesky, square(800), GROWTH**3, positive_definite),
        Job("qr, larger", nw.linalg.qr, square(400), GROWTH**3),
        Job("eigh, larger", nw.linalg.eigh, square(200), GROWTH**3, positive_definite),
        Job("svd, larger", nw.linalg.svd, square(200), GROWTH**3),
        Job("qr, taller", nw.linalg.qr, shorter(more_rows(64), 4)),
        Job("svd, taller", thin_svd, shorter(more_rows(64), 4)),
        Job("inv, more matrices", nw.linalg.inv, stack(32)),
        Job("svd, more matrices", nw.linalg.svd, stack(32)),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default=str(nw.best_device()))
    parser.add_argument("--only", default="", help="a regular expression for the job's name")
    arguments = parser.parse_args()
    print(f"{'':24}{'µs':>10}{'work':>8}{'time':>8}{'memory':>8}")
    for job in jobs(ELEMENTS):
        if re.search(arguments.only, job.name):
            (time, peak), (later_time, later_peak) = (
                job.measure(times, arguments.device) for times in (1, GROWTH)
            )
            print(
                f"{job.name:24}{time:10.0f}{job.work:8.1f}"
                f"{later_time / time:8.1f}{later_peak / peak:8.1f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
