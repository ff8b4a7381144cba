"""Lets `inspect.signature`, and so editors and `help`, see the parameters of compiled functions."""

import functools
import sys
import types
from typing import TYPE_CHECKING, Any

from numweft import _core
from numweft._protocols._ufuncs import UfuncMethods

if TYPE_CHECKING:
    import inspect


def signature_of(function: Any) -> "inspect.Signature":  # noqa: ANN401
    # Importing these takes longer than the rest of the package does.
    import ast
    import inspect
    import re

    # nanobind gives the text of a `def`, with a backslash and a number for each default.
    text, _, defaults = function.__nb_signature__[0]
    definition = ast.parse(re.sub(r"\\=?(\d+)", r"\1", text.split(" -> ")[0]) + ": ...").body[0]
    assert isinstance(definition, ast.FunctionDef)
    given = definition.args
    kinds = inspect.Parameter
    positional = [(each, kinds.POSITIONAL_ONLY) for each in given.posonlyargs]
    named = [(each, kinds.POSITIONAL_OR_KEYWORD) for each in given.args]
    values = [None] * (len(positional) + len(named) - len(given.defaults)) + given.defaults

    def parameter(node: ast.arg, kind: Any, value: ast.expr | None) -> inspect.Parameter:  # noqa: ANN401
        literal = kinds.empty if value is None else ast.literal_eval(value)
        return kinds(node.arg, kind, default=defaults[literal] if type(literal) is int else literal)

    pairs = zip([*positional, *named], values, strict=True)
    parameters = [parameter(node, kind, value) for (node, kind), value in pairs]
    if given.vararg:
        parameters.append(parameter(given.vararg, kinds.VAR_POSITIONAL, None))
    for node, value in zip(given.kwonlyargs, given.kw_defaults, strict=True):
        parameters.append(parameter(node, kinds.KEYWORD_ONLY, value))
    return inspect.Signature(parameters)


# A compiled function with a signature and its whole docstring, both made when they are asked for.
# A partial passes calls on without running Python.
class Inspectable(functools.partial[Any]):
    @property
    def __signature__(self) -> "inspect.Signature":
        return signature_of(self.func)

    @property
    def __doc__(self) -> str:  # type: ignore[override]
        from numweft._docstrings import completed

        return completed(self.func.__doc__ or "", self.func)

    def __get__(self, instance: object, owner: type | None = None) -> Any:  # noqa: ANN401
        return self if instance is None else types.MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<function {self.__module__}.{self.func.__name__}>"

    def __reduce__(self) -> Any:  # noqa: ANN401
        return self.func.__name__


# An elementwise one. A class has a `__doc__` of its own, which would hide that of the function.
class Ufunc(Inspectable, UfuncMethods):
    __doc__ = vars(Inspectable)["__doc__"]


OPERAND_COUNTS: dict[Any, int] = dict(vars(_core)["_ufuncs"])


def inspectable(function: Any, module: str) -> Inspectable:  # noqa: ANN401
    result = Ufunc(function) if function in OPERAND_COUNTS else Inspectable(function)
    if isinstance(result, Ufunc):
        result.nin = OPERAND_COUNTS[function]
    names = {"__name__": function.__name__, "__qualname__": function.__name__}
    vars(result).update(names, __module__=module)
    return result


def install(*modules: str) -> None:
    """Covers these modules' functions, and the methods to which the standard gives keywords.

    Their classes take the first of the modules that has them as their home.
    """
    for module in modules:
        members = vars(sys.modules[module])
        for name, member in members.items():
            if isinstance(member, type(_core.add)):
                members[name] = inspectable(member, module)
            # A pickle names its class, and so must not hold a private path.
            elif isinstance(member, type) and "._" in member.__module__:
                member.__module__ = module
    for name in ["__array_namespace__", "__dlpack__", "to_device"]:
        setattr(_core.Tensor, name, inspectable(getattr(_core.Tensor, name), "numweft"))
