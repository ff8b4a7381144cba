"""The functions whose results are named tuples."""

from typing import NamedTuple

from numweft._core import Tensor, _results


class TopKResult(NamedTuple):
    """What `topk` gives."""

    values: Tensor
    indices: Tensor


class UniqueAllResult(NamedTuple):
    """What `unique_all` gives."""

    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCountsResult(NamedTuple):
    """What `unique_counts` gives."""

    values: Tensor
    counts: Tensor


class UniqueInverseResult(NamedTuple):
    """What `unique_inverse` gives."""

    values: Tensor
    inverse_indices: Tensor


def topk(x: Tensor, /, k: int, *, axis: int = -1, largest: bool = True) -> TopKResult:
    """The k largest or smallest elements, the most extreme first, and their positions.

    Args:
        x: The array.
        k: How many elements to take.
        axis: The axis to take them from.
        largest: If False, the smallest are taken.

    Returns:
        A named tuple of `values` and `indices`, each with k elements along the axis.

    Example:
        >>> values, indices = nw.topk(nw.asarray([5, 9, 1, 7]), 2)
        >>> values.tolist(), indices.tolist()
        ([9, 7], [1, 3])
    """
    return TopKResult(*_results.topk(x, k, axis, largest))


def unique_all(x: Tensor, /) -> UniqueAllResult:
    """The distinct elements, where each is first found, which each element is, and their counts."""
    return UniqueAllResult(*_results.unique_all(x))


def unique_counts(x: Tensor, /) -> UniqueCountsResult:
    """The distinct elements, and how often each is found."""
    return UniqueCountsResult(*_results.unique_counts(x))


def unique_inverse(x: Tensor, /) -> UniqueInverseResult:
    """The distinct elements, and which of them each element is."""
    return UniqueInverseResult(*_results.unique_inverse(x))
