"""`Tensor.flat`."""

from collections.abc import Iterator
from typing import Any

from numweft import _core
from numweft._core import Tensor


class Flat:
    """An array's elements in row-major order, to loop over, read and write."""

    def __init__(self, base: Tensor) -> None:
        self.base = base

    def __len__(self) -> int:
        return self.base.size

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self.base.reshape(-1))

    def __array__(self, dtype: object = None, copy: bool | None = None) -> Any:  # noqa: ANN401
        return self.base.reshape(-1).__array__(dtype, copy)

    def __getitem__(self, key: object) -> Tensor:
        return self.base.reshape(-1)[key].copy()

    def __setitem__(self, key: object, value: Any) -> None:  # noqa: ANN401
        try:
            vector, is_view = self.base.reshape(-1, copy=False), True
        except ValueError:
            vector, is_view = self.base.flatten(), False
        values = _core.asarray(value, vector.dtype, device=vector.device).reshape(-1)
        if values.size > 1:
            # As in NumPy, the values are repeated or cut short to fit.
            places = vector[key]
            repeated = _core.tile(values, -(-places.size // values.size))
            values = repeated[: places.size].reshape(places.shape)
        vector[key] = values
        if not is_view:
            self.base[...] = vector.reshape(self.base.shape)
