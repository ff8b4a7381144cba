"""`__array_ufunc__` and `__array_function__`: NumPy's functions, called on tensors.

A call goes to our function of the same name. If there is none, or it does not take the arguments,
NumPy works on host copies. Making those raises for an array that is being differentiated.
"""

# ruff: noqa: ANN401
import functools
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from numweft import _core
from numweft._core import Tensor

if TYPE_CHECKING:
    import inspect

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]

MODULES = {
    "numpy": "numweft",
    "numpy.fft": "numweft.fft",
    "numpy.linalg": "numweft.linalg",
    "numpy.lib.stride_tricks": "numweft",
}
# Our functions of these names mean something else.
LEFT_TO_NUMPY = {"save", "load"}
# These look at no element, and so need no copy.
ABOUT_SHAPES_AND_DTYPES = {
    *("shape", "ndim", "size", "result_type", "can_cast"),
    *("common_type", "iscomplexobj", "isrealobj"),
}
WRITING_TO_FIRST = {"copyto", "fill_diagonal", "place", "put", "put_along_axis", "putmask"}
OUR_KEYWORDS = {"a_min": "min", "a_max": "max"}
# `ndarray + tensor` arrives as a ufunc, and must fail where `tensor + ndarray` does.
COMPARISONS = {"equal", "not_equal", "less", "less_equal", "greater", "greater_equal"}
OPERATORS = COMPARISONS | {
    *("add", "subtract", "multiply", "divide", "floor_divide", "remainder", "power", "matmul"),
    *("bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift"),
}
REFLECTED = {
    "add": Tensor.__radd__,
    "subtract": Tensor.__rsub__,
    "multiply": Tensor.__rmul__,
    "divide": Tensor.__rtruediv__,
}


@functools.cache
def _counterpart(function: Any) -> Any:
    """Our function that has one of the names of NumPy's, or None."""
    # Ufuncs have had a `__module__` only since NumPy 2.2.
    module = getattr(function, "__module__", "numpy")
    if module not in MODULES or function.__name__ in LEFT_TO_NUMPY:
        return None
    names = [name for name, member in vars(sys.modules[module]).items() if member is function]
    names.sort(key=lambda name: name != function.__name__)
    ours = sys.modules[MODULES[module]]
    return next((getattr(ours, name) for name in names if hasattr(ours, name)), None)


@functools.cache
def _signature(function: Any) -> "inspect.Signature | None":
    import inspect

    try:
        return inspect.signature(function)
    except ValueError:
        return None


def _translated(function: Any, ours: Any, args: Arguments, kwargs: Keywords) -> tuple[Any, Any]:
    """The arguments for our function. The optional ones go by name, as our order may differ."""
    theirs, own = _signature(function), _signature(ours)
    if theirs is None or own is None:
        return args, kwargs
    positional: list[Any] = []
    named: Keywords = {}
    by_position = [n for n, each in own.parameters.items() if each.kind == each.POSITIONAL_ONLY]
    for name, value in theirs.bind(*args, **kwargs).arguments.items():
        parameter = theirs.parameters[name]
        is_default = value is parameter.default or (
            type(value) is str and value == parameter.default
        )
        if parameter.kind == parameter.VAR_POSITIONAL:
            positional.extend(value)
        elif parameter.kind == parameter.VAR_KEYWORD:
            named.update(value)
        elif (
            parameter.default is parameter.empty
            or parameter.kind == parameter.POSITIONAL_ONLY
            or by_position[len(positional) :][:1] == [name]
        ):
            positional.append(value)
        elif not is_default:
            named[name if name in own.parameters else OUR_KEYWORDS.get(name, name)] = value
        elif name in own.parameters and value is not sys.modules["numpy"]._NoValue:
            named[name] = value
    return positional, named


def _mapped(convert: Callable[[Tensor], Any], value: Any) -> Any:
    """`value`, with each tensor in it converted."""
    if isinstance(value, Tensor):
        return convert(value)
    if isinstance(value, list | tuple):
        items = [_mapped(convert, item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, dict):
        return {key: _mapped(convert, item) for key, item in value.items()}
    return value


def _on_host(function: Any, args: Arguments, kwargs: Keywords, written: Any) -> Any:
    """Calls NumPy's function on host arrays. The tensors in `written` get its writes."""
    targets: list[Tensor] = []
    _mapped(targets.append, written)
    copies = [(x, x.__array__(copy=True)) for x in targets]

    def host_array(x: Tensor) -> Any:
        for target, copy in copies:
            if x is target:
                return copy
        array = x.__array__()
        if x.device.kind != "cpu":
            # Any other write to a copy would be lost.
            array.flags.writeable = False
        return array

    result = function(*_mapped(host_array, args), **_mapped(host_array, kwargs))
    for target, copy in copies:
        target[...] = copy
    return next((target for target, copy in copies if result is copy), result)


def _ours_or_on_host(ours: Callable[[], Any], on_host: Callable[[], Any]) -> Any:
    try:
        return ours()
    except (TypeError, ValueError) as error:
        refusal = error
    try:
        return on_host()
    except Exception as error:
        raise error from refusal


def array_ufunc(self: Tensor, ufunc: Any, method: str, /, *inputs: Any, **kwargs: Any) -> Any:
    """NumPy calls this for a ufunc that has a tensor among its operands."""
    # The commonest call is a number times a tensor, which must stay cheap.
    if not kwargs and method == "__call__" and isinstance(inputs[0], float) and inputs[-1] is self:
        reflected = REFLECTED.get(ufunc.__name__)
        if reflected is not None:
            return reflected(inputs[1], inputs[0])
    numpy = sys.modules["numpy"]
    out = kwargs.get("out", ())
    ours = _counterpart(ufunc)
    if method != "__call__":
        ours = getattr(ours, method, None)
    for operand in inputs + out:
        kind = type(operand)
        if kind is Tensor or kind is numpy.ndarray:
            continue
        rule = getattr(kind, "__array_ufunc__", array_ufunc)
        if rule is not array_ufunc and rule is not numpy.ndarray.__array_ufunc__:
            return NotImplemented
        # A subclass, such as a masked array, has more to it than its elements.
        if isinstance(operand, numpy.ndarray):
            ours = None
    if ours is not None and not kwargs and method == "__call__" and ufunc.__name__ in OPERATORS:
        first = inputs[0]
        # One of NumPy's numbers makes an array of itself before it compares.
        if ufunc.__name__ in COMPARISONS and type(first) is numpy.ndarray and first.ndim == 0:
            return ours(first[()], inputs[1])
        return ours(*inputs)

    def on_host() -> Any:
        written = inputs[0] if method == "at" else out
        return _on_host(getattr(ufunc, method), inputs, kwargs, written)

    if ours is None or len(out) > 1 or (out and not isinstance(out[0], Tensor)):
        return on_host()
    keywords = {**kwargs, "out": out[0]} if out else kwargs
    return _ours_or_on_host(lambda: ours(*inputs, **keywords), on_host)


def array_function(
    self: Tensor, function: Any, types: tuple[type, ...], args: Arguments, kwargs: Keywords
) -> Any:
    """NumPy calls this for its other functions."""
    numpy = sys.modules["numpy"]
    if not all(issubclass(kind, Tensor | numpy.ndarray) for kind in types):
        return NotImplemented
    # A creation function comes here because of `like=`, and has no such attribute.
    is_creation = not hasattr(function, "_implementation")
    implementation = function if is_creation else function._implementation
    if function.__name__ in ABOUT_SHAPES_AND_DTYPES:

        def stand_in(x: Tensor) -> Any:
            return numpy.broadcast_to(numpy.empty((), x.dtype), x.shape)

        return implementation(*_mapped(stand_in, args), **_mapped(stand_in, kwargs))

    def on_host() -> Any:
        signature = _signature(function)
        given = signature.bind(*args, **kwargs).arguments if signature else kwargs
        writes_first = function.__name__ in WRITING_TO_FIRST or (
            function.__name__ == "nan_to_num" and given.get("copy") is False
        )
        written = [*args, *kwargs.values()][:1] if writes_first else []
        return _on_host(
            implementation, args, kwargs, [written, given.get("out", kwargs.get("out"))]
        )

    def on_device() -> Any:
        positional, named = _translated(function, ours, args, kwargs)
        result = ours(*positional, **named)
        return _core.asarray(result, device=self.device) if is_creation else result

    ours = _counterpart(function)
    if ours is None or any(kind is not Tensor and kind is not numpy.ndarray for kind in types):
        return on_host()
    return _ours_or_on_host(on_device, on_host)
