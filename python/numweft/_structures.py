"""What `numweft.tree` is made of."""

# The values are whatever a user's containers hold.
# ruff: noqa: ANN401

import collections
import copy
import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from numweft._core import _transforms
from numweft._module import Module, buffer_identities, open_module
from numweft._onnx import Model
from numweft._quantization import QuantizedTensor
from numweft.sparse._arrays import sparray

type _IsLeaf = Callable[[Any], bool] | None
type _Builder = Callable[[list[Any]], Any]


class Structure:
    """A tree without its leaves. Two are equal if they have the same containers and keys."""

    __slots__ = ("_builders", "_nodes")

    def __init__(self, nodes: list[Any], builders: list[Any]) -> None:
        # Each container comes before its children. A leaf is None, and a container is its type, its
        # keys or just their number, and what else two such containers must share.
        self._nodes = nodes
        # For each container: a function of its children, a dict's keys in their order, or None.
        self._builders = builders

    @property
    def num_leaves(self) -> int:
        """How many leaves it has places for."""
        return len(self._nodes) - len(self._builders)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Structure) and self._nodes == other._nodes

    def __hash__(self) -> int:
        return hash(tuple(self._nodes))

    def __repr__(self) -> str:
        return _describe(iter(self._nodes))

    def _node_paths(self, root: str) -> Iterator[str]:
        """How Python code reaches each node from a tree that is named `root`."""
        waiting = [root]
        for node in self._nodes:
            yield (path := waiting.pop())
            if node is not None:
                is_indexed = _is_numbered(node[0]) or issubclass(node[0], dict)
                steps = [f"[{key!r}]" if is_indexed else f".{key}" for key in _keys_of(node)]
                waiting += [path + step for step in reversed(steps)]

    def _paths(self, root: str) -> list[str]:
        """The same for each leaf."""
        pairs = zip(self._node_paths(root), self._nodes, strict=True)
        return [path for path, node in pairs if node is None]

    def _shared(self) -> list[Any]:
        """What each container has besides its leaves, such as a module's buffers."""
        return [node[2] for node in self._nodes if node is not None]

    def _difference(self, other: "Structure", root: str) -> tuple[str, str, str]:
        """The path to the first place where two unequal structures differ, and what each has."""
        places = enumerate(zip(self._node_paths(root), self._nodes, other._nodes, strict=False))
        first, path = next((i, path) for i, (path, mine, its) in places if mine != its)
        return path, _describe(iter(self._nodes[first:])), _describe(iter(other._nodes[first:]))


def _is_numbered(kind: type) -> bool:
    return issubclass(kind, list | tuple) and not hasattr(kind, "_fields")


def _keys_of(node: Any) -> Iterable[Any]:
    return range(node[1]) if isinstance(node[1], int) else node[1]


def _describe(nodes: Iterator[Any]) -> str:
    """The tree that starts with the next node."""
    node = next(nodes)
    if node is None or node[0] is type(None):
        return "*" if node is None else "None"
    names = ["" if _is_numbered(node[0]) else f"{key!r}: " for key in _keys_of(node)]
    return f"{node[0].__name__}({', '.join([name + _describe(nodes) for name in names])})"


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
    if isinstance(tree, Model):
        weights, build = _open_dict(tree.weights)
        return weights, lambda values: tree._of(tree._graph, build(values))
    if isinstance(tree, sparray):
        return {"data": tree.data}, lambda values: tree.with_data(values[0])
    return None


def _shared_by(tree: Any) -> tuple[Any, ...]:
    if isinstance(tree, QuantizedTensor):
        return tree._block_layout
    return buffer_identities(tree) if isinstance(tree, Module) else ()


def _open(tree: Any) -> tuple[Any, ...] | None:
    """For the bindings: a container's keys, its children, what it shares, and its builder."""
    opened = open_node(tree)
    if opened is None:
        return None
    children, build = opened
    return tuple(children), list(children.values()), _shared_by(tree), build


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
    found, nodes, builders = _transforms.flatten(tree, is_leaf, _open)
    return found, Structure(nodes, builders)


def unflatten(treedef: Structure, leaves: Iterable[Any]) -> Any:
    """The tree that has this structure and these leaves. It is the inverse of `flatten`."""
    if not isinstance(treedef, Structure):
        raise TypeError(f"unflatten: the structure comes first, not a {type(treedef).__name__}")
    items = list(leaves)
    if len(items) != treedef.num_leaves:
        raise ValueError(f"unflatten: {len(items)} leaves were given for {treedef.num_leaves}")
    return _transforms.unflatten(treedef._nodes, treedef._builders, items)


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
            if mine == its and structure._shared() != its_structure._shared():
                raise ValueError(
                    f"map: the trees differ at {path} in what is not a leaf, such as a module's "
                    "buffers or the format of quantised weights"
                )
            raise ValueError(f"map: {path} is {mine} in the first tree, but {its} in another")
        columns.append(column)
    return unflatten(structure, [f(*row) for row in zip(*columns, strict=True)])
