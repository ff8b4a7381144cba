"""What functions take where they want an array."""

from collections.abc import Sequence
from typing import Protocol


class SupportsArray(Protocol):
    """A Tensor, or another library's array."""

    def __array__(self) -> object: ...


ArrayLike = SupportsArray | complex | Sequence[object]
