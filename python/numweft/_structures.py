"""What `numweft.tree` is made of."""

# The values are whatever a user's containers hold.
# ruff: noqa: ANN401

import collections
import copy
import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from numweft._module import Module, buffer_identities, open_module
from numweft._quantization import QuantizedTensor
from numweft.sparse._arrays import sparray

type _IsLeaf = Callable[[Any], bool] | None
type _Builder = Callable[[list[Any]], Any]


@dataclasses.dataclass(frozen=True, slots=True)
class Structure:
    """A tree without its leaves. Two are equal if they have the same containers and keys."""

    # None for a leaf.
    _kind: type | None = None
    _keys: tuple[Any, ...] = ()
    _children: tuple["Structure", ...] = ()
    _build: _Builder = dataclasses.field(default=list, compare=False)
    # What a rebuilt container takes from the first one, and so must be the same in both.
    _shared: tuple[Any, ...] = ()

    @property
    def num_leaves(self) -> int:
        """How many leaves it has places for."""
        return 1 if self._kind is None else sum(child.num_leaves for child in self._children)

    def __repr__(self) -> str:
        if self._kind is None or self._kind is type(None):
            return "*" if self._kind is None else "None"
        names = [""] * len(self._keys) if self._is_numbered() else [f"{k!r}: " for k in self._keys]
        items = (f"{name}{child}" for name, child in zip(names, self._children, strict=True))
        return f"{self._kind.__name__}({', '.join(items)})"

    def _is_numbered(self) -> bool:
        kind = self._kind or object
        return issubclass(kind, list | tuple) and not hasattr(kind, "_fields")

    def _steps(self) -> list[str]:
        """How Python code reaches each child."""
        is_indexed = self._is_numbered() or issubclass(self._kind or object, dict)
        return [f"[{key!r}]" if is_indexed else f".{key}" for key in self._keys]

    def _paths(self, root: str) -> list[str]:
        """How Python code reaches each leaf from a tree that is named `root`."""
        if self._kind is None:
            return [root]
        pairs = zip(self._steps(), self._children, strict=True)
        return [path for step, child in pairs for path in child._paths(root + step)]

    def _difference(self, other: "Structure", root: str) -> tuple[str, "Structure", "Structure"]:
        """The path to the first place where two unequal structures differ, and what each has."""
        if (self._kind, self._keys) == (other._kind, other._keys):
            for step, mine, its in zip(self._steps(), self._children, other._children, strict=True):
                if mine != its:
                    return mine._difference(its, root + step)
        return root, self, other

    def _filled(self, items: Iterator[Any]) -> Any:
        if self._kind is None:
            return next(items)
        return self._build([child._filled(items) for child in self._children])


def _open_dict(tree: dict[Any, Any]) -> tuple[dict[Any, Any], _Builder]:
    order = list(tree)
    keys = order
    if not isinstance(tree, collections.OrderedDict):
        # Keys of one type are sorted among themselves, so that a dict may mix strings and numbers.
        keys = sorted(order, key=lambda key: (type(key).__name__, key))
    # The copy keeps what is not an item, such as a defaultdict's factory.
    empty = copy.copy(tree)
    empty.clear()

    def build(values: list[Any]) -> Any:
        made, by_key = copy.copy(empty), dict(zip(keys, values, strict=True))
        for key in order:
            made[key] = by_key[key]
        return made

    return {key: tree[key] for key in keys}, build


def _open_dataclass(tree: Any) -> tuple[dict[Any, Any], _Builder]:
    cls, names = type(tree), [field.name for field in dataclasses.fields(tree)]

    # The constructor is not called, as it may check or convert what it is given.
    def build(values: list[Any]) -> Any:
        made = object.__new__(cls)
        for name, value in zip(names, values, strict=True):
            object.__setattr__(made, name, value)
        return made

    return {name: getattr(tree, name) for name in names}, build


def open_node(tree: Any) -> tuple[dict[Any, Any], _Builder] | None:
    """A container's children by their keys, and how to build another like it. None for a leaf."""
    cls = type(tree)
    if tree is None:
        return {}, lambda _: None
    if isinstance(tree, tuple) and hasattr(tree, "_fields"):
        return dict(zip(tree._fields, tree, strict=True)), lambda values: tuple.__new__(cls, values)
    if isinstance(tree, list | tuple):
        return dict(enumerate(tree)), cls
    if isinstance(tree, dict):
        return _open_dict(tree)
    if isinstance(tree, Module):
        return open_module(tree)
    if dataclasses.is_dataclass(cls):
        return _open_dataclass(tree)
    if isinstance(tree, QuantizedTensor):
        return {"_words": tree._words}, lambda values: tree._with_words(values[0])
    if isinstance(tree, sparray):
        return {"data": tree.data}, lambda values: tree.with_data(values[0])
    return None


def _shared_by(tree: Any) -> tuple[Any, ...]:
    if isinstance(tree, QuantizedTensor):
        return tree._block_layout
    return buffer_identities(tree) if isinstance(tree, Module) else ()


def _walk(tree: Any, is_leaf: _IsLeaf, found: list[Any]) -> Structure:
    opened = None if is_leaf is not None and is_leaf(tree) else open_node(tree)
    if opened is None:
        found.append(tree)
        return Structure()
    children, build = opened
    structures = tuple([_walk(child, is_leaf, found) for child in children.values()])
    return Structure(type(tree), tuple(children), structures, build, _shared_by(tree))


def flatten(tree: Any, is_leaf: _IsLeaf = None) -> tuple[list[Any], Structure]:
    """The leaves of a tree, and its structure.

    Args:
        tree: Nested containers. A dict's values come in the order of its sorted keys.
        is_leaf: A function that is true for any container that should count as one leaf.

    Returns:
        A list of the leaves, and what `unflatten` needs to build the tree again.

    Example:
        >>> nw.tree.flatten({"w": [1, 2], "b": 3})
        ([3, 1, 2], dict('b': *, 'w': list(*, *)))
    """
    found: list[Any] = []
    return found, _walk(tree, is_leaf, found)


def unflatten(treedef: Structure, leaves: Iterable[Any]) -> Any:
    """The tree that has this structure and these leaves. It is the inverse of `flatten`."""
    if not isinstance(treedef, Structure):
        raise TypeError(f"unflatten: the structure comes first, not a {type(treedef).__name__}")
    items = list(leaves)
    if len(items) != treedef.num_leaves:
        raise ValueError(f"unflatten: {len(items)} leaves were given for {treedef.num_leaves}")
    return treedef._filled(iter(items))


def leaves(tree: Any, is_leaf: _IsLeaf = None) -> list[Any]:
    """The leaves of a tree, in the order of `flatten`."""
    return flatten(tree, is_leaf)[0]


def map(f: Callable[..., Any], tree: Any, *rest: Any, is_leaf: _IsLeaf = None) -> Any:
    """A tree with `f` of each leaf.

    Args:
        f: It takes a leaf of `tree`, and the one in the same place of each other tree.
        tree: Nested containers.
        *rest: More trees of the same structure.
        is_leaf: A function that is true for any container that should count as one leaf.

    Returns:
        A tree with the structure of `tree`.

    Example:
        >>> nw.tree.map(lambda w, slope: w - slope, {"w": [3, 4]}, {"w": [1, 1]})
        {'w': [2, 3]}
    """
    first, structure = flatten(tree, is_leaf)
    columns = [first]
    for other in rest:
        column, its_structure = flatten(other, is_leaf)
        if its_structure != structure:
            path, mine, its = structure._difference(its_structure, "tree")
            if repr(mine) == repr(its) and mine._shared != its._shared:
                raise ValueError(
                    f"map: the trees differ at {path} in what is not a leaf, such as a module's "
                    "buffers or the format of quantised weights"
                )
            raise ValueError(f"map: {path} is {mine} in the first tree, but {its} in another")
        columns.append(column)
    return unflatten(structure, [f(*row) for row in zip(*columns, strict=True)])
