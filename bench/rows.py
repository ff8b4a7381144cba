"""What a row of the benchmark is, and the helpers that rows share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numweft as nw
import torch

from bench.timing import Contender

OURS = "numweft"
# More than a GPU's L2 cache holds.
ROTATED_BYTES = 150_000_000
MOST_COPIES = 64
SHORT_NAMES = {"float16": "f16", "bfloat16": "bf16", "float32": "f32", "float64": "f64"}


@dataclass
class Field:
    """The contenders of a row, ours first, with results that have been checked."""

    contenders: list[Contender]
    # Relative to float64, for each contender.
    errors: dict[str, float] = field(default_factory=dict)
    note: str = ""
    # Whether a peer may be timed as a CUDA graph too.
    allows_graphs: bool = True


@dataclass
class Row:
    group: str
    name: str
    prepare: Callable[[str], Field]
    flops: float = 0
    bytes_moved: float = 0


def peer_device(device: str) -> str:
    """WebGPU is held to PyTorch on CUDA, where there is one."""
    return "cuda" if device != "cpu" and torch.cuda.is_available() else "cpu"


def random_inputs(
    shapes: Sequence[Sequence[int]], dtype: str, device: str
) -> list[list[torch.Tensor]]:
    """Enough copies that a GPU finds none of them in its cache."""
    generator = torch.Generator(peer_device(device)).manual_seed(0)
    copies: list[list[torch.Tensor]] = []
    while not copies or (
        device != "cpu"
        and len(copies) < MOST_COPIES
        and len(copies) * sum(x.nbytes for x in copies[0]) < ROTATED_BYTES
    ):
        normals = (
            torch.randn(shape, generator=generator, device=generator.device) for shape in shapes
        )
        copies.append([x.to(getattr(torch, dtype)) for x in normals])
    return copies


def to_ours(x: torch.Tensor, device: str) -> nw.Tensor:
    """The same memory where that is possible, and otherwise a copy with the same layout."""
    if x.ndim > 1 and not x.is_contiguous():
        return to_ours(x.mT, device).mT
    return nw.from_dlpack(x).to_device(device)


def contender(
    name: str, function: Callable[..., Any], inputs: Sequence[Sequence[Any]]
) -> Contender:
    return Contender(
        name, [lambda arguments=arguments: function(*arguments) for arguments in inputs]
    )


def check(
    contenders: Sequence[Contender], expected: torch.Tensor, limit: float
) -> dict[str, float]:
    """Each contender's error on the first inputs, relative to the norm of the float64 result."""
    errors = {}
    for each in contenders:
        result = each.calls[0]()
        if isinstance(result, nw.Tensor) and result.device.kind != "cuda":
            result = result.to_device("cpu")
        actual = torch.from_dlpack(result).to(expected.device, expected.dtype)
        errors[each.name] = float((actual - expected).norm() / expected.norm())
        if not errors[each.name] < limit:
            raise AssertionError(f"{each.name} is wrong: its error is {errors[each.name]:.1e}")
    return errors
