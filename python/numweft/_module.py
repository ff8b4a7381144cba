"""The base class of `nn`'s modules."""

# The values are whatever a user's module holds.
# ruff: noqa: ANN401

import collections
import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Self

from numweft._core import Device, DType, Tensor, _optim, asarray, isdtype, stop_gradient
from numweft._core._random import Generator
from numweft._quantization import QuantizedTensor

_CONTAINERS = (list, tuple, dict)


class Entry(NamedTuple):
    """An array that a module holds, itself or in its lists, tuples and dicts."""

    path: str
    array: Tensor | QuantizedTensor
    is_parameter: bool
    is_saved: bool


class Draws:
    """A module's generator. Copies of the module that transforms make share this holder."""

    def __init__(self, generator: Generator) -> None:
        self.generator = generator

    def on(self, device: Device) -> Generator:
        """The generator, which goes on with the same numbers if it has to move."""
        if self.generator.device != device:
            moved = Generator.__new__(Generator)
            moved.__setstate__((*self.generator.__getstate__()[:-1], str(device)))
            self.generator = moved
        return self.generator


def _held(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    """What is in the value's nested containers, with its dotted path."""
    if not isinstance(value, _CONTAINERS):
        yield path, value
        return
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield from _held(item, f"{path}.{key}")


def _replaced(value: Any, replace: Callable[[Any], Any]) -> Any:
    """New containers like those of `value`, which hold `replace` of each item."""
    if isinstance(value, dict):
        made = copy.copy(value)
        for key, item in value.items():
            made[key] = _replaced(item, replace)
        return made
    if not isinstance(value, _CONTAINERS):
        return replace(value)
    items = [_replaced(item, replace) for item in value]
    kind: Any = type(value)
    return kind(*items) if hasattr(value, "_fields") else kind(items)


def _stored(x: Tensor | QuantizedTensor) -> Tensor:
    if isinstance(x, Tensor):
        return stop_gradient(x)
    return (x.mT if x._block_layout[-1] else x).to_blocks()


def _from_stored(blocks: Tensor, like: QuantizedTensor) -> QuantizedTensor:
    return like._with_words(QuantizedTensor.from_blocks(blocks, like.format)._words)


def _loadable(name: str, value: Any, target: Tensor | QuantizedTensor | None) -> Tensor:
    """An entry of a state dict as an array. Of an extra one, only the name matters."""
    if target is None:
        return asarray(0)
    if not isinstance(value, QuantizedTensor):
        # PyTorch exports no array that requires a gradient.
        return asarray(value.detach() if hasattr(value, "detach") else value)
    if not isinstance(target, QuantizedTensor):
        return value.dequantize()
    if (value.format, value.shape) != (target.format, target.shape):
        raise ValueError(f"load_state_dict: {name} is {value}, not {target}, so nothing was loaded")
    return _stored(value)


def under(prefix: str, state: Mapping[str, Any]) -> dict[str, Any]:
    """The entries whose names begin with the prefix, without it."""
    if not isinstance(state, Mapping):
        raise TypeError(f"load_state_dict: takes a dict of arrays, not a {type(state).__name__}")
    return {name.removeprefix(prefix): x for name, x in state.items() if name.startswith(prefix)}


class Module:
    """A layer or a network: arrays, other modules, and a `forward` that calling it runs.

    Its attributes may hold those directly, or in lists, tuples and dicts. An array that was given
    `requires_grad` is a parameter, and any other is a buffer. As a tree, its leaves are its
    parameters, so `grad` of a function of a module gives a module of gradients.

    Example:
        >>> class Scale(nw.nn.Module):
        ...     def __init__(self):
        ...         self.factor = nw.nn.Parameter(nw.full(2, 3.0))
        ...
        ...     def forward(self, x):
        ...         return self.factor * x
        >>> model = nw.nn.Sequential(Scale(), nw.nn.ReLU())
        >>> model(nw.asarray([1.0, -1.0])).tolist(), list(model.state_dict())
        ([3.0, 0.0], ['0.factor'])
    """

    training = True
    # The paths of its own arrays that stay parameters when they are frozen or replaced.
    _parameter_paths: tuple[str, ...] = ()
    _unsaved: tuple[str, ...] = ()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    def _refuse_call(self, *inputs: Any, **options: Any) -> Any:
        """What a call computes. A subclass defines it."""
        raise NotImplementedError(f"{type(self).__name__} has no forward method")

    # As an attribute, it lets a subclass give its method any arguments.
    forward: Callable[..., Any] = _refuse_call

    def __setattr__(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)
        self._note_parameters(_held(value, name))

    def _note_parameters(self, held: Iterator[tuple[str, Any]]) -> None:
        known = self._parameter_paths
        new = [
            path
            for path, x in held
            if isinstance(x, Tensor) and path not in known and _optim.is_parameter(x)
        ]
        if new:
            vars(self)["_parameter_paths"] = (*known, *new)

    def _own(self) -> Iterator[tuple[str, Any]]:
        for name, value in vars(self).items():
            if name not in ("_parameter_paths", "_unsaved"):
                yield from _held(value, name)

    def _entries(self, prefix: str = "", above: tuple[int, ...] = ()) -> Iterator[Entry]:
        """In PyTorch's order: its parameters, its buffers, and then those of its children."""
        own = list(self._own())
        entries = [
            Entry(
                prefix + path,
                x,
                isinstance(x, Tensor) and (path in self._parameter_paths or _optim.is_parameter(x)),
                path not in self._unsaved,
            )
            for path, x in own
            if isinstance(x, Tensor | QuantizedTensor)
        ]
        yield from sorted(entries, key=lambda entry: not entry.is_parameter)
        above = (*above, id(self))
        for path, child in own:
            # A child may refer back to a module that holds it.
            if isinstance(child, Module) and id(child) not in above:
                yield from child._entries(f"{prefix}{path}.", above)

    def _distinct(self, are_parameters: bool) -> list[tuple[str, Any]]:
        first: dict[int, tuple[str, Any]] = {}
        for entry in self._entries():
            if entry.is_parameter == are_parameters:
                first.setdefault(id(entry.array), (entry.path, entry.array))
        return list(first.values())

    def register_buffer(self, name: str, array: Tensor | None, persistent: bool = True) -> None:
        """Sets an attribute to an array that is not trained. Unless `persistent`, `state_dict`
        leaves it out."""
        setattr(self, name, array)
        if not persistent:
            self._unsaved = (*self._unsaved, name)

    def named_parameters(self) -> list[tuple[str, Tensor]]:
        """The parameters with their dotted names. One that is tied to another comes once."""
        return self._distinct(are_parameters=True)

    def parameters(self) -> list[Tensor]:
        """The arrays that training changes, in PyTorch's order."""
        return [x for _, x in self.named_parameters()]

    def named_modules(self) -> list[tuple[str, "Module"]]:
        """This module, whose name is empty, and each one below it."""
        found: dict[int, tuple[str, Module]] = {}

        def visit(path: str, module: Module) -> None:
            found[id(module)] = path, module
            for name, child in module._own():
                if isinstance(child, Module) and id(child) not in found:
                    visit(f"{path}.{name}" if path else name, child)

        visit("", self)
        return list(found.values())

    def modules(self) -> list["Module"]:
        """This module, and each one below it."""
        return [module for _, module in self.named_modules()]

    def state_dict(self) -> dict[str, Tensor]:
        """The parameters and the buffers by their dotted names. They are not copied, except that
        quantised weights are given as the bytes of their blocks."""
        return {each.path: _stored(each.array) for each in self._entries() if each.is_saved}

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, *, prefix: str = ""
    ) -> "IncompatibleKeys":
        """Copies arrays, ours or another library's, into the parameters and the buffers.

        If any entries are missing, extra or misshapen, a ValueError names them all, and nothing
        changes. Without `strict`, the missing and the extra ones are only returned. With `prefix`,
        it takes the entries whose names begin so.
        """
        own = {each.path: each.array for each in self._entries() if each.is_saved}
        given = under(prefix, state_dict)
        arrays = {name: _loadable(name, x, own.get(name)) for name, x in given.items()}
        targets = {name: x if isinstance(x, Tensor) else _stored(x) for name, x in own.items()}
        _optim.load_state("load_state_dict", targets, arrays, strict)
        # Quantised weights cannot be changed, so new ones take their places.
        self._replace(
            {
                id(x): _from_stored(targets[name], x)
                for name, x in own.items()
                if isinstance(x, QuantizedTensor) and name in given
            }
        )
        return IncompatibleKeys(
            [name for name in own if name not in given], [name for name in given if name not in own]
        )

    def train(self, mode: bool = True) -> Self:
        """Turns on dropout and the batch's own statistics, here and below. Modules start so."""
        for module in self.modules():
            module.training = mode
        return self

    def eval(self) -> Self:
        """`train(False)`."""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freezes the parameters, or lets them be trained again."""
        for module in self.modules():
            module._note_parameters(module._own())
        for x in self.parameters():
            x.requires_grad = requires_grad
        return self

    def zero_grad(self) -> None:
        """Drops each parameter's `grad`."""
        for x in self.parameters():
            x.grad = None

    def to_device(self, device: Device | str) -> Self:
        """Moves its arrays, and returns itself. Do this before making an optimiser."""
        self._convert(lambda x: x.to_device(device))
        target = asarray(0, device=device).device
        for module in self.modules():
            for _, draws in module._own():
                if isinstance(draws, Draws):
                    draws.on(target)
        return self

    def astype(self, dtype: DType | str) -> Self:
        """Casts its floating arrays, and returns itself. Do this before making an optimiser."""
        wanted = asarray(0, dtype=dtype, device="cpu").dtype
        if not isdtype(wanted, "real floating"):
            raise TypeError(f"astype: a module takes a real floating dtype, not {wanted}")
        self._convert(lambda x: x.astype(wanted) if isdtype(x.dtype, "real floating") else x)
        return self

    def _convert(self, convert: Callable[[Any], Any]) -> None:
        # Nothing is replaced until all are converted, so a failure leaves the module whole.
        new: dict[int, Any] = {}
        replaced: list[Tensor] = []
        for key, x in {id(entry.array): entry.array for entry in self._entries()}.items():
            converted = convert(stop_gradient(x) if isinstance(x, Tensor) else x)
            if (converted.dtype, converted.device) == (x.dtype, x.device):
                continue
            new[key] = converted
            if isinstance(x, Tensor) and _optim.is_parameter(x):
                converted.requires_grad = True
                replaced.append(x)
        self._replace(new)
        # An optimiser that still has the old parameters then refuses to step.
        for x in replaced:
            x.requires_grad = False

    def _replace(self, new: Mapping[int, Any]) -> None:
        """Puts other arrays in place of those that have these `id`s, here and below."""
        for module in self.modules():
            module._note_parameters(module._own())
            for name, value in vars(module).items():
                if any(id(x) in new for _, x in _held(value, name)):
                    vars(module)[name] = _replaced(value, lambda x: new.get(id(x), x))

    def _copied(self, arrays: Mapping[int, Any], copies: dict[int, "Module"]) -> Self:
        """New modules, in which the objects with these `id`s are replaced, and others shared."""
        made = copies[id(self)] = object.__new__(type(self))

        def replace(x: Any) -> Any:
            if not isinstance(x, Module):
                return arrays.get(id(x), x)
            return copies[id(x)] if id(x) in copies else x._copied(arrays, copies)

        vars(made).update({name: _replaced(x, replace) for name, x in vars(self).items()})
        made._note_parameters(self._own())
        return made

    def extra_repr(self) -> str:
        """The settings that `repr` shows between the parentheses."""
        plain = (int, float, str, tuple)
        shown = {k: x for k, x in vars(self).items() if isinstance(x, plain) and k[0] != "_"}
        return ", ".join(f"{name}={x!r}" for name, x in shown.items() if name != "training")

    def __repr__(self) -> str:
        lines = []
        for path, module in self.named_modules():
            label = f"{'  ' * (path.count('.') + 1)}{path}: " if path else ""
            lines.append(f"{label}{type(module).__name__}({module.extra_repr()})")
        return "\n".join(lines)


IncompatibleKeys = collections.namedtuple("IncompatibleKeys", ["missing_keys", "unexpected_keys"])


def open_module(module: Module) -> tuple[dict[str, Any], Callable[[list[Any]], Module]]:
    """The parameters by their names, and how to build a module like it that has others."""
    parameters = dict(module.named_parameters())
    places = [object() for _ in parameters]
    # The skeleton keeps no parameter alive, and does not follow later changes to the module.
    skeleton = module._copied(dict(zip(map(id, parameters.values()), places, strict=True)), {})
    return parameters, lambda values: skeleton._copied(
        {id(place): value for place, value in zip(places, values, strict=True)}, {}
    )


def buffer_identities(module: Module) -> tuple[int, ...]:
    """What tells apart modules that one tree structure cannot stand for."""
    return tuple(id(x) for _, x in module._distinct(are_parameters=False))
