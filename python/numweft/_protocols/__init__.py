"""What makes a Tensor behave as NumPy's arrays do, and lets other libraries work on it."""

from numweft._core import Tensor
from numweft._protocols import _dispatch, _einops
from numweft._protocols._flat import Flat as Flat


def install() -> None:
    """Lets NumPy and einops hand their calls on tensors to this package."""
    setattr(Tensor, "__array_ufunc__", _dispatch.array_ufunc)  # noqa: B010
    setattr(Tensor, "__array_function__", _dispatch.array_function)  # noqa: B010
    _einops.register_on_import()
