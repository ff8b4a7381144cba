"""The rows of factorisations and Fourier transforms."""

from dataclasses import dataclass

import numpy as np
import numweft as nw
import torch

from bench.rows import OURS, Field, Row, contender, random_inputs, to_ours
from bench.streaming import Function


@dataclass
class Problem:
    name: str
    # The function's, in all three libraries.
    path: str
    shapes: list[tuple[int, ...]]
    # From the results and the inputs, two arrays that should be equal.
    sides: Function
    # Makes the first input one that the function takes.
    conditioned: Function = torch.Tensor.contiguous

    def prepare(self, device: str) -> Field:
        area, name = self.path.split(".")
        theirs = [
            [self.conditioned(a), *rest]
            for a, *rest in random_inputs(self.shapes, "float32", device)
        ]
        entries = [
            (OURS, nw, [[to_ours(x, device) for x in each] for each in theirs]),
            ("PyTorch", torch, theirs),
        ]
        if device == "cpu":
            entries.append(("NumPy", np, [[x.numpy() for x in theirs[0]]]))
        contenders = [
            contender(who, getattr(getattr(library, area), name), inputs)
            for who, library, inputs in entries
        ]
        errors = {each.name: self.error(each.calls[0](), theirs[0]) for each in contenders}
        if not errors[OURS] < 1e-4:
            raise AssertionError(f"{self.name} is wrong: its error is {errors[OURS]:.1e}")
        # PyTorch's factorisations wait for the device, which a graph cannot.
        return Field(contenders, errors, allows_graphs=area == "fft")

    def error(self, results: object, inputs: list[torch.Tensor]) -> float:
        def precise(x: object) -> torch.Tensor:
            y = torch.as_tensor(
                x.numpy() if isinstance(x, nw.Tensor) else x, device=inputs[0].device
            )
            return y.to(torch.promote_types(y.dtype, torch.float64))

        listed = results if isinstance(results, tuple) else [results]
        actual, expected = self.sides(*map(precise, [*listed, *inputs]))
        return float((actual - expected).norm() / expected.norm())

    def row(self, group: str) -> Row:
        return Row(group, f"f32 {self.name}", self.prepare)


def shifted(a: torch.Tensor, by: float) -> torch.Tensor:
    return a + by * torch.eye(a.shape[-1], device=a.device)


def solving(name: str, *shapes: tuple[int, ...]) -> Problem:
    # Its rows are out of order, so that there is pivoting to do.
    def regular(a: torch.Tensor) -> torch.Tensor:
        return shifted(a, 2 * a.shape[-1] ** 0.5).flip(-2)

    return Problem(name, "linalg.solve", list(shapes), lambda x, a, b: (a @ x, b), regular)


def transform(name: str, function: str, shape: tuple[int, ...]) -> Problem:
    return Problem(
        name, f"fft.{function}", [shape], lambda y, x: (y, getattr(torch.fft, function)(x))
    )


def spectra(n: int) -> list[Problem]:
    return [
        Problem(
            f"eigh {n}",
            "linalg.eigh",
            [(n, n)],
            lambda w, v, a: (v * w @ v.T, a),
            lambda a: a + a.T,
        ),
        Problem(f"svd {n}", "linalg.svd", [(n, n)], lambda u, s, vh, a: (u * s @ vh, a)),
    ]


def rows(kind: str) -> list[Row]:
    n, lines = (1024, 256) if kind == "cpu" else (4096, 4096)
    algorithms = [
        transform(f"rfft {lines}x4096", "rfft", (lines, 4096)),
        Problem(
            f"Cholesky {n}",
            "linalg.cholesky",
            [(n, n)],
            lambda lower, a: (lower @ lower.T, a),
            lambda a: shifted(a @ a.T, n),
        ),
        solving(f"solve {n}, 16 right sides", (n, n), (n, 16)),
    ]
    others = [
        Problem("QR 2048", "linalg.qr", [(2048, 2048)], lambda q, r, a: (q @ r, a)),
        *spectra(1024),
        *spectra(100),
        Problem("eig 600", "linalg.eig", [(600, 600)], lambda w, v, a: (v * w, a.cdouble() @ v)),
        solving("10,000 solves of 16x16", (10_000, 16, 16), (10_000, 16, 1)),
        transform(f"rfft {lines // 4}x16384", "rfft", (lines // 4, 16384)),
        transform("fft 100,003", "fft", (100_003,)),
    ]
    return [each.row("algorithms") for each in algorithms] + [
        each.row("linalg and fft") for each in others
    ]
