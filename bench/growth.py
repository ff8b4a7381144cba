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


def jobs(n: int) -> list[Job]:
    def vector(times: int) -> list[tuple[int, ...]]:
        return [(n * times,)]

    def more_rows(length: int) -> Shapes:
        return lambda times: [(n // length * times, length)]

    def longer_rows(length: int) -> Shapes:
        return lambda times: [(n // length, length * times)]

    def square(side: int) -> Shapes:
        return lambda times: [(side * times, side * times)]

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
        Job("sort", nw.sort, vector, n_log_n(n)),
        Job("sort, longer rows", nw.sort, longer_rows(1024), n_log_n(1024)),
        Job("argsort", nw.argsort, vector, n_log_n(n)),
        Job("unique", nw.unique_values, vector, n_log_n(n)),
        Job("median", nw.median, vector),
        Job("top 50", lambda x: nw.topk(x, 50), longer_rows(65536)),
        Job("rfft, more rows", nw.fft.rfft, more_rows(2048)),
        Job("rfft, longer rows", nw.fft.rfft, longer_rows(2048), n_log_n(2048)),
        Job("rfft, one row", nw.fft.rfft, vector, n_log_n(n)),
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
