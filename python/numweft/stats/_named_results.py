"""The functions whose results are named tuples."""

from collections.abc import Sequence
from typing import NamedTuple

from numweft._core import Tensor, _results


class ModeResult(NamedTuple):
    """What `mode` gives."""

    mode: Tensor
    count: Tensor  # type: ignore[assignment]


def mode(a: Tensor, axis: int | Sequence[int] | None = 0, *, keepdims: bool = False) -> ModeResult:
    """The least of the commonest values, and how often it is found."""
    return ModeResult(*_results.mode(a, axis, keepdims))
