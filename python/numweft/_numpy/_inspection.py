"""What NumPy tells about dtypes and objects."""

from collections.abc import Iterator
from itertools import product

from numweft import _core as nw
from numweft._array_like import ArrayLike
from numweft._core import DType, Tensor
from numweft._numpy._arguments import DTypeLike, Varying, integers_of, is_complex, tensor

# NumPy's abstract types, as `isdtype` names their kinds.
_KINDS = {
    "signedinteger": ("signed integer",),
    "unsignedinteger": ("unsigned integer",),
    "integer": ("integral",),
    "floating": ("real floating",),
    "complexfloating": ("complex floating",),
    "inexact": ("real floating", "complex floating"),
    "number": ("numeric",),
    "generic": ("numeric", "bool"),
}


class generic:
    """For `issubdtype`: every dtype."""


class number(generic):
    """For `issubdtype`: every dtype but bool."""


class integer(number):
    """For `issubdtype`: the integers."""


class signedinteger(integer):
    """For `issubdtype`: the signed integers."""


class unsignedinteger(integer):
    """For `issubdtype`: the unsigned integers."""


class inexact(number):
    """For `issubdtype`: the real and the complex floats."""


class floating(inexact):
    """For `issubdtype`: the real floats."""


class complexfloating(inexact):
    """For `issubdtype`: the complex floats."""


def issubdtype(arg1: Varying, arg2: Varying) -> bool:
    """Whether a dtype is another, or of a kind such as `floating`, ours or NumPy's."""
    narrow, wide = (getattr(each, "__name__", None) for each in (arg1, arg2))
    if narrow in _KINDS:
        return wide in _KINDS and issubclass(globals()[narrow], globals()[wide])
    if wide in _KINDS:
        return nw.isdtype(nw.result_type(arg1), _KINDS[wide])
    return bool(nw.result_type(arg1) == nw.result_type(arg2))


def promote_types(type1: DTypeLike, type2: DTypeLike, /) -> DType:
    """`result_type` of two dtypes."""
    return nw.result_type(type1, type2)


def common_type(*arrays: Tensor) -> DType:
    """The floating dtype that holds all these arrays. Integers count as the default float."""
    inexact_kinds = _KINDS["inexact"]
    return nw.result_type(
        *(x.dtype if nw.isdtype(x.dtype, inexact_kinds) else nw.default_dtype() for x in arrays)
    )


def min_scalar_type(a: Varying, /) -> DType:
    """The smallest dtype of its kind whose range holds a number. An array gives its own."""
    if getattr(a, "ndim", 0) > 0 or isinstance(a, (list, tuple)):
        return tensor(a).dtype
    value = a.item() if hasattr(a, "item") else a
    if isinstance(value, bool):
        return nw.bool_
    if isinstance(value, int):
        for bits in (8, 16, 32, 64):
            if -(2 ** (bits - 1)) <= value < 2**bits:
                return nw.result_type(f"int{bits}" if value < 0 else f"uint{bits}")
        raise ValueError(f"min_scalar_type: no dtype holds {value}")
    # These limits are NumPy's, which lie a little within the ranges.
    if isinstance(value, complex):
        return nw.complex64 if max(abs(value.real), abs(value.imag)) < 3.4e38 else nw.complex128
    if not 65000 <= abs(value) < float("inf"):
        return nw.float16
    return nw.float32 if abs(value) < 3.4e38 else nw.float64


def iscomplexobj(x: ArrayLike) -> bool:
    """Whether the dtype is complex."""
    return is_complex(tensor(x))


def isrealobj(x: ArrayLike) -> bool:
    """Whether the dtype is not complex."""
    return not iscomplexobj(x)


def isscalar(element: object) -> bool:
    """Whether it is a number of Python's or NumPy's, or a string. No array is, even of 0 axes."""
    is_numpy_scalar = any(kind.__name__ == "generic" for kind in type(element).__mro__)
    return is_numpy_scalar or isinstance(element, (int, float, complex, str, bytes))


def iterable(y: Varying) -> bool:
    """Whether a loop can go over it."""
    try:
        iter(y)
    except TypeError:
        return False
    return True


def ndindex(*shape: Varying) -> Iterator[tuple[int, ...]]:
    """Every index of a shape, in row-major order."""
    return product(*map(range, integers_of(shape[0] if len(shape) == 1 else shape)))


def ndenumerate(arr: ArrayLike) -> Iterator[tuple[tuple[int, ...], Tensor]]:
    """Every index of an array, with its element."""
    x = tensor(arr)
    return ((index, x[index]) for index in ndindex(x.shape))


def array_str(a: Tensor) -> str:
    """`str` of an array."""
    return str(a)


def array_repr(arr: Tensor) -> str:
    """`repr` of an array."""
    return repr(arr)


def get_include() -> str:
    """The folder of the C++ headers."""
    from pathlib import Path

    return str(Path(__file__).parents[1] / "include")
